"""A GCN's first layer, S W, where S is the nodes' features after one pass of messages.

Steps of SGD only ever add S^T G to W, for some G with a row for each node. So a client needs no
copy of W: it follows S W itself, by products with S S^T. Tensors are [clients, nodes, units].
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedhpo.data.graphs.nodes import SPARSE_SHARE, Nodes
from fedhpo.models.sparse import Sparse

_SAMPLE = 255  # rows in which a column's commonest value is sought


def on_device(matrix: Any, device: torch.device) -> Sparse:
    """A sparse matrix of SciPy's."""
    entries = sparse.csr_array(matrix).tocoo()
    rows, columns = (
        torch.tensor(each, dtype=torch.int64, device=device) for each in entries.coords
    )
    values = torch.tensor(entries.data, dtype=torch.float32, device=device)
    return Sparse(rows, columns, values, matrix.shape)


class Features:
    """All nodes' features as `rest` plus the row `base`, so that scaled counts stay sparse."""

    def __init__(self, source: Nodes) -> None:
        self.rest, self.base, self.is_sparse = source.features, None, source.is_sparse
        if not self.is_sparse:
            sample = np.sort(self.rest[:: max(len(self.rest) // _SAMPLE, 1)], 0)
            base = sample[len(sample) // 2]
            if (sample != base).mean() <= SPARSE_SHARE:
                self.rest, self.base = sparse.csr_array(self.rest - base), base
                self.is_sparse = True

    def layer(self, mixes: Sequence[Any], device: torch.device) -> "FirstLayer":
        """S of some clients, each of which is its matrix in `mixes` times the features."""
        return (_SparseLayer if self.is_sparse else _DenseLayer)(self, mixes, device)


class FirstLayer(Protocol):
    def forward(self, weight: Tensor) -> Tensor:
        """S W, for one `weight` [features, units]."""

    def backward(self, rows: Tensor) -> Tensor:
        """The sum of the clients' S^T G, [features, units]."""

    def both(self, rows: Tensor) -> Tensor:
        """Each client's S S^T G."""


class _DenseLayer:
    def __init__(self, features: Features, mixes: Sequence[Any], device: torch.device) -> None:
        mixed = np.stack([mix @ features.rest for mix in mixes])  # [clients, nodes, features]
        self._mixed = torch.tensor(mixed, dtype=torch.float32, device=device)
        self._gram: Tensor | None = None

    def forward(self, weight: Tensor) -> Tensor:
        return self._mixed @ weight

    def backward(self, rows: Tensor) -> Tensor:
        return self._mixed.flatten(0, 1).T @ rows.flatten(0, 1)

    def both(self, rows: Tensor) -> Tensor:
        mixed = self._mixed
        if mixed.shape[1] > 2 * mixed.shape[2]:
            return mixed @ (mixed.mT @ rows)
        if self._gram is None:
            self._gram = mixed @ mixed.mT
        return self._gram @ rows


class _SparseLayer:
    """S stays two factors, as their product has several times their entries."""

    def __init__(self, features: Features, mixes: Sequence[Any], device: torch.device) -> None:
        self._shape, self._device = (len(mixes), mixes[0].shape[0], -1), device
        self._used = [np.unique(mix.indices) for mix in mixes]
        # Evaluation has one matrix, in which a node that several graphs hold is one column.
        mix = sparse.block_diag(
            [m[:, own] for m, own in zip(mixes, self._used, strict=True)], "csr"
        )
        self._rest = features.rest
        rest = features.rest[np.concatenate(self._used)]
        self._mix, self._shared = on_device(mix, device), on_device(rest, device)
        self._apart: Sparse | None = None
        self._base: Tensor | None = None
        if features.base is not None:
            # S = mix rest + sums base^T, so S S^T gains sums overlaps^T, its transpose, and more.
            base = features.base.astype(np.float64)
            sums, overlaps = mix.sum(1), mix @ (rest @ base)
            columns = np.stack([sums, overlaps, overlaps + (base @ base) * sums, sums], 1)
            both = torch.tensor(columns, dtype=torch.float32, device=device).view(self._shape)
            self._left, self._right = both[..., :2].contiguous(), both[..., 2:].mT.contiguous()
            self._base = torch.tensor(features.base, device=device)

    def forward(self, weight: Tensor) -> Tensor:
        rows = (self._mix @ (self._shared @ weight)).view(self._shape)
        if self._base is not None:
            rows.addcmul_(self._left[..., :1], self._base @ weight)
        return rows

    def backward(self, rows: Tensor) -> Tensor:
        rows = rows.flatten(0, 1)
        weight = self._shared.T @ (self._mix.T @ rows)
        if self._base is not None:
            weight.addr_(self._base, self._right[:, 1].flatten() @ rows)
        return weight

    def both(self, rows: Tensor) -> Tensor:
        if self._apart is None:
            parts = [self._rest[own] for own in self._used]
            parts = [part[:, np.union1d(part.indices, [0])] for part in parts]
            self._apart = on_device(sparse.block_diag(parts), self._device)
        changes = self._apart.T @ (self._mix.T @ rows.flatten(0, 1))
        result = (self._mix @ (self._apart @ changes)).view(self._shape)
        if self._base is not None:
            result.baddbmm_(self._left, self._right @ rows)
        return result
