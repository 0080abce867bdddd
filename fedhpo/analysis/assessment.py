"""The files that judge a winner, and what the first of them says in words."""

from dataclasses import dataclass
from typing import Any

import orjson

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import headline_scores, is_number, shown
from fedhpo.errors import logger
from fedhpo.store import layout
from fedhpo.store.encoding import as_stored
from fedhpo.trials.group import Group

_LISTED = 5  # classes
_WON_BY_GUESSING = ("recall", "precision", "f1")  # against a constant
_SHAPE: dict[str, type] = {
    **dict.fromkeys(("task", "constant", "intervals", "gains", "never_predicted"), dict),
    "split": str,
}


def stamp(winner: Group) -> list[Any]:
    """Tells a file about this winner from one that an earlier search has left."""
    return as_stored([winner.group_id, winner.round, winner.score])


def about_winner(
    experiment: Experiment, name: str, shape: dict[str, type]
) -> dict[str, Any] | None:
    """The JSON file `name`, if it is there, has these fields and is about the winner."""
    path, winner = experiment.path / name, experiment.winner
    if winner is None or not path.is_file():
        return None
    try:
        found = orjson.loads(path.read_bytes())
        if all(isinstance(found[field], kind) for field, kind in shape.items()):
            return found if found["winner"] == stamp(winner) else None
    except (OSError, ValueError, LookupError, TypeError):
        pass
    logger.warning("%s is damaged, and is passed over.", path)
    return None


@dataclass(frozen=True)
class Assessment:
    """The fields of `assessment.json`, by full metric name. All are empty without that file."""

    task: dict[str, Any]
    split: str  # that the intervals are of
    constant: dict[str, float | None]
    intervals: dict[str, list[float | None]]
    gains: dict[str, list[float | None]]  # intervals of the lead over the constant
    never_predicted: dict[str, int]

    @classmethod
    def of(cls, experiment: Experiment) -> "Assessment":
        found = about_winner(experiment, layout.ASSESSMENT, _SHAPE) or {}
        return cls(**{name: found.get(name, kind()) for name, kind in _SHAPE.items()})

    @property
    def unit(self) -> str:
        """What metrics count."""
        return "tokens" if self.task.get("per_token") else "rows"

    def interval(self, name: str) -> str:
        """As 'low to high'; empty if there is none."""
        return span(self.intervals.get(name))


def span(ends: list[Any] | None) -> str:
    """An interval as 'low to high'; empty if it is unknown."""
    return " to ".join(shown(end, 3) for end in ends) if ends and all(map(is_number, ends)) else ""


def cautions(experiment: Experiment, assessment: Assessment) -> list[str]:
    """Sentences on a winner that is of no use, or of less than its scores suggest."""
    texts = [_against_constant(experiment, assessment)]
    if missed := list(assessment.never_predicted.items()):
        unit = f"{assessment.split} {assessment.unit}"
        named = [f"'{name}' ({count:,} {unit})" for name, count in missed[:_LISTED]]
        more = f" and {len(missed) - _LISTED:,} more" if len(missed) > _LISTED else ""
        is_multi = assessment.task.get("multi_label")
        is_weighted = experiment.config.get("criterion", {}).get("class_weight")
        advice = "" if is_multi or is_weighted else " criterion.class_weight: balanced may help."
        what = "label" if is_multi else "class"
        texts.append(f"The winner never predicts the {what} {', '.join(named)}{more}.{advice}")
    return list(filter(None, texts))


def _against_constant(experiment: Experiment, assessment: Assessment) -> str:
    """By the tuned metric. A loss tells of calibration too, so any other metric may clear it."""
    winner = experiment.winner
    if winner is None or not assessment.constant:
        return ""
    reported, tuned = winner.metrics, experiment.metric.rpartition(".")[2].partition("_")[2]
    shorts = {
        n: s
        for n, s in headline_scores(reported).items()
        if all(map(is_number, assessment.gains.get(n, [None])))
        and s.partition("_")[2] not in _WON_BY_GUESSING
    }
    judged = [name for name, short in shorts.items() if short.partition("_")[2] == tuned]
    if not judged or tuned.endswith("loss"):
        judged = sorted(shorts, key=lambda name: name.endswith("_loss"))
    if not judged or any((assessment.gains[name][0] or 0) > 0 for name in judged):
        return ""
    name = judged[0]
    scores = f"{shorts[name]} {shown(reported[name])} against {shown(assessment.constant[name])}"
    return (
        f"The winner is no better than a constant prediction, within the noise of the "
        f"{assessment.split} rows ({scores})."
    )
