"""Evaluating a cohort: each client's metrics, and their summaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedhpo.course.local_params import Kept, on_client
from fedhpo.course.plan.client_settings import SettingsTable
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared, draw
from fedhpo.course.rounds import trials_alike
from fedhpo.course.scores.scoring import Rows, blocks, of_trials, rows_of, score
from fedhpo.engines.interface import LocalWork, Weights
from fedhpo.engines.streams import Purpose, key
from fedhpo.metrics.clients import client_metrics
from fedhpo.metrics.names import GLOBAL, MetricName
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
    kept: Sequence[Kept],
) -> list[Evaluation]:
    """Evaluate each trial's weights. It changes nothing that training uses."""
    task, samples = shared.task, shared.scored_clients > 0
    evaluations: dict[int, Evaluation] = {}
    for trials in trials_alike(
        (segment.pool, repeat if samples else None, segment.finetune is None)
        for segment, repeat in zip(segments, repeats, strict=True)
    ):
        segment, repeat = segments[trials[0]], repeats[trials[0]]
        clients = segment.pool.members
        if samples:
            count, purpose = shared.scored_clients, Purpose.EVALUATION
            clients = draw(segment.pool.scorable, count, task.seed, repeat, purpose, round)
        parts = [rows_of(task, split, clients) for split in shared.splits]
        for block in blocks(task, trials, sum(int(rows.offsets[-1]) for rows in parts)):
            own = of_trials(weights, block)
            if shared.local or segment.finetune:
                trials_of_block = [(segments[i], repeats[i], kept[i]) for i in block]
                scored = _score_personal(shared, round, own, trials_of_block, clients)
            else:
                scored = [score(task, own, rows) for rows in parts]
            summaries = _summaries(shared, round, clients, parts, scored)
            evaluations.update(zip(block.tolist(), summaries, strict=True))
    return [evaluations[trial] for trial in range(len(segments))]


def _score_personal(
    shared: Shared,
    round: int,
    weights: Weights,
    trials: Sequence[tuple[Segment, int, Kept]],
    clients: np.ndarray,
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """As `score` for each split, with every client's own model: local parameters, fine-tuned."""
    task = shared.task
    segments, repeats, kept = zip(*trials, strict=True)
    column = np.arange(len(trials))[:, None]
    tuning = None
    if segments[0].finetune:
        tuning = SettingsTable([segment.finetune for segment in segments]).at(column, round)
    keys = np.array([key(task.seed, r, Purpose.FINETUNING, round) for r in repeats], np.uint64)
    scored = []  # [clients][splits]
    for client in clients.tolist():
        own = on_client(weights, kept, client)
        if tuning and task.splits["train"].sizes[client]:
            work = LocalWork(np.full_like(column, client), keys, np.ones(column.shape), tuning)
            own = task.engine.train(own, work).average
        alone = np.array([client])
        scored.append([score(task, own, rows_of(task, split, alone)) for split in shared.splits])
    return [
        (torch.cat([pair[0] for pair in split], 1), torch.cat([pair[1] for pair in split], 1))
        for split in zip(*scored, strict=True)
    ]


def _summaries(
    shared: Shared,
    round: int,
    clients: np.ndarray,
    parts: Sequence[Rows],
    scored: Sequence[tuple[torch.Tensor, torch.Tensor]],
) -> list[Evaluation]:
    names: list[str] = []
    columns, reading = [], shared.task.reading
    by_client: dict[str, np.ndarray] = {}
    for rows, pair in zip(parts, scored, strict=True):
        outputs, losses = (tensor.numpy(force=True) for tensor in pair)
        y = shared.task.data.splits[rows.split].y
        y = y if rows.index is None else y[rows.index]
        sizes = np.diff(rows.offsets)
        values = client_metrics(shared.metrics, outputs, losses, y, rows.offsets, reading)
        sound = np.isfinite(values["loss"][:, sizes > 0]).all(1)  # [trials]
        if rows.split == shared.target.split:
            finite = sound
        if sound.any():
            _note_undefined(shared, rows.split, values, int(sound.argmax()))
        full_names, summary = summarize(rows.split, values, sizes)
        names += full_names
        columns.append(summary)
        if shared.pooled:
            pooled = client_metrics(
                shared.metrics, outputs, losses, y, rows.offsets[[0, -1]], reading
            )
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
