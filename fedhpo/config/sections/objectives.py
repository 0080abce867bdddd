"""`hpo.objectives` and `hpo.constraints`: how they are written, and what they may name."""

from collections.abc import Mapping
from typing import Any

from fedhpo.config.kinds import Kind, Number, OneOf, Text, plain, refusal, structure
from fedhpo.config.places import at
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics.costs import COSTS, is_cost

Objective = str | dict[str, str]  # a name, with its mode where a reader cannot know that
_MODES = OneOf("min", "max")
_BOUND = "a bound such as {max: 8} or {min: 0.6}"


class ObjectiveList(Kind):
    """Names or `{name: mode}`, in a list; or one mapping of names to modes."""

    def convert(self, value: Any) -> list[Objective]:
        found = plain(structure(value), exact=True)
        objectives: list[Objective] = []
        for item in found if isinstance(found, list) else [found] * (found != ""):
            if isinstance(item, dict):
                for name, mode in item.items():
                    with at("", name):
                        objectives.append({name: _MODES.check(Text().convert(mode))})
            elif isinstance(item, str) and item:
                objectives.append(item)
            else:
                raise refusal(value, "a list of metrics, such as [val_acc, cost.bytes_up]")
        return objectives


class Constraints(Kind):
    """`{metric: {min, max}}`. A name's dots may also be levels of nesting."""

    def convert(self, value: Any) -> dict[str, dict[str, float]]:
        found = plain(structure(value), exact=True)
        if not isinstance(found, dict):
            raise refusal(value, "a mapping such as {cost.bytes_up: {max: 1e6}}")
        constraints: dict[str, dict[str, float]] = {}
        for key, limit in _leaves(found):
            name, _, side = key.rpartition(".")
            if not name or side not in _MODES.names:
                raise ConfigError(f"{key}: {refusal(limit, _BOUND)}")
            with at("", key):
                constraints.setdefault(name, {})[side] = Number().convert(limit)
        return constraints

    def check(self, value: dict[str, dict[str, float]]) -> Any:
        for name, bound in value.items():
            if len(bound) == 2 and bound["min"] > bound["max"]:
                raise ConfigError(
                    f"{name}: no value is both at least min and at most max: {bound}."
                )
        return value

    def with_member(self, held: Any, name: str, value: Any) -> Any:
        return _joined([*held.items(), *self.convert({name: value}).items()])


def _leaves(mapping: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    leaves = []
    for name, value in mapping.items():
        is_nested = isinstance(value, dict) and value
        leaves += _leaves(value, f"{prefix}{name}.") if is_nested else [(prefix + name, value)]
    return leaves


def _joined(bounds: list[tuple[str, dict[str, float]]]) -> dict[str, dict[str, float]]:
    """A later bound takes the place of an earlier one on the same side."""
    joined: dict[str, dict[str, float]] = {}
    for name, bound in bounds:
        joined[name] = joined.get(name, {}) | bound
    return joined


def parts_of(objective: Objective) -> tuple[str, str | None]:
    """Its name, and its mode if that is written."""
    return (objective, None) if isinstance(objective, str) else next(iter(objective.items()))


def named_metrics(hpo: Mapping[str, Any]) -> list[str]:
    """What the objectives and then the constraints name, each once."""
    names = [parts_of(objective)[0] for objective in hpo.get("objectives", ())]
    return list(dict.fromkeys([*names, *hpo.get("constraints", ())]))


def named_scores(hpo: Mapping[str, Any]) -> list[str]:
    """Those of `named_metrics` that are not costs."""
    return [name for name in named_metrics(hpo) if not is_cost(name)]


def known_mode(name: str) -> str | None:
    """The direction of a cost or a registered metric."""
    from fedhpo.metrics.names import parse_metric
    from fedhpo.metrics.registry import find_metric

    if is_cost(name):
        return "min"
    try:
        larger_better = parse_metric(name).larger_better
    except ConfigError:
        if not (metric := find_metric(name)):
            return None
        larger_better = metric[1]
    return "max" if larger_better else "min"


def course_objective(objective: Objective) -> Objective:
    """Under its full name. A plugin's metric keeps its mode, for readers without the plugin."""
    from fedhpo.metrics.names import parse_metric
    from fedhpo.metrics.registry import is_built_in

    name, given = parts_of(objective)
    mode = str(known_mode(name := full_name(name)))
    if given not in (None, mode):
        raise ConfigError(f"the mode of {name} is {mode}, not {given}.")
    return name if is_cost(name) or is_built_in(parse_metric(name).metric) else {name: mode}


def course_constraints(constraints: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Under their full names."""
    return Constraints().check(_joined([(full_name(n), b) for n, b in constraints.items()]))


def full_name(name: str) -> str:
    """The name under which a course reports a metric that may decide a search."""
    from fedhpo.metrics.names import parse_metric

    if f"cost.{name}" in COSTS:
        return f"cost.{name}"
    if name.startswith(("cost.", "costs.")):
        if name not in COSTS:
            known = ", ".join(COSTS)
            raise ConfigError(f"unknown cost '{name}'.{did_you_mean(name, COSTS)} Known: {known}.")
        return name
    metric = parse_metric(name)
    if metric.split == "test":
        raise ConfigError(
            f"'{name}' is on the test split, which must not influence a decision. "
            "Use the val split."
        )
    return metric.full
