"""A valid search space as plain values: dimensions, conditions and forbidden combinations."""

import graphlib
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from fedhpo.config.tree import copy_value
from fedhpo.errors import ConfigError

FORBIDDEN, BRANCHES = "forbidden", "branches"


def same(a: Any, b: Any) -> bool:
    """Equality in which True is not 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def identity(value: Any) -> tuple[type, Any]:
    """Hashable, and equal for values that are the `same`."""
    kind = float if type(value) is int else type(value)
    return kind, repr(value) if isinstance(value, list | dict) else value


def distinct(values: list[Any]) -> list[Any]:
    """`values` without repeats."""
    firsts: dict[Any, Any] = {}
    for value in values:
        firsts.setdefault(identity(value), value)
    return list(firsts.values())


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_written(number: float) -> Fraction:
    """0.1 as a tenth, so that three steps of it are 0.3."""
    return Fraction(str(number))


@dataclass(frozen=True)
class Condition:
    """When `child` is active: a comparison of `parent` with `value`, or a junction of `parts`."""

    kind: str
    child: str
    parent: str = ""
    value: Any = None
    parts: tuple["Condition", ...] = ()

    def comparisons(self) -> list["Condition"]:
        return [each for part in self.parts for each in part.comparisons()] or [self]

    def parents(self) -> set[str]:
        return {comparison.parent for comparison in self.comparisons()}

    def accepts(self, value: Any) -> bool:
        """Whether a comparison holds where its parent has `value`."""
        if self.kind == "in":
            return any(same(value, item) for item in self.value)
        if self.kind in ("less", "greater"):
            return (operator.lt if self.kind == "less" else operator.gt)(value, self.value)
        return same(value, self.value) == (self.kind == "equal")

    def holds(self, params: Mapping[str, Any]) -> bool:
        """A comparison with a parent that is itself inactive does not hold."""
        if self.parts:
            join = all if self.kind == "and" else any
            return join(part.holds(params) for part in self.parts)
        return self.parent in params and self.accepts(params[self.parent])

    def to_dict(self) -> dict[str, Any]:
        if self.parts:
            child, parent = (part.to_dict() for part in self.parts)
            return {"type": self.kind, "child": child, "parent": parent}
        value = copy_value(self.value)
        return {"type": self.kind, "child": self.child, "parent": self.parent, "value": value}


@dataclass(frozen=True)
class Combination:
    """Comparisons that must all hold: what is forbidden, or when a branch applies."""

    comparisons: tuple[Condition, ...] = ()

    def holds(self, params: Mapping[str, Any]) -> bool:
        return all(comparison.holds(params) for comparison in self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for each in self.comparisons:
            written.setdefault(each.parent, {})[each.kind] = copy_value(each.value)
        for key, tests in written.items():
            if list(tests) == ["equal"] and not isinstance(tests["equal"], list | dict):
                written[key] = tests["equal"]
        return written


@dataclass(frozen=True)
class Dimension:
    """The values of one key: a 'float' or 'int' range with both ends, or 'cate' choices.

    One with `branches` takes its values from the first that applies. Its own fields span them all.
    """

    kind: str
    lower: Any = None
    upper: Any = None
    log: bool = False
    choices: tuple[Any, ...] = ()
    conditional: bool = False  # whether a condition can switch it off
    step: Any = None  # from `lower` on; `upper` is on a step too
    branches: tuple["Dimension", ...] = ()
    when: Combination = Combination()  # of a branch
    tied: bool = False  # whether other keys decide which of its values can come up

    def under(self, params: Mapping[str, Any]) -> "Dimension":
        """The branch that applies beside `params`; itself if there is none."""
        return next((branch for branch in self.branches if branch.when.holds(params)), self)

    @cached_property
    def is_finite(self) -> bool:
        return all(own.kind != "float" or own.step for own in self.branches or [self])

    @cached_property
    def _exact(self) -> tuple[int, int, int]:
        """The lower end and the step, as whole numbers over a common denominator."""
        lower, step = as_written(self.lower), as_written(self.step or 1)
        common = math.lcm(lower.denominator, step.denominator)
        return int(lower * common), int(step * common), common

    def steps_to(self, value: float) -> int:
        """In a finite range, how many steps lead from `lower` to the value nearest `value`."""
        return round((min(max(value, self.lower), self.upper) - self.lower) / (self.step or 1))

    def after(self, steps: int) -> Any:
        """In a finite range, the value so many steps above `lower`; at most an end."""
        lower, step, common = self._exact
        value = lower + steps * step if self.kind == "int" else (lower + steps * step) / common
        return min(max(value, self.lower), self.upper)

    def nearest(self, value: Any) -> Any:
        """Its own value that is nearest to `value`; the first where there is no telling."""
        if self.kind == "cate":
            if any(same(value, choice) for choice in self.choices):
                return value
            numbers = [c for c in self.choices if is_number(c) and is_number(value)]
            return copy_value(min(numbers, key=lambda c: abs(c - value), default=self.choices[0]))
        if not is_number(value) or math.isnan(value):
            return self.lower
        if self.is_finite:
            return self.after(self.steps_to(value))
        return float(min(max(value, self.lower), self.upper))

    def to_dict(self) -> dict[str, Any]:
        if self.branches:
            return {"type": BRANCHES, BRANCHES: [branch.to_dict() for branch in self.branches]}
        when = {"when": self.when.to_dict()} if self.when.comparisons else {}
        if self.kind == "cate":
            return {"type": "cate", "choices": copy_value(self.choices), **when}
        ends = {"lower": self.lower, "upper": self.upper, "log": self.log}
        return {"type": self.kind, **ends, **({"step": self.step} if self.step else {}), **when}


@dataclass(frozen=True)
class SpaceSpec:
    """A valid search space."""

    dimensions: dict[str, Dimension] = field(default_factory=dict)
    conditions: dict[str, Condition] = field(default_factory=dict)
    forbidden: tuple[Combination, ...] = ()
    places: dict[str, str] = field(default_factory=dict)

    @cached_property
    def _conditions_of(self) -> dict[str, list[Condition]]:
        found: dict[str, list[Condition]] = {key: [] for key in self.dimensions}
        for condition in self.conditions.values():
            found[condition.child].append(condition)
        return found

    def deciding(self, key: str) -> list[Condition]:
        """The comparisons that decide whether `key` is active, and in which branch."""
        own = [each for c in self._conditions_of[key] for each in c.comparisons()]
        return own + [each for b in self.dimensions[key].branches for each in b.when.comparisons]

    @cached_property
    def parents_first(self) -> list[str]:
        """The keys, each after those that its conditions and branches name."""
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(self.dimensions, ()))
        for condition in self.conditions.values():
            sorter.add(condition.child, *sorted(condition.parents()))
        for key, dimension in self.dimensions.items():
            for branch in dimension.branches:
                sorter.add(key, *(each.parent for each in branch.when.comparisons))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            circle = " -> ".join(error.args[1])
            raise ConfigError(f"the conditions form a circle: {circle}. Remove one.") from None

    def dimension_at(self, key: str, params: Mapping[str, Any]) -> Dimension | None:
        """The values that `key` can take beside its parents' `params`; None if it is inactive."""
        if not all(condition.holds(params) for condition in self._conditions_of[key]):
            return None
        dimension = self.dimensions[key].under(params)
        return None if dimension.branches else dimension

    def to_dict(self) -> dict[str, Any]:
        parts: dict[str, Dimension | Condition] = {**self.dimensions, **self.conditions}
        written = {key: part.to_dict() for key, part in parts.items()}
        if self.forbidden:
            combinations = [combination.to_dict() for combination in self.forbidden]
            written[FORBIDDEN] = {"type": FORBIDDEN, "combinations": combinations}
        return written
