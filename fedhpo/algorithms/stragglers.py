"""Slow clients, as Li et al. (2020) simulate them: each does part of its work, or is dropped."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Local, Round
from fedhpo.kinds import Number, OneOf

if TYPE_CHECKING:
    from torch import Tensor


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "stragglers", varies="round", affects="step", needs="stragglers.share")
    key("share", 0.0, "Share of each round's clients that are slow.", Number(0, 1))
    text = "A slow client sends partial work, or is dropped."
    key("work", "partial", text, OneOf("partial", "drop"))


class Stragglers(Algorithm):
    enabled_by = "stragglers.share"
    chain_order = 20
    share: float
    work: str

    def _slow(self, round: Round) -> Tensor:
        if self.cfg.privacy.use:  # no client's lot may depend on who else has joined
            return round.draws(1)[:, 0] < self.share
        ranks = round.draws(1)[:, 0].argsort(stable=True).argsort()
        return ranks < int(self.share * len(ranks) + 0.5)

    def check(self, round: Round) -> None:
        in_batches = set(round.setting("train.batch_or_epoch")) == {"batch"}
        if (
            self.work == "partial"
            and in_batches
            and max(round.setting("train.local_update_steps")) == 1
        ):
            self.course.warn(
                "stragglers.share has no effect where a client takes one step a round. Raise "
                "train.local_update_steps, or set stragglers.work to drop."
            )

    def participates(self, round: Round) -> Tensor:
        return ~self._slow(round) | (self.work == "partial")

    def local(self, round: Round) -> Local | None:
        if self.work == "drop":
            return None
        # 1 to E - 1 of its E epochs or batches. A single epoch is cut by its batches.
        units = round.steps.new_tensor(round.setting("train.local_update_steps"))
        units = units.where(units > 1, round.steps)
        done = 1 + (round.draws(2)[:, 1] * (units - 1)).floor().clamp(max=(units - 2).clamp(min=0))
        return Local(
            steps=(done * (round.steps / units)).round().where(self._slow(round), round.steps)
        )
