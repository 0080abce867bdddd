"""The noise of a private course, segment by segment, and the epsilon that it spends."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fedhpo import accounting
from fedhpo.accounting import Noised
from fedhpo.config import CN
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.loading import searched_space
from fedhpo.config.merging import INPUT_KEYS
from fedhpo.config.spaces import landmarks
from fedhpo.course.cache import Notices
from fedhpo.errors import ConfigError
from fedhpo.metrics.costs import EPSILON

_TARGET, _MULTIPLIER = "privacy.epsilon", "privacy.noise_multiplier"
# Keys that change no round's update, or only through the multiplier. Part of every private result.
_BESIDE_THE_STREAM = (
    *("hpo.table.", "eval.", "early_stop.", "finetune.", "cost.", "compare.", "train.schedule"),
    *("federate.engine", "federate.total_round_num", "federate.make_global_eval", *INPUT_KEYS),
    *(_TARGET, _MULTIPLIER, "privacy.delta", "privacy.accountant", "privacy.rounds"),
)


@dataclass(frozen=True)
class Noise:
    """The sampled Gaussian mechanism of the rounds from `first_round` on."""

    first_round: int
    rate: float
    multiplier: float
    before: tuple[Noised, ...]  # the earlier rounds
    delta: float
    accountant: str
    last_round: float  # that privacy.epsilon lasts for; infinite without one
    settings: str
    # What keys its noise and its samples, beside the seed, the repeat and the round. Two courses
    # with the same noise would reveal their difference in full. So this follows from all settings
    # that have shaped the course, and from nothing that a retraining of it would not have.
    stream: int

    def up_to(self, round: int) -> tuple[Noised, ...]:
        """The course's rounds so far."""
        own = self.rate, self.multiplier, round - self.first_round + 1
        return accounting.merged([*self.before, own])

    def epsilon(self, round: int) -> float:
        """What those have spent."""
        return accounting.composed(self.up_to(round), self.delta, self.accountant)

    def require_within(self, round: int) -> None:
        """Refuse to spend more than the target."""
        if round > self.last_round:
            raise ConfigError(
                f"privacy.epsilon lasts for {self.last_round:,} rounds, and a course would go on "
                f"to round {round:,}. Set privacy.rounds to that, which adds more noise."
            )

    def in_words(self, rounds: int) -> str:
        """A line for `check`."""
        return (
            f"Privacy: epsilon {self.epsilon(rounds):.4g} at delta {self.delta:g} after {rounds:,} "
            f"rounds; noise multiplier {self.multiplier:.4g}, sampling rate {self.rate:.4g}"
        )


def read_noise(
    cfg: CN, round: int, population: int, earlier: Noise | None, notices: Notices
) -> Noise:
    """The noise from `round` on, under the config in force. It is `earlier` if nothing changes.

    It never looks ahead, since a child in PBT must begin as its parent did. Where the rate
    changes, what is left of privacy.epsilon is spread over the rounds that are left.
    """
    own, federate = cfg.privacy, cfg.federate
    rate = federate.sample_client_rate
    if rate <= 0:
        count = federate.sample_client_num
        rate = min(count / population, 1.0) if count > 0 else 1.0
    target, multiplier = _strength(cfg)
    before = earlier.up_to(round - 1) if earlier else ()
    last_round = (own.rounds or federate.total_round_num) if target else math.inf
    if target and earlier and (earlier.rate == rate or round > last_round):
        multiplier = earlier.multiplier
    elif target:
        left = int(last_round) - round + 1
        multiplier = accounting.noise_for(target, rate, left, own.delta, own.accountant, before)
        if math.isinf(multiplier):
            raise ConfigError(
                f"privacy.epsilon: no noise keeps {last_round:,} rounds within {target:g} at "
                f"privacy.delta {own.delta:g}. Raise either."
            )
    _warn(cfg, population, multiplier, notices)
    settings = json.dumps([rate, multiplier, _settings(cfg)], sort_keys=True, default=repr)
    if earlier and earlier.settings == settings:
        return earlier
    named = f"{earlier.stream if earlier else 0} {round} {settings}"
    stream = int.from_bytes(hashlib.blake2b(named.encode(), digest_size=8).digest())
    accounted = own.delta, own.accountant, last_round
    return Noise(round, rate, multiplier, before, *accounted, settings, stream)


def _strength(cfg: CN) -> tuple[float, float]:
    """The target, or 0 and the multiplier. A space may give either in the config's place."""
    target, multiplier = cfg.lookup(_TARGET), cfg.lookup(_MULTIPLIER)
    if target and multiplier > 0:
        raise ConfigError(f"{_TARGET} and {_MULTIPLIER} both set the noise. Remove one.")
    if target or multiplier >= 0:
        return target, multiplier
    targets, multipliers = (
        [value for value in landmarks(searched_space(cfg).get(key, {})) if value > 0]
        for key in (_TARGET, _MULTIPLIER)
    )
    if not (targets or multipliers):
        raise ConfigError(f"privacy.use needs {_TARGET}, such as 4, or {_MULTIPLIER}.")
    return min(targets, default=0.0), max(multipliers, default=0.0)


def _settings(cfg: CN) -> dict[str, Any]:
    """The keys that are set, so that one which a later release adds changes nothing."""
    return {
        key: value
        for key, value in _changed(cfg, frozen_defaults())
        if not key.startswith(_BESIDE_THE_STREAM)
        and (role := cfg.role_of(key)).affects != "nothing"
        and not (key.startswith("hpo.") and role.varies == "never")
    }


def _changed(node: CN, defaults: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if value == defaults.get(name, ...):
            continue
        if isinstance(value, CN):
            yield from _changed(value, defaults.get(name, {}), f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _warn(cfg: CN, population: int, multiplier: float, notices: Notices) -> None:
    if cfg.privacy.delta * population >= 1:
        notices.warn(
            f"privacy.delta is {cfg.privacy.delta:g}, which would allow revealing one of the "
            f"{population:,} clients outright. Keep it well below 1/{population}."
        )
    if not multiplier:
        notices.warn(f"{_MULTIPLIER} is 0, so updates are only clipped, and epsilon is infinite.")
    elif cfg.lookup(_MULTIPLIER) == 0:
        notices.warn(
            f"{_MULTIPLIER} 0 has no effect, since {_TARGET} sets the noise. To train without "
            f"noise, set {_TARGET} to 0 as well."
        )
    goals = [*cfg.hpo.objectives, *cfg.hpo.constraints]
    for key in (_TARGET, _MULTIPLIER):
        if key in searched_space(cfg) and EPSILON not in repr(goals):
            notices.warn(
                f"{key} is searched, so the least private value will tend to win. Name {EPSILON} "
                "in hpo.objectives or hpo.constraints."
            )
