"""FedEx's arms as factors, and what its two learners share. It needs only NumPy."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.trials.work import chosen

MOST_COMBINATIONS = 64

Factor = list[dict[str, Any]]  # the params of each choice


def require_arms(arms: Mapping[str, Any]) -> Mapping[str, Any]:
    """`hpo.fedex.ss`, which a course needs. Under `wrap_<name>`, each trial is given its own."""
    if not arms:
        raise ConfigError(
            "FedEx has no arms. List them in hpo.fedex.ss, such as {train.optimizer.lr: [0.01, "
            "0.1]}, or let `fedhpo tune` build them from hpo.ss with hpo.scheduler: wrap_sha."
        )
    return arms


def read_factors(arms: Mapping[str, Any], flatten: bool) -> list[Factor]:
    """The factors of a checked `hpo.fedex.ss`, in an order that a YAML dump cannot change."""
    if all(isinstance(arm, Mapping) for arm in arms.values()):
        return [[dict(arms[name]) for name in sorted(arms, key=lambda name: (len(name), name))]]
    factors = [[{key: value} for value in arms[key]] for key in sorted(arms)]
    if flatten and math.prod(map(len, factors)) <= MOST_COMBINATIONS:
        return [[chosen(factors, ks) for ks in itertools.product(*map(range, map(len, factors)))]]
    return factors


def draw(theta: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` choices from the probabilities `theta`: [choices], or [count, choices]."""
    edges = theta.cumsum(-1)
    return (edges[..., :-1] <= rng.random((count, 1)) * edges[..., -1:]).sum(1)


def usable_reports(scores: np.ndarray, val_size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite scores, and each client's share of the round's validation rows.

    A score that is not finite becomes the round's worst. With no finite one, all shares are 0.
    """
    sound = np.isfinite(scores) & (val_size > 0)
    if not sound.any():
        return np.zeros(len(scores)), np.zeros(len(scores))
    return np.where(sound, scores, scores[sound].max()), val_size / val_size.sum()
