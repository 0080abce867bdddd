"""Whether the winner lies at an edge of the space, beyond which a search might do better."""

import math
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import is_number
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Number
from fedhpo.config.merging import kind_at

EDGE = 0.05  # the part of a range, on its own scale, that counts as its edge


def edges(experiment: Experiment) -> dict[str, str]:
    """The winner's params that lie at a 'lower' or 'upper' edge which could be moved outwards."""
    winner, found = experiment.winner, {}
    for key, value in (winner.params if winner else {}).items():
        if edge := _edge(experiment.dimension(key), value):
            side, bound = edge
            if bound != _limits(experiment, key).get(side):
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
