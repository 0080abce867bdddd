"""Parse what ties a space's keys together: conditions, branches and forbidden combinations."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fedhpo.config.federatedscope import ALIASES, moved_to
from fedhpo.config.forbidden import Forbidden
from fedhpo.config.kinds import Kind, Number, OneOf, Whole, plain, refusal, structure
from fedhpo.config.places import at
from fedhpo.config.space_spec import (
    BRANCHES,
    FORBIDDEN,
    Combination,
    Condition,
    Dimension,
    SpaceSpec,
    identity,
    same,
)
from fedhpo.errors import ConfigError, did_you_mean

COMPARISONS = ("equal", "not_equal", "less", "greater", "in")
JUNCTIONS = ("and", "or")
HOW_TO_BRANCH = (
    "For a range of its own in each branch, list them under the key: "
    "[{type: float, lower: ..., upper: ..., when: {train.optimizer.type: SGD}}, ...]."
)
HOW_TO_FORBID = "Write forbidden: [{key: value, other key: {greater: value}}, ...] in the space."

# (key, value) -> the value in the key's type
Convert = Callable[[str, Any], Any]


def require_fields(spec: Mapping[str, Any], needed: tuple[str, ...], *optional: str) -> None:
    """Refuse an entry that lacks a `needed` field, or has one that is not `optional` either."""
    known = (*needed, *optional)
    for name in spec:
        if name not in known:
            if "child" in known and name in ("lower", "upper", "choices", "range"):
                raise ConfigError(f"a condition has no '{name}'. {HOW_TO_BRANCH}")
            if "child" not in known and name in ("parent", "condition", "if", BRANCHES):
                raise ConfigError(f"unknown field '{name}'. {HOW_TO_BRANCH}")
            if name == FORBIDDEN:
                raise ConfigError(f"unknown field '{name}'. {HOW_TO_FORBID}")
            hint = did_you_mean(str(name), known) or f" The fields are {', '.join(known)}."
            raise ConfigError(f"unknown field '{name}'.{hint}")
    for name in needed:
        if name not in spec:
            raise ConfigError(f"the field '{name}' is missing. Give {', '.join(needed)}.")


def read_field(spec: Mapping[str, Any], name: str, kind: Kind, default: Any = None) -> Any:
    """An entry's field, converted and checked."""
    with at("", name):
        return kind.check(kind.convert(spec.get(name, default)))


def _with_whens(
    key: str, listed: list[Any], dimensions: dict[str, Dimension], convert: Convert
) -> Dimension:
    branches: list[Dimension] = []
    for branch, spec in zip(dimensions[key].branches, listed, strict=True):
        with at("", "when"):
            when = _combination(spec["when"], dimensions, convert) if "when" in spec else None
            if any(when == earlier.when for earlier in branches):
                raise ConfigError("two branches have the same, so the second would never apply.")
        branches.append(replace(branch, when=when or Combination()))
    can_be_off = bool(branches[-1].when.comparisons)
    return replace(dimensions[key], branches=tuple(branches), conditional=can_be_off, tied=True)


def _combination(spec: Any, dimensions: dict[str, Dimension], convert: Convert) -> Combination:
    spec = structure(spec)
    if not isinstance(spec, Mapping) or not spec:
        raise refusal(spec, "keys with values, such as {train.optimizer.type: Adam}")
    if "parent" in spec and "parent" not in dimensions:
        raise ConfigError("give each key with its value, such as {train.optimizer.type: Adam}.")
    return Combination(tuple(_comparisons(spec, "", dimensions, convert)))


def _among(key: str, dimensions: dict[str, Dimension]) -> str:
    """The name under which a key that a rule mentions is in the space."""
    moved = moved_to(key)
    is_there = any(f"{name}.".startswith(f"{key}.") for name in dimensions) if moved else True
    return ALIASES.get(key, key) if is_there else moved


def _comparisons(
    spec: Mapping[str, Any], prefix: str, dimensions: dict[str, Dimension], convert: Convert
) -> Iterator[Condition]:
    for name, given in spec.items():
        key, tests = _among(f"{prefix}{name}", dimensions), structure(given)
        if key not in dimensions:
            if isinstance(tests, Mapping) and any(k.startswith(f"{key}.") for k in dimensions):
                yield from _comparisons(tests, f"{key}.", dimensions, convert)
                continue
            raise ConfigError(f"'{key}' is not in the space.{did_you_mean(key, dimensions)}")
        parent = dimensions[key]
        if not isinstance(tests, Mapping):
            is_one = not isinstance(tests, list) or plain(tests) in parent.choices
            tests = {"equal" if is_one else "in": given}
        if not tests or not set(tests) <= set(COMPARISONS):
            wanted = f"a value, a list, or a mapping with any of {', '.join(COMPARISONS)}"
            raise ConfigError(f"{key} {refusal(tests, wanted)}")
        is_smooth = not any(own.is_finite for own in parent.branches or [parent])
        if is_smooth and not set(tests) <= {"less", "greater"}:
            raise ConfigError(
                f"{key} is a range of floats, which hardly ever meets one value. Compare it as in "
                "{greater: 0.1, less: 0.5}, or give it a step."
            )
        own = [
            Condition(kind, "", key, _compared_value(kind, value, key, parent, convert))
            for kind, value in tests.items()
        ]
        if parent.choices and not any(all(c.accepts(v) for c in own) for v in parent.choices):
            raise ConfigError(f"no choice of {key} meets {dict(tests)}.")
        bounds = {each.kind: each.value for each in own}
        if bounds.get("greater", -math.inf) >= bounds.get("less", math.inf):
            raise ConfigError(f"no value of {key} is both greater and less as in {bounds}.")
        yield from own


def _forbidden(
    spec: Mapping[str, Any], dimensions: dict[str, Dimension], convert: Convert
) -> tuple[Combination, ...]:
    if set(spec) != {"type", "combinations"}:
        raise ConfigError(HOW_TO_FORBID)
    listed = structure(spec["combinations"])
    listed = listed if isinstance(listed, list) else [listed]
    return tuple(_combination(each, dimensions, convert) for each in listed)


def _condition(spec: Any, dimensions: dict[str, Dimension], convert: Convert) -> Condition:
    if not isinstance(spec, Mapping):
        raise ConfigError(f"each side of 'and' and 'or' {refusal(spec, 'a condition')}")
    kind = read_field(spec, "type", OneOf(*COMPARISONS, *JUNCTIONS), "")
    if kind in JUNCTIONS:
        require_fields(spec, ("type", "child", "parent"))
        a, b = (_condition(spec[side], dimensions, convert) for side in ("child", "parent"))
        if a.child != b.child:
            raise ConfigError(f"'{kind}' joins conditions on one child: {a.child} or {b.child}.")
        return Condition(kind, a.child, parts=(a, b))
    value_field = "values" if kind == "in" and "values" in spec else "value"
    require_fields(spec, ("type", "child", "parent", value_field))
    child, parent = (_among(str(spec[side]), dimensions) for side in ("child", "parent"))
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
        known = set(map(identity, parent.choices))
        return [
            choice
            if known and identity(choice := convert(key, item)) in known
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
    value = read_field({"value": value}, "value", number)
    if parent.kind != "cate" and not parent.lower <= value <= parent.upper:
        raise ConfigError(f"{value} is outside the range of {key}.")
    if not ordered and all(own.nearest(value) != value for own in parent.branches or [parent]):
        raise ConfigError(f"{value} is not among the values of {key}.")
    return value


def with_rules(
    dimensions: dict[str, Dimension],
    rules: dict[str, tuple[str, Any]],
    places: dict[str, str],
    convert: Convert,
) -> SpaceSpec:
    """The space of `dimensions` under `rules`, each a type and an entry, by its name."""
    conditions: dict[str, Condition] = {}
    forbidden: tuple[Combination, ...] = ()
    for name, (kind, spec) in rules.items():
        with at(places[name], name):
            if kind == BRANCHES:
                dimensions[name] = _with_whens(name, structure(spec[BRANCHES]), dimensions, convert)
            elif kind == FORBIDDEN:
                forbidden = _forbidden(spec, dimensions, convert)
            else:
                conditions[name] = _condition(spec, dimensions, convert)
    for child in {condition.child for condition in conditions.values()}:
        dimensions[child] = replace(dimensions[child], conditional=True)
    for key in {each.parent for own in forbidden for each in own.comparisons}:
        dimensions[key] = replace(dimensions[key], tied=True)
    space = SpaceSpec(dimensions, conditions, forbidden, places)
    if space.parents_first and forbidden:
        with at(places[FORBIDDEN], FORBIDDEN):
            Forbidden(space)
    return space
