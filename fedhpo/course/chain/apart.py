"""Training where a client has a start or a result of its own.

To an engine, each such (trial, client) pair is a trial with one client. Pairs that follow the same
batches still train together, in blocks of bounded memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from fedhpo.course.chain.memory import ClientRows
from fedhpo.course.chain.rounds import CohortRound
from fedhpo.course.plan.client_settings import part_of
from fedhpo.engines.device import upload
from fedhpo.engines.interface import Engine, LocalWork, Trained, Weights


@dataclass(eq=False)
class Part:
    """Some clients of one trial. Arrays and tensors have an entry for each."""

    trial: int
    slots: np.ndarray
    mu: np.ndarray
    steps: np.ndarray
    start: torch.Tensor | None  # in place of the shared parameters
    shift: torch.Tensor | None
    own: ClientRows  # laid over the global weights
    fresh: Weights | None = None  # without a trial axis, in place of the global weights


@dataclass(eq=False)
class Block:
    """Parts that have trained."""

    parts: Sequence[Part]
    spans: Sequence[slice]  # of each part's pairs
    trials: np.ndarray  # [pairs]
    slots: np.ndarray
    trained: Trained


class Queue:
    """Collects parts until they fill a block, trains it, and hands it to `receive`."""

    def __init__(
        self,
        cohort: CohortRound,
        engine: Engine,
        receive: Callable[[Block], None],
        keys: np.ndarray | None = None,
    ) -> None:
        """With `keys`, [trials], the parts follow those streams and report no losses."""
        self._cohort, self._engine, self._receive, self._keys = cohort, engine, receive, keys
        self.capacity = cohort.shared.task.copies_at_once
        self._parts: list[Part] = []
        self._pairs = 0

    def add(self, part: Part) -> None:
        if self._pairs + len(part.slots) > self.capacity:
            self.flush()
        self._parts.append(part)
        self._pairs += len(part.slots)

    def flush(self) -> None:
        parts, self._parts, self._pairs = self._parts, [], 0
        if not parts:
            return
        sizes = [len(part.slots) for part in parts]
        ends = np.cumsum(sizes).tolist()
        spans = [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]
        trials = np.repeat([part.trial for part in parts], sizes)
        slots = np.concatenate([part.slots for part in parts])
        start = self._start(parts, spans, trials)
        work = self._work(parts, trials, slots)
        work = replace(work, shift=self._shift(parts, start))
        self._receive(Block(parts, spans, trials, slots, self._engine.train(start, work)))

    def _start(self, parts: Sequence[Part], spans: Sequence[slice], trials: np.ndarray) -> Weights:
        cohort = self._cohort
        index = upload(trials, cohort.shared.task.device)
        start = {name: value.index_select(0, index) for name, value in cohort.weights.items()}
        for part, span in zip(parts, spans, strict=True):
            if part.fresh or len(part.own) or part.start is not None:
                own = {name: value[span] for name, value in start.items()}
                for name, value in (part.fresh or {}).items():
                    own[name].copy_(value)
                part.own.lay_over(own, cohort.clients[part.trial, part.slots])
                if part.start is not None:
                    for name, value in cohort.shared.vector.weights(part.start).items():
                        own[name].copy_(value)
        return start

    def _shift(self, parts: Sequence[Part], start: Weights) -> Weights | None:
        shared, like = self._cohort.shared, self._cohort.like
        if all(part.shift is None for part in parts):
            return None
        shifts = [like.expand(len(p.slots), -1) if p.shift is None else p.shift for p in parts]
        shift = shared.vector.weights(torch.cat(shifts))
        return shift | {
            n: torch.zeros_like(start[n]) for n in shared.task.parameters if n not in shift
        }

    def _work(self, parts: Sequence[Part], trials: np.ndarray, slots: np.ndarray) -> LocalWork:
        work = self._cohort.work
        steps = np.concatenate([part.steps for part in parts])[:, None]
        settings = replace(
            part_of(work.settings, trials, slots),
            mu=np.concatenate([part.mu for part in parts])[:, None],
            steps=steps,
            epochs=np.zeros(steps.shape, bool),
        )
        clients, shares = work.clients[trials, slots, None], np.ones(steps.shape)
        if self._keys is not None:
            return LocalWork(clients, self._keys[trials], shares, settings)
        # A client that is dropped then keeps the weights that it had.
        drops = None if work.drop_diverged is None else work.drop_diverged[trials]
        return LocalWork(clients, work.keys[trials], shares, settings, work.report_losses, drops)
