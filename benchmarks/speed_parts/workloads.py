"""The searches that `searches.py` times."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn

import fedhpo

CLIENTS, CLASSES = 20, 10
RATE_AND_DECAY = {
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 0.3, "log": True},
    "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 1e-2, "log": True},
}
EVERYTHING = RATE_AND_DECAY | {
    "dataloader.batch_size": {"type": "cate", "choices": [8, 16, 32, 64]},
    "train.local_update_steps": {"type": "int", "lower": 1, "upper": 10},
    "model.dropout": {"type": "float", "lower": 0.0, "upper": 0.5},
    "train.optimizer.momentum": {"type": "float", "lower": 0.0, "upper": 0.9},
}


def clusters(features, clients=CLIENTS, sizes=None, classes=CLASSES):
    """Gaussian classes over unequal clients, by default of 40 to 200 training rows each."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes, features)) * 2 / features**0.5

    def part(rows):
        y = rng.integers(classes, size=rows)
        x = centres[y] + rng.normal(size=(rows, features))
        return torch.tensor(x, dtype=torch.float32), torch.tensor(y)

    sizes = sizes or rng.integers(40, 201, size=clients)
    return {
        f"client_{k + 1}": {"train": part(rows), "val": part(rows // 8), "test": part(rows // 8)}
        for k, rows in enumerate(sizes)
    }


def femnist(writers=3):
    """The first few writers. A ninth of each one's training images is held out for validation."""
    path = Path(os.environ.get("FEDHPO_FIXTURES", "")) / "data/femnist_105_writers.npz"
    if not path.is_file():
        raise FileNotFoundError(f"FEDHPO_FIXTURES names no folder with data/{path.name}")
    with np.load(path) as archive:
        x, y, client, split = (archive[name] for name in ("x", "y", "client", "split"))

    def part(rows):
        return 1 - torch.tensor(x[rows, None]) / 255, torch.tensor(y[rows]).long()

    data = {}
    for name in np.unique(client)[:writers].tolist():
        train, test = (np.flatnonzero((client == name) & (split == s)) for s in ("train", "test"))
        val, train = np.split(np.random.default_rng(0).permutation(train), [len(train) // 9])
        data[name] = {"train": part(train), "val": part(val), "test": part(test)}
    return data


def plain_convnet(params):
    def block(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 5, padding=2)
        return convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    head = nn.Dropout(0.5), nn.Linear(64 * 7 * 7, 256), nn.ReLU(), nn.Dropout(0.5)
    return nn.Sequential(*block(1, 32), *block(32, 64), nn.Flatten(), *head, nn.Linear(256, 62))


class Residual(nn.Module):
    """A user's own module, for which fedhpo has no written-out passes."""

    def __init__(self, features=64):
        super().__init__()
        self.inner, self.head = nn.Linear(features, features), nn.Linear(features, CLASSES)

    def forward(self, x):
        return self.head(x + torch.tanh(self.inner(x)))


fedhpo.register_model("residual", lambda model_cfg, input_shape: Residual(*input_shape))


def plain_mlp(features, params):
    """The baseline pays for a dropout layer only where the trial has dropout."""
    dropout = [nn.Dropout(rate)] if (rate := params.get("model.dropout")) else []
    return nn.Sequential(nn.Linear(features, 64), nn.ReLU(), *dropout, nn.Linear(64, CLASSES))


@dataclass(frozen=True)
class Workload:
    title: str
    data: Callable[[], dict]
    plain_model: Callable[[dict], nn.Module]  # from a trial's params
    overrides: dict  # on `config`
    space: dict = field(default_factory=lambda: RATE_AND_DECAY)
    rounds: int = 100
    turns: int = 3

    def config(self, folder):
        return {
            "federate.total_round_num": self.rounds,
            "dataloader.batch_size": 16,
            "train.local_update_steps": 5,
            "eval.freq": 10,
            "hpo.init_cand_num": 27,
            "hpo.ss": self.space,
            "hpo.metric": "val_avg_loss",
            "hpo.working_folder": str(folder),
            **self.overrides,
        }


MLP = {"model.type": "mlp", "model.hidden": 64, "model.dropout": 0.0}
WORKLOADS = {
    "linear": Workload(
        "linear, 64 to 10",
        lambda: clusters(64),
        lambda params: nn.Linear(64, CLASSES),
        {"model.type": "lr"},
    ),
    "mlp": Workload(
        "MLP 64-64-10", lambda: clusters(64), lambda params: plain_mlp(64, params), MLP
    ),
    "wide": Workload(
        "MLP 784-64-10",
        lambda: clusters(784),
        lambda params: plain_mlp(784, params),
        MLP,
        rounds=40,
    ),
    "mixed": Workload(
        "MLP 64-64-10, batch size, steps, dropout and momentum searched too",
        lambda: clusters(64),
        lambda params: plain_mlp(64, params),
        MLP,
        EVERYTHING,
        rounds=50,
    ),
    "own": Workload(
        "a user's module, 64-64-10 with tanh and a residual",
        lambda: clusters(64),
        lambda params: Residual(),
        {"model.type": "residual"},
        rounds=50,
    ),
    "convnet2": Workload(
        "convnet2 on FEMNIST",
        femnist,
        plain_convnet,
        {
            "model.type": "convnet2",
            "model.hidden": 256,
            "model.dropout": 0.5,
            "model.out_channels": 62,
        },
        rounds=4,
        turns=1,
    ),
    "init": Workload(
        "a small table: MLP 28-32-2 with clipping, 4 clients, `auto`, 3 repeats",
        lambda: clusters(28, sizes=[182, 176, 74, 120], classes=2),
        lambda params: nn.Sequential(nn.Linear(28, 32), nn.ReLU(), nn.Linear(32, 2)),
        MLP
        | {
            "model.hidden": 32,
            "grad.grad_clip": 10.0,
            "eval.freq": 9,
            "eval.metrics": ["acc", "f1"],
        }
        | {"hpo.scheduler": "auto", "hpo.budget": 2500, "hpo.repeat": 3},
        rounds=81,
    ),
    "unequal": Workload(
        "one course of MLP 64-64-10, an epoch a round, on clients of 16 to 52,000 rows",
        lambda: clusters(64, sizes=np.geomspace(16, 52_000, CLIENTS).astype(int).tolist()),
        lambda params: plain_mlp(64, params),
        MLP | {"hpo.init_cand_num": 1},
        {
            "train.optimizer.lr": [0.05],
            "train.local_update_steps": [1],
            "train.batch_or_epoch": ["epoch"],
        },
        rounds=10,
        turns=1,
    ),
    "wrap_sha": Workload(
        "MLP 64-64-10, wrap_sha",
        lambda: clusters(64),
        lambda params: plain_mlp(64, params),
        MLP | {"hpo.scheduler": "wrap_sha", "hpo.fedex.diff": True},
    ),
}
