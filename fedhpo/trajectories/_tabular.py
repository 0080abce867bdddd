"""Counting states and actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from fedhpo.trajectories._records import Trajectory
from fedhpo.trajectories._values import identity


class Tally:
    """How often each value occurs. A state and an action are given as two values, or a pair."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._counts = Counter(map(identity, values))

    def __len__(self) -> int:
        return len(self._counts)

    def __contains__(self, value: Any) -> bool:
        return self.contains(value)

    def contains(self, *value: Any) -> bool:
        """Whether the value occurs."""
        return self.n_samples(*value) > 0

    def n_samples(self, *value: Any) -> int:
        """How often the value occurs; without one, how many were counted."""
        if not value:
            return self._counts.total()
        return self._counts[identity(value[0] if len(value) == 1 else value)]


def require_deterministic(trajectories: Sequence[Trajectory]) -> None:
    """Raise unless a state and an action give one reward and, unless done, one successor."""
    first: dict[Hashable, tuple[Hashable, str]] = {}
    for number, trajectory in enumerate(trajectories):
        for index, step in enumerate(trajectory.transitions):
            here, pair = (
                f"trajectory {number}, transition {index}",
                identity((step.observation, step.action)),
            )
            effects = {"reward": step.reward} | (
                {} if step.done else {"successor": step.next_observation}
            )
            for name, value in effects.items():
                expected, there = first.setdefault((pair, name), (identity(value), here))
                if expected is not identity(value) and expected != identity(value):
                    raise ValueError(
                        f"{here}: the same state and action have another {name} at {there}."
                    )
