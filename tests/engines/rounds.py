"""Small federations, models and rounds for the engines' tests."""

import numpy as np
import torch
from torch import nn

from fedhpo.engines import make_engine
from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.interface import ClientSettings, LocalWork, Optimizer
from fedhpo.engines.streams import key
from fedhpo.models.criteria import cross_entropy
from fedhpo.models.dense import MLP, LinearModel

FEATURES, CLASSES = 6, 3
SETTINGS = {
    "lr": 0.1,
    "weight_decay": 0.0,
    "momentum": 0.0,
    "dropout": np.nan,
    "grad_clip": -1.0,
    "mu": 0.0,
    "steps": 3,
    "epochs": False,
    "batch_size": 4,
    "shuffle": True,
    "drop_last": False,
    "optimizer": 0,
}


def federation(sizes, val=None, features=FEATURES, regression=False, tokens=False, device="cpu"):
    rng = np.random.default_rng(0)
    data = {}
    for name, rows in (("train", sizes), ("val", val or [3] * len(sizes))):
        offsets = np.concatenate([[0], np.cumsum(rows)])
        shape = (offsets[-1], features)
        x = rng.integers(5, size=shape) if tokens else rng.normal(size=shape).astype("f")
        y = rng.integers(CLASSES, size=len(x))
        if regression:
            y = rng.normal(size=(len(x), CLASSES)).astype("f")
        x, y = (torch.from_numpy(values).to(device) for values in (x, y))
        data[name] = DeviceSplit(x, y, offsets, np.diff(offsets))
    return data


def round_of(clients, repeats=0, optimizers=None, report=False, drop=None, shares=None, **changes):
    clients = np.array(clients)
    used = clients >= 0
    if shares is None:
        shares = used * (clients + 1.0)
        shares /= np.maximum(shares.sum(1, keepdims=True), 1)
    fields = {name: np.broadcast_to(v, clients.shape) for name, v in (SETTINGS | changes).items()}
    keys = np.array([key(7, r) for r in np.broadcast_to(repeats, len(clients))], np.uint64)
    settings = ClientSettings(**fields, optimizers=optimizers or (Optimizer(),))
    drop = None if drop is None else np.array(drop)
    return LocalWork(clients, keys, np.array(shares), settings, report, drop)


def cohort(build, trials, device="cpu"):
    """A template, and the stacked weights of `trials` differently initialised models."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        models = [build().to(device) for _ in range(trials)]
    states = [model.state_dict() for model in models]
    return models[0], {name: torch.stack([s[name] for s in states]) for name in states[0]}


def assert_engines_agree(build, data, work, criterion=cross_entropy):
    model, weights = cohort(build, len(work.clients), data["train"].x.device)
    before = {name: value.clone() for name, value in weights.items()}
    loop, fused = (make_engine(name, model, criterion, data) for name in ("loop", "fused"))
    expected, found = loop.train(weights, work), fused.train(weights, work)
    close = {"rtol": 1e-4, "atol": 2e-5, "equal_nan": True}
    torch.testing.assert_close(found.average, expected.average, **close)
    torch.testing.assert_close(found.losses, expected.losses, **close)
    assert found.steps.tolist() == expected.steps.tolist()
    outputs = [engine.predict(expected.average, data["val"].x) for engine in (fused, loop)]
    torch.testing.assert_close(*outputs, **close)
    torch.testing.assert_close(weights, before, rtol=0, atol=0)
    return found


class Residual(nn.Module):
    """Layer norm, a dropout layer called twice, F.dropout and a parameter that is never used."""

    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, CLASSES)
        self.norm, self.dropout = nn.LayerNorm(FEATURES), nn.Dropout(0.3)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x):
        x = self.norm(x + self.dropout(torch.tanh(self.inner(self.dropout(x)))))
        nn.functional.dropout(x, 0.2, self.training, inplace=True)
        return self.head(x)


class Tied(nn.Module):
    """Tied, frozen, scalar and added-up parameters, and a buffer that is infinite by design."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, FEATURES)
        self.second.weight = self.first.weight
        self.head = nn.Linear(FEATURES, CLASSES)
        self.head.weight.requires_grad_(False)
        self.scale = nn.Parameter(torch.tensor(0.9))
        self.left, self.right = (nn.Parameter(torch.ones(CLASSES)) for _ in range(2))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, x):
        x = self.second(torch.tanh(self.first(x.maximum(self.floor))))
        return self.head(x) * self.scale + (self.left + self.right)


class Centred(nn.Module):
    """Its rows affect each other, and it counts them in a buffer that it replaces."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(FEATURES, CLASSES)
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.seen = self.seen + len(x)
        return self.fc(x - x.mean(0) / 2)


def convolutional():
    layers = [nn.Unflatten(1, (1, 2, 3)), nn.Conv2d(1, 2, 3, padding=1, bias=False)]
    layers += [nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Linear(2 * FEATURES, CLASSES))


def chain():
    layers = [nn.Flatten(), nn.Linear(FEATURES, 5), nn.ReLU(), nn.Linear(5, 5, bias=False)]
    return nn.Sequential(*layers, nn.Dropout(0.4), nn.ReLU(), nn.Linear(5, CLASSES))


MODELS = {
    "lr": lambda: LinearModel(FEATURES, CLASSES),
    "lr without bias": lambda: LinearModel(FEATURES, CLASSES, bias=False),
    "mlp": lambda: MLP([FEATURES, 7, CLASSES], 0.25),
    "deep mlp": lambda: MLP([FEATURES, 5, 5, CLASSES], 0.1, bias=False),
    "chain": chain,
    "residual": Residual,
    "tied": Tied,
    "centred": Centred,
    "convolutional": convolutional,
}

# A larger eps keeps gradients that are only rounding noise from being blown up to whole steps.
OPTIMIZERS = (
    Optimizer(),
    Optimizer("SGD", (("nesterov", True),)),
    Optimizer("SGD", (("dampening", 0.3),)),
    Optimizer("RMSprop", (("eps", 1e-2), ("alpha", 0.9), ("centered", True))),
    Optimizer("RMSprop", (("eps", 1e-2),)),
    Optimizer("Adam", (("eps", 1e-3),)),
    Optimizer("Adam", (("eps", 1e-3), ("betas", (0.5, 0.6)), ("amsgrad", True))),
    Optimizer("AdamW", (("eps", 1e-3),)),
    Optimizer("Adagrad", (("lr_decay", 0.2), ("initial_accumulator_value", 0.1))),
)
WITH_MOMENTUM = 5  # the first ones
CHOICES = {
    "lr": [0.003, 0.01, 0.03],
    "weight_decay": [0.0, 0.01, 0.5],
    "momentum": [0.0, 0.5, 0.9],
    "dropout": [np.nan, 0.0, 0.2, 0.5],
    "grad_clip": [-1.0, 0.1, 5.0],
    "mu": [0.0, 1.0],
    "steps": [0, 1, 2, 3],
    "epochs": [False, True],
    "batch_size": [3, 4, 9, 20, 100],
    "shuffle": [False, True],
    "drop_last": [False, True],
    "optimizer": range(len(OPTIMIZERS)),
}


def mixed_round(rng, clients, by_trial=(), by_pair=tuple(CHOICES), **options):
    """A round in which the named settings differ for each trial or each pair."""
    shapes = dict.fromkeys(by_trial, (len(clients), 1)) | dict.fromkeys(by_pair, np.shape(clients))
    changes = {name: rng.choice(CHOICES[name], shapes[name]) for name in CHOICES if name in shapes}
    has_momentum = np.less(changes.get("optimizer", 0), WITH_MOMENTUM)
    changes["momentum"] = changes.get("momentum", 0.0) * has_momentum
    return round_of(clients, optimizers=OPTIMIZERS, **({"lr": 0.02} | changes), **options)
