"""How sure a search's result is: intervals, the lead over the runner-up, and the space's edges."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.front import title_of
from fedhpo.analysis.scoring import score_at, scores_by_round
from fedhpo.analysis.summary import rounds_trained
from fedhpo.analysis.wording import is_number, short_names, shown
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Number
from fedhpo.config.merging import kind_at
from fedhpo.trials.group import Group, mean_and_std

OVERTRAINED = 0.05  # how much better, of the score, an earlier round must have been
EDGE = 0.05  # the part of a range, on its own scale, that counts as its edge


def interval(mean: float, std: float, n: int) -> tuple[float, float]:
    """Student's 95% interval for the mean of `n` repeats; NaN for fewer than two."""
    if n < 2:
        return math.nan, math.nan
    margin = _t_quantile(n - 1) * std / math.sqrt(n)
    return mean - margin, mean + margin


@cache
def _t_quantile(freedom: int) -> float:
    """The 97.5% point of Student's t. Importing SciPy's would take longer than a small search.

    With t = sqrt(freedom) * tan(angle), P(|T| < t) is a finite series in the angle's cosine.
    """
    low, high, odd = 0.0, math.pi / 2, freedom % 2
    for _ in range(60):
        angle = (low + high) / 2
        cosine = math.cos(angle)
        term, total = cosine if odd else 1.0, 0.0
        for power in range(odd, freedom - 1, 2):
            total += term
            term *= cosine**2 * (power + 1) / (power + 2)
        inside = math.sin(angle) * total
        inside = (angle + inside) * 2 / math.pi if odd else inside
        low, high = (angle, high) if inside < 0.95 else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


@dataclass(frozen=True)
class Lead:
    """The winner's advantage over the runner-up; positive is better, whatever the direction."""

    runner_up: Group
    round: int
    pairs: int  # repeats that both have a score for at that round
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["unknown", "clear", "behind", "noise"]:
        """What the 95% interval of the paired differences allows one to say."""
        if self.pairs < 2:
            return "unknown"
        return "clear" if self.low > 0 else "behind" if self.high < 0 else "noise"


def lead(experiment: Experiment) -> Lead | None:
    """Compare the first two groups repeat by repeat, at the last round that both reached.

    Equal repeat indices share initial weights, clients and batches, so pairing cancels that luck.
    """
    ranked = experiment.ledger.ranked()[:2]
    if len(ranked) < 2 or not all(math.isfinite(group.score) for group in ranked):
        return None
    winner, runner_up = ranked
    if not experiment.ledger.objectives.follow_metric:
        return None  # then the second is not second by the score
    if winner is not experiment.winner or runner_up.violation:
        return None
    round = max(map(rounds_trained, ranked))  # an open-ended run's target is never reached
    if runner_up.round != winner.round:
        reached = min(winner.round, runner_up.round)
        ours, theirs = ({r for t in g.sound() for r, _ in t.curve if r <= reached} for g in ranked)
        round = max(ours & theirs, default=reached)
    rivals = {trial.repeat: score_at(experiment, trial, round) for trial in runner_up.sound()}
    sign = 1 if experiment.larger_better else -1
    gaps = [
        sign * (score_at(experiment, trial, round) - rivals.get(trial.repeat, math.nan))
        for trial in winner.sound()
    ]
    pairs = sum(map(math.isfinite, gaps))
    mean, std = mean_and_std(gaps)
    return Lead(runner_up, round, pairs, mean, *interval(mean, std, pairs))


def lead_in_words(experiment: Experiment, found: Lead | None) -> str:
    """The verdict on the runner-up, as a clause."""
    objectives = experiment.ledger.objectives
    if len(objectives.modes) > 1:
        count, first = len(experiment.ledger.front()), title_of(objectives.names[0])
        return (
            f"best in {first} of the {count:,} on the front" if count > 1 else "alone on the front"
        )
    if not objectives.follow_metric:
        among = " of those that keep the constraints" * bool(objectives.constraints)
        return f"best in {title_of(objectives.names[0])}{among}"
    if found is None and objectives.constraints:
        return "no other group keeps the constraints"
    if found is None:
        return "there is no runner-up to compare with"
    at = f"at {experiment.unit} {found.round}"
    if found.pairs == 0:
        return f"the winner and the runner-up have no {experiment.unit} and repeat in common"
    return {
        "unknown": "one repeat cannot tell the winner from the runner-up",
        "clear": f"the lead over the runner-up is beyond the noise {at}",
        "noise": f"the runner-up is within the noise {at}",
        "behind": f"the runner-up was ahead {at}",
    }[found.verdict]


def verdict(experiment: Experiment) -> str:
    """One line on how sure the winner is."""
    found, names = lead(experiment), short_names(experiment.searched)
    words = lead_in_words(experiment, found)
    if found and found.pairs > 1:
        words += f" ({shown(found.mean, 2)} ± {shown(found.high - found.mean, 2)})"
    at_edge = ", ".join(names[key] for key in edges(experiment))
    return words + (f"; at the edge of the space: {at_edge}" if at_edge else "")


def overtraining(experiment: Experiment) -> str:
    """A sentence if the winner's score was clearly better before its last round; else nothing."""
    winner, sign = experiment.winner, -1 if experiment.larger_better else 1
    if not winner or not experiment.federated or experiment.keeps_best:
        return ""
    curves = [scores_by_round(experiment, winner, trial) for trial in winner.sound()]
    rounds = sorted(set.intersection(*map(set, curves)))
    means = {round: sum(curve[round] for curve in curves) / len(curves) for round in rounds}
    best = min(means, key=lambda round: sign * means[round], default=None)
    if best is None or not sign * (winner.score - means[best]) > OVERTRAINED * abs(winner.score):
        return ""
    return (
        f"The winner scored better at round {best} ({shown(means[best])}). "
        "Fewer rounds, or early_stop.keep_best, may help."
    )


def edges(experiment: Experiment) -> dict[str, str]:
    """The winner's params that lie at a 'lower' or 'upper' edge which could be moved outwards."""
    winner, found = experiment.winner, {}
    for key, value in (winner.params if winner else {}).items():
        if edge := _edge(experiment.dimension(key), value):
            side, bound = edge
            # Among a config key's choices, 0 or less means off or automatic.
            is_off = experiment.federated and bound <= 0 and "choices" in experiment.dimension(key)
            if not is_off and bound != _limits(experiment, key).get(side):
                found[key] = side
    return found


def _edge(entry: dict[str, Any], value: Any) -> tuple[str, float] | None:
    """The side of a dimension at which `value` lies, and the bound there."""
    choices = entry.get("choices", ())
    if not is_number(value):
        return None
    # With only two values, every result would be at an edge.
    if len(choices) > 2 and all(map(is_number, choices)):
        side = {min(choices): "lower", max(choices): "upper"}.get(value)
        return (side, value) if side else None
    if entry.get("type") not in ("float", "int"):
        return None
    lower, upper = entry["lower"], entry["upper"]
    if upper - lower <= (1 if entry["type"] == "int" else 0):
        return None
    warp = math.log if entry.get("log") else float
    place = (warp(max(value, lower)) - warp(lower)) / (warp(upper) - warp(lower))
    return ("lower", lower) if place <= EDGE else ("upper", upper) if place >= 1 - EDGE else None


def _limits(experiment: Experiment, key: str) -> dict[str, float]:
    """The least and the most that a config key allows. Those of a trainable's are unknown."""
    kind = kind_at(frozen_defaults(), key) if experiment.federated else None
    return {"lower": kind.low, "upper": kind.high} if isinstance(kind, Number) else {}
