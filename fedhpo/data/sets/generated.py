"""Data that is generated from the seed, for any number of clients."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.data.arrays import generated_names
from fedhpo.data.dataset import SPLITS, FederatedData, Split
from fedhpo.data.labels import Labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import DEFAULT_CLIENTS, DataSettings, count_arg, number_arg

_TOY_CLIENTS, _TOY_FEATURES, _TOY_ROWS = 5, 5, 1000
_LEAST_ROWS = 5
_CLIENTS_AT_ONCE = 512


def toy(cfg: Any) -> FederatedData:
    """One linear function without noise. Client k's training inputs have the deviation k/2."""
    settings = DataSettings.read(cfg)
    settings.reads_only()
    clients = settings.client_num or _TOY_CLIENTS
    numbers = clients * len(SPLITS) * _TOY_ROWS * (_TOY_FEATURES + 1)
    limits.GENERATED_NUMBERS.require(numbers, "data.type toy with federate.client_num")
    rng = settings.rng("toy")
    weights, bias = rng.normal(size=(_TOY_FEATURES, 1)), rng.normal()
    splits = {}
    for name in SPLITS:
        x = settings.rng(name).standard_normal((clients, _TOY_ROWS, _TOY_FEATURES), np.float32)
        if name == "train":
            x *= np.arange(1, clients + 1, dtype=np.float32)[:, None, None] / 2
        x = x.reshape(-1, _TOY_FEATURES)
        y = (x @ weights + bias).astype(np.float32)
        splits[name] = Split(x, y, np.arange(clients + 1, dtype=np.int64) * _TOY_ROWS)
    return FederatedData(generated_names(clients), splits, None)


def synthetic(cfg: Any) -> FederatedData:
    """Synthetic(alpha, beta) of Li et al. 2020, with the arguments in `data.splitter_args`."""
    settings = DataSettings.read(cfg)
    settings.reads_only("splits", "splitter_args")
    clients = settings.client_num or DEFAULT_CLIENTS
    x, labels, sizes = settings.call_with_args(
        _synthetic_rows, "The data type 'synthetic'", clients, settings.rng("synthetic")
    )
    owners = np.repeat(np.arange(clients), sizes)
    settings = replace(settings, splitter="", splitter_args={}, subsample=1.0)
    return partition(labels, (generated_names(clients), owners), None, settings).fill(x.__getitem__)


def _synthetic_rows(
    clients: int,
    rng: np.random.Generator,
    alpha: float = 1.0,
    beta: float = 1.0,
    features: int = 60,
    classes: int = 10,
    rows: int | None = None,
) -> tuple[np.ndarray, Labels, np.ndarray]:
    """Client k has y = argmax(W x + b) with W, b ~ N(u, 1), u ~ N(0, alpha), and
    x ~ N(v, diag(j^-1.2)) with v ~ N(B, 1), B ~ N(0, beta).

    Two departures from the paper. There u is one number for a client, which adds the same to every
    logit and leaves alpha without effect; here each class has its own. And sizes are log-normal
    around `rows`, whose default shrinks so that a large population fits in memory.
    """
    alpha = number_arg("alpha", alpha, zero_allowed=True)
    beta = number_arg("beta", beta, zero_allowed=True)
    features, classes = count_arg("features", features), count_arg("classes", classes, 2)
    if rows is None:
        rows = min(200, max(10, 1_000_000 // clients))
    rows = count_arg("rows", rows, _LEAST_ROWS)
    limits.CLASSES.require(classes, "data.splitter_args")
    # The largest of the inputs, the logits and the clients' models.
    numbers = clients * max(rows * features, rows * classes, (features + 1) * classes)
    limits.GENERATED_NUMBERS.require(numbers, "data.splitter_args with federate.client_num")
    extra = rows - _LEAST_ROWS
    sizes = _LEAST_ROWS + np.rint(extra * rng.lognormal(-0.5, 1.0, clients)).astype(np.int64)
    offsets = [0, *sizes.cumsum().tolist()]

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    x = normal(offsets[-1], features)  # [rows, features]
    x *= np.arange(1, features + 1, dtype=np.float32) ** -0.6
    y = np.empty(len(x), np.int64)
    for first in range(0, clients, _CLIENTS_AT_ONCE):
        count = min(_CLIENTS_AT_ONCE, clients - first)
        centres = normal(count, features) + beta**0.5 * normal(count, 1)
        models = normal(count, features + 1, classes) + alpha**0.5 * normal(count, 1, classes)
        for client, (centre, model) in enumerate(zip(centres, models, strict=True), first):
            own = slice(offsets[client], offsets[client + 1])
            x[own] += centre
            y[own] = (x[own] @ model[:-1] + model[-1]).argmax(1)
    understood = f"labels: classes of Synthetic({alpha:g}, {beta:g})"
    return x, Labels(y, tuple(map(str, range(classes))), understood), sizes
