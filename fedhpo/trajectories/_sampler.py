"""`ExploreSampler`: steps a policy through an environment, and fills a pool with the paths."""

import math
from collections import deque
from typing import Any

import numpy as np

from fedhpo.trajectories._values import as_objects, copied, stacked, unstacked


class ExploreSampler:
    """Steps a policy through an environment, and fills a pool with the paths.

    Args:
        max_path_length: After how many steps a path is cut short.
        min_pool_size: How many transitions `batch_ready` waits for.
        batch_size: The default of `random_batch`.
        store_last_n_paths: How many paths are kept for `get_last_n_paths`.

    Attributes:
        initial_state: The environment's `state_vector()` at the last reset, if it has that.

    Examples:
        >>> from fedhpo.trajectories import ExploreSampler, TrajectoryDataset
        >>> class Echo:
        ...     def reset(self):
        ...         return 0, {}
        ...     def step(self, action):
        ...         return action, 1.0, False, False, {}
        >>> sampler, pool = ExploreSampler(max_path_length=3), TrajectoryDataset()
        >>> sampler.initialize(Echo(), lambda observation: observation + 1, pool)
        >>> [sampler.sample()[0] for _ in range(6)]
        [1, 2, 3, 1, 2, 3]
        >>> pool
        TrajectoryDataset: 2 trajectories, 6 transitions; returns from 3 to 3, mean 3
    """

    def __init__(
        self,
        max_path_length: int,
        min_pool_size: int = 0,
        batch_size: int | None = None,
        store_last_n_paths: int = 10,
    ) -> None:
        if max_path_length < 1:
            raise ValueError(f"max_path_length must be at least 1, not {max_path_length}.")
        self._max_path_length, self._min_pool_size = max_path_length, min_pool_size
        self._batch_size = batch_size
        self._last_paths: deque[dict[str, Any]] = deque(maxlen=store_last_n_paths)
        self._max_return, self._last_return = -math.inf, 0.0
        self._episodes = self._samples = 0
        self.initial_state: Any = None
        self.initialize(None, None, None)

    def initialize(self, env: Any, policy: Any, pool: Any) -> None:
        """Take what `sample` needs, and drop any path under way.

        Args:
            env: A Gymnasium environment, or one with the older `reset` and four-value `step`.
                Any `convert_to_active_observation` of it gives what the policy sees.
            policy: `fn(observation)`, which gives an action, or an object with a batched
                `actions_np([observations])`. Any `reset()` of it is called after each path.
            pool: Its `add_path` gets each path. A `TrajectoryDataset` will do.
        """
        self._env, self._policy, self._pool = env, policy, pool
        self._steps: list[tuple[Any, ...]] = []  # of the path under way
        self._observation: Any = None

    def sample(self) -> tuple[Any, Any, bool, Any]:
        """Take one step, after a reset if needed: (next observation, reward, terminal, info).

        A path that terminates, is truncated or reaches `max_path_length` goes to `pool.add_path`,
        as the arrays 'observations', 'actions', 'rewards', 'terminals', 'next_observations' and
        'infos'. One that is cut short is done and truncated, but not terminal.
        """
        if self._env is None:
            raise ValueError("Call initialize(env, policy, pool) before sample().")
        if not self._steps:
            self._reset()
        action = self._action()
        observation, reward, *ends, info = self._env.step(copied(action))
        # The older interface has one flag, and tells of a time limit in `info`.
        truncated = bool(ends[1] if len(ends) > 1 else (info or {}).get("TimeLimit.truncated"))
        terminal = bool(ends[0]) and (len(ends) > 1 or not truncated)
        before, self._observation = self._observation, copied(observation)
        self._steps.append((before, action, reward, terminal, self._observation, copied(info)))
        self._samples += 1
        if terminal or truncated or len(self._steps) >= self._max_path_length:
            self._end_path()
        return observation, reward, terminal, info

    def _reset(self) -> None:
        reset = self._env.reset()
        with_info = isinstance(reset, tuple) and len(reset) == 2 and isinstance(reset[1], dict)
        self._observation = copied(reset[0] if with_info else reset)
        state_vector = getattr(getattr(self._env, "unwrapped", self._env), "state_vector", None)
        self.initial_state = copied(state_vector()) if state_vector else None

    def _of_env(self, name: str) -> Any:
        """Gymnasium's wrappers do not pass attributes on."""
        inner = getattr(getattr(self._env, "unwrapped", None), name, None)
        return getattr(self._env, name, inner)

    def _action(self) -> Any:
        observation = copied(self._observation)
        if convert := self._of_env("convert_to_active_observation"):
            observation = convert(observation)
        if hasattr(self._policy, "actions_np"):
            return copied(unstacked(self._policy.actions_np([stacked([observation])]))[0])
        return copied(self._policy(observation))

    def _end_path(self) -> None:
        steps, self._steps = self._steps, []
        observations, actions, rewards, terminals, following, infos = zip(*steps, strict=True)
        path = {
            "observations": stacked(observations),
            "actions": stacked(actions),
            "rewards": np.array(rewards, dtype=float).reshape(len(steps), 1),
            "terminals": np.array(terminals).reshape(len(steps), 1),
            "next_observations": stacked(following),
            "infos": as_objects(infos),
        }
        self._pool.add_path(path)
        self._last_paths.appendleft(path)
        self._last_return = float(path["rewards"].sum())
        self._max_return = max(self._max_return, self._last_return)
        self._episodes += 1
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def _pool_size(self) -> int:
        if self._pool is None:
            return 0
        return self._pool.size if hasattr(self._pool, "size") else len(self._pool)

    def batch_ready(self) -> bool:
        """Whether the pool holds `min_pool_size` transitions."""
        return self._pool_size() >= self._min_pool_size

    def random_batch(self, batch_size: int | None = None, **kwargs: Any) -> Any:
        """A batch from the pool, for the environment's `observation_keys`.

        Args:
            batch_size: How many transitions, in place of the sampler's own.
            **kwargs: For the pool's `random_batch`.
        """
        batch_size = batch_size or self._batch_size
        if batch_size is None:
            raise ValueError("Give batch_size, here or to ExploreSampler.")
        kwargs.setdefault("observation_keys", self._of_env("observation_keys"))
        return self._pool.random_batch(batch_size, **kwargs)

    def get_last_n_paths(self, n: int | None = None) -> list[dict[str, Any]]:
        """The latest `n` paths, or all that are kept, newest first."""
        return list(self._last_paths)[:n]

    def get_diagnostics(self) -> dict[str, float]:
        """Returns and counts so far."""
        return {
            "max-path-return": self._max_return,
            "last-path-return": self._last_return,
            "episodes": self._episodes,
            "total-samples": self._samples,
            "pool-size": self._pool_size(),
        }
