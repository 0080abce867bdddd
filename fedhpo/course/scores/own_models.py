"""Scores of the models that clients hold for themselves: kept, personal or fine-tuned."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from fedhpo.course.chain.memory import Memory, slices
from fedhpo.course.plan.client_settings import SettingsTable
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.course.rounds import trials_alike
from fedhpo.course.scores.scoring import (
    Scored,
    blocks,
    counts_of,
    losses_of,
    of_trials,
    rows_of,
    score,
)
from fedhpo.course.scores.tokens import keeps_ranks
from fedhpo.engines.device import upload
from fedhpo.engines.interface import LocalWork, Weights
from fedhpo.engines.streams import Purpose, key

# Writes what one trial's clients hold over their copies of its weights, [clients, *shape].
Overlay = Callable[[Weights, np.ndarray], None]


def has_own_models(shared: Shared, segment: Segment, memory: Memory) -> bool:
    """Whether some client of a trial is scored with other weights than the global ones."""
    personal = len(memory.personal) or segment.chain.having["personal"]
    return bool(shared.local or segment.finetune or personal)


def overlay_of(shared: Shared, segment: Segment, repeat: int, memory: Memory) -> Overlay:
    """How a trial's clients get the weights that they are scored with, before any fine-tuning."""

    def overlay(own: Weights, clients: np.ndarray) -> None:
        memory.kept.lay_over(own, clients)
        if segment.chain.having["personal"] and len(memory.personal) < len(segment.pool.trainable):
            # A personal model starts at the initial weights.
            waiting = np.flatnonzero(np.isin(clients, segment.pool.trainable))
            for name, value in shared.task.initial_weights(repeat).items():
                own[name][upload(waiting, value.device)] = value
        memory.personal.lay_over(own, clients)

    return overlay


def client_weights(weights: Weights, overlays: Sequence[Overlay], clients: np.ndarray) -> Weights:
    """[clients * trials, *shape], client after client."""
    own = {name: w.expand(len(clients), *w.shape).clone() for name, w in weights.items()}
    for trial, overlay in enumerate(overlays):
        overlay({name: value[:, trial] for name, value in own.items()}, clients)
    return {name: value.flatten(0, 1) for name, value in own.items()}


@torch.no_grad()
def score_own(
    shared: Shared,
    weights: Weights,
    overlays: Sequence[Overlay],
    clients: np.ndarray,
    splits: Sequence[str],
    tuned: Callable[[Weights, np.ndarray], Weights] | None = None,
) -> list[Scored]:
    """As `score` for each of `splits`, with every client's own model in each trial."""
    task = shared.task
    if keeps_ranks(task) and len(clients):
        by_client = []
        for client in clients[:, None]:
            own = client_weights(weights, overlays, client)
            own = tuned(own, client) if tuned else own
            by_client.append([score(task, own, rows_of(task, split, client)) for split in splits])
        return [
            (torch.cat([s[0] for s in each], 1), torch.cat([s[1] for s in each], 1))
            for each in zip(*by_client, strict=True)
        ]
    outputs: list[list[torch.Tensor]] = [[] for _ in splits]
    for span in slices(len(clients), max(task.copies_at_once // len(overlays), 1)):
        own = client_weights(weights, overlays, clients[span])
        own = tuned(own, clients[span]) if tuned else own
        for parts, split in zip(outputs, splits, strict=True):
            if task.splits[split].sizes[clients[span]].any():
                parts.append(task.engine.predict_own(own, task.splits[split], clients[span]))
    scored = []
    for parts, split in zip(outputs, splits, strict=True):
        rows, y = rows_of(task, split, clients), task.splits[split].y
        if parts:
            output = torch.cat(parts, 1)
            scored.append((output, losses_of(task, output, rows.of(y))))
        else:
            scored.append(score(task, weights, rows))
    return scored


def fine_tuning(
    shared: Shared, round: int, segments: Sequence[Segment], repeats: Sequence[int]
) -> Callable[[Weights, np.ndarray], Weights] | None:
    """What trains the result of `client_weights` under `finetune`, if the trials ask for that."""
    task, entries = shared.task, [segment.finetune for segment in segments if segment.finetune]
    if not entries:
        return None
    table = SettingsTable(entries)
    keys = np.array([key(task.seed, r, Purpose.FINETUNING, round) for r in repeats], np.uint64)

    def tuned(own: Weights, clients: np.ndarray) -> Weights:
        trials = np.tile(np.arange(len(entries)), len(clients))[:, None]
        able = np.where(task.splits["train"].sizes[clients] > 0, clients, -1)
        column = able.repeat(len(entries))[:, None]
        work = LocalWork(column, keys[trials[:, 0]], 1.0 * (column >= 0), table.at(trials, round))
        return task.engine.train(own, work).average

    return tuned


def start_losses(
    shared: Shared, weights: Weights, memories: Sequence[Memory], clients: np.ndarray, split: str
) -> np.ndarray:
    """Each pair's mean loss on `split` under the weights that it starts from; NaN without rows."""
    task, means = shared.task, np.full(clients.shape, np.nan)
    for trials in trials_alike(row.tobytes() for row in clients):
        row = clients[trials[0]]
        rows = rows_of(task, split, row[row >= 0])
        sizes = counts_of(task, rows)
        filled = np.flatnonzero(sizes)
        for block in blocks(task, trials, int(rows.offsets[-1])) if len(filled) else ():
            own = of_trials(weights, block)
            if shared.local:
                overlays = [memories[trial].kept.lay_over for trial in block]
                ((_, losses),) = score_own(shared, own, overlays, row[row >= 0], [split])
            else:
                _, losses = score(task, own, rows)
            sums = np.add.reduceat(losses.numpy(force=True), rows.offsets[filled], 1, np.float64)
            means[block[:, None], filled] = sums / sizes[filled]
    return means
