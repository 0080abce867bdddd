"""Outputs and losses of many trials on some clients' rows, within a bounded amount of memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from fedhpo.course.scores.tokens import kept, kept_width, row_width
from fedhpo.course.task import Task
from fedhpo.engines.calling import row_losses, token_sums
from fedhpo.engines.device import upload
from fedhpo.engines.interface import Weights
from fedhpo.metrics.tokens import counted_offsets
from fedhpo.models.criteria import cross_entropy

Scored = tuple[torch.Tensor, torch.Tensor]  # outputs [trials, rows, outputs], losses [trials, rows]
Values = TypeVar("Values", np.ndarray, torch.Tensor)

_ELEMENTS = 1 << 22  # of the outputs held at once, and of one layer's activations


@dataclass(frozen=True, eq=False)
class Rows:
    """Some clients' rows of one split, client after client."""

    split: str
    index: np.ndarray | None  # into the split; None where they are all of it
    offsets: np.ndarray  # [clients + 1]

    def of(self, values: Values) -> Values:
        """These rows, from `values` of the whole split."""
        if self.index is None:
            return values
        if isinstance(values, torch.Tensor):
            return values[upload(self.index, values.device)]
        return values[self.index]


def rows_of(task: Task, split: str, clients: np.ndarray) -> Rows:
    """The rows of the sorted `clients`."""
    part = task.splits[split]
    sizes = part.sizes[clients]
    offsets = np.concatenate([[0], sizes.cumsum()])
    if offsets[-1] == len(part.y):
        return Rows(split, None, offsets)
    index = np.repeat(part.offsets[clients] - offsets[:-1], sizes) + np.arange(offsets[-1])
    return Rows(split, index, offsets)


def counts_of(task: Task, rows: Rows) -> np.ndarray:
    """What each client's mean loss is taken over: its rows, or its labelled tokens."""
    if not task.data.targets.positions:
        return np.diff(rows.offsets)
    return np.diff(counted_offsets(rows.of(task.data.splits[rows.split].y), rows.offsets))


def blocks(task: Task, trials: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """`trials` in blocks whose outputs for that many rows can be held at once."""
    size = max(_ELEMENTS // max(rows * kept_width(task), 1), 1)
    for start in range(0, len(trials), size):
        yield trials[start : start + size]


def of_trials(weights: Weights, trials: np.ndarray) -> Weights:
    """The weights of the sorted `trials`: views, where they are neighbours."""
    first, last = int(trials[0]), int(trials[-1])
    if last - first + 1 == len(trials):
        return {name: w[first : last + 1] for name, w in weights.items()}
    index = torch.from_numpy(trials)
    return {name: w[index] for name, w in weights.items()}


def losses_of(task: Task, output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """[trials, rows], from outputs [trials, rows, outputs]. A row's tokens are summed."""
    if task.data.targets.positions:
        return torch.stack([token_sums(task.criterion, own, y) for own in output])
    targets = y.expand(len(output), *y.shape)  # [trials, rows, ...]
    if task.criterion is cross_entropy:
        # With the rows innermost, the softmax over a few classes is several times as fast.
        logs = output.transpose(1, 2).log_softmax(1)  # [trials, classes, rows]
        return -logs.gather(1, targets[:, None])[:, 0]
    losses = row_losses(task.criterion, output.flatten(0, 1), targets.flatten(0, 1))
    return losses.view(len(output), -1)


def rows_at_once(task: Task, trials: int) -> int:
    """The rows of one forward pass."""
    fewest = 1 if row_width(task) > _ELEMENTS // 16 else 16
    return max(_ELEMENTS // (trials * max(task.activations, row_width(task))), fewest)


@torch.no_grad()
def score(task: Task, weights: Weights, rows: Rows) -> Scored:
    """Each trial's outputs and losses on `rows`."""
    part, count = task.splits[rows.split], int(rows.offsets[-1])
    trials = len(next(iter(weights.values())))
    if not count:
        outputs = torch.zeros((trials, 0, kept_width(task)), device=task.device)
        return outputs, outputs[..., 0]
    step = count if task.is_graph else rows_at_once(task, trials)

    def of_chunk(start: int) -> Scored:
        chunk: slice | torch.Tensor = slice(start, start + step)
        if rows.index is not None:
            chunk = upload(rows.index[start : start + step], task.device)
        output, y = task.engine.predict(weights, part.x[chunk]), part.y[chunk]
        return kept(task, output, y), losses_of(task, output, y)

    return joined_rows(map(of_chunk, range(0, count, step)), count)


def joined_rows(chunks: Iterator[Scored], count: int) -> Scored:
    """Chunks of `count` rows in all. A list of them would pin the heap between large outputs."""
    first = next(chunks)
    if (start := first[1].shape[1]) == count:
        return first
    outputs, losses = (part.new_empty((len(part), count, *part.shape[2:])) for part in first)
    outputs[:, :start], losses[:, :start] = first
    for chunk in chunks:
        span = slice(start, start + chunk[1].shape[1])
        outputs[:, span], losses[:, span], start = *chunk, span.stop
    return outputs, losses
