"""One round of a cohort under its trials' chains.

Where the hooks need no single client's weights, the engine averages as it does for FedAvg.
"""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedhpo.course.chain.apart import Block, Part, Queue
from fedhpo.course.chain.deltas import DeltaQueue, work_of
from fedhpo.course.chain.links import Link
from fedhpo.course.chain.memory import ClientRows, slices
from fedhpo.course.chain.rounds import CohortRound, TrialRound
from fedhpo.course.chain.spectral import singular_vectors
from fedhpo.course.chain.terms import Term, ask, folded, local_terms
from fedhpo.engines.average import Average
from fedhpo.engines.device import upload
from fedhpo.engines.interface import Trained, Weights
from fedhpo.engines.streams import Purpose, subkeys

_NO_TERMS = Term(None, None, None, None, None)


@torch.no_grad()
def reporting(cohort: CohortRound) -> np.ndarray:
    """The cohort's clients, without those that a `participates` hook leaves out."""
    clients = np.full_like(cohort.clients, -1)
    for trial, segment in enumerate(cohort.segments):
        slots = np.arange(cohort.counts[trial])
        for link in segment.chain.having["participates"]:
            if len(slots):
                round = TrialRound(cohort, trial, slots)
                slots = slots[round.mask(link, "participates")]
                round.close()
        clients[trial, : len(slots)] = cohort.clients[trial, slots]
    return clients


@torch.no_grad()
def play(cohort: CohortRound) -> Trained:
    """Train the round. The result's `average` holds the next global weights."""
    this = _Play(cohort)
    try:
        return this.run()
    finally:
        # Its queues call back to it, and their tensors should not await the collector.
        vars(this).clear()


class _Play:
    def __init__(self, cohort: CohortRound) -> None:
        self._cohort, self._shared, self._task = cohort, cohort.shared, cohort.shared.task
        self._rounds: dict[int, TrialRound] = {}  # until their trial is finished
        self._deltas: dict[int, torch.Tensor] = {}  # [m, P], as they come in
        self._awaited: dict[int, int] = {}  # clients that are yet to train
        self._diverged = np.zeros(cohort.clients.shape, bool)
        self._updates: dict[int, torch.Tensor] = {}  # what is added to a trial's weights
        self._unapplied: list[tuple[TrialRound, torch.Tensor]] = []  # until buffers are averaged
        self._keeps: list[tuple[ClientRows, np.ndarray, Weights]] = []
        self._steps = np.zeros(len(cohort.clients), np.int64)
        self._changes_steps = self._pulls = False

    @cached_property
    def _average(self) -> Average:
        """Of the pairs that train apart: their buffers, and parameters that no hook combines."""
        task, fixed = self._task, {*self._shared.local, *self._task.frozen}
        work = self._cohort.work
        return Average(self._cohort.weights, work, task.splits["val"], fixed, task.constant)

    def run(self) -> Trained:
        cohort, apart = self._cohort, []
        queue = Queue(cohort, self._task.engine, self._receive)
        for trial, segment in enumerate(cohort.segments):
            chain = segment.chain
            if segment.noise and not cohort.counts[trial]:  # silence would show that nobody joined
                nothing = cohort.like.new_zeros((0, len(cohort.like)))
                self._combine(TrialRound(cohort, trial), nothing)
            if not cohort.counts[trial] or not (chain.acts or self._shared.local):
                continue
            round = self._rounds[trial] = TrialRound(cohort, trial)
            if trial in cohort.chosen:
                round.check()
            terms = local_terms(round) if chain.having["local"] else _NO_TERMS
            self._changes_steps |= terms.steps is not None
            self._pulls |= terms.mu is not None
            for link in chain.having["personal"]:
                self._train_personal(round, link)
            own_terms = terms.start is not None or terms.shift is not None
            if (
                chain.needs_deltas
                or own_terms
                or self._shared.local
                or chain.having["train_client"]
            ):
                apart.append(trial)
                self._train_apart(round, terms, queue)
        queue.flush()
        if apart and self._direct:
            self._direct.flush()
        if "_personal" in vars(self):
            self._personal.flush()
        trained = self._train_the_others(apart)
        weights = self._next_weights(trained.average)
        if cohort.segments[0].noise:
            weights = weights | singular_vectors(self._shared, weights)
        for rows, clients, values in self._keeps:  # not earlier: `round.losses` reads the old ones
            rows.put(clients, values)
        return Trained(weights, trained.steps + self._steps, trained.losses)

    def _parts(
        self, round: TrialRound, slots: np.ndarray, terms: Term, own: ClientRows, most: int
    ) -> list[Part]:
        trial, whole = round.trial, len(slots) == len(round.indices)
        mu = np.zeros(len(round.indices)) if terms.mu is None else terms.mu
        steps = self._cohort.steps[trial] if terms.steps is None else terms.steps
        parts = []
        for span in slices(len(slots), most):
            some = slots[span]
            rows = span if whole else some.tolist()
            start, shift = (None if t is None else t[rows] for t in (terms.start, terms.shift))
            parts.append(Part(trial, some, mu[some], steps[some], start, shift, own))
        return parts

    def _train_apart(self, round: TrialRound, terms: Term, queue: Queue) -> None:
        self._awaited[round.trial] = len(round.indices)
        kept = round.memory.kept
        left = np.ones(len(round.indices), bool)
        for link in reversed(round.segment.chain.having["train_client"]):
            taken = left & round.mask(link, "uses_train_client")
            left &= ~taken
            for part in self._parts(round, np.flatnonzero(taken), terms, kept, queue.capacity):
                self._train_by_hand(round, link, part)
        if self._direct and terms.start is None and left.all():
            self._direct.add(round, terms.shift)
            return
        for part in self._parts(round, np.flatnonzero(left), terms, kept, queue.capacity):
            queue.add(part)

    @cached_property
    def _direct(self) -> DeltaQueue | None:
        engine: Any = self._task.engine
        is_able = hasattr(engine, "train_deltas") and engine.gives_deltas(self._cohort.work)
        if not is_able or self._shared.local:
            return None
        return DeltaQueue(self._cohort, engine, self._receive_deltas)

    def _receive_deltas(
        self, rounds: list[TrialRound], deltas: torch.Tensor, trained: Trained
    ) -> None:
        trials, drops = [round.trial for round in rounds], self._cohort.work.drop_diverged
        self._steps[trials] += trained.steps
        if trained.losses is not None and self._average.losses is not None:
            self._average.losses[trials] = trained.losses
            if drops is not None:
                self._diverged[trials] = trained.losses.isinf().numpy() & drops[trials, None]
        for round, own in zip(rounds, deltas, strict=True):
            self._combine(self._rounds.pop(round.trial), own[round.slots])

    def _train_by_hand(self, round: TrialRound, link: Link, part: Part) -> None:
        self._shared.notices.warn(
            f"{link.name} trains its clients in plain torch, one at a time.", level=logging.INFO
        )
        engine = self._task.by_hand

        def train(pair: int, *given: object) -> None:
            round.by_hand = engine
            result = round.call(link, "train_client", int(part.slots[pair]), *given)
            if isinstance(result, torch.nn.Module) and result is not given[0]:
                raise link.fault("train_client", "returned another model. It must change `model`")
            round.by_hand = None

        queue = Queue(self._cohort, engine.with_steps(train), self._receive)
        queue.add(part)
        queue.flush()

    @cached_property
    def _personal(self) -> Queue:
        keys = subkeys(~self._cohort.work.keys, Purpose.PERSONAL)
        return Queue(self._cohort, self._task.engine, self._receive_personal, keys)

    def _train_personal(self, round: TrialRound, link: Link) -> None:
        if (term := ask(round, link, "personal")) is None:
            return
        vector, personal = self._shared.vector, round.memory.personal
        fresh = self._task.initial_weights(self._cohort.repeats[round.trial])
        start = term.start
        if start is None:
            m = len(round.indices)
            own = {n: fresh[n].expand(m, *fresh[n].shape).clone() for n in self._task.changing}
            personal.lay_over(own, round.indices)
            start = vector.flat(own)
        terms = replace(folded(round, [term], start), start=term.start, steps=term.steps)
        slots = np.arange(len(round.indices))
        for part in self._parts(round, slots, terms, personal, self._personal.capacity):
            part.fresh = None if personal.are(round.indices) else fresh
            self._personal.add(part)

    def _receive_personal(self, block: Block) -> None:
        cohort, weights = self._cohort, block.trained.average
        np.add.at(self._steps, block.trials, block.trained.steps)
        for part, span in zip(block.parts, block.spans, strict=True):
            values = {name: weights[name][span] for name in self._task.changing}
            part.own.put(cohort.clients[part.trial, part.slots], values)

    def _receive(self, block: Block) -> None:
        cohort, vector, weights = self._cohort, self._shared.vector, block.trained.average
        np.add.at(self._steps, block.trials, block.trained.steps)
        losses = None if block.trained.losses is None else block.trained.losses[:, 0]
        if losses is not None and (drops := cohort.work.drop_diverged) is not None:
            diverged = losses.isinf().numpy(force=True) & drops[block.trials]
            self._diverged[block.trials, block.slots] = diverged
        combines = [cohort.segments[part.trial].chain.needs_deltas for part in block.parts]
        averaged = {n: w for n, w in weights.items() if not (all(combines) and n in vector.names)}
        if averaged or losses is not None:
            firsts = np.cumsum([0, *cohort.counts])
            self._average.add(
                cohort.pairs.take(firsts[block.trials] + block.slots), averaged, losses
            )
        flat = vector.flat(weights) if any(combines) and vector.size else None
        for part, span, needs_deltas in zip(block.parts, block.spans, combines, strict=True):
            if self._shared.local:
                values = {name: weights[name][span] for name in self._shared.local}
                self._keeps.append((part.own, cohort.clients[part.trial, part.slots], values))
            if needs_deltas and flat is not None:
                self._collect(part, flat[span].sub_(cohort.flat[part.trial]))

    def _collect(self, part: Part, deltas: torch.Tensor) -> None:
        trial, m = part.trial, self._cohort.counts[part.trial]
        if len(part.slots) < m:
            if trial not in self._deltas:
                self._deltas[trial] = deltas.new_empty((m, deltas.shape[1]))
            self._deltas[trial][upload(part.slots, deltas.device)] = deltas
            self._awaited[trial] -= len(part.slots)
            if self._awaited[trial]:
                return
            deltas = self._deltas.pop(trial)
        self._combine(self._rounds.pop(trial), deltas)

    def _combine(self, round: TrialRound, deltas: torch.Tensor) -> None:
        having, diverged = round.segment.chain.having, self._diverged[round.trial, round.slots]
        if self._cohort.work.drop_diverged is not None and diverged.any():
            slots = np.flatnonzero(~diverged)
            round, deltas = round.only(slots), deltas[slots.tolist()]
            if diverged.all():
                return
        for link in having["upload"] if len(deltas) else ():
            deltas = round.passed(link, "upload", deltas, *deltas.shape)
        if having["combine"]:
            update = round.passed(having["combine"][0], "combine", deltas, deltas.shape[1])
        else:
            update = round.shares @ deltas
        if having["apply"] and self._has_buffers:
            # `round.val_losses` must see the new weights with the new statistics of a batch norm.
            same = round.only(None if isinstance(round.slots, slice) else round.slots)
            self._unapplied.append((same, update.clone()))
        else:
            self._apply(round, update)

    @cached_property
    def _has_buffers(self) -> bool:
        return bool({*self._task.changing} - {*self._shared.vector.names, *self._shared.local})

    def _apply(self, round: TrialRound, update: torch.Tensor) -> None:
        for link in round.segment.chain.having["apply"]:
            update = round.passed(link, "apply", update, len(update))
        self._updates[round.trial] = update
        round.close()

    def _train_the_others(self, apart: list[int]) -> Trained:
        """The average of every trial, of which those that are not `apart` are yet to train."""
        cohort, work = self._cohort, self._cohort.work
        settings = replace(work.settings, mu=cohort.mu) if self._pulls else work.settings
        if self._changes_steps:
            settings = replace(settings, steps=cohort.steps, epochs=np.zeros_like(settings.epochs))
        if not apart:
            return self._task.engine.train(cohort.weights, replace(work, settings=settings))
        result = Trained(dict(cohort.weights), np.zeros_like(self._steps))
        if "_average" in vars(self):
            result.average, result.losses = self._average.result(), self._average.losses
        others = np.setdiff1d(np.flatnonzero(cohort.counts), apart)
        if len(others):
            index = upload(others, self._task.device)
            weights = {name: value[index] for name, value in cohort.weights.items()}
            trained = self._task.engine.train(weights, work_of(cohort, others))
            for name, value in trained.average.items():
                result.average[name] = result.average[name].index_copy(0, index, value)
            result.steps[others] = trained.steps
            if result.losses is not None and trained.losses is not None:
                result.losses[index] = trained.losses
        return result

    def _next_weights(self, average: Weights) -> Weights:
        cohort, vector = self._cohort, self._shared.vector
        if cohort.segments[0].noise:
            average = cohort.weights  # buffers get no noise, so they stay as they are
        cohort.averaged = average
        for round, update in self._unapplied:
            self._apply(round, update)
        applying = [r for r in self._rounds.values() if r.segment.chain.having["apply"]]
        if applying and vector.size:
            means = vector.flat(average).sub_(cohort.flat).unbind()
            for round in applying:
                self._apply(self._rounds.pop(round.trial), means[round.trial])
        for round in self._rounds.values():
            round.close()
        if not self._updates:
            return average
        trials = sorted(self._updates)
        updates, index = torch.stack([self._updates[trial] for trial in trials]), None
        if len(trials) < len(cohort.clients):
            index = upload(np.array(trials), self._task.device)
        stepped = vector.weights(updates.add_(cohort.flat if index is None else cohort.flat[index]))
        return average | {
            name: value.contiguous() if index is None else average[name].index_copy(0, index, value)
            for name, value in stepped.items()
        }
