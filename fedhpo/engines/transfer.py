"""Plans are made on the host; this is their one way to the device."""

import numpy as np
import torch


def upload(array: np.ndarray, device: torch.device, dtype: type | None = None) -> torch.Tensor:
    """`array` on `device`, without waiting for the device. On the CPU it may share memory."""
    return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(device, non_blocking=True)
