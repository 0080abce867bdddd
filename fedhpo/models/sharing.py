"""Tensors that share their memory until one of them is written to, by torch's copy-on-write.

`data_ptr()` and `numpy()` count as writes, so neither is called on a tensor that may be shared.
"""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

import torch

_torch: Any = torch  # it has no public names for these
_PIECE = 1 << 18  # numbers


def is_shared(tensor: torch.Tensor) -> bool:
    """Whether nothing has written to `tensor` since it was copied by `lazy_copy`, or came of it."""
    return bool(_torch._C._is_cow_tensor(tensor))  # noqa: SLF001


def lazy_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A detached copy of a dense tensor, which takes no memory while both stay as they are."""
    tensor = tensor.detach()
    if type(tensor) is torch.Tensor and 0 < tensor.nbytes == tensor.untyped_storage().nbytes():
        with contextlib.suppress(RuntimeError):  # its memory is NumPy's, or a file's
            return _torch._lazy_clone(tensor)  # noqa: SLF001
    return tensor.clone()


def make_shareable(tensor: torch.Tensor) -> None:
    """Move a tensor whose memory is NumPy's or a file's into torch's own, once for all copies."""
    if not is_shared(copy := lazy_copy(tensor)):
        tensor.data = copy


def address(tensor: torch.Tensor) -> int:
    """Where its first number lies. Lazy copies have the same."""
    if not is_shared(tensor):
        return tensor.data_ptr()
    return int(_torch._C._data_address(tensor)) + int(tensor.storage_offset()) * tensor.itemsize  # noqa: SLF001


def memory_of(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that are tied, so that writing to one changes the other; 0 if empty."""
    if not is_shared(tensor):
        return tensor.data_ptr()
    return tensor.untyped_storage()._cdata, tensor.storage_offset()  # noqa: SLF001


def pieces_of(tensor: torch.Tensor) -> Iterator[bytes]:
    """The bytes of its numbers in their order, a few at a time."""
    for part in tensor.detach().reshape(-1).split(_PIECE) if tensor.numel() else ():
        own = torch.empty(part.shape, dtype=part.dtype, device="cpu").copy_(part)
        yield own.view(torch.uint8).numpy().tobytes()


def same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two dense tensors are equal, NaNs too; at once for a lazy copy and its source."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if address(first) == address(second) and first.stride() == second.stride():
        return True
    return torch.equal(first, second) or bool(
        ((first == second) | (first.isnan() & second.isnan())).all()
    )
