"""`round.val_losses`: which clients judge the weights that a hook asks about, and their loss."""

import numpy as np
import torch

from fedhpo.course.chain.memory import Memory
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared, draw
from fedhpo.course.scores.own_models import score_own
from fedhpo.course.scores.scoring import blocks, counts_of, of_trials, rows_of, score
from fedhpo.engines.interface import Weights
from fedhpo.engines.streams import Purpose


def validators(
    shared: Shared, segment: Segment, repeat: int, round: int, present: np.ndarray, count: int
) -> np.ndarray:
    """Up to `count` clients that were not sampled, or failing those, of the `present` ones.

    Unseen and unscored clients have no say, and neither has one that was sampled and is absent.
    """
    pool, seed = segment.pool, shared.task.seed
    able = pool.scored[shared.task.splits["val"].sizes[pool.scored] > 0]
    sampled = draw(pool.trainable, segment.sampled, seed, repeat, Purpose.SAMPLING, round)
    idle = able[~np.isin(able, sampled)]
    among = idle if len(idle) else able[np.isin(able, present)]
    return draw(among, count, seed, repeat, Purpose.VALIDATION, round)


def mean_losses(
    shared: Shared, weights: Weights, memory: Memory, clients: np.ndarray
) -> torch.Tensor:
    """Each model's mean loss over the validation rows of `clients`, with what those keep."""
    task, means = shared.task, []
    rows = rows_of(task, "val", clients)
    rows_per_count = float(rows.offsets[-1] / max(counts_of(task, rows).sum(), 1))
    models = np.arange(len(next(iter(weights.values()))))
    for block in blocks(task, models, int(rows.offsets[-1])):
        own = of_trials(weights, block)
        if shared.local:
            overlays = [memory.kept.lay_over] * len(block)
            ((_, losses),) = score_own(shared, own, overlays, clients, ["val"])
        else:
            _, losses = score(task, own, rows)
        means.append(losses.mean(1) * rows_per_count)
    return torch.cat(means)
