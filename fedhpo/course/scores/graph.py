"""Scoring the nodes of a graph, where one pass gives the outputs of all splits."""

from collections.abc import Sequence

import torch

from fedhpo.course.scores.scoring import Rows, Scored, losses_of, score
from fedhpo.course.task import Task
from fedhpo.engines.interface import Weights


@torch.no_grad()
def score_together(task: Task, weights: Weights, parts: Sequence[Rows]) -> list[Scored]:
    """As `score` for each of `parts`."""
    sizes = [int(rows.offsets[-1]) for rows in parts]
    if not (task.is_graph and any(sizes)):
        return [score(task, weights, rows) for rows in parts]
    x = [rows.of(task.splits[rows.split].x) for rows in parts]
    y = [rows.of(task.splits[rows.split].y) for rows in parts]
    outputs = task.engine.predict(weights, torch.cat(x))
    losses = losses_of(task, outputs, torch.cat(y))
    return list(zip(outputs.split(sizes, 1), losses.split(sizes, 1), strict=True))
