"""The base class of everything that proposes params."""

from typing import Any

from fedhpo.errors import ConfigError


class Searcher:
    """Proposes params, and may learn from their results.

    `metric` names the entry of a result that is optimised, and `mode` is 'min' or 'max'.
    """

    # For subclasses that do not call `__init__`.
    metric: str | None = None
    mode: str | None = None
    # How many candidates random search asks for before it tells their results.
    _batch = 4

    def __init__(self, metric: str | None = None, mode: str | None = None) -> None:
        if mode not in (None, "min", "max"):
            raise ConfigError(f"A searcher's mode is 'min' or 'max', not {mode!r}.")
        self.metric = metric
        self.mode = mode

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """The params for a new trial; None if there are none to give."""
        raise NotImplementedError(f"{type(self).__name__} must define suggest(trial_id).")

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        """Take note of a trial's result, which is None if the trial failed."""


def batch_of(searcher: Searcher) -> int:
    """Its `_batch`. A user's searcher need not be a subclass."""
    return getattr(searcher, "_batch", Searcher._batch)


def tell_recorded(searcher: Searcher, trial_id: str, params: dict[str, Any]) -> None:
    """Bring a searcher to the state that it had after suggesting `params`, in a replay.

    One that fits models takes the record in their place. Any other is asked again.
    """
    if take := getattr(searcher, "_take_recorded", None):
        take(trial_id, params)
    else:
        searcher.suggest(trial_id)
