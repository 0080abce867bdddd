"""Data, weights and settings in the kernel's forms. Shapes, indices and labels are checked."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch

from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.fused.optimizers import batched_form
from fedhpo.engines.interface import LocalWork, Optimizer, Weights
from fedhpo.engines.native import jobs
from fedhpo.engines.native.jobs import Loss, Rule
from fedhpo.engines.native.program import Program

MOST_ROWS = 1 << 31  # of a client, and the most steps or epochs

_RULES = {"SGD": Rule.SGD, "Adagrad": Rule.ADAGRAD, "RMSprop": Rule.RMSPROP}
_SETTINGS = [name for name in jobs.PAIR.names or () if name not in ("client", "share")]


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"The native engine was given {problem}.")


def rows_of(program: Program, x: torch.Tensor) -> np.ndarray:
    """[rows, inputs]."""
    fits = (
        x.is_cpu and x.dtype is torch.float32 and x.ndim and x.shape[1:].numel() == program.inputs
    )
    require(fits, f"rows of {x.dtype} {list(x.shape[1:])}, not {program.inputs} float32 numbers")
    return np.require(x.detach().reshape(len(x), program.inputs).numpy(), None, ["C", "A"])


def label_fault(program: Program, y: torch.Tensor) -> str:
    """Why the kernel cannot take the targets `y`; empty if it can."""
    if y.dtype is torch.float32 and program.loss is not Loss.CROSS_ENTROPY:
        fits = y.shape[1:] == (program.outputs,)
        return "" if fits else "targets that are not one for each output"
    if y.dtype is not torch.int64 or y.ndim != 1:
        return "targets that are neither classes nor float32 numbers"
    if program.loss is Loss.CROSS_ENTROPY and program.outputs == 1:
        return "cross-entropy over a single output"
    classes = program.outputs if program.loss is Loss.CROSS_ENTROPY else 1 << 24
    labels = y.numpy()
    return "a class without an output" if ((labels < 0) | (labels >= classes)).any() else ""


def split_of(program: Program, split: DeviceSplit) -> jobs.Split:
    x, offsets = rows_of(program, split.x), np.array(split.offsets, np.int64)
    fault = label_fault(program, split.y) if len(x) else ""
    require(not fault, fault)
    sizes = np.diff(offsets)
    within = len(offsets) and offsets[0] >= 0 and offsets[-1] <= len(x) == len(split.y)
    are_sizes = np.array_equal(sizes, split.sizes) and ((sizes >= 0) & (sizes < MOST_ROWS)).all()
    require(within and are_sizes, "offsets that do not fit the rows")
    y = np.require(split.y.numpy(), None, ["C", "A"])
    return jobs.Split(x=x, offsets=offsets, **{"numbers" if y.dtype.kind == "f" else "classes": y})


class Tensors:
    """The `table` of where some `trials`' weights lie, which this keeps alive."""

    def __init__(self, program: Program, weights: Weights, trials: int) -> None:
        self._held, entries = [], []
        for name, shape in (tensor or ("", ()) for tensor in program.tensors):
            if not name:
                entries.append((0, 0))
                continue
            tensor = weights[name]
            if not (
                tensor.is_cpu and tensor.dtype is torch.float32 and tensor.shape == (trials, *shape)
            ):
                require(False, f"'{name}' as {tensor.dtype} {list(tensor.shape)}")
            if tensor.stride()[1:] != (*shape[1:], 1):
                tensor = tensor.contiguous()
            self._held.append(tensor)
            entries.append((tensor.data_ptr(), tensor.stride(0)))
        self.table = np.array(entries, jobs.TENSOR)


@functools.lru_cache(maxsize=64)
def optimizers_of(optimizers: tuple[Optimizer, ...]) -> np.ndarray:
    """One that has no batched form is left as zeros, and must not be used."""
    table = np.zeros(len(optimizers), jobs.OPTIMIZER)
    for place, optimizer in enumerate(optimizers):
        if form := batched_form(optimizer):
            given = form.defaults | dict(optimizer.arguments)
            table[place] = (
                _RULES.get(optimizer.type, Rule.ADAM),
                any(given.get(name) for name in ("nesterov", "amsgrad", "centered")),
                given.get("decoupled_weight_decay", False),
                *given.get("betas", (0.0, given.get("alpha", 0.0))),
                *(given.get(name, 0.0) for name in ("eps", "dampening", "lr_decay")),
                given.get("initial_accumulator_value", 0.0),
            )
    return table


def pairs_of(work: LocalWork, clients: int) -> np.ndarray:
    """[trials, slots], for data of that many `clients`."""
    require(work.clients.ndim == 2, "clients that are not [trials, slots]")
    pairs = np.empty(work.clients.shape, jobs.PAIR)
    pairs["client"], pairs["share"] = work.clients, work.shares
    for name in _SETTINGS:
        pairs[name] = getattr(work.settings, name)
    bounds = {"client": (-1, clients), "steps": (0, MOST_ROWS), "batch_size": (1, np.inf)}
    for name, (low, end) in (bounds | {"optimizer": (0, len(work.settings.optimizers))}).items():
        column = pairs[name]
        require(
            not pairs.size or low <= column.min() <= column.max() < end, f"a {name} out of range"
        )
    return pairs


def flat_places(program: Program, places: Mapping[str, int]) -> tuple[np.ndarray, int]:
    """Where each tensor begins in a flat vector, and the size of that vector."""
    sizes = {name: math.prod(shape) for name, shape in filter(None, program.tensors)}
    size = sum(sizes.values())
    require(all(0 <= places[name] <= size - own for name, own in sizes.items()), "a wrong vector")
    return np.array([places[own[0]] if own else 0 for own in program.tensors], np.int64), size


def shift_addresses(
    shifts: list[torch.Tensor | None], clients: np.ndarray, size: int
) -> np.ndarray:
    """[trials, slots], with 0 for none. `shifts` are made contiguous in their list."""
    require(len(shifts) == len(clients), "shifts that are not one for each trial")
    addresses = np.zeros(clients.shape, np.int64)
    for trial, shift in enumerate(shifts):
        if shift is not None:
            fits = shift.is_cpu and shift.dtype is torch.float32 and shift.shape[1:] == (size,)
            require(fits and len(shift) <= clients.shape[1], "a shift of another shape or type")
            if shift.stride(1) != 1:
                shift = shifts[trial] = shift.contiguous()
            rows = np.arange(len(shift)) * (shift.stride(0) * shift.itemsize)
            addresses[trial, : len(shift)] = shift.data_ptr() + rows
    return addresses
