"""The server's weighted average, summed up as pairs finish so that no pair's weights are kept."""

from collections.abc import Collection

import numpy as np
import torch
from torch import nn

from fedhpo.engines.batches import Pairs
from fedhpo.engines.device import DeviceSplit, upload
from fedhpo.engines.interface import LocalWork, Weights
from fedhpo.models.state import carried_state, narrowed, widened

_HUGE = 1e30  # masks are often filled with the largest number, whose sums overflow
_LARGE_INTEGER = 1 << 24


def frozen_names(model: nn.Module) -> set[str]:
    """The parameters that training leaves alone."""
    named = model.named_parameters(remove_duplicate=False)
    return {name for name, parameter in named if not parameter.requires_grad}


def unbounded_names(model: nn.Module) -> set[str]:
    """The entries, such as attention masks, that are infinite by design and not by divergence."""
    entries = {name: widened(value) for name, value in carried_state(model).items()}
    return {n for n, v in entries.items() if v.is_floating_point() and not (v.abs() < _HUGE).all()}


class Average:
    """One round's sums. No operation mixes trials, so a NaN stays with its own."""

    def __init__(
        self,
        start: Weights,
        work: LocalWork,
        val: DeviceSplit,
        frozen: Collection[str],
        unbounded: Collection[str],
    ) -> None:
        self._start, self._work, self._val, self._unbounded = start, work, val, unbounded
        self._device = device = next(iter(start.values())).device
        self._sums: Weights = {}  # [trials, elements]; counters are summed as doubles and rounded
        # A large integer, such as a seed, is summed as its distance from its start.
        self._origins: Weights = {}
        for name, value in start.items():
            if name in frozen:
                continue
            wide = widened(value[:1])
            dtype = wide.dtype if wide.is_floating_point() else torch.double
            self._sums[name] = wide.new_zeros((len(value), wide.numel()), dtype=dtype)
            if value.dtype in (torch.int32, torch.int64):
                self._origins[name] = value * (value.double().abs() > _LARGE_INTEGER)
        self.losses: torch.Tensor | None = None  # [trials, slots]
        self._may_drop = np.zeros(len(work.clients), bool)
        if work.report_losses:
            self.losses = torch.full(work.clients.shape, torch.nan, device=device)
            if work.drop_diverged is not None:
                self._may_drop = work.drop_diverged

    def add(self, pairs: Pairs, weights: Weights, losses: torch.Tensor | None = None) -> None:
        """Add some pairs' weights, [pairs, *shape], and note their validation losses."""
        count = len(pairs.trial)
        flat = {
            name: widened(value).reshape(count, self._sums[name].shape[1])
            for name, value in weights.items()
            if name in self._sums and value.numel()
        }
        for name in self._origins.keys() & flat.keys():
            origins = self._origins[name][upload(pairs.trial, self._device)]
            flat[name] = flat[name] - origins.reshape(count, -1)
        if losses is not None:
            diverged = self._record_losses(pairs, flat, losses)
            if self._may_drop.any():
                dropped = (diverged & upload(self._may_drop[pairs.trial], self._device))[:, None]
                flat = {name: value.masked_fill(dropped, 0) for name, value in flat.items()}
        self._accumulate(pairs, flat)

    def _accumulate(self, pairs: Pairs, flat: Weights) -> None:
        if len(pairs.trial) == 1:
            share = float(pairs.of(self._work.shares)[0])
            for name, value in flat.items():
                self._sums[name][int(pairs.trial[0])].add_(value[0], alpha=share)
            return
        order = np.argsort(pairs.trial, kind="stable")
        trials, first = np.unique(pairs.trial[order], return_index=True)
        shares = upload(pairs.of(self._work.shares)[order], self._device)
        members, starts, owners = (upload(a, self._device) for a in (order, first, trials))
        for name, value in flat.items():
            dtype = self._sums[name].dtype
            # A weighted sum for each trial in one pass; unlike atomic adds, in a fixed order.
            sums = nn.functional.embedding_bag(
                members, value.to(dtype), starts, mode="sum", per_sample_weights=shares.to(dtype)
            )
            self.add_sums(name, owners, sums)

    def add_sums(self, name: str, trials: torch.Tensor, sums: torch.Tensor) -> None:
        """Add sums that hold their shares already, one for each of some distinct trials."""
        self._sums[name].index_add_(0, trials, sums.reshape(len(trials), -1))

    def _record_losses(self, pairs: Pairs, flat: Weights, losses: torch.Tensor) -> torch.Tensor:
        """Note the losses, and tell which pairs diverged."""
        has_loss = upload(self._val.sizes[pairs.client] > 0, self._device)
        diverged = losses.isinf() | (has_loss & losses.isnan())
        for name, value in flat.items():
            if value.is_floating_point() and name not in self._unbounded:
                diverged |= (value * 0).sum(1).isnan()
        losses = losses.float().masked_fill(~has_loss, torch.nan).masked_fill(diverged, torch.inf)
        if self.losses is not None:
            places = pairs.trial * self.losses.shape[1] + pairs.slot
            self.losses.view(-1).index_copy_(0, upload(places, self._device), losses)
        return diverged

    def result(self) -> Weights:
        """The average. A trial that is left without a pair keeps its weights."""
        used = self._work.clients >= 0
        rescale, unchanged = self._corrections(used)
        average = {}
        for name, start in self._start.items():
            if name not in self._sums:
                average[name] = start
                continue
            value = self._sums[name]
            if rescale is not None:
                value = value * rescale.to(value.dtype)[:, None]
            is_whole = not (start.is_floating_point() or start.is_complex())
            value = narrowed(value.round() if is_whole else value, start)
            if name in self._origins:
                value = value + self._origins[name]
            if unchanged is not None:
                value = torch.where(unchanged.view((-1,) + (1,) * (start.ndim - 1)), start, value)
            average[name] = value
        return average

    def _corrections(self, used: np.ndarray) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        """For each trial, the factor that makes up for dropped pairs, and whether none is left."""
        if self.losses is None or not self._may_drop.any():
            idle = used.sum(1) == 0
            return None, upload(idle, self._device) if idle.any() else None
        shares = upload(self._work.shares, self._device)
        dropped = self.losses.isinf() & upload(self._may_drop, self._device)[:, None]
        kept = shares.masked_fill(dropped, 0).sum(1)
        return shares.sum(1) / kept, kept == 0
