"""Plain SGD on a chain of linear layers, with no gradient ever stored.

Errors carry the learning rate, so a layer's step is one in-place product. In the first layer weight
decay is a scale: with d = 1 - lr * weight_decay, its weight after t steps is d^t V, and a step
changes V by -lr / d^(t+1) times the gradient.
"""

from typing import Protocol

import numpy as np
import torch

from fedhpo.engines.batches import Pairs
from fedhpo.engines.fused.chunks import Batch, Chunk, leading
from fedhpo.engines.fused.dense import DensePasses, Layer, by_lane, stacked_product
from fedhpo.engines.fused.optimizers import PerPair
from fedhpo.engines.interface import ClientSettings, Weights

_SMALLEST_SCALE = 1e-6


def is_plain(pairs: Pairs, settings: ClientSettings) -> np.ndarray:
    """For each pair, whether SGD would need only its rate and a decay that works as a scale."""
    shrink = pairs.of(settings.lr) * pairs.of(settings.weight_decay)
    extras = (settings.momentum != 0) | (settings.mu != 0) | (settings.grad_clip > 0)
    gentle = (shrink >= 0) & (shrink <= 1 - _SMALLEST_SCALE ** (1 / np.maximum(pairs.steps, 1)))
    return gentle & ~pairs.of(extras)


class FirstLayer(Protocol):
    """Each pair's V, however it is held."""

    needs_inputs: bool

    def outputs(self, batch: Batch) -> torch.Tensor:
        """V times the batch's inputs: [pairs, units, width]."""

    def add(self, errors: torch.Tensor, batch: Batch) -> None:
        """Add to V the product of `errors` and the inputs that `outputs` was last given."""


class CopiedLayer:
    """A first layer of which each pair has a copy, [pairs, units, features], changed in place."""

    needs_inputs = True

    def __init__(self, passes: DensePasses, weight: torch.Tensor) -> None:
        self._passes, self._weight = passes, weight

    def outputs(self, batch: Batch) -> torch.Tensor:
        """See `FirstLayer`."""
        self._x = self._passes.features(batch.x)
        return stacked_product(leading(self._weight, batch.pairs), self._x)

    def add(self, errors: torch.Tensor, batch: Batch) -> None:
        """See `FirstLayer`."""
        lanes = self._x.shape[0]
        weight = by_lane(leading(self._weight, batch.pairs), lanes)
        weight.baddbmm_(by_lane(errors, lanes), self._x)


def descend(
    passes: DensePasses, first: FirstLayer, later: Weights, chunk: Chunk, shift: Weights
) -> np.ndarray:
    """Take all of a chunk's steps in place. Returns the scale of each pair's V.

    With a `shift`, `later` holds V too.
    """
    lr = chunk.setting("lr")
    shrink = 1 - lr * chunk.setting("weight_decay")
    decays = bool((shrink != 1).any())
    descent, shrinking = chunk.floats(-lr), PerPair(chunk, shrink)
    dropouts, rates = passes.dropouts(chunk), PerPair(chunk, -lr)
    # [steps + 1, pairs, 1, 1]; a pair's scale stays where its last step left it
    powers = shrink ** np.minimum(np.arange(chunk.steps + 1)[:, None], chunk.pairs.steps)
    scales = chunk.floats(powers[:, :, None, None])

    def update(layer: Layer, errors: torch.Tensor, inputs: torch.Tensor) -> None:
        weight = leading(later[layer.weight], errors.shape[0])
        (weight.mul_(shrinking(weight)) if decays else weight).baddbmm_(errors, inputs.mT)
        if layer.bias:
            bias = leading(later[layer.bias], errors.shape[0])
            (bias.mul_(shrinking(bias)) if decays else bias).add_(errors.sum(2))

    for batch in chunk.batches(first.needs_inputs):
        outputs = first.outputs(batch)
        if decays and batch.step:
            outputs.mul_(leading(scales[batch.step], batch.pairs))
        factor = leading(descent, batch.pairs)
        errors = passes.later_errors(later, outputs, batch, dropouts, update, factor)
        if decays:
            errors.div_(leading(scales[batch.step + 1], batch.pairs))
        first.add(errors, batch)
        for name, value in shift.items():
            weight = leading(later[name], batch.pairs)
            rate = rates(weight)
            if decays and name == passes.first.weight:
                rate = rate / leading(scales[batch.step + 1], batch.pairs)
            weight.addcmul_(leading(value, batch.pairs), rate)
    return powers[-1]


class CopyFreeLayer:
    """A wide first layer without a copy for each client, where all lanes hold the same trials.

    After the steps s < t, a pair's weight is V + sum_s E_s X_s, with the errors E_s and inputs X_s.
    Its outputs at step t are V X_t' + sum_s E_s (X_s X_t'), so all that touches the wide axis is
    one large product before the round, and one after it for the server's average.
    """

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
