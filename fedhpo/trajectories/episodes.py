"""A course as an episode: what is observed, and what is rewarded."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedhpo.trajectories._records import Trajectory

LIMIT = 1e30  # keeps the gain of a course that runs away within a float32


def interval_ends(rounds: int, interval: int) -> list[int]:
    """The round at which each decision's stretch ends."""
    return [*range(interval, rounds, interval), rounds]


class Episode:
    """The observation is (share of the rounds done, gain so far), and the reward the new gain.

    A gain is the change of the metric from `start`, signed so that larger is better.
    """

    def __init__(self, rounds: int, start: float, larger_better: bool) -> None:
        self.trajectory = Trajectory()
        self.observation = np.zeros(2, dtype=np.float32)
        self.done = False
        self._rounds, self._sign = rounds, 1 if larger_better else -1
        self._start, self._gain = start if math.isfinite(start) else 0.0, 0.0

    def step(self, action: Any, round: int, score: float, last: bool = False) -> float:
        """Record that `action` has led to `score` at `round`, and return the reward."""
        if math.isfinite(score):
            gain = min(max(self._sign * (score - self._start), -LIMIT), LIMIT)
        else:  # a course that diverges ends, worse off than before and than an untrained model
            gain, last = min(self._gain, 0.0) - abs(self._start) - 1, True
        reward, self._gain, self.done = gain - self._gain, gain, last or round >= self._rounds
        following = np.array([round / self._rounds, max(gain, -LIMIT)], dtype=np.float32)
        self.trajectory.append(
            {"observation": self.observation, "action": action, "reward": reward}
            | {"next_observation": following, "done": self.done}
        )
        self.observation = following
        return reward


def played(
    steps: Iterable[tuple[Any, int, float]], rounds: int, start: float, larger_better: bool
) -> Trajectory:
    """The episode of these (action, round, score). It is truncated if they end before `rounds`."""
    episode = Episode(rounds, start, larger_better)
    for step in steps:
        if not episode.done:
            episode.step(*step)
    last = episode.trajectory.transitions[-1]
    last.done, last.truncated = True, not last.done
    return episode.trajectory
