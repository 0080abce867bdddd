"""The device that trains: its data, the way there, and the flags that make a GPU repeatable."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from fedhpo.data.dataset import FederatedData

UNCUT = "uncut "  # before a split's name: its nodes on the whole graph
Flag = tuple[Any, str, Any]  # what holds it, its name, a value


@dataclass(frozen=True, eq=False)
class DeviceSplit:
    """One split. Offsets and sizes stay on the host, where rounds are planned."""

    x: torch.Tensor  # [rows, *input_shape]
    y: torch.Tensor  # classes: int64 [rows]; else float32 [rows, outputs]
    offsets: np.ndarray  # [clients + 1]
    sizes: np.ndarray  # [clients]


# A search over the model's shape has a task for each shape, and a GPU should hold their data once.
_COPIES: WeakKeyDictionary[FederatedData, dict[torch.device, dict[str, DeviceSplit]]] = (
    WeakKeyDictionary()
)


def to_device(data: FederatedData, device: torch.device) -> dict[str, DeviceSplit]:
    """Each split on `device`; on the CPU the tensors share the arrays' memory."""
    copies = _COPIES.setdefault(data, {})
    if device not in copies:
        copies[device] = _copy(data, device)
    return copies[device]


def _copy(data: FederatedData, device: torch.device) -> dict[str, DeviceSplit]:
    uncut = (data.source and data.source.uncut) or {}
    splits = data.splits | {UNCUT + name: split for name, split in uncut.items()}
    return {
        name: DeviceSplit(
            torch.from_numpy(split.x).to(device),
            torch.from_numpy(split.y).to(device),
            split.offsets,
            np.diff(split.offsets),
        )
        for name, split in splits.items()
    }


def upload(array: np.ndarray, device: torch.device, dtype: type | None = None) -> torch.Tensor:
    """`array` on `device`, without waiting for the device. On the CPU it may share memory."""
    return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(device, non_blocking=True)


def gather(values: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """`values[rows]`, by the faster route."""
    chosen = values.index_select(0, upload(rows.ravel(), values.device))
    return chosen.view(*rows.shape, *values.shape[1:])


def spread_rows(values: torch.Tensor, count: int) -> torch.Tensor:
    """`count` rows from all over `values`, to try a model on."""
    return gather(values, np.linspace(0, len(values) - 1, count).astype(np.int64))


def _wanted() -> list[Flag]:
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    # Some of cuDNN's backward passes add in any order, and its benchmark picks one by timing.
    flags: list[Flag] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    # TF32 keeps only ten bits of each factor.
    try:
        return flags + [(part, "allow_tf32", False) for part in (matmul, cudnn) if part.allow_tf32]
    except RuntimeError:  # torch refuses that name once the user has set an fp32_precision
        return flags + [(p, "fp32_precision", "ieee") for p in (matmul, cudnn.conv, cudnn.rnn)]


@contextlib.contextmanager
def _precision_kept() -> Iterator[None]:
    """`allow_tf32` also sets the matmul precision and its parts, and cannot set them back."""
    backends: Any = torch.backends
    parts = []
    if hasattr(backends, "fp32_precision"):  # from torch 2.9
        parts = [
            backends.cuda.matmul,
            backends.mkldnn.matmul,
            backends.cudnn.conv,
            backends.cudnn.rnn,
        ]
    before, overall = [part.fp32_precision for part in parts], None
    with contextlib.suppress(RuntimeError):  # it has none if the user has set its parts
        overall = torch.get_float32_matmul_precision()
    try:
        yield
    finally:
        if overall:
            torch.set_float32_matmul_precision(overall)
        for part, precision in zip(parts, before, strict=True):
            if part.fp32_precision != precision:
                part.fp32_precision = precision


@contextlib.contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """Compute in full precision, and on a GPU in a fixed order. The user's flags come back."""
    with contextlib.ExitStack() as stack:
        # A caller's autocast would keep its casts of the weights from one step to the next.
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(_precision_kept())
            for owner, name, value in _wanted():
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield
