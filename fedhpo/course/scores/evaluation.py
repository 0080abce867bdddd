"""Evaluating a cohort: each client's metrics, and their summaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedhpo.course.chain.memory import Memory
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared, draw
from fedhpo.course.rounds import trials_alike
from fedhpo.course.scores.graph import score_together
from fedhpo.course.scores.own_models import fine_tuning, has_own_models, overlay_of, score_own
from fedhpo.course.scores.scoring import Rows, Scored, blocks, counts_of, of_trials, rows_of
from fedhpo.course.scores.tokens import kept_reading
from fedhpo.data.dataset import SPLITS
from fedhpo.engines.device import UNCUT
from fedhpo.engines.interface import Weights
from fedhpo.engines.streams import Purpose
from fedhpo.metrics.clients import client_metrics
from fedhpo.metrics.names import GLOBAL, UNSEEN, WEIGHTED_AVG, MetricName
from fedhpo.metrics.summaries import summarize


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One trial's metrics after one round."""

    result: dict[str, Any]  # by full name, and 'training_iteration'
    finite: bool  # the loss is, on the split of `hpo.metric`
    clients: np.ndarray
    _values: dict[str, np.ndarray]  # [trials, clients], shared with other trials
    _row: int

    def by_client(self) -> dict[str, list[float]]:
        """Each metric, as in 'val_acc', for each of `clients`."""
        return {name: values[self._row].tolist() for name, values in self._values.items()}


def evaluate(
    shared: Shared,
    round: int,
    weights: Weights,
    segments: Sequence[Segment],
    repeats: Sequence[int],
    memories: Sequence[Memory],
) -> list[Evaluation]:
    """Evaluate each trial's weights. It changes nothing that training uses."""
    task, samples = shared.task, shared.scored_clients > 0
    own_models = [has_own_models(shared, *pair) for pair in zip(segments, memories, strict=True)]

    def of(trials: np.ndarray, clients: np.ndarray, unseen: bool) -> Iterator[Evaluation]:
        is_uncut = task.is_graph and shared.pooled and not unseen
        splits = [*shared.splits, *(UNCUT + split for split in shared.splits if is_uncut)]
        parts = [rows_of(task, split, clients) for split in splits]
        for block in blocks(task, trials, sum(int(rows.offsets[-1]) for rows in parts)):
            own = of_trials(weights, block)
            if own_models[block[0]]:
                overlays = [overlay_of(shared, segments[i], repeats[i], memories[i]) for i in block]
                tuned = fine_tuning(
                    shared, round, [segments[i] for i in block], [repeats[i] for i in block]
                )
                scored = score_own(shared, own, overlays, clients, splits, tuned)
            else:
                scored = score_together(task, own, parts)
            yield from _summaries(shared, round, clients, parts, scored, unseen)

    evaluations: dict[int, Evaluation] = {}
    for trials in trials_alike(
        (segment.pool, repeat if samples else None, own, segment.finetune is None)
        for segment, repeat, own in zip(segments, repeats, own_models, strict=True)
    ):
        pool, repeat = segments[trials[0]].pool, repeats[trials[0]]
        clients = pool.scored
        if samples:
            count, purpose = shared.scored_clients, Purpose.EVALUATION
            clients = draw(pool.scorable, count, task.seed, repeat, purpose, round)
        evaluations.update(zip(trials.tolist(), of(trials, clients, False), strict=True))
        if len(pool.unseen):
            for trial, other in zip(trials.tolist(), of(trials, pool.unseen, True), strict=True):
                evaluations[trial] = _with_unseen(evaluations[trial], other, shared.target)
    return [evaluations[trial] for trial in range(len(segments))]


def _with_unseen(seen: Evaluation, unseen: Evaluation, target: MetricName) -> Evaluation:
    result = dict(seen.result)
    last = {"training_iteration": result.pop("training_iteration")}
    for name, value in unseen.result.items():
        if name.startswith(f"{WEIGHTED_AVG}."):
            result[UNSEEN + name.removeprefix(WEIGHTED_AVG)] = value
    if target.summary == UNSEEN:  # then the table of clients is theirs too
        return replace(unseen, result=result | last, finite=seen.finite and unseen.finite)
    return replace(seen, result=result | last)


def _summaries(
    shared: Shared,
    round: int,
    clients: np.ndarray,
    parts: Sequence[Rows],
    scored: Sequence[Scored],
    unseen: bool,
) -> list[Evaluation]:
    names: list[str] = []
    columns, meaning = [], (kept_reading(shared.task), shared.task.data.targets)
    by_client: dict[str, np.ndarray] = {}
    pairs = {rows.split: (rows, pair) for rows, pair in zip(parts, scored, strict=True)}
    for rows, pair in map(pairs.__getitem__, shared.splits):
        outputs, losses, y = _arrays(shared, rows, pair)
        sizes = counts_of(shared.task, rows)
        values = client_metrics(shared.metrics, outputs, losses, y, rows.offsets, *meaning)
        sound = np.isfinite(values["loss"][:, sizes > 0]).all(1)  # [trials]
        if rows.split == shared.target.split:
            finite = sound
        if sound.any() and not unseen:
            _note_undefined(shared, rows.split, values, int(sound.argmax()))
        full_names, summary = summarize(rows.split, values, sizes)
        names += full_names
        columns.append(summary)
        if shared.pooled and not unseen:
            if UNCUT + rows.split in pairs:
                outputs, losses, y = _arrays(shared, *pairs[UNCUT + rows.split])
            whole = np.array([0, len(y)])
            pooled = client_metrics(shared.metrics, outputs, losses, y, whole, *meaning)
            names += [MetricName(GLOBAL, rows.split, metric).full for metric in pooled]
            columns += pooled.values()
        by_client |= {f"{rows.split}_{metric}": value for metric, value in values.items()}
    names.append("training_iteration")
    return [
        Evaluation(dict(zip(names, [*row, round], strict=True)), sound, clients, by_client, trial)
        for trial, (row, sound) in enumerate(
            zip(np.hstack(columns).tolist(), finite.tolist(), strict=True)
        )
    ]


def _arrays(shared: Shared, rows: Rows, scored: Scored) -> tuple[np.ndarray, ...]:
    """The outputs, losses and labels of `rows`."""
    task, split = shared.task, rows.split
    y = task.data.splits[split].y if split in SPLITS else task.splits[split].y.numpy(force=True)
    return *(tensor.numpy(force=True) for tensor in scored), rows.of(y)


def _note_undefined(shared: Shared, split: str, values: dict[str, np.ndarray], trial: int) -> None:
    undefined = np.isnan([value[trial] for value in values.values()])  # [metrics, clients]
    if undefined.any():
        counts = ", ".join(
            f"{split}_{metric} for {count}"
            for metric, count in zip(values, undefined.sum(1), strict=True)
            if count
        )
        shared.notices.warn(
            f"Some metrics are undefined (no rows, or only one class): {counts} of "
            f"{undefined.shape[1]} clients. Such clients are left out of that metric's summaries.",
            subject="undefined metrics",
        )
