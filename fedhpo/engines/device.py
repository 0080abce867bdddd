"""The device that trains: its data, the way there, and the flags that make a GPU repeatable."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from fedhpo.data.dataset import FederatedData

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
    return {
        name: DeviceSplit(
            torch.from_numpy(split.x).to(device),
            torch.from_numpy(split.y).to(device),
            split.offsets,
            np.diff(split.offsets),
        )
        for name, split in data.splits.items()
    }


def upload(array: np.ndarray, device: torch.device, dtype: type | None = None) -> torch.Tensor:
    """`array` on `device`, without waiting for the device. On the CPU it may share memory."""
    return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(device, non_blocking=True)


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
def reproducible(device: torch.device) -> Iterator[None]:
    """On a GPU, compute in full precision and in a fixed order. The user's flags come back."""
    wanted = _wanted() if device.type == "cuda" else []
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    for flag in wanted:
        setattr(*flag)
    try:
        yield
    finally:
        for flag in before:
            setattr(*flag)
