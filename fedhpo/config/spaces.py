"""Parse and validate the mapping that describes a search space: its keys and their values."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fedhpo import limits
from fedhpo.config.entries import require_depth
from fedhpo.config.federatedscope import ALIASES
from fedhpo.config.kinds import Flag, Number, OneOf, Whole, plain, refusal, structure
from fedhpo.config.places import at, error_at, place_of
from fedhpo.config.space_rules import (
    COMPARISONS,
    HOW_TO_BRANCH,
    HOW_TO_FORBID,
    JUNCTIONS,
    Convert,
    read_field,
    require_fields,
    with_rules,
)
from fedhpo.config.space_spec import (
    BRANCHES,
    FORBIDDEN,
    Dimension,
    SpaceSpec,
    as_written,
    distinct,
    is_number,
)
from fedhpo.errors import ConfigError

_VALUES = ("float", "int", "cate")
_TYPES = OneOf(*_VALUES, BRANCHES, FORBIDDEN, *COMPARISONS, *JUNCTIONS)
_FINEST = 1e-12  # step, as a share of the larger end: floats still tell its values apart


def _range(kind: str, spec: Mapping[str, Any]) -> Dimension:
    require_fields(spec, ("type", "lower", "upper"), "log", "step", "q", "when")
    number = Whole(-1e15, 1e15) if kind == "int" else Number(-1e300, 1e300)
    lower, upper = read_field(spec, "lower", number), read_field(spec, "upper", number)
    log = read_field(spec, "log", Flag(), False)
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
    return _stepped(dimension, read_field(spec, names[0], number)) if names else dimension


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
        require_fields(spec, ("type", "choices"), "when")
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
        kinds = [read_field(spec, "type", OneOf(*_VALUES)) for spec in listed]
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
            kind = read_field(spec, "type", _TYPES)
            if kind == BRANCHES:
                require_fields(spec, ("type", BRANCHES))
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
    return with_rules(dimensions, rules, places, convert)
