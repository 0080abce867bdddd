"""q-FedAvg (Li, Sanjabi, Beirami and Smith 2020): a client with a higher loss counts for more."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.algorithms.common import require_positive_rate
from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Number

if TYPE_CHECKING:
    from torch import Tensor


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "qfedavg", varies="round", affects="step", needs="federate.method=qFedAvg")
    key("q", 1.0, "The power of a client's loss in its weight; 0 is the plain mean.", Number(0))


class QFedAvg(Algorithm):
    q: float

    def check(self, round: Round) -> None:
        require_positive_rate(round)

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        losses, lr = round.losses().double() + 1e-10, round.lr.double()
        if (losses < 0).any():
            raise ConfigError(
                "qFedAvg takes powers of losses, and criterion.type gave one below 0."
            )
        # Both sums have the largest F^q divided out, which would overflow.
        powers = (losses / losses.max()) ** self.q
        squared_gradients = (deltas.norm(dim=1) / lr) ** 2
        curvature = self.q * powers / losses * squared_gradients + powers / lr
        return (powers / lr / curvature.sum()).to(deltas.dtype) @ deltas
