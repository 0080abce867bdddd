"""The kinds of value that keys take: how each is converted, and which values are in range."""

import math
import numbers
import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedhpo import limits, register
from fedhpo.config.paths import require_path
from fedhpo.config.places import at, place_of
from fedhpo.config.yaml_text import TRUTH, Bare, interpret
from fedhpo.errors import ConfigError, did_you_mean

# PyYAML leaves these as text, so they arrive as such in dicts that it loaded.
_EXPONENT = re.compile(r"[-+]?[0-9]++\.?[0-9]*+[eE][-+]?[0-9]{1,2}")


def refusal(value: Any, wanted: str) -> ConfigError:
    """The error for a value that is not what is `wanted`."""
    shown = str(value) if isinstance(value, str) else value
    shown = dict(shown) if isinstance(shown, dict) else shown
    if isinstance(shown, int):  # Python refuses to print thousands of digits
        limits.INTEGER_BITS.require(shown.bit_length(), "")
    return ConfigError(f"must be {wanted}, not {reprlib.repr(shown)}.")


def structure(value: Any) -> Any:
    """`value`, with text that spells a list or a mapping parsed and arrays made lists."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(")):
        return interpret(Bare(value))
    if isinstance(value, tuple | range):
        return list(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def plain(value: Any, depth: int = 0, *, exact: bool = False) -> Any:
    """A copy of `value` as JSON data, for keys that declare no type.

    Text such as '1e-3' becomes a number, unless it is to be `exact`.
    """
    limits.NESTING.require(depth, "")
    value = interpret(value)
    if isinstance(value, str | os.PathLike):
        text = str(os.fspath(value))
        return float(text) if not exact and _EXPONENT.fullmatch(text) else text
    value = structure(value)
    if isinstance(value, Mapping):
        return {str(key): _plain_member(value, key, depth + 1, exact) for key in value}
    if isinstance(value, list):
        return [plain(item, depth + 1, exact=exact) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise refusal(value, "a finite number")
    if value is None or isinstance(value, bool | int | float):
        return value
    raise refusal(value, "a number, text, true or false, a list or a mapping")


def _plain_member(mapping: Mapping[Any, Any], key: Any, depth: int, exact: bool) -> Any:
    with at(place_of(mapping, key), str(key) if depth < 4 else ""):
        return plain(mapping[key], depth, exact=exact)


class Kind:
    """Any JSON data. The other kinds narrow that."""

    def convert(self, value: Any) -> Any:
        """`value` in this kind's type; a `ConfigError` if it has none."""
        return plain(value)

    def check(self, value: Any) -> Any:
        """A converted `value` in its usual spelling; a `ConfigError` if it is out of range."""
        return value

    def with_member(self, held: Any, name: str, value: Any) -> Any:
        """The mapping `held` after an override such as `data.splitter_args.alpha`."""
        return {**(held or {}), **self.convert({name: value})}


class Flag(Kind):
    """True or false, which may be written as yes, no, on or off."""

    def convert(self, value: Any) -> bool:
        found = TRUTH.get(value.strip().lower()) if isinstance(value, str) else structure(value)
        if not isinstance(found, bool):
            raise refusal(value, "true or false")
        return found


@dataclass(frozen=True)
class Switch(Flag):
    """A flag that turns a registered search method on.

    A method with a `policy` runs beside the scheduler, and any other replaces the scheduler.

    Args:
        method: The name under which the method is registered.
    """

    method: str


@dataclass(frozen=True)
class Number(Kind):
    """A finite number, as a float.

    Args:
        low: The lower bound.
        high: The upper bound.
        open_low: Whether `low` itself is refused.
        open_high: Whether `high` itself is refused.
        off: One more value that is allowed, which stands for 'not set'.
    """

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    off: float | None = None

    def convert(self, value: Any) -> Any:
        try:
            if not isinstance(structure(value), bool | list) and math.isfinite(float(value)):
                return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise refusal(value, "a finite number")

    def check(self, value: Any) -> Any:
        too_low = value <= self.low if self.open_low else value < self.low
        too_high = value >= self.high if self.open_high else value > self.high
        if (too_low or too_high) and value != self.off:
            wanted = f"{'above' if self.open_low else 'at least'} {self.low:g}"
            if self.high < math.inf:
                wanted += f" and {'below' if self.open_high else 'at most'} {self.high:g}"
            raise refusal(value, wanted if self.off is None else f"{wanted}, or {self.off:g}")
        return value


POSITIVE, SHARE = Number(0, open_low=True), Number(0, 1, open_low=True)


class Whole(Number):
    """A whole number, as an int.

    It takes the arguments of `Number`: `low`, `high`, `open_low`, `open_high` and `off`.
    """

    def convert(self, value: Any) -> int:
        try:
            number = super().convert(value)
        except ConfigError:
            raise refusal(value, "a whole number") from None
        if not number.is_integer():
            raise refusal(value, "a whole number")
        # A float would lose the last digits of a large seed.
        exact = isinstance(value, numbers.Integral) or str(value).isdecimal()
        try:
            return int(value if exact else number)
        except ValueError:  # thousands of leading zeros
            raise refusal(value, "a whole number") from None


class Count(Whole):
    """A whole number from `low` up to a limit, which so holds in spaces and schedules too."""

    def __init__(self, low: int, limit: limits.Limit) -> None:
        super().__init__(low)
        self.limit = limit

    def check(self, value: Any) -> Any:
        self.limit.require(value, "")
        return super().check(value)


class Text(Kind):
    """Text. A number is taken as it was written."""

    def convert(self, value: Any) -> str:
        if isinstance(value, Bare) and value.startswith(("'", '"')):
            return str(interpret(value))
        if isinstance(value, Bare) and value in ("null", "~"):
            raise refusal(None, "text ('' for none)")
        if isinstance(value, str | os.PathLike):
            return str(os.fspath(value))
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            return str(value)
        raise refusal(value, "text")


class FilePath(Text):
    """The path of a file or a folder."""

    def convert(self, value: Any) -> str:
        path = super().convert(value)
        require_path(path)
        return path


class OutputPath(FilePath):
    """A path to write to, in which `~` stands for a home folder."""

    def check(self, value: str) -> str:
        if os.path.expanduser(value).startswith("~"):
            raise ConfigError(f"'{value}' names an unknown user's home. For a file, start with ./")
        return value


class OneOf(Text):
    """One of some texts, in any letter case.

    Args:
        *names: The texts, spelt as the config is to hold them.
    """

    def __init__(self, *names: str) -> None:
        self.names = names

    def check(self, value: str) -> str:
        for name in self.names:
            if name.lower() == value.lower():
                return name
        error = refusal(value, f"one of {', '.join(self.names)}")
        raise ConfigError(f"{error}{did_you_mean(value, self.names)}")


@dataclass(frozen=True)
class Registered(Text):
    """A name in one of the registries, which is given by its name in `fedhpo.register`."""

    registry: str
    optional: bool = False

    def check(self, value: str) -> str:
        if self.optional and not value:
            return value
        return getattr(register, self.registry).spelling(value)


@dataclass(frozen=True)
class ListOf(Kind):
    """A list. A single value stands for a list of one.

    Args:
        item: The kind of its values.
    """

    item: Kind

    def convert(self, value: Any) -> list[Any]:
        items = structure(value)
        if items is None or isinstance(items, Mapping):
            raise refusal(value, "a list")
        if not isinstance(items, list):
            items = [] if items == "" else [items]
        return [self.item.convert(item) for item in items]

    def check(self, value: list[Any]) -> list[Any]:
        return [self.item.check(item) for item in value]


class Arguments(Kind):
    """Keyword arguments: a mapping, or FederatedScope's list of one mapping."""

    def convert(self, value: Any) -> dict[str, Any]:
        found = plain(structure(value))
        if isinstance(found, list) and len(found) <= 1:
            found = found[0] if found else {}
        if not isinstance(found, dict):
            raise refusal(value, "a mapping such as {alpha: 0.5}")
        return found


class PathOrMapping(Kind):
    """A search space: the path of its file, or the mapping itself."""

    def convert(self, value: Any) -> Any:
        found = structure(value)
        if isinstance(found, Mapping):
            return plain(found, exact=True) or ""
        if isinstance(found, str | os.PathLike):
            return FilePath().convert(found)
        raise refusal(value, "the path of a YAML file, or a mapping")


class Arms(PathOrMapping):
    """Choices among client keys: `arm0`, `arm1`, ... or a list of values for each key.

    They may be in a file, as a space may. A schedule that changes them starts the course's
    policy afresh.
    """


def kind_of(default: Any) -> Kind:
    """The kind of a key that is declared by its default alone, as a plugin's keys are."""
    if isinstance(default, bool):
        return Flag()
    if isinstance(default, int):
        return Whole()
    if isinstance(default, float):
        return Number()
    if isinstance(default, str):
        return Text()
    if isinstance(default, list | tuple):
        alike = len({type(item) for item in default}) == 1
        return ListOf(kind_of(default[0]) if alike else Kind())
    return Kind()


@dataclass(frozen=True)
class Role:
    """What a key may do; see `declare`. The defaults suit a key of which nothing is known."""

    varies: str = "course"
    affects: str = "data"
    needs: str = ""


@dataclass(frozen=True)
class Key:
    """The declaration of one key. Without a role, it has its section's."""

    default: Any
    help: str
    kind: Kind
    role: Role | None = None
