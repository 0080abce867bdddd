"""The engine that advances a cohort's (trial, client) pairs as batched tensor operations.

All planning is done on the host, and nothing is read back from the device within a round.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedhpo.engines.average import Average, frozen_names, unbounded_names
from fedhpo.engines.batches import Pairs, list_pairs, steps_taken
from fedhpo.engines.device import DeviceSplit, gather, upload
from fedhpo.engines.fused import chunks
from fedhpo.engines.fused.chunks import Chunk
from fedhpo.engines.fused.dense import DensePasses
from fedhpo.engines.fused.descent import CopiedLayer, CopyFreeLayer, descend, is_plain
from fedhpo.engines.fused.optimizers import SGD, batched_form, note_unbatched
from fedhpo.engines.fused.output_errors import pair_losses
from fedhpo.engines.fused.own_rows import own_outputs
from fedhpo.engines.fused.vmapped import FunctionalPasses
from fedhpo.engines.interface import LocalWork, Optimizer, Trained, Weights
from fedhpo.engines.loop.reference import ROWS_AT_ONCE, LoopEngine
from fedhpo.models.state import carried_state


class Budget(NamedTuple):
    """The sizes that suit a device."""

    floats: int  # of a chunk's weights, gradients and activations
    copy_free_floats: int  # of a chunk that is mostly two large products
    narrowest: int  # batches up to this width are padded to share a chunk


CPU_BUDGET = Budget(floats=1 << 21, copy_free_floats=1 << 23, narrowest=16)


def budget_of(device: torch.device) -> Budget:
    """On a GPU, a chunk takes 1/32 of the memory, which leaves room for its temporaries.

    That is of the whole memory, not the free part: chunks must be the same in a resume.
    """
    if device.type == "cpu":
        return CPU_BUDGET
    floats = torch.cuda.get_device_properties(device).total_memory // (4 * 32)
    return Budget(floats=floats, copy_free_floats=floats, narrowest=128)


class RoundInputs(NamedTuple):
    """What the chunks of one round share."""

    weights: Weights  # packed
    work: LocalWork
    pairs: Pairs
    average: Average
    shift: Weights | None  # packed


class FusedEngine:
    """Trains chunks of pairs through written-out or vmapped passes."""

    name = "fused"

    def __init__(
        self,
        model: nn.Module,
        passes: DensePasses | FunctionalPasses,
        data: dict[str, DeviceSplit],
        reason: str,
    ) -> None:
        self.reason = reason
        self._passes, self._data = passes, data
        self._device = data["train"].x.device
        self._budget = budget_of(self._device)
        self._loop = LoopEngine(model, passes.criterion, data)
        self._announced: set[str] = set()
        self._frozen, self._unbounded = frozen_names(model), unbounded_names(model)
        self._model_floats = max(sum(value.numel() for value in carried_state(model).values()), 1)
        self._features = data["train"].x.shape[1:].numel()

    @torch.no_grad()
    def train(self, weights: Weights, work: LocalWork) -> Trained:
        """Train every pair from its trial's weights with a fresh optimiser, and average."""
        pairs, packed = list_pairs(work, self._data["train"]), self._passes.pack(weights)
        average = Average(packed, work, self._data["val"], self._frozen, self._unbounded)
        this = RoundInputs(
            packed, work, pairs, average, work.shift and self._passes.pack(work.shift)
        )
        forms = [batched_form(optimizer) for optimizer in work.settings.optimizers]
        chosen = pairs.of(work.settings.optimizer)
        plain = np.array([form is SGD for form in forms])[chosen] & is_plain(pairs, work.settings)
        for grid in self._grids(this, chosen, plain):
            optimizer = work.settings.optimizers[chosen[grid[0, 0]]]
            if forms[chosen[grid[0, 0]]] is None:
                self._train_in_loop(this, grid, optimizer, weights)
            elif isinstance(self._passes, DensePasses) and plain[grid[0, 0]]:
                self._train_plainly(this, grid, self._passes)
            else:
                self._train_with_gradients(this, grid, optimizer)
        if isinstance(self._passes, FunctionalPasses):
            self._passes.held.reset()
        result = self._passes.unpack(average.result())
        steps = steps_taken(pairs, len(work.clients))
        return Trained({name: result[name] for name in weights}, steps, average.losses)

    def _grids(
        self, this: RoundInputs, chosen: np.ndarray, plain: np.ndarray
    ) -> Iterator[np.ndarray]:
        pairs = this.pairs
        if not len(chosen):
            return
        # Batches of one power of two share a chunk, so at most half of the work is padding.
        columns = [chosen, np.frexp(np.maximum(pairs.batch, self._budget.narrowest) - 1)[1]]
        if isinstance(self._passes, DensePasses):
            columns.append(plain)
        if not self._passes.padding:
            reaches_last_batch = pairs.steps >= pairs.per_epoch
            is_short = reaches_last_batch & (pairs.per_epoch * pairs.batch > pairs.rows)
            columns += [pairs.batch, pairs.rows * is_short]
            if this.work.report_losses:
                columns.append(self._data["val"].sizes[pairs.client])
        own_grid_from = self._budget.floats // (4 * self._model_floats)
        yield from chunks.grids(pairs, chunks.fingerprint(*columns), own_grid_from)

    def _chunks(self, this: RoundInputs, grid: np.ndarray, capacity: int) -> Iterator[Chunk]:
        for tile in chunks.tiles(grid, capacity):
            train, padding = self._data["train"], self._passes.padding
            yield Chunk(this.pairs, tile, this.work.settings, train, padding)

    def _capacity(self, this: RoundInputs, grid: np.ndarray, copies: int) -> int:
        """How many of the grid's pairs fit a chunk, with `copies` tensors for each weight."""
        row = 2 * self._passes.row_floats + self._features // grid.shape[1]
        width = int(this.pairs.batch[grid[:, 0]].max())
        return self._budget.floats // (copies * self._model_floats + width * row)

    def _train_with_gradients(
        self, this: RoundInputs, grid: np.ndarray, optimizer: Optimizer
    ) -> None:
        form = batched_form(optimizer) or SGD
        capacity = self._capacity(this, grid, copies=3)
        if isinstance(self._passes, FunctionalPasses):
            capacity *= 2  # a call through vmap costs more than the cache saves
        for chunk in self._chunks(this, grid, capacity):
            weights = _copies(this.weights, chunk.pairs.trial)
            shift = _copies(this.shift or {}, chunk.pairs.trial)
            stepper = form(chunk, dict(optimizer.arguments), weights, shift)
            for number, step in enumerate(self._passes.gradients(weights, chunk), 1):
                stepper.step(*step, number)
            self._finish(this, chunk, weights)

    def _train_plainly(self, this: RoundInputs, grid: np.ndarray, passes: DensePasses) -> None:
        name, trials = passes.first.weight, this.pairs.trial[grid]
        width = chunks.padded_width(int(this.pairs.batch[grid[:, 0]].max()))
        rows = width * int(this.pairs.steps[grid[0, 0]])
        # Steps that see fewer rows than there are features are cheaper in terms of the rows.
        is_shared = not (this.work.report_losses or this.shift or (trials != trials[0]).any())
        if not (is_shared and 0 < rows <= self._features):
            for chunk in self._chunks(this, grid, self._capacity(this, grid, copies=1)):
                weights = _copies(this.weights, chunk.pairs.trial)
                layer, shift = CopiedLayer(passes, weights[name]), this.shift or {}
                scales = descend(passes, layer, weights, chunk, _copies(shift, chunk.pairs.trial))
                if (scales != 1).any():
                    weights[name].mul_(chunk.floats(scales[:, None, None]))
                self._finish(this, chunk, weights)
            return

        later = {other: value for other, value in this.weights.items() if other != name}
        floats = self._model_floats - passes.first.inputs * passes.first.outputs
        floats += rows * (passes.first.outputs + (self._features + rows) // grid.shape[1])
        floats += 2 * width * passes.row_floats
        for chunk in self._chunks(this, grid, self._budget.copy_free_floats // floats):
            members = chunk.pairs.trial[: chunk.members]
            shared = CopyFreeLayer(passes, gather(this.weights[name], members), chunk)
            weights = _copies(later, chunk.pairs.trial)
            scales = descend(passes, shared, weights, chunk, {})
            sums = shared.sums(scales * chunk.pairs.of(this.work.shares))
            this.average.add_sums(name, upload(members, self._device), sums)
            this.average.add(chunk.pairs, weights)

    def _train_in_loop(
        self, this: RoundInputs, grid: np.ndarray, optimizer: Optimizer, weights: Weights
    ) -> None:
        if optimizer.type not in self._announced:
            self._announced.add(optimizer.type)
            note_unbatched(optimizer)
        for index in grid.reshape(-1, 1):
            pair = this.pairs.take(index)
            trained, loss = self._loop.train_pair(weights, this.work, pair)
            this.average.add(pair, self._passes.pack(trained), loss)

    def _finish(self, this: RoundInputs, chunk: Chunk, weights: Weights) -> None:
        losses = self._validation_losses(chunk, weights) if this.work.report_losses else None
        this.average.add(chunk.pairs, weights, losses)

    def _validation_losses(self, chunk: Chunk, weights: Weights) -> torch.Tensor:
        """Each pair's mean loss on its client's validation rows."""
        val, clients = self._data["val"], chunk.lanes.client
        sizes, pairs = val.sizes[clients], len(chunk.pairs.trial)
        most = self._rows_at_once(pairs, len(clients))
        means = torch.zeros(len(clients), chunk.members, device=self._device)
        for start in range(0, sizes.max(), most):
            width = min(most, sizes.max() - start)
            within = np.minimum(start + np.arange(width), sizes[:, None] - 1)
            rows = np.maximum(val.offsets[clients, None] + within, 0)  # [lanes, width]
            outputs = self._passes.outputs(weights, gather(val.x, rows))
            losses = pair_losses(self._passes.criterion, outputs, gather(val.y, rows))
            weight = chunk.floats(chunks.mean_weights(sizes - start, sizes, width))
            means += (losses.view(*means.shape, width) * weight[:, None]).sum(2)
        return means.view(pairs)

    def _rows_at_once(self, models: int, inputs: int) -> int:
        if not self._passes.padding:
            return ROWS_AT_ONCE  # where rows affect each other, cut them as the loop does
        floats = models * self._passes.row_floats + inputs * self._features
        return max(self._budget.floats // floats, 16)

    @torch.no_grad()
    def predict(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Every trial's outputs for the rows `x`, in evaluation mode: [trials, rows, outputs]."""
        if len(x) == 0:
            return self.predict(weights, self._data["train"].x[:2])[:, :0]
        trials = len(next(iter(weights.values())))
        floats = min(len(x), ROWS_AT_ONCE) * self._passes.row_floats
        together = min(max(self._budget.floats // floats, 1), trials)
        rows = self._rows_at_once(together, 0)
        if together == trials and len(x) <= rows:
            return self._passes.shared_outputs(weights, x).mT
        outputs = None  # [trials, outputs, rows]
        for first in range(0, trials, together):
            some = {name: value[first : first + together] for name, value in weights.items()}
            for start in range(0, len(x), rows):
                part = self._passes.shared_outputs(some, x[start : start + rows])
                if outputs is None:
                    outputs = part.new_empty(trials, part.shape[1], len(x))
                outputs[first : first + together, :, start : start + rows] = part
        return outputs.mT  # type: ignore[union-attr]

    @torch.no_grad()
    def predict_own(
        self, weights: Weights, split: DeviceSplit, clients: np.ndarray
    ) -> torch.Tensor:
        """See `Engine`."""
        return own_outputs(self._passes, weights, split, clients, self._rows_at_once)


def _copies(weights: Weights, trials: np.ndarray) -> Weights:
    """Each pair's own copy of its trial's weights."""
    return {name: gather(value, trials) for name, value in weights.items()}
