"""The tasks and the search space of `quality.py`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

import fedhpo
from fedhpo.data import load_data

ROUNDS = 27  # of a course
SAMPLED = 10  # clients in a round, where a task has more
BATCH = 16
CLIENT_SPACE = {
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True},
    "train.local_update_steps": {"type": "int", "lower": 1, "upper": 5},
    "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 0.1, "log": True},
    "model.dropout": {"type": "float", "lower": 0.0, "upper": 0.5},
}
SPACE = CLIENT_SPACE | {
    "fedopt.optimizer.lr": {"type": "float", "lower": 0.1, "upper": 3.0, "log": True},
    "fedopt.optimizer.momentum": {"type": "float", "lower": 0.0, "upper": 0.9},
}


def as_read(data):
    return data


def each_split(data, change, **more):
    return replace(data, splits={name: change(s) for name, s in data.splits.items()}, **more)


def ill_or_not(data):
    return each_split(data, lambda s: replace(s, y=np.minimum(s.y, 1)), classes=("well", "ill"))


def standard_target(data):
    y = data.splits["train"].y
    return each_split(data, lambda s: replace(s, y=(s.y - y.mean()) / y.std()))


def half_size(data):
    """14 x 14 pixels, with ink positive and paper 0."""

    def shrunk(split):
        x = split.x.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196)
        return replace(split, x=3 * (1 - x))

    return each_split(data, shrunk)


def small_cnn(model_cfg, input_shape):
    """Two strided convolutions of 8 x 8 pixels, and a linear layer."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        *(nn.Conv2d(1, 8, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(model_cfg.dropout), nn.Linear(64, model_cfg.out_channels)),
    )


def small_mnist(data):
    """The middle 24 x 24 pixels, shrunk to 8 x 8 and scaled as a whole."""

    def shrunk(split):
        x = split.x.reshape(-1, 28, 28)[:, 2:26, 2:26].reshape(-1, 8, 3, 8, 3).mean(axis=(2, 4))
        return replace(split, x=x.reshape(-1, 64))

    data = each_split(data, shrunk)
    x = data.splits["train"].x
    return each_split(data, lambda s: replace(s, x=(s.x - x.mean()) / x.std()))


fedhpo.register_model("small_cnn", small_cnn, override=True)


@dataclass(frozen=True)
class Task:
    section: dict  # the config's `data`; its file is within FEDHPO_FIXTURES/data
    clients: int = 0  # to deal the rows to; 0 takes the data's own
    prepared: Callable = as_read
    model: str = "mlp"

    def config(self, seed):
        data = self.section | {"splits": [0.6, 0.2, 0.2]}
        for key in data.keys() & {"file_path", "root"}:
            data[key] = str(Path(os.environ.get("FEDHPO_FIXTURES", ""), "data", data[key]))
        return {
            "seed": seed,
            "data": data,
            "federate": {"client_num": self.clients, "total_round_num": ROUNDS},
            "model": {"type": self.model, "hidden": 32, "dropout": 0.0},
            "dataloader.batch_size": BATCH,
            "fedopt": {"use": True, "optimizer.lr": 1.0},
            "eval": {"freq": ROUNDS, "split": ["val"]},
        }

    def data(self, seed):
        return self.prepared(load_data(fedhpo.load_config(self.config(seed))))


def constant_loss(data):
    """The test loss of the prediction that ignores the inputs."""
    train, test = data.splits["train"].y, data.splits["test"].y
    if not data.classes:
        return float(np.mean((test - train.mean()) ** 2))
    counts = np.bincount(train, minlength=len(data.classes)) + 1
    return float(-np.log(counts / counts.sum())[test].mean())


def table(file, label, **more):
    return {"type": "csv", "file_path": file, "label_column": label, **more}


DEALT = {"splitter": "lda", "splitter_args": {"alpha": 0.5}}


def dealt(file, label, **more):
    return Task(table(f"tabular/{file}", label, **DEALT, **more), 10)


# `auto` and its prior are made on these, with seeds from 100 on.
DEVELOPED_ON = {
    "digits": Task({"type": "digits", **DEALT}, 20),
    "heart": Task(table("heart-disease/heart.csv", "num"), prepared=ill_or_not),
    "school": Task(table("school/school.csv", "score"), prepared=standard_target),
    "bank": dealt("bank.csv", "y"),
    "car": dealt("car.arff", "class"),
    "insurance": Task(
        table("tabular/insurance.csv", "charges", client_column="region"), prepared=standard_target
    ),
    "kc1": dealt("kc1.arff", "defects"),
    "stroke": dealt("stroke.csv", "stroke", drop_columns=["id"]),
    "vehicle": dealt("vehicle.arff", "Class"),
}
# These only judge it. Nothing of `auto` may be chosen by its results on them.
JUDGED_ON = {
    "landmine": Task(table("landmine/landmine.csv", "label")),
    "femnist": Task({"type": "npz", "file_path": "femnist_105_writers.npz"}, prepared=half_size),
    "credit-g": dealt("credit.g.arff", "class"),
    "bank_churn": Task(
        table(
            "tabular/bank_churn.csv",
            "Exited",
            client_column="Geography",
            drop_columns=["RowNumber", "CustomerId", "Surname"],
        )
    ),
    "mammography": dealt("mammography.csv", "column_6"),
    "segment": dealt("segment.arff", "class"),
    "sick": dealt("sick.arff", "Class"),
    "telco": dealt("telco.csv", "Churn", drop_columns=["customerID"]),
    "transfusion": dealt("transfusion.data", "target"),
    "mnist-cnn": Task(
        {"type": "MNIST@torchvision", "root": "", "subsample": 0.05, **DEALT},
        5,
        small_mnist,
        "small_cnn",
    ),
}
TASKS = DEVELOPED_ON | JUDGED_ON
# Every method runs on these. The others are for the few that matter most, as time is short.
COMMON = ("digits", "heart", "school", "landmine", "femnist", "credit-g")
