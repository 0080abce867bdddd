"""`TrajectoryDataset`: trajectories, seen also as one flat sequence of transitions."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedhpo.trajectories import _files
from fedhpo.trajectories import _records as records
from fedhpo.trajectories._records import FIELDS, Trajectory, Transition, as_reward, as_transition
from fedhpo.trajectories._tabular import Tally, require_deterministic
from fedhpo.trajectories._values import copied, equal, stacked, unstacked

_PATH = ("observations", "actions", "rewards", "next_observations", "terminals")


class TrajectoryDataset:
    """A map-style data set of transitions. Only its last trajectory may be unfinished.

    A torch `DataLoader` takes it. Indexing gives a copy of a transition as a dict, which has
    `truncated` too if any transition is. It keeps copies of what it is given. An inconsistent
    trajectory or a damaged file raises a `ValueError` that says where, and leaves it as it was.

    Args:
        seed: Fixes its draws. Without one, it draws from NumPy's global generator.

    Attributes:
        trajectories: Each `Trajectory`.
        samples: All their transitions, in order.
        state_space: Counts of the observations, with `contains(value)` and `n_samples(value)`, as
            of the last `construct_tabular_state_action_space`.
        action_space: The same for the actions.
        state_action_space: The same for pairs of an observation and an action.

    Examples:
        >>> from fedhpo.trajectories import TrajectoryDataset
        >>> episodes = TrajectoryDataset()
        >>> episodes.append_observation_action_reward("start", "left", 1.0)
        >>> episodes.append_observation_action_reward("middle", "right", 2.0)
        >>> episodes.append_terminal_observation("end")
        >>> len(episodes), episodes.mean_trajectory_return(), episodes[0]["next_observation"]
        (2, 3.0, 'middle')
    """

    def __init__(self, seed: int | None = None) -> None:
        self.trajectories: list[Trajectory] = []
        self.samples: list[Transition] = []
        self.state_space, self.action_space, self.state_action_space = Tally(), Tally(), Tally()
        self._rng = None if seed is None else np.random.default_rng(seed)
        self._waiting: dict[str, Any] | None = None  # a step whose next observation is to come
        self._any_truncated = False

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        transition = self.samples[index]
        transition.times_was_sampled += 1
        item = transition.as_dict()
        if self._any_truncated:  # the items of a batch need the same keys
            item["truncated"] = transition.truncated
        return item

    def __str__(self) -> str:
        text = f"TrajectoryDataset: {self.nTrajectories()} trajectories, {len(self)} transitions"
        if self.trajectories:
            returns = self.get_all_trajectory_returns()
            text += (
                f"; returns from {returns.min():g} to {returns.max():g}, mean {returns.mean():g}"
            )
        return text

    __repr__ = __str__

    # Add

    def append_trajectory(self, trajectory: Trajectory) -> None:
        """Add a whole, consistent `trajectory`."""
        self._extend([records.copy_of(trajectory)], "", whole=True)

    def merge(self, dataset: "TrajectoryDataset") -> None:
        """Add the trajectories of another `dataset`."""
        self._extend(
            [records.copy_of(trajectory) for trajectory in dataset.trajectories], "merge: "
        )

    def append_sample_sequentially(self, transition: Mapping[str, Any]) -> None:
        """Add the dict `transition` to the unfinished trajectory, or start one with it."""
        self._require_no_waiting_step()
        self._append(as_transition(transition))

    def append_observation_action_reward(self, observation: Any, action: Any, reward: Any) -> None:
        """Add a step: the `action` taken at `observation`, and its `reward`.

        It becomes a transition when the next observation is given.
        """
        step = {"observation": copied(observation), "action": copied(action)}
        step["reward"] = as_reward(reward)
        if self._waiting is None:
            self._require_ended()
        else:
            self._append(Transition(**self._waiting, next_observation=observation, done=False))
        self._waiting = step

    def append_terminal_observation(
        self, observation: Any, trajectory_info: Mapping[str, Any] | None = None
    ) -> None:
        """End the trajectory that `append_observation_action_reward` has begun.

        Args:
            observation: Where its last step led.
            trajectory_info: Its `info`.
        """
        if self._waiting is None:
            raise ValueError("No step waits for an observation: append_observation_action_reward.")
        info = copied(dict(trajectory_info or {}))
        self._append(Transition(**self._waiting, next_observation=observation, done=True))
        self.trajectories[-1].info, self._waiting = info, None

    def add_path(self, path: Mapping[str, Any]) -> None:
        """Add a trajectory from arrays. If its last step is not terminal, it was truncated.

        Args:
            path: A row a step in each of 'observations', 'actions', 'rewards', 'terminals' and
                'next_observations'. Any 'infos' go to the trajectory's `info`.
        """
        if missing := [name for name in _PATH if name not in path]:
            raise ValueError(f"The path lacks {', '.join(missing)}.")
        columns = [unstacked(path[name]) for name in _PATH]
        if len({len(column) for column in columns}) > 1:
            lengths = ", ".join(f"{len(c)} {name}" for name, c in zip(_PATH, columns, strict=True))
            raise ValueError(f"The path has {lengths}.")
        trajectory = Trajectory()
        for *step, terminal in zip(*columns, strict=True):
            trajectory.transitions.append(Transition(*step, bool(np.all(terminal))))  # type: ignore[call-arg]
        for last in trajectory.transitions[-1:]:
            last.done, last.truncated = True, not last.done
        if "infos" in path:
            trajectory.info["infos"] = copied(unstacked(path["infos"]))
        self._extend([trajectory], "add_path: ", whole=True)

    def _append(self, step: Transition) -> None:
        if self.samples and not self.samples[-1].done:
            try:
                records.check_step(self.samples[-1], step, len(self.trajectories[-1]))
            except ValueError as error:
                raise ValueError(f"trajectory {self.nTrajectories() - 1}: {error}") from None
        else:
            self.trajectories.append(Trajectory())
        self.trajectories[-1].transitions.append(step)
        self.samples.append(step)
        self._any_truncated |= step.truncated

    def _extend(self, trajectories: list[Trajectory], source: str, whole: bool = False) -> None:
        self._require_ended()
        _check(trajectories, source, whole, first=self.nTrajectories() if whole else 0)
        for trajectory in trajectories:
            self.trajectories.append(trajectory)
            self.samples += trajectory.transitions
            self._any_truncated |= any(step.truncated for step in trajectory.transitions)

    def _require_no_waiting_step(self) -> None:
        if self._waiting is not None:
            raise ValueError("A step waits for its next observation: append_terminal_observation.")

    def _require_ended(self) -> None:
        self._require_no_waiting_step()
        if not self.last_trajectory_reached_end():
            raise ValueError(f"trajectory {self.nTrajectories() - 1} is not done. Finish it first.")

    # Ask

    def nTrajectories(self) -> int:
        """How many trajectories there are, an unfinished one included."""
        return len(self.trajectories)

    def last_trajectory_reached_end(self) -> bool:
        """Whether no trajectory is unfinished."""
        return self._waiting is None and (not self.samples or self.samples[-1].done)

    def times_was_sampled(self) -> list[int]:
        """How often each transition was indexed or drawn."""
        return [transition.times_was_sampled for transition in self.samples]

    def get_all_trajectory_returns(self) -> np.ndarray:
        """Each trajectory's return."""
        return np.array([trajectory.get_return() for trajectory in self.trajectories])

    def _returns(self) -> np.ndarray:
        if not self.trajectories:
            raise ValueError("The data set has no trajectory.")
        return self.get_all_trajectory_returns()

    def mean_trajectory_return(self) -> float:
        """The mean of the returns."""
        return float(self._returns().mean())

    def std_trajectory_return(self) -> float:
        """The population deviation of the returns."""
        return float(self._returns().std())

    def max_trajectory_return(self) -> float:
        """The highest return."""
        return self.trajectories[self.argmax_trajectory_return()].get_return()

    def min_trajectory_return(self) -> float:
        """The lowest return."""
        return self.trajectories[self.argmin_trajectory_return()].get_return()

    def argmax_trajectory_return(self) -> int:
        """The index of the highest return; never of a NaN."""
        return int(np.nanargmax(self._returns()))

    def argmin_trajectory_return(self) -> int:
        """The index of the lowest return; never of a NaN."""
        return int(np.nanargmin(self._returns()))

    def check_consistency(self) -> None:
        """Raise if a trajectory is inconsistent, or `samples` does not list their transitions."""
        _check(self.trajectories, "", whole=False, first=0)
        if self.samples != [step for each in self.trajectories for step in each.transitions]:
            raise ValueError("`samples` does not list the transitions of `trajectories`.")

    # Draw

    def _draw(self, batch_size: int, seed: int | None) -> list[Transition]:
        if not self.samples:
            raise ValueError("The data set has no transition to draw.")
        rng = self._rng if seed is None else np.random.default_rng(seed)
        draw: Callable[..., Any] = np.random.randint if rng is None else rng.integers
        drawn = [self.samples[index] for index in draw(len(self), size=batch_size).tolist()]
        for transition in drawn:
            transition.times_was_sampled += 1
        return drawn

    def sample(self, batch_size: int, seed: int | None = None) -> dict[str, list[Any]]:
        """Draw `batch_size` transitions with replacement, as a list for each field.

        The draw is by `seed`, else by the data set's seed, else by `numpy.random.seed`.
        """
        drawn = self._draw(batch_size, seed)
        return {name: [copied(getattr(step, name)) for step in drawn] for name in FIELDS}

    def random_batch(
        self, batch_size: int, observation_keys: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Draw as `sample` does, into the arrays that `add_path` takes.

        Args:
            batch_size: How many transitions.
            observation_keys: The keys to keep of dict observations; None is all.
        """
        drawn = self._draw(batch_size, None)
        return {
            "observations": stacked([step.observation for step in drawn], observation_keys),
            "actions": stacked([step.action for step in drawn]),
            "rewards": np.array([step.reward for step in drawn]).reshape(-1, 1),
            "next_observations": stacked([s.next_observation for s in drawn], observation_keys),
            "terminals": np.array([s.done and not s.truncated for s in drawn]).reshape(-1, 1),
        }

    # Select

    def sort(self, from_high_to_low: bool = True) -> None:
        """Order the trajectories by return, `from_high_to_low` or else from low to high.

        Equal ones keep their order, and NaN comes last.
        """
        self.keep_top_fraction_of_trajectories(1, from_high_to_low)

    def keep_top_fraction_of_trajectories(
        self, fraction: float, from_high_to_low: bool = True
    ) -> None:
        """Sort as `sort` does for `from_high_to_low`; keep the first `fraction`, rounded down."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"fraction must be from 0 to 1, not {fraction}.")
        self._require_ended()
        ordered = sorted(
            self.trajectories, key=lambda each: records.by_return(each, from_high_to_low)
        )
        # The margin keeps 0.29 of 100 from being rounded down to 28.
        self.trajectories = ordered[: math.floor(fraction * len(ordered) + 1e-9)]
        self.samples = [step for each in self.trajectories for step in each.transitions]

    def keep_bottom_fraction_of_trajectories(self, fraction: float) -> None:
        """Keep the `fraction`, rounded down, with the lowest returns, the lowest first."""
        self.keep_top_fraction_of_trajectories(fraction, from_high_to_low=False)

    def keep_only_trajectories_with_exact_key_and_value(
        self, key: str, value: Any
    ) -> "TrajectoryDataset":
        """A new data set of the trajectories whose `info` has `value` under `key`."""
        kept = TrajectoryDataset()
        matching = (t for t in self.trajectories if key in t.info and equal(t.info[key], value))
        kept._extend([records.copy_of(trajectory) for trajectory in matching], "")
        return kept

    # Reshape

    def set_all_rewards_to_value(self, value: float) -> None:
        """Make every reward `value`."""
        _change_rewards(self.samples, 0.0, value, keep=False)

    def scale_all_rewards_by_value(self, value: float) -> None:
        """Multiply every reward by `value`."""
        _change_rewards(self.samples, value, 0.0)

    def add_value_to_all_rewards(self, value: float) -> None:
        """Add `value` to every reward."""
        _change_rewards(self.samples, 1.0, value)

    def increase_final_reward_by_value(self, value: float) -> None:
        """Add `value` to the last reward of each finished trajectory."""
        _change_rewards([step for step in self.samples if step.done], 1.0, value)

    def push_all_rewards_at_the_end_of_the_trajectory(self) -> None:
        """Give each trajectory's whole return at its last step."""
        for trajectory in self.trajectories:
            total = as_reward(trajectory.get_return())
            _change_rewards(trajectory.transitions, 0.0, 0.0, keep=False)
            trajectory.transitions[-1].reward = total

    def append_eos_token_to_all_actions(self, eos_token: str) -> None:
        """End every action, which must be text, with `eos_token`, unless it ends so already."""
        for index, step in enumerate(self.samples):
            if not isinstance(step.action, str):
                raise ValueError(f"The action of sample {index} is not text: {step.action!r:.60}.")
        for step in self.samples:
            step.action = step.action.removesuffix(eos_token) + eos_token

    # Tabulate

    def construct_tabular_state_action_space(self) -> None:
        """Count the states, actions and pairs of all transitions, anew."""
        self.state_space = Tally(step.observation for step in self.samples)
        self.action_space = Tally(step.action for step in self.samples)
        self.state_action_space = Tally((step.observation, step.action) for step in self.samples)

    def assert_deterministic(self) -> None:
        """Raise unless a state and an action give one reward and, unless done, one successor."""
        require_deterministic(self.trajectories)

    # Store

    def save(self, filename: str | os.PathLike[str]) -> None:
        """Write the trajectories to `filename`, as JSON that keeps arrays and `info`."""
        self._require_no_waiting_step()
        _files.write(filename, self.trajectories)

    def load(self, filename: str | os.PathLike[str]) -> None:
        """Append what `filename` holds: what `save` wrote, or a bare JSON list of transitions."""
        self._extend(_files.read(filename), f"{filename}, ")


def _check(trajectories: list[Trajectory], source: str, whole: bool, first: int) -> None:
    for number, trajectory in enumerate(trajectories):
        try:
            if whole or number < len(trajectories) - 1:
                trajectory.check_consistency()
            else:
                records.check_steps(trajectory)
        except ValueError as error:
            raise ValueError(f"{source}trajectory {first + number}: {error}") from None


def _change_rewards(steps: list[Transition], factor: Any, addend: Any, keep: bool = True) -> None:
    factor, addend = float(factor), float(addend)
    for step in steps:
        step.reward = np.float32(float(step.reward) * factor + addend if keep else addend)
