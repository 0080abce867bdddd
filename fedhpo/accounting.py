"""Privacy accounting, by the library dp-accounting, which takes a second to import.

A round is the Gaussian mechanism on a Poisson sample, and neighbours differ by one client.
"""

import bisect
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import ROUND_CEILING, Context
from functools import lru_cache, reduce
from typing import Any

Noised = tuple[float, float, int]  # a sampling rate, a noise multiplier, and the rounds under them
NOISE_MULTIPLIER = "privacy.noise_multiplier"  # in the results of a private course

# The library's default orders. The tenths between those up to 11 are the costly ones.
_WHOLE_ORDERS = (*range(2, 64), 128, 256, 512, 1024)
_LEAST_NOISE, _MOST_NOISE = 1e-3, 1e4  # less counts as none, and more as this much
_LARGEST_PLD = 1000.0  # a distribution of larger losses is huge, and promises nothing


def epsilon(
    rate: float, noise_multiplier: float, rounds: int, delta: float, accountant: str = "rdp"
) -> float:
    """The epsilon of so many rounds, by the accountant 'rdp' or 'pld'. Infinite without noise."""
    return composed([(rate, noise_multiplier, rounds)], delta, accountant)


def composed(parts: Iterable[Noised], delta: float, accountant: str = "rdp") -> float:
    """The epsilon of all `parts` together, whose noise and samples must be independent."""
    return _composed(merged(parts), delta, accountant)


@lru_cache(maxsize=4096)
def noise_for(
    target: float,
    rate: float,
    rounds: int,
    delta: float,
    accountant: str = "rdp",
    before: tuple[Noised, ...] = (),
) -> float:
    """The least multiplier with which `rounds` more keep to `target`; infinite if none does.

    It is rounded up to six digits, so that a course's bits do not hang on the root finder's.
    """
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        spent = composed([*before, (rate, math.exp(log_noise), rounds)], delta, accountant)
        return math.log(min(max(spent, 1e-12), 1e12) / target)

    guess = math.hypot(0.7, rate * math.sqrt(-2 * rounds * math.log(delta)) / target)
    if accountant == "pld":
        guess = noise_for(target, rate, rounds, delta, "rdp", before)
    low = high = math.log(min(guess, _MOST_NOISE))
    while excess(high) > 0:
        if high > math.log(_MOST_NOISE):
            return math.inf
        low, high = high, high + 0.35
    while excess(low) <= 0:
        if low < math.log(_LEAST_NOISE):
            return _LEAST_NOISE
        low, high = low - 0.35, low
    root = math.exp(brentq(excess, low, high, xtol=1e-7))
    digits = Context(6, ROUND_CEILING)
    noise = digits.create_decimal(root)
    while composed([*before, (rate, float(noise), rounds)], delta, accountant) > target:
        noise = digits.next_plus(noise)
    return float(noise)


@lru_cache(maxsize=16)
def selection_epsilon(course: tuple[Noised, ...], mean: float, delta: float) -> float:
    """For the best of a logarithmic number of such courses (Papernot and Steinke 2022)."""
    parts = merged(course)
    if mean <= 1 or any(noise < _LEAST_NOISE for _, noise, _ in parts):
        return _composed(parts, delta, "rdp")
    with _library() as dp:
        events = [dp.SelfComposedDpEvent(_round(dp, q, z), rounds) for q, z, rounds in parts]
        best = dp.dp_event.RepeatAndSelectDpEvent(dp.ComposedDpEvent(events), mean, 0)
        return float(dp.rdp.RdpAccountant().compose(best).get_epsilon(delta))


@contextmanager
def _library() -> Iterator[Any]:
    """absl warns of each order that is left out, and would give the root logger a handler."""
    import dp_accounting
    from absl.logging import get_absl_logger

    logger, placeholder = get_absl_logger(), logging.NullHandler()
    was_disabled, logger.disabled = logger.disabled, True
    logging.root.addHandler(placeholder)
    try:
        yield dp_accounting
    finally:
        logging.root.removeHandler(placeholder)
        logger.disabled = was_disabled


def merged(parts: Iterable[Noised]) -> tuple[Noised, ...]:
    """`parts` with those of one rate and noise added up, as their order does not matter."""
    counts: Counter[tuple[float, float]] = Counter()
    for rate, noise, rounds in parts:
        counts[float(rate), min(float(noise), _MOST_NOISE)] += int(rounds)
    return tuple((q, z, rounds) for (q, z), rounds in sorted(counts.items()) if q and rounds)


def _round(dp: Any, rate: float, noise: float) -> Any:
    return dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))


@lru_cache(maxsize=65536)
def _composed(parts: tuple[Noised, ...], delta: float, accountant: str) -> float:
    if not parts:
        return 0.0
    if any(noise < _LEAST_NOISE for _, noise, _ in parts):
        return math.inf
    with _library() as dp:
        bound = _by_rdp(dp, parts, delta)
        if accountant == "pld" and 0 < bound < _LARGEST_PLD:
            return min(bound, _by_pld(dp, parts, delta, bound))
        return bound


def _by_rdp(dp: Any, parts: tuple[Noised, ...], delta: float) -> float:
    """What `RdpAccountant` gives, from fewer orders: epsilon first falls with them, then rises."""

    def at(order: float) -> float:
        divergence = sum(rounds * _divergence(dp, q, z, order) for q, z, rounds in parts)
        return float(dp.rdp.compute_epsilon([order], [divergence], delta)[0])

    def rises(place: int) -> bool:
        return at(_WHOLE_ORDERS[place + 1]) >= at(_WHOLE_ORDERS[place])

    place = bisect.bisect(range(len(_WHOLE_ORDERS) - 1), False, key=rises)
    best = _WHOLE_ORDERS[place]
    if best > 11:
        return at(best)
    # A parabola through three whole orders says at which tenth to begin the descent.
    below, middle, above = (at(order) for order in (max(best - 1, 2), best, best + 1))
    bend = below - 2 * middle + above
    shift = (below - above) / (2 * bend) if best > 2 and bend > 0 else 0.0
    tenth = min(round(10 * (best + shift)), 110)
    for step in (-1, 1):
        while 11 <= tenth + step <= 110 and at((tenth + step) / 10) < at(tenth / 10):
            tenth += step
    return min(middle, at(tenth / 10))


@lru_cache(maxsize=65536)
def _divergence(dp: Any, rate: float, noise: float, order: float) -> float:
    found = dp.rdp.RdpAccountant([order]).compose(_round(dp, rate, noise)).rdp[0]
    return found if found > 0 else order / (2 * noise**2)  # lost in rounding: the unsampled bound


def _by_pld(dp: Any, parts: tuple[Noised, ...], delta: float, bound: float) -> float:
    """The grid's error is upwards, and grows with the rounds and with the square of its step."""
    rounds = sum(count for _, _, count in parts)
    step = 2.0 ** math.floor(math.log2(min(1e-3 * max(bound / 4, 1), 5e-3 * bound / rounds**0.5)))
    each = [_losses(dp, q, z, step).self_compose(count) for q, z, count in parts]
    return float(reduce(lambda one, other: one.compose(other), each).get_epsilon_for_delta(delta))


@lru_cache(maxsize=32)
def _losses(dp: Any, rate: float, noise: float, step: float) -> Any:
    return dp.pld.privacy_loss_distribution.from_gaussian_mechanism(
        noise, value_discretization_interval=step, sampling_prob=rate
    )
