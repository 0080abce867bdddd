"""A trial's model at a checkpoint: its outputs, its files, and the constant that it must beat."""

from dataclasses import dataclass

import numpy as np
import torch

from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.plan.shared import draw
from fedhpo.course.scores.own_models import fine_tuning, has_own_models, overlay_of, score_own
from fedhpo.course.scores.scoring import (
    Scored,
    joined_rows,
    losses_of,
    rows_at_once,
    rows_of,
    score,
)
from fedhpo.course.scores.tokens import kept, kept_reading
from fedhpo.course.state import CourseState
from fedhpo.course.task import Task
from fedhpo.engines.device import reproducible
from fedhpo.engines.streams import Purpose
from fedhpo.engines.threads import one_torch_thread
from fedhpo.metrics.held_out import HeldOut, Outputs
from fedhpo.metrics.names import GLOBAL, UNSEEN, WEIGHTED_AVG, MetricName
from fedhpo.metrics.summaries import summarize
from fedhpo.metrics.tokens import counted
from fedhpo.models.criteria import Weighted, absolute_error

_RAREST = 1e-6  # the chance that the constant gives a class without training rows


@dataclass(frozen=True, eq=False)
class Trained:
    """`clients` are sorted indices throughout."""

    plan: Plan
    repeat: int
    state: CourseState

    @property
    def task(self) -> Task:
        return self.plan.shared.task

    @property
    def segment(self) -> Segment:
        return self.plan.at(self.state.round)

    @property
    def scored_clients(self) -> np.ndarray:
        """Those of its last evaluation."""
        pool, count = self.segment.pool, self.plan.shared.scored_clients
        if count <= 0:
            return pool.scored
        keys = self.task.seed, self.repeat, Purpose.EVALUATION, self.state.round
        return draw(pool.scorable, count, *keys)

    def held_out(self, split: str, clients: np.ndarray) -> HeldOut:
        """The labels of the clients' rows."""
        data, rows = self.task.data, rows_of(self.task, split, clients)
        part = data.splits[split]
        names = tuple(data.names[client] for client in clients.tolist())
        groups = None if part.groups is None else rows.of(part.groups)
        reading = kept_reading(self.task)
        return HeldOut(names, rows.of(part.y), rows.offsets, groups, reading, data.targets)

    def outputs(self, split: str, clients: np.ndarray) -> Outputs:
        """On those rows, with the models that the clients are scored with."""
        shared, task, segment, state = self.plan.shared, self.task, self.segment, self.state
        weights = {name: w[None] for name, w in task.completed(state.weights).items()}
        with reproducible(task.device), one_torch_thread(task.is_small):
            if has_own_models(shared, segment, state.memory):
                overlay = overlay_of(shared, segment, self.repeat, state.memory)
                tuned = fine_tuning(shared, state.round, [segment], [self.repeat])
                (scored,) = score_own(shared, weights, [overlay], clients, [split], tuned)
            else:
                scored = score(task, weights, rows_of(task, split, clients))
        return scored[0].numpy(force=True), scored[1].numpy(force=True)

    def results(self, held: HeldOut, scored: Outputs, split: str, unseen: bool) -> dict[str, float]:
        """One model's evaluation on `held`, under the names that a course gives it."""
        shared = self.plan.shared
        by_client = held.by_client(shared.metrics, scored)
        names, values = summarize(split, by_client, held.sizes)
        results = dict(zip(names, values[0].tolist(), strict=True))
        if unseen:
            weighted = [name for name in results if name.startswith(WEIGHTED_AVG)]
            return {UNSEEN + name.removeprefix(WEIGHTED_AVG): results[name] for name in weighted}
        if shared.pooled:
            pooled = held.by_client(shared.metrics, scored, pooled=True)
            results |= {MetricName(GLOBAL, split, m).full: v.item() for m, v in pooled.items()}
        return results

    @torch.no_grad()
    def constant(self, held: HeldOut) -> Outputs:
        """The same for a model that knows only the labels of the training rows."""
        task = self.task
        rows = rows_of(task, "train", self.segment.pool.trainable)
        y = counted(rows.of(task.data.splits["train"].y))
        if task.data.targets.positions:
            return _constant_for_tokens(task, y, held.y)

        def for_all_rows(row: np.ndarray) -> np.ndarray:
            return np.tile(row.astype(np.float32), (1, len(held.y), 1))

        outputs, for_loss = (for_all_rows(_constant_row(task, y, best)) for best in (False, True))
        given = (torch.from_numpy(each).to(task.device) for each in (for_loss, held.y))
        return outputs, losses_of(task, *given).numpy(force=True)


def _constant_for_tokens(task: Task, known: np.ndarray, y: np.ndarray) -> Outputs:
    plain, for_loss = (
        torch.tensor(
            _constant_row(task, known, best), dtype=torch.float32, device=task.device
        ).repeat(y.shape[1])
        for best in (False, True)
    )

    def of_chunk(some: torch.Tensor) -> Scored:
        shape = 1, len(some), -1
        return kept(task, plain.expand(shape), some), losses_of(task, for_loss.expand(shape), some)

    chunks = torch.from_numpy(y).to(task.device).split(rows_at_once(task, 1))
    outputs, losses = joined_rows(map(of_chunk, chunks), len(y))
    return outputs.numpy(force=True), losses.numpy(force=True)


def _constant_row(task: Task, y: np.ndarray, for_loss: bool) -> np.ndarray:
    """The outputs for the mean or the classes' shares; `for_loss`, as the criterion weighs them."""
    data, criterion = task.data, task.criterion
    if not data.classifies:
        row = np.median(y, 0) if for_loss and criterion is absolute_error else y.mean(0, np.float64)
        return np.pad(row, (0, task.outputs - len(row)))
    if data.classes:
        counts = np.bincount(y, minlength=max(task.outputs, 2)).astype(np.float64)
        if for_loss and isinstance(criterion, Weighted):
            counts[: len(criterion.weights)] *= criterion.weights
        shares = counts / max(counts.sum(), _RAREST)
        shares = shares[1:] if task.outputs == 1 else shares
    else:
        shares = y.mean(0, np.float64)[: task.outputs]
    shares = shares.clip(_RAREST, 1 - _RAREST)
    if task.reading == "probabilities":
        return shares
    is_softmax = (data.classes and task.outputs > 1) or task.reading == "log-probabilities"
    logits = np.log(shares if is_softmax else shares / (1 - shares))
    return -logits if task.reading == "negated logits" else logits
