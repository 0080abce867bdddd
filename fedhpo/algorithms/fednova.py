"""FedNova (Wang et al. 2020): updates are averaged per unit of local work.

A client's update is its learning rate times a weighted sum of gradients, whose weights add up to
a_i. The server takes tau * sum(p_i * delta_i / a_i).
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from fedhpo.algorithms.common import require_setting
from fedhpo.hooks import Algorithm, Round

if TYPE_CHECKING:
    from torch import Tensor


class FedNova(Algorithm):
    def check(self, round: Round) -> None:
        why = "it needs the weight of each gradient in a client's update"
        require_setting(round, "train.optimizer.type", ("SGD",), why)
        require_setting(round, "train.optimizer.dampening", (0, None), why)

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        momenta = round.setting("train.optimizer.momentum")
        nesterov = round.setting("train.optimizer.nesterov")
        pulls = round.lr.double() * round.mu
        a = deltas.new_tensor(
            list(map(work, round.steps.tolist(), momenta, nesterov, pulls.tolist()))
        )
        tau = round.shares @ round.steps.where(pulls > 0, a)
        return (tau * round.shares / a) @ deltas


@lru_cache(maxsize=4096)
def work(steps: float, momentum: float, nesterov: bool, pull: float) -> float:
    """a_i: how far SGD gets along a constant gradient of 1. `pull` is the rate times mu."""
    distance = velocity = 0.0
    for _ in range(int(steps)):
        gradient = 1 - pull * distance
        velocity = momentum * velocity + gradient
        distance += gradient + momentum * velocity if nesterov else velocity
    return distance or 1.0
