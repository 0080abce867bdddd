"""Read YAML as people save it, within fixed limits, and write YAML that reads back the same."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fedhpo import limits
from fedhpo.config.paths import require_path
from fedhpo.config.places import Located, at, error_at
from fedhpo.errors import ConfigError

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULL = ("null", "Null", "NULL", "~", "None")
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,99}(_[0-9]{3}){0,99})")
_FLOAT = re.compile(r"[-+]?([0-9]++\.[0-9]*+|\.[0-9]++|[0-9]++(?=[eE]))([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_CHARACTERS_A_VALUE = 100  # a long text costs as much as many values, wherever an alias puts it
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}


class Bare(str):
    """Text written without quotes. The key that receives it decides what it means."""


def interpret(value: Any) -> Any:
    """What bare text means where no key says so; any other value as it is."""
    if not isinstance(value, Bare):
        return value
    text = value.strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"[{text[1:-1]}]"
    if text.startswith(("[", "{", "'", '"')):
        return parse_yaml(text, "")
    if text in _NULL:
        return None
    if _INT.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return TRUTH.get(text.lower(), str(value))


class _Builder:
    """Builds values from parser events, since loaders keep neither lines nor spellings."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events, self.source = events, source
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = self.aliased = 0

    def place(self, event: Any) -> str:
        return f"{self.source}, line {event.start_mark.line + 1}" if self.source else ""

    def require(self, limit: limits.Limit, count: int, event: Any) -> None:
        if count > limit.most:  # asked for every value, so the place is made only when needed
            with at(self.place(event)):
                limit.require(count, "")

    def value(self, event: Any, depth: int = 0) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        self.require(limits.NESTING, depth, event)
        if event.tag and event.tag not in _TAGS:
            raise error_at(
                self.place(event), f"the tag '{event.tag}' is not allowed. Write a plain value."
            )
        before = self.values
        self.values += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.values += len(event.value) // _CHARACTERS_A_VALUE
            is_text = event.tag.endswith(":str") if event.tag else event.style
            value = event.value if is_text else Bare(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.filled(item, depth, "a list entry") for item in self.members()]
        else:
            value = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - before)
        return value

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise error_at(
                self.place(event),
                f"the alias '*{event.anchor}' has no complete anchor above it. "
                "If it is meant as text, put it in quotes.",
            )
        value, size = self.anchors[event.anchor]
        self.values += size
        self.aliased += size
        self.require(limits.ALIASED_VALUES, self.aliased, event)
        return value

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def filled(self, event: Any, depth: int, subject: str) -> Any:
        value = self.value(event, depth + 1)
        if isinstance(value, Bare) and not value:
            raise error_at(self.place(event), f"{subject} is empty. Give it a value, or remove it.")
        return value

    def mapping(self, depth: int) -> Located:
        mapping, lines = Located(), dict[str, int]()
        bases: list[Any] = []
        for event in self.members():
            key, place = self.value(event, depth + 1), self.place(event)
            if not isinstance(key, str):
                raise error_at(place, "a key must be a name, not a list or a mapping.")
            if key in lines:
                raise error_at(
                    place, f"duplicate key '{key}', first given on line {lines[key]}. Keep one."
                )
            lines[key] = event.start_mark.line + 1
            value = self.filled(next(self.events), depth, f"'{key}'")
            if key == "<<":
                bases = value if isinstance(value, list) else [value]
                if not all(isinstance(base, Located) for base in bases):
                    raise error_at(place, "'<<' takes a mapping or a list of mappings.")
            else:
                mapping[str(key)], mapping.places[str(key)] = value, place
        for base in bases:
            for key in base:
                if key not in mapping:
                    mapping[key], mapping.places[key] = base[key], base.places[key]
        return mapping


def parse_yaml(text: str, source: str) -> Any:
    """The one document in `text`, with unquoted scalars left `Bare`; None if there is none."""
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder, document = _Builder(events, source), None
    try:
        for event in events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = builder.value(event)
            if isinstance(value, Bare) and not value:  # an empty document, unlike ''
                continue
            if document is not None:
                raise error_at(builder.place(event), "a second document. Remove the '---'.")
            document = value
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        place = f"{source}, line {mark.line + 1}" if source and mark else source
        context = f" ({error.context} on line {start.line + 1})" if source and start else ""
        raise error_at(
            place,
            f"not valid YAML: {error.problem}{context}. "
            "Check brackets, quotes and the indentation, which takes spaces and no tabs.",
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise error_at(source, "not valid YAML: it holds characters that are not text.") from None
    return document


def _decode(raw: bytes, source: str) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    # Text that is not valid UTF-8 is, in practice, what Windows saves in western locales.
    for attempt in [encoding, *(["cp1252"] if encoding == "utf-8-sig" else [])]:
        with suppress(UnicodeDecodeError):
            return raw.decode(attempt)
    raise error_at(source, "not UTF-8, UTF-16 or Windows-1252 text. Save the file as UTF-8.")


def _parse_as_saved(text: str, source: str) -> Any:
    """Where a parse fails, look for the blanks that editors and web pages put in."""
    try:
        return parse_yaml(text, source)
    except ConfigError as error:
        odd = re.search(r"^ *+[\t\xa0]++[^\s#]|^[^#\n]*:\xa0", text, re.MULTILINE)
        if odd is None or "not valid YAML" not in str(error):
            raise
        line = text.count("\n", 0, odd.start()) + 1
        blank = "no-break space" if "\xa0" in odd[0] else "tab"
        raise error_at(
            f"{source}, line {line}", f"not valid YAML: a {blank}. Use spaces."
        ) from None


def read_mapping(path: Path) -> Located:
    """The mapping in a YAML file."""
    source = str(path)
    require_path(path)
    try:
        with path.open("rb") as file:
            raw = file.read(limits.YAML_BYTES.most + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{source}: cannot be read ({cause}). Give a YAML file's path.") from None
    limits.YAML_BYTES.require(len(raw), f"{source}: larger than {limits.YAML_BYTES.most >> 20} MiB")
    document = _parse_as_saved(_decode(raw, source), source)
    if document is None:
        return Located()
    if not isinstance(document, Located):
        raise error_at(source, "must hold a mapping: lines of the form 'key: value'.")
    return document


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    misread = text.startswith("(") or text in _NULL or text.lower() in TRUTH
    misread = misread or any(kind.fullmatch(text) for kind in (_INT, _FLOAT, _NOT_FINITE))
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "'" if misread else None)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(data: Any, **options: Any) -> str:
    """YAML for plain data. Keys keep their order, on which a search space's draws depend."""
    return yaml.dump(data, Dumper=_Dumper, **{"sort_keys": False, **options})
