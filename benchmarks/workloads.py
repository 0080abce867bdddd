"""The searches that `speed.py` times."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

CLIENTS, CLASSES = 20, 10
RATE_AND_DECAY = {
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 0.3, "log": True},
    "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 1e-2, "log": True},
}


def clusters(features, clients=CLIENTS):
    """Ten Gaussian classes over unequal clients, of 40 to 200 training rows each."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(CLASSES, features)) * 2 / features**0.5

    def part(rows):
        y = rng.integers(CLASSES, size=rows)
        x = centres[y] + rng.normal(size=(rows, features))
        return torch.tensor(x, dtype=torch.float32), torch.tensor(y)

    sizes = rng.integers(40, 201, size=clients)
    return {
        f"client_{k + 1}": {"train": part(rows), "val": part(rows // 8), "test": part(rows // 8)}
        for k, rows in enumerate(sizes)
    }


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

    def config(self, folder):
        return {
            "federate.total_round_num": self.rounds,
            "dataloader.batch_size": 16,
            "train.local_update_steps": 5,
            "eval.freq": 10,
            "hpo.init_cand_num": 27,
            "hpo.ss": self.space,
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
    "wrap_sha": Workload(
        "MLP 64-64-10, wrap_sha",
        lambda: clusters(64),
        lambda params: plain_mlp(64, params),
        MLP | {"hpo.scheduler": "wrap_sha", "hpo.fedex.diff": True},
    ),
}
