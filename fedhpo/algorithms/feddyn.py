"""FedDyn (Acar et al. 2021): a regulariser that moves until local and global optima agree.

A client's s_i is the sum of its updates so far, and the server's s is the mean of all s_i.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Local, Round
from fedhpo.kinds import Number

if TYPE_CHECKING:
    from torch import Tensor


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "feddyn", varies="round", affects="step", needs="federate.method=FedDyn")
    key("alpha", 0.01, "Weight of FedDyn's regulariser.", Number(0, open_low=True))


class FedDyn(Algorithm):
    alpha: float

    def local(self, round: Round) -> Local:
        # The clients' rows count through their alphas alone.
        sizes = round.rows * (round.population / round.total_rows)
        alphas = self.alpha / (sizes.fill_(1) if self.cfg.federate.ignore_weight else sizes)
        return Local(mu=alphas, shift=alphas[:, None] * round.states["s"])

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        round.states["s"] += deltas
        return deltas

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        total = deltas.sum(0)
        round.server["s"] += total / round.population
        return total / len(deltas) + round.server["s"]
