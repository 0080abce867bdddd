"""SCAFFOLD (Karimireddy et al. 2020), with option II for the control variates.

The server's c and each client's c_i estimate gradients, and their difference corrects each step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.algorithms.common import require_positive_rate, require_setting
from fedhpo.hooks import Algorithm, Local, Round, Traffic

if TYPE_CHECKING:
    from torch import Tensor


class Scaffold(Algorithm):
    privacy_leak = "sends a control variate beside each update"

    def check(self, round: Round) -> None:
        why = "it reads a client's mean gradient off its steps"
        require_setting(round, "train.optimizer.type", ("SGD",), why)
        require_setting(round, "train.optimizer.momentum", (0,), why)
        require_positive_rate(round)

    def count_bytes(self, traffic: Traffic) -> None:
        control_variate = 4 * sum(traffic.sizes.values())
        traffic.other_up += control_variate
        traffic.other_down += control_variate

    def local(self, round: Round) -> Local:
        return Local(shift=round.server["c"] - round.states["c"])

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        change = (deltas / -(round.steps * round.lr)[:, None]).sub_(round.server["c"])
        if not round.steps.all():  # a client without a step has learnt nothing
            change[round.steps == 0] = 0
        round.states["c"] += change
        # c stays the mean of all clients' c_i, under the weights of the objective.
        if self.cfg.federate.ignore_weight:
            round.server["c"] += change.sum(0) / round.population
        else:
            round.server["c"] += (round.rows / round.total_rows) @ change
        return deltas
