"""Our two additions to FedEx, as links of the algorithm chain. The paper has neither."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round

if TYPE_CHECKING:
    from torch import Tensor

# The factors on the round's update and on the last step.
STEPS = ((0.5, 0.0), (1.0, 0.0), (1.0, 0.8), (2.0, 0.5), (4.0, 0.0))
WRECK = 2.0  # a step that multiplies the validation loss by more is not taken


def clip_factors(norms: Sequence[float], multiple: float) -> list[float]:
    """What scales each update down to `multiple` times the median of the `norms`.

    One that is not finite gets 0. Neither it nor a client that stood still counts in the median.
    """
    moved = [norm for norm in norms if 0 < norm < math.inf]
    bound = multiple * statistics.median(moved) if moved else 0.0
    return [1.0 if norm <= bound else bound / norm if norm < math.inf else 0.0 for norm in norms]


class Clip(Algorithm):
    """An arm that is far too bold gives one huge update, which would wreck the average."""

    enabled_by = "hpo.fedex.clip"
    chain_order = 60
    privacy_leak = "scales each update by the norms of the others"

    def check(self, round: Round) -> None:
        if not self.cfg.hpo.fedex.clip:
            raise ConfigError("hpo.fedex.clip must be above 0, such as 3.")

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        norms = deltas.double().norm(dim=1).tolist()
        factors = deltas.new_tensor(clip_factors(norms, self.cfg.hpo.fedex.clip))
        return deltas.nan_to_num(0.0, 0.0, 0.0) * factors[:, None]


class ServerStep(Algorithm):
    """Arms tune only the clients. This tunes the server's rate and momentum, round by round."""

    enabled_by = "hpo.fedex.server_step"
    chain_order = 95
    privacy_leak = "steps by the validation losses that clients report"

    def apply(self, round: Round, update: Tensor) -> Tensor:
        import torch

        steps = update.new_tensor(STEPS) @ torch.stack([update, round.server["step"]])
        losses = round.val_losses(round.weights + steps, len(round.clients))
        if losses is None:
            step = update
        else:
            loss, best = losses.nan_to_num(math.inf, math.inf).min(0)
            step = torch.zeros_like(update) if _is_wreck(round, loss.item()) else steps[best]
        round.server["step"] = step
        return step


def _is_wreck(round: Round, loss: float) -> bool:
    """Whether even the best step does great harm, as when most clients drew too bold an arm.

    Only a jump since the last round is worth an evaluation of the weights as they stand.
    """
    if loss > WRECK * round.server.get("loss", 0.0):
        standing = round.val_losses(round.weights[None], len(round.clients))
        if standing is not None and loss > WRECK * standing.item() > 0:
            return True
    round.server["loss"] = loss
    return False
