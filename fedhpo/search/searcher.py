"""The base class of everything that proposes params."""

from typing import Any

from fedhpo.errors import ConfigError

LOSSES, VIOLATION = "hpo.objectives", "hpo.violation"  # in a result, see `on_trial_complete`


class Searcher:
    """Proposes params, and may learn from their results. Register one with `register_searcher`.

    A resume asks for each suggestion again. A searcher for which that is slow can define
    `on_trial_replayed(trial_id, params)`, which is then told the recorded params instead. It is
    also told the params of first candidates and of earlier runs, whose results `on_trial_complete`
    gets under ids that it has not suggested.

    Args:
        metric: The entry of a result that is optimised. The search sets it.
        mode: 'min' or 'max'. The search sets it.

    Attributes:
        suggestions_at_once: How many candidates `rs` and `hb` ask for before they tell results: 4.

    Examples:
        >>> @fedhpo.register_searcher("middle")
        ... class Middle(fedhpo.Searcher):
        ...     def __init__(self, space, seed):
        ...         self.space = space
        ...     def suggest(self, trial_id):
        ...         return self.space.from_unit([0.5])
        >>> config = {"x": fedhpo.uniform(0, 4)}
        >>> fedhpo.run(lambda config: 0.0, config, search_alg="middle").trials[0].config
        {'x': 2.0}
    """

    # For subclasses that do not call `__init__`.
    metric: str | None = None
    mode: str | None = None
    suggestions_at_once = 4

    def __init__(self, metric: str | None = None, mode: str | None = None) -> None:
        if mode not in (None, "min", "max"):
            raise ConfigError(f"A searcher's mode is 'min' or 'max', not {mode!r}.")
        self.metric = metric
        self.mode = mode

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """The params for the new trial `trial_id`; None if there are none to give."""
        raise NotImplementedError(f"{type(self).__name__} must define suggest(trial_id).")

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        """Take note of a result. A search calls this after each advance of a suggestion.

        Args:
            trial_id: The id that `suggest` was given.
            result: The score under the name `metric`, NaN if no repeat has a finite one; the round
                that it was advanced to under 'training_iteration'; and the params under 'config'.
                From a `Repeater`, only the score. Under objectives or constraints it also has
                'hpo.objectives', a list in which smaller is better, and 'hpo.violation'. The score
                of a whole course that breaks a constraint is NaN, and one ruled out has round 0.
            **kwargs: Whatever else a caller passes. A search passes nothing.
        """


def batch_of(searcher: Searcher) -> int:
    """Its `suggestions_at_once`. A user's searcher need not be a subclass."""
    return getattr(searcher, "suggestions_at_once", Searcher.suggestions_at_once)


def tell_recorded(searcher: Searcher, trial_id: str, params: dict[str, Any]) -> None:
    """Bring a searcher to the state that it had after suggesting `params`, in a replay.

    One that fits models takes the record in their place. Any other is asked again.
    """
    if take := getattr(searcher, "on_trial_replayed", None):
        take(trial_id, params)
    else:
        searcher.suggest(trial_id)
