"""`Repeater`: a searcher that tries each suggestion several times."""

import copy
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.search.searcher import Searcher
from fedhpo.trials.group import Group, TrialState, as_score
from fedhpo.trials.template import TRIAL_INDEX

_REPORTED = 1  # the round that a member has arrived at once it has reported


class Repeater(Searcher):
    """Hands out each suggestion of a searcher several times, and tells it their mean.

    Results that are missing or not finite are left out of the mean. `run` refuses a `repeat` of its
    own beside it.

    Args:
        search_alg: That searcher.
        repeat: How many trials each suggestion gets. `num_samples` of `run` counts suggestions.
        set_index: Whether each copy has its index, from 0, under `TRIAL_INDEX`.

    Attributes:
        searcher: The inner searcher.
        repeat: As given.
        set_index: As given.

    Examples:
        >>> class Fixed(fedhpo.Searcher):
        ...     def suggest(self, trial_id):
        ...         return {"x": 10}
        ...     def on_trial_complete(self, trial_id, result=None, **kwargs):
        ...         print(result)
        >>> def noisy(config):
        ...     return {"loss": config["x"] + config[fedhpo.TRIAL_INDEX]}
        >>> _ = fedhpo.run(noisy, search_alg=fedhpo.Repeater(Fixed("loss", "min"), repeat=3))
        {'loss': 11.0}
    """

    def __init__(self, search_alg: Searcher, repeat: int = 1, set_index: bool = True) -> None:
        if isinstance(repeat, bool) or not isinstance(repeat, int) or repeat < 1:
            raise ConfigError(f"Repeater: repeat must be a whole number from 1, not {repeat!r}.")
        self.searcher, self.repeat, self.set_index = search_alg, repeat, set_index
        self._filling: Group | None = None
        self._members: dict[str, tuple[Group, TrialState]] = {}

    @property
    def metric(self) -> str | None:
        """The inner searcher's."""
        return self.searcher.metric

    @metric.setter
    def metric(self, metric: str | None) -> None:
        self.searcher.metric = metric

    @property
    def mode(self) -> str | None:
        """The inner searcher's."""
        return self.searcher.mode

    @mode.setter
    def mode(self, mode: str | None) -> None:
        self.searcher.mode = mode

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """For `trial_id`, the next copy of the present suggestion, or the first of a new one."""
        group = self._filling
        if group is None or len(group.trials) == self.repeat:
            params = self.searcher.suggest(trial_id)
            if params is None:
                return None
            group = self._filling = Group(trial_id, 0, copy.deepcopy(params), [])
        trial = TrialState(trial_id, repeat=len(group.trials))
        group.trials.append(trial)
        self._members[trial_id] = group, trial
        index = {TRIAL_INDEX: trial.repeat} if self.set_index else {}
        return copy.deepcopy(group.params) | index

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        """Note the `result` of `trial_id`.

        The last of a group tells the inner searcher the mean of the finite scores, under the first
        trial's id and with these `kwargs`.
        """
        if trial_id not in self._members:
            raise KeyError(f"Repeater: the trial '{trial_id}' was never suggested.")
        group, trial = self._members[trial_id]
        if group.round == _REPORTED:
            return
        trial.score, trial.arrived = as_score((result or {}).get(str(self.metric))), _REPORTED
        if len(group.trials) == self.repeat:
            group.settle(_REPORTED)
        if group.round == _REPORTED:
            mean: dict[Any, float] = {self.metric: group.score}
            self.searcher.on_trial_complete(group.group_id, result=mean, **kwargs)
