"""Two steps of a user's own module under plain autograd, to which an engine is held."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedhpo.engines.calling import outputs_of, row_losses
from fedhpo.engines.device import DeviceSplit, spread_rows, upload
from fedhpo.engines.dropout import KeyedDropout, step_seeds
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import (
    ClientSettings,
    Criterion,
    Engine,
    LocalWork,
    Optimizer,
    Weights,
)
from fedhpo.engines.streams import subkeys
from fedhpo.models.copies import restored
from fedhpo.models.generators import all_seeded
from fedhpo.models.state import ModelState, widened

_ROWS, _BATCH, _STEPS = 8, 5, 2  # the second batch is short, so the fused engine pads it
_TRIALS = 2  # equal ones: what leaks from one to the next shows in the second
_KEYS = np.zeros(_TRIALS, np.uint64)
_STRIDE = 0.05  # of the first step, as a share of the weights' length
# The share of a change that rounding may explain. A fault of the kind sought is near 1.
_TOLERANCE, _HALF_TOLERANCE = 0.01, 0.2


def sample_of(train: DeviceSplit) -> DeviceSplit:
    """One client with a few rows from all over `train`."""
    x, y = spread_rows(train.x, _ROWS), spread_rows(train.y, _ROWS)
    return DeviceSplit(x, y, np.array([0, _ROWS]), np.array([_ROWS]))


class Steps(NamedTuple):
    """Where some steps of SGD have led."""

    lr: float
    weights: Weights
    outputs: torch.Tensor  # in evaluation mode


def plain_steps(
    model: nn.Module,
    criterion: Criterion,
    sample: DeviceSplit,
    habits: Habits,
    held: Collection[str] = (),
) -> Steps:
    """Train `model` itself and put it back. Only its random numbers are the engines'."""
    device, stream, lr = sample.x.device, subkeys(_KEYS[:1], 0), 0.0
    seeds = upload(step_seeds(stream, np.arange(_STEPS))[:, 0], device)
    masks = KeyedDropout(nn.Module())  # it takes over no layer, and so changes none
    batches = zip(sample.x.split(_BATCH), sample.y.split(_BATCH), seeds, strict=True)
    with restored(model):
        model.train()
        with all_seeded(int(stream[0]), device), torch.enable_grad():
            for x, y, seed in batches:
                model.zero_grad()
                keyed = not habits.recomputes_dropout
                with masks.step(seed, None) if keyed else contextlib.nullcontext():
                    outputs = outputs_of(model, x.clone())
                row_losses(criterion, outputs, y).mean().backward()
                moved = [(p, p.grad) for p in model.parameters() if p.grad is not None]
                lr = lr or _rate(moved)
                for parameter, gradient in moved:
                    parameter.data.add_(gradient, alpha=-lr)
        state = ModelState(model, habits.unsaved).read()
        weights = {name: w.detach().clone() for name, w in state.items() if name not in held}
        with all_seeded(0, device), torch.no_grad():
            return Steps(lr, weights, outputs_of(model.eval(), sample.x.clone()).clone())


def _rate(moved: list[tuple[nn.Parameter, torch.Tensor]]) -> float:
    """A rate whose step shows in half precision, and does not throw the model far."""
    weights = sum(_length(parameter) ** 2 for parameter, _ in moved) ** 0.5
    gradients = sum(_length(gradient.to_dense()) ** 2 for _, gradient in moved) ** 0.5
    return min(_STRIDE * (weights or 1.0) / gradients, 1.0) if gradients else 1.0


def engine_steps(engine: Engine, start: Weights, sample: DeviceSplit, lr: float) -> list[Steps]:
    """The same steps for each of some trials, on an `engine` whose training rows are `sample`."""
    values = {"lr": lr, "dropout": np.nan, "steps": _STEPS, "batch_size": _BATCH, "optimizer": 0}
    values |= dict.fromkeys(("weight_decay", "momentum", "grad_clip", "mu"), 0.0)
    values |= dict.fromkeys(("epochs", "shuffle", "drop_last"), False)
    columns = {name: np.full((_TRIALS, 1), value) for name, value in values.items()}
    settings = ClientSettings(**columns, optimizers=(Optimizer(),))
    work = LocalWork(np.zeros((_TRIALS, 1), np.int64), _KEYS, np.ones((_TRIALS, 1)), settings)
    stacked = {name: value.expand(_TRIALS, *value.shape).clone() for name, value in start.items()}
    trained = engine.train(stacked, work).average
    outputs = engine.predict(trained, sample.x)
    return [
        Steps(lr, {name: value[trial] for name, value in trained.items()}, outputs[trial])
        for trial in range(_TRIALS)
    ]


def difference(start: Weights, plain: Steps, found: Steps, habits: Habits) -> str:
    """What `found` has other than `plain` has; empty if rounding explains it all."""
    tolerance = _HALF_TOLERANCE if habits.half_precision else _TOLERANCE
    moves = {name: _distance(plain.weights[name], value) for name, value in start.items()}
    # A gradient that is zero by rights, as of a bias before batch norm, is the others' rounding.
    noise = 0.01 * max(moves[name] if v.is_floating_point() else 0 for name, v in start.items())
    for name, expected in plain.weights.items():
        allowed = 0.0
        if expected.is_floating_point() or expected.is_complex():
            rounding = torch.finfo(expected.dtype).eps * _length(expected)
            allowed = tolerance * (moves[name] + noise) + rounding
        if _distance(found.weights[name], expected) > allowed:
            stays = not _distance(found.weights[name], start[name])
            return f"'{name}' {'moves less' if stays else 'is other'}"
    if _distance(found.outputs, plain.outputs) > tolerance * _length(plain.outputs) + 1e-5:
        return "its outputs are other"
    return ""


def _numbers(value: torch.Tensor) -> torch.Tensor:
    value = widened(value.detach())
    return value.nan_to_num(0, 0, 0) if value.is_floating_point() else value.double()


def _length(value: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(_numbers(value), dtype=torch.float64))


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return _length(_numbers(first) - _numbers(second))
