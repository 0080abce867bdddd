"""Small tasks whose right answers are known, and a course's final weights."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import fedhpo

H, B = (1.0, 2.0, 4.0), (0.0, 1.0, 3.0)


class Wrapped(nn.Module):
    """Takes the engine's path for users' own modules."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x).clone().cumsum(1).diff(dim=1, prepend=x.new_zeros(len(x), 1))


ENGINES = {
    "loop": ("loop", lambda model: model),
    "fused": ("fused", lambda model: model),
    "native": ("native", lambda model: model),
    "vmap": ("fused", Wrapped),
}
every_engine = pytest.mark.parametrize("engine", ENGINES)


def quadratics(h=H, b=B, rows=None):
    """Client i has the loss h_i (w - b_i)^2 / 2, on each of its rows."""
    data = {}
    for i, (curvature, centre) in enumerate(zip(h, b, strict=True)):
        x = np.full((rows[i] if rows else 1, 1), (curvature / 2) ** 0.5, np.float32)
        data[f"c{i}"] = dict.fromkeys(("train", "val", "test"), (x, x * np.float32(centre)))
    return data


def scalar(start=0.0):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, start)
    return model


def blobs(clients=6, features=5, classes=3, seed=0):
    """Unequal clients with unlike labels."""
    rng = np.random.default_rng(seed)
    centres, data = rng.normal(size=(classes, features)), {}
    for i in range(clients):
        odds = rng.dirichlet(np.ones(classes))

        def part(rows, odds=odds):
            y = rng.choice(classes, rows, p=odds)
            return (centres[y] + rng.normal(size=(rows, features))).astype(np.float32), y

        data[f"c{i}"] = {"train": part(10 + 7 * i), "val": part(3 + 9 * i), "test": part(6)}
    return data


def network(batch_norm=False):
    torch.manual_seed(0)
    norm = [nn.BatchNorm1d(4)] if batch_norm else []
    return nn.Sequential(nn.Linear(5, 4), *norm, nn.ReLU(), nn.Linear(4, 3))


class Course:
    """A finished course: its `scores`, global `weights` and the tensors that `clients` keep."""

    def __init__(self, settings, data, model, engine="loop"):
        name, wrap = ENGINES.get(engine, (engine, lambda model: model))
        with tempfile.TemporaryDirectory() as folder:
            base = {"outdir": folder, "federate.engine": name, "eval.freq": 10**6}
            self.scores = fedhpo.train(base | settings, data, wrap(model))
            self.weights = self._read(Path(folder, "train_1/model.safetensors"))
            self.clients = self._read(Path(folder, "train_1/model.clients.safetensors"))

    @staticmethod
    def _read(path):
        tensors = safetensors.torch.load_file(path) if path.exists() else {}
        return {name.removeprefix("inner."): value.clone() for name, value in tensors.items()}

    @property
    def w(self):
        return self.weights["weight"].item()

    @property
    def flat(self):
        return torch.cat([self.weights[name].flatten().float() for name in sorted(self.weights)])


def on_q(engine, rounds, steps=10, lr=0.05, start=0.0, data=None, **settings):
    """Task Q: three equal clients with h = (1, 2, 4) and b = (0, 1, 3). Its optimum is 2."""
    keys = {key.replace("__", "."): value for key, value in settings.items()}
    keys |= {"federate.total_round_num": rounds, "train.local_update_steps": steps}
    return Course(keys | {"train.optimizer.lr": lr}, data or quadratics(), scalar(start), engine)


def on_blobs(engine="auto", rounds=3, model=None, data=None, **settings):
    keys = {"federate.total_round_num": rounds, "train.local_update_steps": 3}
    keys |= {"dataloader.batch_size": 8, "train.optimizer.lr": 0.1}
    keys |= {key.replace("__", "."): value for key, value in settings.items()}
    return Course(keys, data or blobs(), model or network(), engine)


def assert_alike(one, other, tolerance=1e-5):
    torch.testing.assert_close(one.flat, other.flat, atol=tolerance, rtol=0)


def spy(**hooks):
    """Register the add-on 'spy' with these hooks."""
    fedhpo.register_algorithm("spy", type("Spy", (fedhpo.Algorithm,), hooks), override=True)
    return ["spy"]
