"""A wide first layer under plain SGD, without a copy for each client.

After the steps s < t, a pair's weight is V + sum_s E_s X_s, with the errors E_s and inputs X_s. Its
outputs at step t are V X_t' + sum_s E_s (X_s X_t'), so all that touches the wide axis is one large
product before the round, and one after it for the server's average.
"""

import numpy as np
import torch

from fedhpo.engines.fused.chunks import Batch, Chunk, leading
from fedhpo.engines.fused.dense import DensePasses


class CopyFreeLayer:
    """The first layer of a chunk whose lanes all hold the same trials."""

    needs_inputs = False

    def __init__(self, passes: DensePasses, weight: torch.Tensor, chunk: Chunk) -> None:
        self._chunk, self._weight = chunk, weight  # [members, units, features]
        x = passes.features(chunk.all_inputs())  # [lanes, rows, features]
        self._x = x.flatten(0, 1)
        self._products = torch.bmm(x, x.mT)  # [lanes, rows, rows]
        # [members * units, lanes * rows]. A step's columns hold V X' until it is taken, then E.
        self._columns = torch.mm(weight.flatten(0, 1), self._x.T)
        self._by_lane = self._columns.view(-1, *x.shape[:2]).transpose(0, 1)

    def outputs(self, batch: Batch) -> torch.Tensor:
        """See `FirstLayer`."""
        lanes, width = batch.weight.shape
        past = batch.step * width
        columns, now = leading(self._by_lane, lanes), slice(past, past + width)
        outputs = columns[:, :, now].clone(memory_format=torch.contiguous_format)
        if past:
            outputs.baddbmm_(columns[:, :, :past], self._products[:lanes, :past, now])
        return outputs.view(batch.pairs, -1, width)

    def add(self, errors: torch.Tensor, batch: Batch) -> None:
        """See `FirstLayer`."""
        lanes, width = batch.weight.shape
        past = batch.step * width
        self._by_lane[:lanes, :, past : past + width] = errors.view(lanes, -1, width)

    def sums(self, factors: np.ndarray) -> torch.Tensor:
        """Each trial's sum over the lanes of its pairs' weights times their `factors`."""
        chunk = self._chunk
        members, units, _ = self._weight.shape
        factors = factors.reshape(-1, members).T  # [members, lanes]
        for step in set(chunk.lanes.steps.tolist()) - {chunk.steps}:  # steps never taken
            self._by_lane[np.count_nonzero(chunk.lanes.steps > step) :, :, step * chunk.width :] = 0
        errors = self._columns.view(members, units, factors.shape[1], -1)
        errors.mul_(chunk.floats(factors[:, None, :, None]))
        sums = self._weight * chunk.floats(factors.sum(1)[:, None, None])
        return sums.view(members * units, -1).addmm_(self._columns, self._x)
