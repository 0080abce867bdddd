"""A federated course as a Gymnasium environment."""

import math
from typing import Any

import numpy as np

from fedhpo.api.tune import Config
from fedhpo.config import load_config
from fedhpo.config.loading import searched_space
from fedhpo.course.advance import advance_cohort
from fedhpo.course.cohort import Cohort
from fedhpo.course.runner import FederatedRunner
from fedhpo.course.state import CourseState
from fedhpo.errors import ConfigError
from fedhpo.methods.common import require_round_keys
from fedhpo.search.space import Space
from fedhpo.trajectories.episodes import LIMIT, Episode, interval_ends
from fedhpo.trials.work import Outcome, Stage

try:
    import gymnasium
except ImportError as error:
    raise ImportError("fedhpo.integrations.gym needs the extra 'gym' (gymnasium).") from error

__all__ = ["FederatedTuningEnv"]


class FederatedTuningEnv(gymnasium.Env):
    """Each step trains `hpo.cem.interval` rounds under a point of the unit cube of `hpo.ss`.

    The observation is (share of the rounds done, gain so far), and the reward is the signed gain
    in `hpo.metric`. Nothing is written to disk.

    Args:
        cfg: A config, or the path or mapping to load one from.
        data: As for `tune`.
        model: As for `tune`.

    Examples:
        >>> from fedhpo.integrations.gym import FederatedTuningEnv
        >>> hpo = {"ss": {"train.optimizer.lr": [0.01, 0.1]}, "cem.interval": 2}
        >>> env = FederatedTuningEnv({"data.type": "wine", "hpo": hpo})
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step([1.0])
        >>> info["round"], info["params"], terminated
        (2, {'train.optimizer.lr': 0.1}, False)
    """

    def __init__(self, cfg: Config, data: Any = None, model: Any = None) -> None:
        self._cfg = cfg = load_config(cfg)
        self._space = Space(searched_space(cfg))
        if not len(self._space) or cfg.hpo.trainable:
            raise ConfigError("FederatedTuningEnv needs a space in hpo.ss, and no hpo.trainable.")
        require_round_keys(cfg, self._space, "FederatedTuningEnv")
        self._runner = FederatedRunner(cfg, data, model)
        self._ends = interval_ends(cfg.federate.total_round_num, cfg.hpo.cem.interval)
        self.action_space = gymnasium.spaces.Box(0.0, 1.0, (len(self._space),), np.float32)
        low, high = np.array([[0, -LIMIT], [1, LIMIT]], dtype=np.float32)
        self.observation_space = gymnasium.spaces.Box(low, high)
        self._episode: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start a course, and give its first observation and an info with `round` and `score`.

        Args:
            seed: Seeds the generator that draws each course's repeat index.
            options: `{"trial_index": k}` gives the repeat index instead.
        """
        super().reset(seed=seed)
        self._repeat = (options or {}).get("trial_index", int(self.np_random.integers(2**31)))
        self._stages: tuple[Stage, ...] = ()
        self._state: CourseState | None = None
        score, _ = self._advance((Stage(0, 0, {}),), 0)
        self._state = None
        self._episode = Episode(self._ends[-1], score, self._cfg.hpo.larger_better)
        return self._episode.observation.copy(), {"round": 0, "score": score}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Train the next stretch under `action`, a point of the unit cube.

        The episode ends at the last round, or if the course does. The info has `round`, `score`
        and `params`.
        """
        episode = self._episode
        if episode is None or episode.done:
            raise gymnasium.error.ResetNeeded("Call reset() to start a course.")
        params, done = self._space.from_unit(action), len(self._stages)
        self._stages += (Stage(self._ends[done - 1] if done else 0, 0, params),)
        score, outcome = self._advance(self._stages, self._ends[done])
        reward = episode.step(action, outcome.round, score, last=outcome.status != "ok")
        info = {"round": outcome.round, "score": score, "params": params}
        return episode.observation.copy(), reward, episode.done, False, info

    def _advance(self, stages: tuple[Stage, ...], to_round: int) -> tuple[float, Outcome]:
        cohort = Cohort([self._runner.plan(stages, self._repeat)], [self._repeat], [self._state])
        ((outcome, self._state),) = advance_cohort(cohort, to_round, math.inf, lambda rounds: None)
        return outcome.results[-1][self._cfg.hpo.metric], outcome
