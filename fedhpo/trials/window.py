"""`hpo.score_rounds`: a trial's score as the mean of its last evaluations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedhpo.config.defaults import built_in_part
from fedhpo.store.encoding import flattened
from fedhpo.trials.group import Group, TrialState, as_score, mean_and_std
from fedhpo.trials.work import Outcome

_ROUND = "training_iteration"
Curve = Iterable[tuple[int, Any]]  # (round, value of the metric), oldest first


def score_rounds(header: Mapping[str, Any]) -> int:
    """`hpo.score_rounds` of the run with this header."""
    return built_in_part(header)["hpo"].get("score_rounds", 1)


@dataclass(frozen=True)
class Window:
    """The last `size` evaluations: the present one, and those at multiples of `freq` before it.

    Others exist only where a scheduler has paused the trial, which a score must not depend on.
    """

    size: int
    freq: int = 1

    @classmethod
    def of(cls, header: Mapping[str, Any], group: Group) -> "Window":
        """That of `group` in the run with this header. A trainable's reports all count."""
        if header["kind"] != "federated":
            return cls(score_rounds(header))
        own = group.stages[0].params.get("eval.freq")
        return cls(score_rounds(header), own or header["config"]["eval"]["freq"])

    def values(self, curve: Curve, round: int) -> list[float]:
        """The finite values that count at `round`."""
        counted = (
            as_score(value)
            for at, value in dict(curve).items()
            if at == round or (at < round and at % self.freq == 0)
        )
        return [value for value in counted if math.isfinite(value)][-self.size :]

    def score(self, latest: Any, curve: Curve, round: int) -> Any:
        """The score at `round`. A `latest` value that is not finite is not averaged away."""
        if self.size == 1 or not math.isfinite(as_score(latest)):
            return latest
        return mean_and_std(self.values(curve, round))[0]

    def score_of(self, outcome: Outcome, metric: str) -> float:
        """The score of a trial that has made its whole way in one `outcome`."""
        rows = [row for row in map(flattened, outcome.results) if metric in row]
        if not rows:
            return math.nan
        curve, last = [(row[_ROUND], row[metric]) for row in rows], outcome.best or rows[-1]
        return as_score(self.score(last[metric], curve, last[_ROUND]))


def whole_curve(groups: Sequence[Group], group: Group, trial: TrialState) -> Curve:
    """The curve of a trial of `group`, after those of its ancestors among `groups`."""
    curve, last = list[tuple[int, float]](), math.inf
    for number, after_round in {s.group: s.after_round for s in group.stages[::-1]}.items():
        # A final repeat has no namesake among the ancestors: it trains all stages itself.
        for member in [trial] if number == group.number else groups[number].trials:
            if member.repeat == trial.repeat:
                curve = [point for point in member.curve if point[0] <= last] + curve
        last = after_round
    return curve
