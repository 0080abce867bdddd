"""A sparse matrix that multiplies dense ones, in a fixed order and with gradients."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor


class Sparse:
    """A constant matrix with the `values` at (`rows`, `columns`), kept as compressed rows."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]):
        self.rows, order = rows.sort(stable=True)
        self.columns, self.values, self.shape = columns[order], values[order], shape
        self._starts = torch.searchsorted(self.rows, torch.arange(shape[0], device=rows.device))

    @classmethod
    def of(cls, matrix: Tensor) -> "Sparse":
        """The entries of `matrix` that are not 0."""
        entries = matrix.detach().to_sparse().coalesce()
        rows, columns = entries.indices()
        return cls(rows, columns, entries.values(), (matrix.shape[0], matrix.shape[1]))

    @cached_property
    def T(self) -> "Sparse":
        """The transpose."""
        return Sparse(self.columns, self.rows, self.values, (self.shape[1], self.shape[0]))

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(self, dense)
        # A weighted sum of rows for each row: several times as fast as torch.sparse.mm.
        rows, weights = dense.detach().contiguous(), self.values.to(dense.dtype)
        return torch.embedding_bag(rows, self.columns, self._starts, per_sample_weights=weights)[0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Sparse, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.T @ gradients[0]
