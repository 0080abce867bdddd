"""The second phase: policy gradients from single rounds that start at the anchor's weights.

Beyond the paper, a loss of more than the anchor's whole score counts by its logarithm, and a score
that is not finite as the worst advantage there is. Otherwise one trial that blows up would swamp
the running statistics for hundreds of others.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedhpo.methods.pfedhpo.heads import Heads
from fedhpo.methods.pfedhpo.network import Adam, Weights, backward, forward, initial_weights
from fedhpo.trials.work import Params

BUCKETS, LEAST_STEP = 20, 0.1
_WORST = -math.sqrt(1 / LEAST_STEP)  # a difference is part of the mean square that divides it


@dataclass(frozen=True, eq=False)
class ClientPolicy:
    """A distribution over params for each encoding."""

    heads: Heads
    weights: Weights

    def most_likely(self, encodings: np.ndarray) -> list[Params]:
        """The params for each of `encodings` [clients, features]."""
        modes = self.heads.mode(forward(self.weights, encodings)[-1])
        return [self.heads.params(mode) for mode in modes]


@dataclass
class _Running:
    value: float = 0.0
    updates: int = 0

    def move(self, target: float) -> None:
        self.updates += 1
        self.value += max(1 / self.updates, LEAST_STEP) * (target - self.value)


class Advantages:
    """Gains against a running baseline for their bucket of rounds, at a running scale."""

    def __init__(self) -> None:
        self._baselines, self._square = [_Running() for _ in range(BUCKETS)], _Running()

    def of(self, gain: float, bucket: int) -> float:
        """The advantage of one more gain; 0 for a bucket's first, which sets its baseline."""
        if not math.isfinite(gain):
            return _WORST
        baseline = self._baselines[bucket]
        difference = gain - baseline.value
        baseline.move(gain)
        if baseline.updates == 1:
            return 0.0
        self._square.move(difference**2)
        return difference / math.sqrt(self._square.value) if self._square.value else 0.0


def _tempered(gain: float, score: float) -> float:
    size = abs(score)
    return -size * (1 + math.log(-gain / size)) if 0 < size < -gain else gain


def learn_policy(
    heads: Heads,
    encodings: np.ndarray,
    anchor: Mapping[int, float],
    attempt: Callable[[int, dict[int, Params]], float],
    trials: int,
    rng: np.random.Generator,
    larger_better: bool = False,
    sampled: Callable[[int], Sequence[int]] | None = None,
) -> tuple[ClientPolicy, list[float]]:
    """The policy after `trials` trials, and the gain of each.

    Args:
        heads: The form of the policy.
        encodings: [clients, features].
        anchor: The anchor's score after each round s that a trial can start from.
        attempt: The score after round s + 1, given s and the params of that round's clients.
        trials: How many attempts to make.
        rng: For the initial weights and all draws.
        larger_better: The direction of the scores.
        sampled: The clients that train in a round, as rows of `encodings`; None is all.
    """
    weights = initial_weights(encodings.shape[1], heads.width, rng)
    optimiser, advantages = Adam(weights), Advantages()
    starts, gains = sorted(anchor), []
    for trial in range(trials):
        place, progress = int(rng.integers(len(starts))), trial / max(trials - 1, 1)
        start = starts[place]
        clients = list(sampled(start + 1) if sampled else range(len(encodings)))
        values = forward(weights, encodings[clients])
        drawn = heads.draw(values[-1], progress, rng)
        params = [heads.params(row) for row in drawn]
        change = attempt(start, dict(zip(clients, params, strict=True))) - anchor[start]
        gains.append(change if larger_better else -change)
        bucket = place * BUCKETS // len(starts)
        advantage = advantages.of(_tempered(gains[-1], anchor[start]), bucket)
        active = np.array([[key in own for key in heads.space.keys] for own in params])
        slope = heads.slope(values[-1], drawn, advantage * active, progress)
        optimiser.step(backward(weights, values, slope))
    return ClientPolicy(heads, weights), gains
