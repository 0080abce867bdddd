"""The data as tensors on the device that trains."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from fedhpo.data.dataset import FederatedData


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
