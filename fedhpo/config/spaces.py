"""Parse and validate the mapping that describes a search space."""

import graphlib
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fedhpo import limits
from fedhpo.config.entries import require_depth
from fedhpo.config.federatedscope import ALIASES
from fedhpo.config.kinds import Flag, Kind, Number, OneOf, Whole, plain, refusal, structure
from fedhpo.config.places import at, error_at, place_of
from fedhpo.config.tree import copy_value
from fedhpo.errors import ConfigError, did_you_mean

_COMPARISONS = ("equal", "not_equal", "less", "greater", "in")
_JUNCTIONS = ("and", "or")
_TYPES = OneOf("float", "int", "cate", *_COMPARISONS, *_JUNCTIONS)

# (key, value) -> the value in the key's type
Convert = Callable[[str, Any], Any]


def same(a: Any, b: Any) -> bool:
    """Equality in which True is not 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _identity(value: Any) -> tuple[type, Any]:
    kind = float if type(value) is int else type(value)
    return kind, repr(value) if isinstance(value, list | dict) else value


def distinct(values: list[Any]) -> list[Any]:
    """`values` without repeats."""
    firsts: dict[Any, Any] = {}
    for value in values:
        firsts.setdefault(_identity(value), value)
    return list(firsts.values())


@dataclass(frozen=True)
class Dimension:
    """The values of one key: a 'float' or 'int' range with both ends, or 'cate' choices."""

    kind: str
    lower: Any = None
    upper: Any = None
    log: bool = False
    choices: tuple[Any, ...] = ()
    conditional: bool = False  # whether a condition can switch it off

    def to_dict(self) -> dict[str, Any]:
        if self.kind == "cate":
            return {"type": "cate", "choices": copy_value(self.choices)}
        return {"type": self.kind, "lower": self.lower, "upper": self.upper, "log": self.log}


@dataclass(frozen=True)
class Condition:
    """When `child` is active: a comparison of `parent` with `value`, or a junction of `parts`."""

    kind: str
    child: str
    parent: str = ""
    value: Any = None
    parts: tuple["Condition", ...] = ()

    def parents(self) -> set[str]:
        return {key for part in self.parts for key in part.parents()} or {self.parent}

    def accepts(self, value: Any) -> bool:
        """Whether a comparison holds where its parent has `value`."""
        if self.kind == "in":
            return any(same(value, item) for item in self.value)
        if self.kind in ("less", "greater"):
            return (operator.lt if self.kind == "less" else operator.gt)(value, self.value)
        return same(value, self.value) == (self.kind == "equal")

    def to_dict(self) -> dict[str, Any]:
        if self.parts:
            child, parent = (part.to_dict() for part in self.parts)
            return {"type": self.kind, "child": child, "parent": parent}
        value = copy_value(self.value)
        return {"type": self.kind, "child": self.child, "parent": self.parent, "value": value}


@dataclass
class SpaceSpec:
    """A valid search space."""

    dimensions: dict[str, Dimension] = field(default_factory=dict)
    conditions: dict[str, Condition] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    def parents_first(self) -> list[str]:
        """The keys, each after those that its conditions name."""
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(self.dimensions, ()))
        for condition in self.conditions.values():
            sorter.add(condition.child, *sorted(condition.parents()))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            circle = " -> ".join(error.args[1])
            raise ConfigError(f"the conditions form a circle: {circle}. Remove one.") from None

    def to_dict(self) -> dict[str, Any]:
        parts: dict[str, Dimension | Condition] = {**self.dimensions, **self.conditions}
        return {key: part.to_dict() for key, part in parts.items()}


def _require_fields(spec: Mapping[str, Any], needed: tuple[str, ...], *optional: str) -> None:
    known = (*needed, *optional)
    for name in spec:
        if name not in known:
            hint = did_you_mean(str(name), known) or f" The fields are {', '.join(known)}."
            raise ConfigError(f"unknown field '{name}'.{hint}")
    for name in needed:
        if name not in spec:
            raise ConfigError(f"the field '{name}' is missing. Give {', '.join(needed)}.")


def _field(spec: Mapping[str, Any], name: str, kind: Kind, default: Any = None) -> Any:
    with at("", name):
        return kind.check(kind.convert(spec.get(name, default)))


def _range(kind: str, spec: Mapping[str, Any]) -> Dimension:
    _require_fields(spec, ("type", "lower", "upper"), "log")
    number = Whole(-1e15, 1e15) if kind == "int" else Number(-1e300, 1e300)
    lower, upper = _field(spec, "lower", number), _field(spec, "upper", number)
    log = _field(spec, "log", Flag(), False)
    if lower >= upper:
        hint = f" For one value write [{lower}]." if lower == upper else " Swap them."
        raise ConfigError(f"lower ({lower}) must be below upper ({upper}).{hint}")
    if log and lower <= 0:
        raise ConfigError(f"with log, lower must be above 0, not {lower}.")
    return Dimension(kind, lower, upper, log)


def _dimension(key: str, kind: str, spec: Mapping[str, Any], convert: Convert) -> Dimension:
    if kind != "cate":
        with at("", key):
            return _range(kind, spec)
    with at("", key):
        _require_fields(spec, ("type", "choices"))
        choices = structure(spec["choices"])
        if not isinstance(choices, list) or not choices:
            raise ConfigError(f"choices {refusal(choices, 'a list of at least one value')}")
    return Dimension(kind, choices=tuple(distinct([convert(key, item) for item in choices])))


def _condition(spec: Any, dimensions: dict[str, Dimension], convert: Convert) -> Condition:
    if not isinstance(spec, Mapping):
        raise ConfigError(f"each side of 'and' and 'or' {refusal(spec, 'a condition')}")
    kind = _field(spec, "type", OneOf(*_COMPARISONS, *_JUNCTIONS), "")
    if kind in _JUNCTIONS:
        _require_fields(spec, ("type", "child", "parent"))
        a, b = (_condition(spec[side], dimensions, convert) for side in ("child", "parent"))
        if a.child != b.child:
            raise ConfigError(f"'{kind}' joins conditions on one child: {a.child} or {b.child}.")
        return Condition(kind, a.child, parts=(a, b))
    value_field = "values" if kind == "in" and "values" in spec else "value"
    _require_fields(spec, ("type", "child", "parent", value_field))
    child, parent = (ALIASES.get(str(spec[side]), str(spec[side])) for side in ("child", "parent"))
    for key in (child, parent):
        if key not in dimensions:
            raise ConfigError(f"'{key}' is not in the space.{did_you_mean(key, dimensions)}")
    value = _compared_value(kind, spec[value_field], parent, dimensions[parent], convert)
    condition = Condition(kind, child, parent, value)
    choices = dimensions[parent].choices
    if choices and kind != "in" and not any(map(condition.accepts, choices)):
        raise ConfigError(f"no choice of {parent} meets it, so {child} would never be searched.")
    return condition


def _compared_value(kind: str, value: Any, key: str, parent: Dimension, convert: Convert) -> Any:
    if kind == "in":
        values = structure(value)
        if not isinstance(values, list) or not values:
            raise ConfigError(f"the value of 'in' {refusal(value, 'a list')}")
        # Looked up at once: to go through the choices for each value would be quadratic.
        known = set(map(_identity, parent.choices))
        return [
            choice
            if known and _identity(choice := convert(key, item)) in known
            else _compared_value("equal", item, key, parent, convert)
            for item in values
        ]
    ordered = kind in ("less", "greater")
    if parent.kind == "cate" and not ordered:
        value = convert(key, value)
        if not any(same(value, choice) for choice in parent.choices):
            raise ConfigError(f"{value!r} is not among the choices of {key}.")
        return value
    if not all(type(choice) in (int, float) for choice in parent.choices):
        raise ConfigError(f"'{kind}' compares numbers, and {key} has other choices. Use 'in'.")
    number = Whole() if parent.kind == "int" and not ordered else Number()
    value = _field({"value": value}, "value", number)
    if parent.kind != "cate" and not parent.lower <= value <= parent.upper:
        raise ConfigError(f"{value} is outside the range of {key}.")
    return value


def _flatten(mapping: Mapping[Any, Any], prefix: str, outer: str) -> Iterator[tuple[str, Any, str]]:
    for name, value in mapping.items():
        key, place = f"{prefix}{name}", place_of(mapping, name, outer)
        require_depth(key, place)
        with at(place, key):
            value = structure(value)
            if isinstance(value, list):
                value = {"type": "cate", "choices": value}
            if not isinstance(value, Mapping) or not value:
                raise refusal(value, "a list of choices, or a mapping such as {type: float, ...}")
            if "type" not in value and {"lower", "upper", "choices", "child"} & set(value):
                raise ConfigError("the field 'type' is missing. Give float, int or cate.")
        if isinstance(value.get("type"), str):
            yield ALIASES.get(key, key), value, place
        else:
            yield from _flatten(value, f"{key}.", place)


def convert_freely(key: str, value: Any) -> Any:
    """The conversion for a key that no config declares."""
    with at("", key):
        return plain(value, exact=True)


def parse_space(mapping: Any, convert: Convert = convert_freely) -> SpaceSpec:
    """The space that `mapping` describes, with its choices passed through `convert`."""
    with at("", "search space"):
        if not isinstance(mapping, Mapping):
            raise refusal(mapping, "a mapping of keys to their ranges or choices")
        plain(mapping)  # bounds the depth of what follows
    space, conditions = SpaceSpec(), {}
    for key, spec, place in _flatten(mapping, "", ""):
        if key in space.places:
            raise error_at(place, f"duplicate key '{key}' in the space. Keep one.")
        space.places[key] = place
        limits.SEARCHED_KEYS.require(len(space.places), place)
        with at(place, key):
            kind = _field(spec, "type", _TYPES)
        if kind in (*_COMPARISONS, *_JUNCTIONS):
            conditions[key] = spec
        else:
            with at(place):
                space.dimensions[key] = _dimension(key, kind, spec, convert)
    for name, spec in conditions.items():
        with at(space.places[name], name):
            space.conditions[name] = _condition(spec, space.dimensions, convert)
    for child in {condition.child for condition in space.conditions.values()}:
        space.dimensions[child] = replace(space.dimensions[child], conditional=True)
    space.parents_first()
    return space
