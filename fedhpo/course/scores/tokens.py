"""Scoring labels for each token, where all outputs of a large vocabulary would not fit in memory.

Then each token keeps two numbers: the predicted class, and how many classes are ahead of its own.
"""

from collections.abc import Iterable

import torch

from fedhpo.course.task import Task
from fedhpo.errors import ConfigError
from fedhpo.metrics.predictions import Reading

_MOST_OUTPUTS = 1 << 23  # of one model on the held-out rows
_FEW_CLASSES = 256


def keeps_ranks(task: Task) -> bool:
    """Whether scores rest on those two numbers."""
    if not task.data.targets.positions or task.outputs <= _FEW_CLASSES:
        return False
    tokens = sum(task.data.splits[split].y.size for split in ("val", "test"))
    return tokens * task.outputs > _MOST_OUTPUTS


def kept_reading(task: Task) -> Reading:
    """How metrics must read the outputs that scoring keeps."""
    return "ranks" if keeps_ranks(task) else task.reading


def row_width(task: Task) -> int:
    """The outputs that a model gives for a row."""
    return task.outputs * (task.data.targets.positions or 1)


def kept_width(task: Task) -> int:
    """The outputs that scoring keeps of a row."""
    return 2 * task.data.targets.positions if keeps_ranks(task) else row_width(task)


def kept(task: Task, output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """What scoring keeps of `output` [trials, rows, outputs]."""
    if not keeps_ranks(task):
        return output
    scores = output.unflatten(2, (y.shape[1], -1))  # [trials, rows, positions, classes]
    scores = -scores if task.reading == "negated logits" else scores
    labels = y.clamp(min=0)[..., None]
    own = scores.gather(3, labels.expand(len(scores), -1, -1, -1))
    earlier = torch.arange(scores.shape[3], device=y.device) < labels
    ahead = ((scores > own) | ((scores == own) & earlier)).sum(3, dtype=torch.int32)
    top, predicted = scores.max(3)
    return (torch.stack([predicted, ahead], 3) + 0 * top[..., None]).flatten(2)  # NaN stays so


def require_scorable(task: Task, metrics: Iterable[str], personalize: bool) -> None:
    """Refuse what needs every class's probability, if those are not kept."""
    needy = [f"The metric '{name}'" for name in metrics if name in ("roc_auc", "ap")]
    needy += ["hpo.personalize"] * personalize
    if needy and keeps_ranks(task):
        raise ConfigError(
            f"{needy[0]} needs all {task.outputs:,} outputs of every held-out token at once, "
            "which are too many. Leave it out, or hold out fewer rows."
        )
