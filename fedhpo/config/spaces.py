"""Parse and validate the mapping that describes a search space."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fedhpo import limits
from fedhpo.config.entries import require_depth
from fedhpo.config.federatedscope import ALIASES, moved_to
from fedhpo.config.forbidden import Forbidden
from fedhpo.config.kinds import Flag, Kind, Number, OneOf, Whole, plain, refusal, structure
from fedhpo.config.places import at, error_at, place_of
from fedhpo.config.space_spec import (
    BRANCHES,
    FORBIDDEN,
    Combination,
    Condition,
    Dimension,
    SpaceSpec,
    as_written,
    is_number,
    same,
)
from fedhpo.errors import ConfigError, did_you_mean

_COMPARISONS = ("equal", "not_equal", "less", "greater", "in")
_JUNCTIONS = ("and", "or")
_VALUES = ("float", "int", "cate")
_TYPES = OneOf(*_VALUES, BRANCHES, FORBIDDEN, *_COMPARISONS, *_JUNCTIONS)
_FINEST = 1e-12  # step, as a share of the larger end: floats still tell its values apart
HOW_TO_BRANCH = (
    "For a range of its own in each branch, list them under the key: "
    "[{type: float, lower: ..., upper: ..., when: {train.optimizer.type: SGD}}, ...]."
)
HOW_TO_FORBID = "Write forbidden: [{key: value, other key: {greater: value}}, ...] in the space."

# (key, value) -> the value in the key's type
Convert = Callable[[str, Any], Any]


def _identity(value: Any) -> tuple[type, Any]:
    kind = float if type(value) is int else type(value)
    return kind, repr(value) if isinstance(value, list | dict) else value


def distinct(values: list[Any]) -> list[Any]:
    """`values` without repeats."""
    firsts: dict[Any, Any] = {}
    for value in values:
        firsts.setdefault(_identity(value), value)
    return list(firsts.values())


def _require_fields(spec: Mapping[str, Any], needed: tuple[str, ...], *optional: str) -> None:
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


def _field(spec: Mapping[str, Any], name: str, kind: Kind, default: Any = None) -> Any:
    with at("", name):
        return kind.check(kind.convert(spec.get(name, default)))


def _range(kind: str, spec: Mapping[str, Any]) -> Dimension:
    _require_fields(spec, ("type", "lower", "upper"), "log", "step", "q", "when")
    number = Whole(-1e15, 1e15) if kind == "int" else Number(-1e300, 1e300)
    lower, upper = _field(spec, "lower", number), _field(spec, "upper", number)
    log = _field(spec, "log", Flag(), False)
    if lower >= upper:
        hint = f" For one value write [{lower}]." if lower == upper else " Swap them."
        raise ConfigError(f"lower ({lower}) must be below upper ({upper}).{hint}")
    if log and lower <= 0:
        raise ConfigError(f"with log, lower must be above 0, not {lower}.")
    dimension = Dimension(kind, lower, upper, log)
    # ConfigSpace, and so FederatedScope, calls it q.
    names = [name for name in ("step", "q") if spec.get(name) is not None]
    if len(names) > 1:
        raise ConfigError("step and q are two names of one field. Keep one.")
    return _stepped(dimension, _field(spec, names[0], number)) if names else dimension


def _stepped(dimension: Dimension, step: float) -> Dimension:
    """The range in steps from its lower end, up to the last that its upper end covers."""
    lower, upper = dimension.lower, dimension.upper
    if step <= 0:
        raise ConfigError(f"step must be above 0, not {step}.")
    if dimension.kind == "float" and step < _FINEST * max(abs(lower), abs(upper)):
        raise ConfigError(f"the step {step} is too fine for floats of this size. Leave it out.")
    width = (as_written(upper) - as_written(lower)) / as_written(step)
    # An upper end that a program has computed may fall short of a step in its last digit.
    steps = math.floor(round(width, 9) if dimension.kind == "float" else width)
    if not steps:
        raise ConfigError(f"the step {step} is wider than the range from {lower} to {upper}.")
    last = type(lower)(as_written(lower) + steps * as_written(step))
    return replace(dimension, upper=last, step=step)


def _dimension(key: str, kind: str, spec: Mapping[str, Any], convert: Convert) -> Dimension:
    if kind != "cate":
        with at("", key):
            return _range(kind, spec)
    with at("", key):
        _require_fields(spec, ("type", "choices"), "when")
        choices = structure(spec["choices"])
        if not isinstance(choices, list) or not choices:
            hint = f" {HOW_TO_BRANCH}" if isinstance(choices, Mapping) else ""
            raise ConfigError(f"choices {refusal(choices, 'a list of at least one value')}{hint}")
    return Dimension(kind, choices=tuple(distinct([convert(key, item) for item in choices])))


def _branches(key: str, listed: Any, convert: Convert) -> Dimension:
    """What spans the branches, whose `when` is read once all keys are known."""
    branches = []
    with at("", key):
        if not isinstance(listed, list) or not listed:
            raise ConfigError(f"branches {refusal(listed, 'a list')} {HOW_TO_BRANCH}")
        for spec in listed:
            if not isinstance(spec, Mapping):
                raise ConfigError(f"each branch {refusal(spec, 'a mapping')} {HOW_TO_BRANCH}")
            if "type" not in spec:
                raise ConfigError("a branch lacks the field 'type'. Give float, int or cate.")
        if any("when" not in spec for spec in listed[:-1]):
            raise ConfigError(f"only the last branch may lack 'when'. {HOW_TO_BRANCH}")
        kinds = [_field(spec, "type", OneOf(*_VALUES)) for spec in listed]
    for kind, spec in zip(kinds, listed, strict=True):
        branches.append(_dimension(key, kind, spec, convert))
    values = [v for own in branches for v in own.choices or (own.lower, own.upper)]
    if set(kinds) == {"cate"}:
        return Dimension("cate", choices=tuple(distinct(values)), branches=tuple(branches))
    if not all(map(is_number, values)):
        raise ConfigError(f"{key}: beside a branch with a range, all choices must be numbers.")
    number = int if all(type(value) is int for value in values) else float
    lower, upper = number(min(values)), number(max(values))
    log = lower > 0 and any(own.log for own in branches)
    return Dimension(number.__name__, lower, upper, log, branches=tuple(branches))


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
        if not tests or not set(tests) <= set(_COMPARISONS):
            wanted = f"a value, a list, or a mapping with any of {', '.join(_COMPARISONS)}"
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
    kind = _field(spec, "type", OneOf(*_COMPARISONS, *_JUNCTIONS), "")
    if kind in _JUNCTIONS:
        _require_fields(spec, ("type", "child", "parent"))
        a, b = (_condition(spec[side], dimensions, convert) for side in ("child", "parent"))
        if a.child != b.child:
            raise ConfigError(f"'{kind}' joins conditions on one child: {a.child} or {b.child}.")
        return Condition(kind, a.child, parts=(a, b))
    value_field = "values" if kind == "in" and "values" in spec else "value"
    _require_fields(spec, ("type", "child", "parent", value_field))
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
    if not ordered and all(own.nearest(value) != value for own in parent.branches or [parent]):
        raise ConfigError(f"{value} is not among the values of {key}.")
    return value


def _spelt_out(key: str, value: Any) -> Any:
    """An entry of a space, with a type in place of its short forms."""
    items = [structure(item) for item in value] if isinstance(value, list) else [value]
    mappings = [item for item in items if isinstance(item, Mapping)]
    is_typed = isinstance(value, Mapping) and "type" in value
    if key == FORBIDDEN and not is_typed and (mappings or not items):
        return {"type": FORBIDDEN, "combinations": items}
    if isinstance(value, list):
        if any("when" in item and {"lower", "choices"} & set(item) for item in mappings):
            return {"type": BRANCHES, BRANCHES: items}
        return {"type": "cate", "choices": value}
    return value


def space_entries(
    mapping: Mapping[Any, Any], prefix: str = "", outer: str = ""
) -> Iterator[tuple[str, Any, str]]:
    """Each dotted key or rule of a space, with its entry and its place."""
    for name, value in mapping.items():
        key, place = f"{prefix}{name}", place_of(mapping, name, outer)
        require_depth(key, place)
        with at(place, key):
            value = _spelt_out(key, structure(value))
            if not isinstance(value, Mapping) or not value:
                raise refusal(value, "a list of choices, or a mapping such as {type: float, ...}")
            if isinstance(value.get("parent"), str) and not {"type", "child"} & set(value):
                raise ConfigError(f"unknown field 'parent'. {HOW_TO_BRANCH}")
            if "type" not in value and {"lower", "upper", "choices", "child"} & set(value):
                raise ConfigError("the field 'type' is missing. Give float, int or cate.")
        if isinstance(value.get("type"), str):
            yield ALIASES.get(key, key), value, place
        else:
            yield from space_entries(value, f"{key}.", place)


def landmarks(entry: Mapping[str, Any]) -> list[Any]:
    """From an entry of a loaded space: its choices, or the upper end of its range."""
    if BRANCHES in entry:
        return [value for branch in entry[BRANCHES] for value in landmarks(branch)]
    return entry.get("choices") or ([entry["upper"]] if "upper" in entry else [])


def convert_freely(key: str, value: Any) -> Any:
    """The conversion for a key that no config declares."""
    with at("", key):
        return plain(value, exact=True)


def parse_space(
    mapping: Any, convert: Convert = convert_freely, rename: Callable[[str], str] = str
) -> SpaceSpec:
    """The space that `mapping` describes, with its choices passed through `convert`."""
    with at("", "search space"):
        if not isinstance(mapping, Mapping):
            raise refusal(mapping, "a mapping of keys to their ranges or choices")
        plain(mapping)  # bounds the depth of what follows
    dimensions: dict[str, Dimension] = {}
    places: dict[str, str] = {}
    rules: dict[str, tuple[str, Any]] = {}  # what names other keys, and is read once all are known
    for written, spec, place in space_entries(mapping):
        key = rename(written)
        if key in places:
            raise error_at(place, f"duplicate key '{key}' in the space. Keep one.")
        places[key] = place
        limits.SEARCHED_KEYS.require(len(places), place)
        with at(place, key):
            kind = _field(spec, "type", _TYPES)
            if kind == BRANCHES:
                _require_fields(spec, ("type", BRANCHES))
            if kind == FORBIDDEN and key != FORBIDDEN:
                raise ConfigError(HOW_TO_FORBID)
        with at(place):
            if kind in _VALUES and "when" in spec:
                kind, spec = BRANCHES, {BRANCHES: [spec]}
            if kind in _VALUES:
                dimensions[key] = _dimension(key, kind, spec, convert)
                continue
            if kind == BRANCHES:
                dimensions[key] = _branches(key, structure(spec[BRANCHES]), convert)
            rules[key] = kind, spec
    return _with_rules(dimensions, rules, places, convert)


def _with_rules(
    dimensions: dict[str, Dimension],
    rules: dict[str, tuple[str, Any]],
    places: dict[str, str],
    convert: Convert,
) -> SpaceSpec:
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
