"""NbAFL (Wei et al. 2020) as FederatedScope has it: noise on the uploads and on the broadcast.

With A = w_clip * constant / epsilon and R rounds, a client with n rows adds noise of deviation
A R / n. The server clamps each weight to w_clip, and with m of N clients in a round adds noise of
deviation 2 A sqrt(R^2 - m^2 N) / (N min n), where that root is real. The paper's bound needs
clients that clip their weights, which these do not: so there is no guarantee.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import plain
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Local, Round
from fedhpo.kinds import Number, Whole
from fedhpo.register import ALGORITHMS

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST = 3e38  # torch refuses a bound beyond float32


class _CheckedInUse(Number):
    """A config may hold any value here while NbAFL is off."""

    def convert(self, value: Any) -> Any:
        try:
            return super().convert(value)
        except ConfigError:
            return plain(value)

    def check(self, value: Any) -> Any:
        return value

    def require(self, value: Any) -> None:
        super().check(super().convert(value))


_AT_LEAST_0, _ABOVE_0 = _CheckedInUse(0), _CheckedInUse(0, open_low=True)
_KEYS = {
    "mu": (0.0, "Weight of the clients' proximal term.", _AT_LEAST_0),
    "epsilon": (100.0, "Divides the noise. It is no privacy guarantee.", _ABOVE_0),
    "w_clip": (1.0, "The server's bound on each weight; it also scales the noise.", _ABOVE_0),
    "constant": (30.0, "Multiplies the noise.", _AT_LEAST_0),
}


def declare_keys(cfg: CN) -> None:
    needs = "nbafl.use or federate.method=NbAFL"
    key = declarer(cfg, "nbafl", varies="round", affects="step", needs=needs)
    key("use", False, "Add FederatedScope's NbAFL noise, without a guarantee; see privacy.use.")
    for name, declared in _KEYS.items():
        key(name, *declared, varies="client")
    text = "Rounds that the noise is scaled for; 0 is federate.total_round_num."
    key("rounds", 0, text, Whole(0), varies="never")


def _rounds(cfg: CN) -> int:
    return cfg.nbafl.rounds or cfg.federate.total_round_num


class NbAFL(Algorithm):
    """The clients' half. It acts first, so that other links see only the noised weights."""

    enabled_by = "nbafl.use"
    chain_order = -10
    rounds_key = "nbafl.rounds"
    privacy_leak = "adds noise that follows the clients' numbers of rows"

    def check(self, round: Round) -> None:
        for name, (_, _, kind) in _KEYS.items():
            try:
                for value in (self.cfg.nbafl[name], *round.setting(f"nbafl.{name}")):
                    kind.require(value)
            except ConfigError as error:
                raise ConfigError(f"nbafl.{name}: {error}") from None
        self.course.warn(
            "NbAFL gives no privacy guarantee: its clients do not clip, so nbafl.epsilon only "
            "scales the noise. For differential privacy, use privacy.use with privacy.epsilon."
        )

    def local(self, round: Round) -> Local | None:
        mu = round.setting("nbafl.mu")
        return Local(mu=mu) if any(mu) else None

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        keys = (round.setting(f"nbafl.{name}") for name in ("w_clip", "constant", "epsilon"))
        scales = [clip * constant / epsilon for clip, constant, epsilon in zip(*keys, strict=True)]
        deviations = deltas.new_tensor(scales) * _rounds(self.cfg) / round.rows
        noise = deltas.new_empty(deltas.shape).normal_(generator=round.generator)
        return deltas.addcmul(noise, deviations[:, None])


class NbAFLServer(Algorithm):
    """The server's half. It acts last, on the weights that any server optimiser has made."""

    enabled_by = "nbafl.use"
    chain_order = 100

    @cached_property
    def _fewest_rows(self) -> int:
        course, key = self.course, "federate.only_clients"
        only = {course.client(name, key) for name in self.cfg.lookup(key)}
        each = zip(course.clients, course.rows, strict=True)
        return min(rows for name, rows in each if not only or name in only)

    def apply(self, round: Round, update: Tensor) -> Tensor:
        if ALGORITHMS["NbAFL"] is not NbAFL:  # a plugin of that name replaces both halves
            return update
        keys, population = self.cfg.nbafl, round.population
        bound = min(keys.w_clip, _LARGEST)
        weights = (round.weights + update).clamp(-bound, bound)
        excess = _rounds(self.cfg) ** 2 - len(round.clients) ** 2 * population
        if excess > 0:
            scale = keys.w_clip * keys.constant / keys.epsilon
            deviation = 2 * scale * math.sqrt(excess) / (population * self._fewest_rows)
            weights += deviation * update.new_empty(len(update)).normal_(generator=round.generator)
        return weights - round.weights
