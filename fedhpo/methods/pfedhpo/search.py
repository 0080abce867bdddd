"""The second phase: policy gradients from a few rounds that start at the anchor's weights.

Beyond the paper, the policy starts at the anchor's params, like clients explore alike, and a
trial's baseline is the other trials from the same round. Only their order counts, so one that
blows up swamps no other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedhpo.methods.pfedhpo.heads import Heads
from fedhpo.methods.pfedhpo.network import (
    LAYERS,
    Adam,
    Weights,
    backward,
    forward,
    initial_weights,
)
from fedhpo.trials.work import Params

PAIRS = 2  # of opposed trials, for each step of the policy
Tables = list[dict[int, Params]]  # for each trial, the params of its clients


@dataclass(frozen=True, eq=False)
class ClientPolicy:
    """A distribution over params for each encoding."""

    heads: Heads
    weights: Weights

    def most_likely(self, encodings: np.ndarray) -> list[Params]:
        """The params for each of `encodings` [clients, features]."""
        modes = self.heads.mode(forward(self.weights, encodings)[-1])
        return [self.heads.params(mode) for mode in modes]


def advantages(gains: np.ndarray) -> np.ndarray:
    """The share of the others that each gain beats, less the share that beats it. NaN is worst."""
    known = np.where(np.isfinite(gains), gains, -np.inf)
    wins = known[:, None] > known
    return (wins.sum(1) - wins.sum(0)) / max(len(gains) - 1, 1)


def kindred_noise(encodings: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal noise [clients, width], which is alike for clients with like encodings."""
    features = np.hstack([np.ones((len(encodings), 1)), encodings])
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return features @ rng.standard_normal((features.shape[1], width))


def learn_policy(
    heads: Heads,
    encodings: np.ndarray,
    anchor: Params,
    starts: Sequence[int],
    attempt: Callable[[int, Tables], Sequence[float]],
    trials: int,
    rng: np.random.Generator,
    sampled: Callable[[int], Sequence[int]] | None = None,
) -> ClientPolicy:
    """The policy after `trials` trials.

    Args:
        heads: The form of the policy.
        encodings: [clients, features].
        anchor: The params that all clients start from.
        starts: The rounds that a trial can start after.
        attempt: The gain of each of some trials, given their start and their clients' params.
        trials: How many to make.
        rng: For the initial weights and all draws.
        sampled: The clients that train after a start, as rows of `encodings`; None is all.
    """
    weights = initial_weights(encodings.shape[1], heads.width, heads.first_scale, rng)
    # The network learns what to add to `centre`, so weight decay pulls towards the anchor.
    optimiser, centre = Adam(weights), heads.around(anchor)
    for done in range(0, trials, 2 * PAIRS):
        start, progress = starts[int(rng.integers(len(starts)))], done / trials
        clients = list(sampled(start) if sampled else range(len(encodings)))
        values = forward(weights, encodings[clients])
        outputs = values[-1] + centre
        noises = [kindred_noise(encodings[clients], heads.width, rng) for _ in range(PAIRS)]
        opposed = [sign * noise for noise in noises for sign in (1, -1)][: trials - done]
        draws = [heads.draw(outputs, noise, progress) for noise in opposed]
        tables = [dict(zip(clients, map(heads.params, drawn), strict=True)) for drawn in draws]
        slope = np.zeros_like(outputs)
        merits = advantages(np.array(attempt(start, tables)))
        for drawn, table, merit in zip(draws, tables, merits, strict=True):
            active = np.array([[key in own for key in heads.space.keys] for own in table.values()])
            slope += heads.slope(outputs, drawn, merit * active, progress) / len(draws)
        optimiser.step(backward(weights, values, slope), 1 - progress)
    weights[f"bias{LAYERS - 1}"] += centre
    return ClientPolicy(heads, weights)
