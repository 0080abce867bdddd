"""Turn files, mappings and overrides into entries: a value and its place for each dotted key."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fedhpo import limits
from fedhpo.config import federatedscope
from fedhpo.config.kinds import plain, refusal, structure
from fedhpo.config.places import Located, at, error_at, place_of
from fedhpo.config.tree import Node, meta
from fedhpo.config.yaml_text import Bare
from fedhpo.errors import ConfigError

OVERRIDE = "override"


class Entry(NamedTuple):
    value: Any
    place: str | None  # None for a default or derived value of another config


Entries = dict[str, Entry]


def _is_section(cfg: Node, key: str) -> bool:
    node: Any = cfg
    for name in key.split("."):
        if not isinstance(node, Node):
            return False
        if name not in node:
            has_moved = key == "optimizer" and federatedscope.newer_name(cfg, key) != key
            return has_moved or federatedscope.is_section(key)
        node = node[name]
    return isinstance(node, Node)


def require_depth(key: str, place: str) -> None:
    """Each dot of a key is a level of nesting."""
    if (depth := key.count(".")) > limits.NESTING.most:
        with at(place):
            limits.NESTING.require(depth, f"{key:.40}...")


def _walk(
    cfg: Node, mapping: Mapping[Any, Any], prefix: str, outer: str
) -> Iterator[tuple[str, Entry]]:
    for name, value in mapping.items():
        key, place = f"{prefix}{name}", place_of(mapping, name, outer)
        require_depth(key, place)
        if _is_section(cfg, key):
            with at(place, key):
                section = structure(value)
                if not isinstance(section, Mapping):
                    raise refusal(value, "a section of 'key: value' lines")
            yield from _walk(cfg, section, f"{key}.", place)
        elif isinstance(mapping, Node) and not isinstance(value, Node):
            yield key, Entry(value, meta(mapping).places.get(name))
        else:
            with at(place, key):
                values = federatedscope.spelled_out(cfg, key, value)
            yield from ((name, Entry(each, place)) for name, each in values.items())


def entries_of(cfg: Node, mapping: Mapping[Any, Any], place: str = "") -> Entries:
    """The entries of a mapping whose keys are nested like the sections of `cfg`, or dotted."""
    entries: Entries = {}
    spelled: dict[str, str] = {}
    for name, entry in _walk(cfg, mapping, "", place):
        key = federatedscope.ALIASES.get(name) or federatedscope.newer_name(cfg, name)
        first = entries.get(key)
        if first and entry.place is None:
            continue
        if first and first.place is not None:
            agree = spelled[key] != name and plain(first.value) == plain(entry.value)
            if not agree:
                where = f", first given at {first.place}" if first.place else ""
                alias = f" ('{spelled[key]}' is the same key)" if spelled[key] != name else ""
                raise error_at(entry.place, f"duplicate key '{name}'{where}{alias}. Keep one.")
        entries[key], spelled[key] = entry, name
        limits.CONFIG_KEYS.require(len(entries), entry.place or "")
    return entries


def read_overrides(overrides: Any) -> list[Located]:
    """One mapping for each override: `KEY, VALUE` pairs, `KEY=VALUE` strings or a mapping."""
    if isinstance(overrides, Mapping):
        pairs = list(overrides.items())
    else:
        pairs = list(_pairs([overrides] if isinstance(overrides, str) else overrides or ()))
    mappings = []
    for key, value in pairs:
        mapping = Located()
        mapping[str(key)] = Bare(value) if isinstance(value, str) else value
        mapping.places[str(key)] = OVERRIDE
        mappings.append(mapping)
    return mappings


def _pairs(items: Any) -> Iterator[tuple[str, Any]]:
    items, missing = iter(items), object()
    for item in items:
        if isinstance(item, tuple | list) and len(item) == 2:
            yield item[0], item[1]
        elif not isinstance(item, str):
            raise ConfigError(f"overrides are KEY VALUE or KEY=VALUE, and {item!r} is not a key.")
        elif "=" in item:
            key, _, text = item.partition("=")
            yield key.strip(), text
        elif (value := next(items, missing)) is missing:
            raise ConfigError(f"the override '{item}' has no value. Write KEY VALUE or KEY=VALUE.")
        else:
            yield item, value


def combine(cfg: Node, mappings: list[Any]) -> Entries:
    """The entries of all `mappings`, where a later one replaces an earlier one's."""
    entries: Entries = {}
    for mapping in mappings:
        later = entries_of(cfg, mapping)
        if "hpo.metric" in later and "hpo.metric" in entries and "hpo.larger_better" in entries:
            # That direction came with the earlier metric, and says nothing about this one.
            entries["hpo.larger_better"] = Entry(entries["hpo.larger_better"].value, None)
        for key, entry in later.items():
            entries.pop(key, None)
            entries[key] = entry
    return entries
