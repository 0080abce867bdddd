"""The Pareto front of `hpo.objectives`, and how a search stands to `hpo.constraints`."""

import math
from collections.abc import Mapping
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import shown, written
from fedhpo.metrics.costs import cost_in_words, is_cost
from fedhpo.metrics.names import FAIRNESS, WEIGHTED_AVG
from fedhpo.trials.group import Group
from fedhpo.trials.objectives import Constraint, Objectives


def front_of(experiment: Experiment) -> dict[str, Any]:
    """The fields of `show --json` on objectives and constraints, where the search has them."""
    ledger, objectives = experiment.ledger, experiment.ledger.objectives
    fields: dict[str, Any] = {}
    if objectives.modes:
        fields["objectives"] = objectives.aims
        fields["front"] = [_entry(group, list(objectives.aims)) for group in ledger.front()]
    if objectives.constraints:
        fields |= {"constraints": experiment.hpo["constraints"], "ruled_out": ruled_out(experiment)}
    if group := nearest(experiment):
        violated = [constraint.name for constraint in broken(experiment, group)]
        fields["nearest"] = _entry(group, objectives.names) | {"violated": violated}
    return fields


def _entry(group: Group, names: list[str]) -> dict[str, Any]:
    return {
        "group_id": group.group_id,
        "params": group.params,
        "values": {name: group.values.get(name) for name in names},
        "rounds": max((trial.round for trial in group.settled), default=0),
    }


def ruled_out(experiment: Experiment) -> int:
    """How many candidates were never trained, because of their costs."""
    return experiment.ledger.passed_over + sum(group.ruled_out for group in experiment.groups)


def nearest(experiment: Experiment) -> Group | None:
    """Where no group keeps the constraints, the finalist that comes nearest, or else any."""
    ledger = experiment.ledger
    if not ledger.objectives.constraints or ledger.winner():
        return None
    groups = ledger.objectives.finalists(ledger.groups) or [g for g in ledger.groups if g.ruled_out]
    return min(groups, key=lambda group: group.violation, default=None)


def broken(experiment: Experiment, group: Group) -> list[Constraint]:
    """The constraints that a group breaks."""
    objectives, values = experiment.ledger.objectives, group.values
    if group.ruled_out:
        return [c for c in objectives.constraints if values.get(c.name, -math.inf) > c.high]
    return [c for c in objectives.constraints if c.violation(values.get(c.name, math.nan))]


def title_of(name: str) -> str:
    """A metric's name as a user would write it, without a summary that is implied."""
    return name.removeprefix(f"{WEIGHTED_AVG}.").removeprefix(f"{FAIRNESS}.")


def value_in_words(name: str, value: float | None) -> str:
    """A score, or a cost with its unit."""
    return cost_in_words(name, value) if is_cost(name) else shown(value)


def values_in_words(values: Mapping[str, float]) -> str:
    """'val_acc 0.9, cost.bytes_up 1.2 MB'."""
    return ", ".join(f"{title_of(name)} {value_in_words(name, v)}" for name, v in values.items())


def bounds_in_words(constraint: Constraint) -> str:
    """'at least 0.6'."""
    ends = (("at least", constraint.low), ("at most", constraint.high))
    return " and ".join(
        f"{side} {value_in_words(constraint.name, end)}" for side, end in ends if math.isfinite(end)
    )


def aims_in_words(objectives: Objectives) -> str:
    """A sentence on what the groups are ranked by."""
    aims = [
        f"{title_of(name)} ({'larger' if mode == 'max' else 'smaller'} is better)"
        for name, mode in objectives.aims.items()
    ]
    bounds = [f"{title_of(each.name)} {bounds_in_words(each)}" for each in objectives.constraints]
    return f"Ranked by {' against '.join(aims)}{', with ' * bool(bounds)}{', '.join(bounds)}."


def standing_of(experiment: Experiment, group: Group) -> str:
    """'breaks val_acc', for a group that does; else nothing."""
    names = [title_of(constraint.name) for constraint in broken(experiment, group)]
    return f"breaks {', '.join(names)}" if names and math.isfinite(group.score) else ""


def why_no_winner(experiment: Experiment) -> str:
    """A clause with the cause."""
    if nearest(experiment):
        trained = "fully trained " * any(group.settled for group in experiment.groups)
        return f"no {trained}group keeps the constraints"
    scored = [group for group in experiment.groups if math.isfinite(group.score)]
    for name in experiment.ledger.objectives.aims if scored else ():
        if not any(math.isfinite(group.values[name]) for group in scored):
            return f"no trial has a finite {title_of(name)} in its last result"
    return "no trial has a finite score"


def nearest_in_words(experiment: Experiment) -> str:
    """The nearest group, and by how much it misses; empty if there is none."""
    if not (group := nearest(experiment)):
        return ""
    verb = "would be at least" if group.ruled_out else "is"
    misses = []
    for each in broken(experiment, group):
        value, ends = group.values[each.name], (each.low, each.high)
        words, bounds = value_in_words(each.name, value), bounds_in_words(each)
        if words in (value_in_words(each.name, end) for end in ends if math.isfinite(end)):
            words = f"{value:,.12g}"  # which rounding would put on the bound
        miss = f"{verb} {words}, and must be {bounds}"
        misses.append(f"{title_of(each.name)} {'has no value' if math.isnan(value) else miss}")
    params = ", ".join(f"{key} {written(value)}" for key, value in group.params.items())
    return f"{group.group_id}{f' ({params})' * bool(params)}: {'; '.join(misses)}"


def ruled_out_in_words(experiment: Experiment) -> str:
    """A clause on the candidates that were not trained; empty if there are none."""
    if not (count := ruled_out(experiment)):
        return ""
    subject = "1 candidate was" if count == 1 else f"{count:,} candidates were"
    return f"{subject} ruled out by costs that are known beforehand, and not trained"
