"""The costs that every evaluation reports: a course's totals so far. Smaller is better."""

import math
from collections.abc import Mapping
from typing import Any

BYTES_UP, BYTES_DOWN = "cost.bytes_up", "cost.bytes_down"
LOCAL_STEPS, SECONDS = "cost.local_steps", "cost.seconds"
PARAMETERS, EPSILON = "cost.parameters", "cost.epsilon"
COSTS = (BYTES_UP, BYTES_DOWN, LOCAL_STEPS, SECONDS, PARAMETERS, EPSILON)

_TOTALS = {BYTES_UP: "up", BYTES_DOWN: "down", LOCAL_STEPS: "local steps", SECONDS: "simulated"}
_BYTES = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B"))
_TIMES = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"))


def is_cost(name: str) -> bool:
    """Whether `name` is that of a cost, and not of a score."""
    return name.startswith("cost.")


def cost_in_words(name: str, value: float | None) -> str:
    """A cost with its unit, such as '1.3 MB'."""
    if value is None or math.isnan(value):
        return "n/a"
    if name in (LOCAL_STEPS, PARAMETERS):
        return f"{value:,.0f}"
    if name not in (BYTES_UP, BYTES_DOWN, SECONDS):
        return f"{value:.4g}"
    units = _TIMES if name == SECONDS else _BYTES
    size, unit = next((pair for pair in units if value >= pair[0]), units[-1])
    return f"{float(f'{value / size:.3g}'):g} {unit}"


def spent_in_words(result: Mapping[str, Any]) -> str:
    """The totals of a course's result as a clause; empty if it has none, as a trainable's."""
    if not all(math.isfinite(result.get(name, math.nan)) for name in _TOTALS):
        return ""
    return ", ".join(f"{cost_in_words(name, result[name])} {of}" for name, of in _TOTALS.items())
