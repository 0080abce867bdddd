"""The tasks and the search space of `quality.py`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import fedhpo
from fedhpo.data import load_data

ROUNDS = 27  # of a course
SAMPLED = 10  # clients in a round, where a task has more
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


@dataclass(frozen=True)
class Task:
    section: dict  # the config's `data`; its file is within FEDHPO_FIXTURES/data
    clients: int = 0  # to deal the rows to; 0 takes the data's own
    prepared: Callable = as_read

    def config(self, seed):
        data = self.section | {"splits": [0.6, 0.2, 0.2]}
        if "file_path" in data:
            folder = Path(os.environ.get("FEDHPO_FIXTURES", ""), "data")
            data["file_path"] = str(folder / data["file_path"])
        return {
            "seed": seed,
            "data": data,
            "federate": {"client_num": self.clients, "total_round_num": ROUNDS},
            "model": {"type": "mlp", "hidden": 32, "dropout": 0.0},
            "dataloader.batch_size": 16,
            "fedopt": {"use": True, "optimizer.lr": 1.0},
            "eval": {"freq": ROUNDS, "split": ["val"]},
        }

    def data(self, seed):
        return self.prepared(load_data(fedhpo.load_config(self.config(seed))))


def table(file, label, **more):
    return {"type": "csv", "file_path": file, "label_column": label, **more}


DEALT = {"splitter": "lda", "splitter_args": {"alpha": 0.5}}
TASKS = {
    "digits": Task({"type": "digits", **DEALT}, 20),
    "heart": Task(table("heart-disease/heart.csv", "num"), prepared=ill_or_not),
    "school": Task(table("school/school.csv", "score"), prepared=standard_target),
    "landmine": Task(table("landmine/landmine.csv", "label")),
    "femnist": Task({"type": "npz", "file_path": "femnist_105_writers.npz"}, prepared=half_size),
    "credit-g": Task(table("tabular/credit.g.arff", "class", **DEALT), 10),
}
DEVELOPED_ON = ("digits", "heart", "school")  # `auto` saw no other task before it was fixed
