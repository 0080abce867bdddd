"""A transition, and a trajectory of them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedhpo.trajectories._values import copied, equal

FIELDS = ("observation", "action", "reward", "next_observation", "done")


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value in ("True", "False"):
        return value == "True"
    raise ValueError(f"{name} must be a bool, or the text 'True' or 'False', not {value!r}.")


def as_reward(value: Any) -> np.float32:
    """One number as a float32."""
    try:
        return np.float32(float(value.item() if hasattr(value, "item") else value))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"reward must be one number, not {value!r:.60}.") from None


class Transition:
    """One step. Observations and actions are text, numbers, arrays or dicts of those.

    Args:
        observation: What was seen before the step.
        action: What was done.
        reward: One number, which is kept as a float32.
        next_observation: What was seen after the step.
        done: Whether it ends its trajectory.
        truncated: Whether the trajectory was only cut short there.
        **kwargs: Ignored, so that a dict with more keys can be unpacked into it.

    Attributes:
        times_was_sampled: How often its data set has indexed or drawn it.
    """

    __slots__ = (*FIELDS, "truncated", "times_was_sampled")

    def __init__(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        done: Any,
        truncated: Any = False,
        **kwargs: Any,
    ) -> None:
        # Copies, since environments reuse their arrays.
        self.observation, self.action = copied(observation), copied(action)
        self.reward, self.next_observation = as_reward(reward), copied(next_observation)
        self.done, self.truncated = _flag("done", done), _flag("truncated", truncated)
        self.times_was_sampled = 0

    def as_dict(self, as_string: bool = False) -> dict[str, Any]:
        """A copy of the five fields, and `truncated` if that is set.

        With `as_string`, the reward and the flags are text.
        """
        plain = {"reward": self.reward, "done": self.done}
        if self.truncated:
            plain["truncated"] = True
        return {
            "observation": copied(self.observation),
            "action": copied(self.action),
            "next_observation": copied(self.next_observation),
            **({name: str(value) for name, value in plain.items()} if as_string else plain),
        }

    def __repr__(self) -> str:
        return f"Transition({', '.join(f'{name}={getattr(self, name)!r}' for name in FIELDS)})"


def as_transition(transition: Mapping[str, Any] | Transition) -> Transition:
    """A new transition with the fields of a dict, or of another."""
    if isinstance(transition, Transition):
        return Transition(*(getattr(transition, name) for name in (*FIELDS, "truncated")))
    if not isinstance(transition, Mapping):
        raise ValueError(f"A transition is a dict, not {transition!r:.60}.")
    if missing := [name for name in FIELDS if name not in transition]:
        raise ValueError(f"The transition lacks {', '.join(missing)}.")
    return Transition(**transition)


def check_step(previous: Transition, step: Transition, index: int) -> None:
    """Raise unless `step`, the trajectory's transition `index`, can follow `previous`."""
    if previous.done:
        raise ValueError(f"transition {index - 1} is done, but is not the last.")
    if not equal(previous.next_observation, step.observation):
        raise ValueError(
            f"transition {index} starts at {step.observation!r:.80}, "
            f"but the one before ended at {previous.next_observation!r:.80}."
        )


class Trajectory:
    """One episode.

    Attributes:
        transitions: Each `Transition`, in order.
        info: A dict of anything about it.
    """

    def __init__(self) -> None:
        self.transitions: list[Transition] = []
        self.info: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.transitions)

    def append(self, transition: Mapping[str, Any] | Transition) -> None:
        """Add a copy of `transition`, which is a `Transition` or a dict of its fields."""
        self.transitions.append(as_transition(transition))

    def get_rewards(self) -> list[np.float32]:
        """Each step's reward."""
        return [transition.reward for transition in self.transitions]

    def get_return(self) -> float:
        """The sum of the rewards, in double precision."""
        return sum(map(float, self.get_rewards()))

    def check_consistency(self) -> None:
        """Raise unless only the last step is done, and each starts where the one before ended."""
        check_steps(self)
        if not self.transitions[-1].done:
            raise ValueError(f"transition {len(self) - 1} is the last, but is not done.")

    def __repr__(self) -> str:
        return f"Trajectory({len(self)} transitions, return {self.get_return():g})"


def check_steps(trajectory: Trajectory) -> None:
    """As `check_consistency`, for a trajectory that need not have ended."""
    if not trajectory.transitions:
        raise ValueError("it has no transition.")
    for index in range(1, len(trajectory)):
        check_step(trajectory.transitions[index - 1], trajectory.transitions[index], index)


def copy_of(trajectory: Trajectory) -> Trajectory:
    twin = Trajectory()
    twin.transitions = list(map(as_transition, trajectory.transitions))
    twin.info = copied(trajectory.info)
    return twin


def by_return(trajectory: Trajectory, from_high_to_low: bool) -> tuple[bool, float]:
    """A key for sorting, by which NaN comes last in both directions."""
    total = trajectory.get_return()
    return (True, 0.0) if math.isnan(total) else (False, -total if from_high_to_low else total)
