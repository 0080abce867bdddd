"""The local steps of one trial's clients, side by side and with the passes written out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedhpo.engines.batches import Pairs
from fedhpo.engines.calling import row_losses
from fedhpo.engines.device import upload
from fedhpo.engines.dropout import gain, step_seeds, threshold
from fedhpo.engines.graph.layout import Layout
from fedhpo.engines.interface import ClientSettings, Criterion
from fedhpo.models.criteria import cross_entropy

_KEPT_FLOATS = 1 << 23  # of the masks that wait for further trials


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some clients' graphs. The tensors are [clients, rows of the last layer, ...]."""

    layout: Layout
    y: Tensor
    train: Tensor  # each row's weight in its client's training loss
    val: Tensor  # and in its validation loss


class Masks:
    """Dropout's, as the loop draws them. Trials of one repeat and rate share them."""

    def __init__(self) -> None:
        self._kept: dict[Any, Tensor] = {}
        self._floats = 0

    def get(
        self,
        layout: Layout,
        layer: int,
        units: int,
        streams: np.ndarray,
        step: int,
        rates: np.ndarray,
    ) -> Tensor:
        """1 for a unit that is kept, else 0: [clients, rows, units]."""
        key = layout, layer, step, streams.tobytes(), rates.tobytes()
        if key in self._kept:
            return self._kept[key]
        rows, columns = layout.hashes(layer, units)
        seeds = upload(step_seeds(streams, np.array([step])).T, rows.device)
        mask = ((seeds * rows)[..., None] * columns).float()
        mask.ge_(upload(threshold(rates)[:, None, None], rows.device, np.float32))
        if self._floats + mask.numel() <= _KEPT_FLOATS:
            self._kept[key], self._floats = mask, self._floats + mask.numel()
        return mask


class Descent:
    """The clients' networks, as SGD moves them from the weights of their trial.

    A client's first weight is `scale` * that of the trial + S^T `moves`. `first` is its layer's
    output, with the bias. `others` has the weights after that layer, then all biases, each
    [clients, outputs or 1, inputs or outputs].
    """

    def __init__(
        self, chunk: Chunk, criterion: Criterion, weights: list[Tensor], biases: list[Tensor]
    ) -> None:
        """The first of `weights` is transposed."""
        self._chunk, self._layout, self._criterion = chunk, chunk.layout, criterion
        count = chunk.layout.clients
        self.first = chunk.layout.first.forward(weights[0])
        if biases:
            self.first += biases[0]
        self.others = [w.expand(count, -1, -1) for w in weights[1:]]
        self.others += [b.expand(count, 1, -1) for b in biases]
        self._depth, self._has_biases = len(weights) - 1, bool(biases)
        self.scale, self.moves = self.first.new_ones((count, 1, 1)), self.first.new_zeros(())

    def _forward(self, masks: list[Tensor] | None, gains: Tensor | None) -> list[Tensor]:
        """The input of each later layer, and last the outputs."""
        layout, passed, rows = self._layout, [], self.first
        for layer, mix in enumerate(layout.mixes):
            passed.append(rows.relu().mul_(masks[layer]) if masks else rows.relu())
            weight = self.others[layer] if gains is None else self.others[layer] * gains
            rows = mix @ torch.bmm(weight, passed[-1].mT).mT.flatten(0, 1)
            rows = rows.view(layout.clients, layout.sizes[layer + 1], -1)
            if self._has_biases:
                rows += self.others[self._depth + layer + 1]
        return [*passed, rows]

    def outputs(self) -> Tensor:
        """In evaluation mode: [clients, rows, outputs]."""
        return self._forward(None, None)[-1]

    def losses(self) -> Tensor:
        """Each client's mean validation loss."""
        chunk = self._chunk
        losses = row_losses(self._criterion, self.outputs().flatten(0, 1), chunk.y.flatten(0, 1))
        return (losses.view_as(chunk.val) * chunk.val).masked_fill(chunk.val == 0, 0).sum(1)

    def _errors(self, outputs: Tensor, factors: Tensor) -> Tensor:
        """The gradient of the rows' losses, each times its factor [clients, rows, 1]."""
        y = self._chunk.y
        if self._criterion is cross_entropy:
            # With the rows innermost, the softmax over a few classes is several times as fast.
            errors = outputs.mT.contiguous().softmax(1)
            errors.scatter_add_(1, y[:, None], errors.new_full((), -1).expand_as(y[:, None]))
            return torch.mul(errors.mT, factors, out=torch.empty_like(outputs))
        with torch.enable_grad():
            flat = outputs.flatten(0, 1).detach().requires_grad_()
            losses = row_losses(self._criterion, flat, y.flatten(0, 1))
            (errors,) = torch.autograd.grad(losses.sum(), flat)
        return (errors.view_as(outputs) * factors).masked_fill(factors == 0, 0)

    def _gradients(
        self, masks: list[Tensor] | None, gains: Tensor | None, factors: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Of `first`, and of `others`."""
        *passed, outputs = self._forward(masks, gains)
        errors, weights, biases = self._errors(outputs, factors), [], []
        for layer in reversed(range(self._depth)):
            biases.append(errors.sum(1, keepdim=True))
            errors = self._layout.mixes[layer].T @ errors.flatten(0, 1)
            errors = errors.view(*passed[layer].shape[:2], -1)
            errors = errors if gains is None else errors.mul_(gains)
            weights.append(torch.bmm(errors.mT, passed[layer]))
            errors = torch.bmm(errors, self.others[layer])
            torch.ops.aten.threshold_backward(errors, passed[layer], 0, grad_input=errors)
        biases.append(errors.sum(1, keepdim=True))
        return errors, weights[::-1] + biases[::-1] * self._has_biases

    def take_steps(
        self, pairs: Pairs, settings: ClientSettings, own_rate: float, masks: Masks, scored: bool
    ) -> None:
        """Unless the result is `scored`, `first` is left a step behind."""

        def column(values: np.ndarray) -> Tensor:
            return upload(values[:, None, None], self.first.device, np.float32)

        lr, decay, momentum, mu, rates = (
            pairs.of(getattr(settings, name))
            for name in ("lr", "weight_decay", "momentum", "mu", "dropout")
        )
        rates, steps = np.where(np.isnan(rates), own_rate, rates), int(pairs.steps.max())
        drops = bool(self._depth and rates.any())
        gains = column(gain(rates)) if drops else None
        factors = self._chunk.train[..., None] * column(-lr)  # so gradients come as whole steps
        keep, pull = column(1 - lr * (decay + mu)), column(lr * mu) if mu.any() else None
        inertia = column(momentum) if momentum.any() else None
        values = starts = [self.scale, self.moves, *self.others, self.first]
        speeds = [self.first.new_zeros(())] * len(values)
        for step in range(steps):
            kept = [
                masks.get(
                    self._layout, layer, self.others[layer].shape[2], pairs.stream, step, rates
                )
                for layer in range(self._depth * drops)
            ]
            errors, changes = self._gradients(kept, gains, factors)
            changes = [torch.zeros_like(self.scale), errors, *changes]
            if scored or step + 1 < steps:
                changes.append(self._layout.first.both(errors))
                if self._has_biases:
                    changes[-1] += changes[2 + self._depth]
            done = column(pairs.steps <= step).bool() if step >= pairs.steps.min() else None
            values = list(values)
            for place, change in enumerate(changes):
                value = values[place]
                if value.ndim:
                    change.addcmul_(value, keep)
                if pull is not None:
                    change.addcmul_(starts[place], pull)
                if inertia is not None:
                    speeds[place] = change.addcmul_(speeds[place], inertia) - value
                values[place] = change if done is None else torch.where(done, value, change)
            self.scale, self.moves, *self.others, self.first = values
