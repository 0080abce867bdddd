"""Put values into a config, converted to the types that its keys declare."""

import difflib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedhpo.config import federatedscope
from fedhpo.config.defaults import add_sections
from fedhpo.config.entries import Entries, combine, read_overrides
from fedhpo.config.kinds import Arguments, Kind, ListOf, PathOrMapping, Text, refusal
from fedhpo.config.node import CN, copy_value
from fedhpo.config.paths import absolute_input, find_input
from fedhpo.config.places import at, place_of
from fedhpo.config.plugins import load_plugins
from fedhpo.config.yaml_text import read_mapping
from fedhpo.errors import ConfigError

SPACE_KEYS = ("hpo.ss", "hpo.fts.ss", "hpo.pfedhpo.ss", "hpo.fedex.ss")
INPUT_KEYS = ("data.file_path", "data.root", "federate.restore_from")
# Arguments of torch's optimisers that look like a misspelling of a declared key, and are not.
_LOOK_ALIKES = ("momentum_decay", "decoupled_weight_decay")


def slot(cfg: CN, key: str) -> tuple[CN, str] | None:
    """The node and the name at which the value of a dotted key is kept, if `cfg` takes the key."""
    *path, name = key.split(".")
    node = cfg
    for part in path:
        child = node.get(part)
        if not isinstance(child, CN):
            return None
        node = child
    if name in node:
        return None if isinstance(node[name], CN) else (node, name)
    if not node.is_new_allowed() or not name:
        return None
    is_optimiser = path[-1:] == ["optimizer"] and name not in _LOOK_ALIKES
    if is_optimiser and difflib.get_close_matches(name, node._keys, 1, 0.8):
        return None
    return node, name


def kind_at(cfg: CN, key: str) -> Kind | None:
    """The kind of value that a dotted key takes; None if `cfg` does not take the key."""
    if found := slot(cfg, key):
        return found[0]._kind(found[1])
    if key.startswith("clients."):  # then a name, which may hold dots, and that client's key
        parts = key.split(".")
        inner = (".".join(parts[start:]) for start in range(2, len(parts)))
        return next((kind_at(cfg, rest) for rest in inner if slot(cfg, rest)), None)
    outer = slot(cfg, key.rpartition(".")[0])
    return Kind() if outer and isinstance(outer[0]._kind(outer[1]), Arguments) else None


def checked_value(cfg: CN, key: str, value: Any) -> Any:
    """`value` as `key` would hold it, if it is of the key's type and in its range."""
    kind = kind_at(cfg, key)
    if kind is None:
        raise cfg._unknown(key)
    with at("", key):
        return kind.check(kind.convert(value))


def set_params(cfg: CN, params: Mapping[str, Any], check: bool) -> None:
    """Set dotted keys, by the shortest way: this runs for every trial."""
    for key, value in params.items():
        found = slot(cfg, federatedscope.ALIASES.get(key, key))
        if found is None:
            if kind_at(cfg, key):
                _set_inside(cfg, key, value, "")
            elif not cfg.get("hpo", {}).get("trainable"):
                raise cfg._unknown(key)
            continue
        node, name = found
        try:
            node._set(name, node._kind(name).convert(value), "")
        except ConfigError as error:
            raise ConfigError(f"{key}: {error}") from None
        if check:
            node._check_value(key, name)


def _set_inside(cfg: CN, key: str, value: Any, place: str | None) -> bool:
    """Set one member of a free-form mapping, such as `data.splitter_args.alpha`."""
    parts = key.split(".")
    for end in range(1, len(parts)):
        outer, inner = ".".join(parts[:end]), ".".join(parts[end:])
        found = slot(cfg, outer)
        if found is None:
            continue
        node, name = found
        if name not in node and node.is_new_allowed():
            node[name] = CN(new_allowed=True)
            assign(cfg, key, value, place)
            return True
        kind, held = node._kind(name), node[name]
        if outer == "clients":
            from fedhpo.config.sections.changes import with_client_entry

            node._set(name, with_client_entry(held, inner, value), place)
            return True
        if isinstance(kind, PathOrMapping) and held and isinstance(held, str):
            held = read_mapping(Path(absolute_input(held, cfg._folder)))
        if isinstance(kind, Arguments | PathOrMapping) or isinstance(held, dict):
            with at(place, key):
                node._set(name, kind.convert({**(held or {}), inner: value}), place)
            return True
    return False


def assign(cfg: CN, key: str, value: Any, place: str | None) -> bool:
    """Set one key. False if it is a harmless key of FederatedScope's, which is not kept."""
    with at(place):
        found = slot(cfg, key)
        if found:
            node, name = found
            with at(place, key):
                node._set(name, node._kind(name).convert(value), place)
            return True
        if _set_inside(cfg, key, value, place):
            return True
        if federatedscope.accepts(key, value):
            return False
        if isinstance(value, Mapping) and value:
            # With the rest of its path, a misspelt section gets the better suggestion.
            name = next(iter(value))
            if key.count(".") < 4:
                assign(cfg, f"{key}.{name}", value[name], place)
        raise cfg._unknown(key)


def apply(cfg: CN, entries: Entries) -> None:
    """Set all entries, and name those that are passed over in one notice."""
    passed_over = []
    for key, (value, place) in entries.items():
        if cfg.key_is_renamed(key):
            cfg.raise_key_rename_error(key)
        if not cfg.key_is_deprecated(key) and not assign(cfg, key, value, place):
            passed_over.append(key)
    if passed_over:
        names = ", ".join(passed_over)
        cfg._say(logging.INFO, f"These FederatedScope keys have no effect here: {names}.")


def load_named_plugins(mappings: list[Any], folder: Path | None) -> list[str]:
    """Load the installed plugins, and those of the last mapping that has the key `plugins`."""
    last: Any = next((mapping for mapping in reversed(mappings) if "plugins" in mapping), {})
    with at(place_of(last, "plugins"), "plugins"):
        return load_plugins(ListOf(Text()).convert(last.get("plugins", [])), folder)


def adopt(cfg: CN, other: CN) -> None:
    """Give `cfg` the checks of `other`, and the sections that were added to `other` by hand."""
    for name, value in other.items():
        if isinstance(value, CN) and isinstance(cfg.get(name), CN):
            for check in value._checks:
                cfg[name].register_cfg_check_fun(check)
        elif isinstance(value, CN) and name not in cfg and other._sections:
            cfg[name] = value._copy(copy_value, frozen=False)
    # A section may make its checks anew for each config, and they must not run twice.
    for check in other._checks:
        if not (check in other._section_checks and set(other._sections) <= set(cfg._sections)):
            cfg.register_cfg_check_fun(check)


@contextmanager
def _all_or_nothing(cfg: CN) -> Iterator[None]:
    cfg._require_mutable()
    values, state = cfg.clone(), dict(cfg.__dict__)
    try:
        yield
    except Exception:
        dict.clear(cfg)
        dict.update(cfg, values)
        cfg.__dict__.clear()
        cfg.__dict__.update(state)
        raise


def _merge(cfg: CN, mappings: list[Any], check: bool, folder: Path | None = None) -> None:
    with _all_or_nothing(cfg):
        plugins = []
        if cfg._sections:  # a section alone, or a node built by hand, takes no plugins
            plugins = load_named_plugins(mappings, folder)
            add_sections(cfg)
        if mappings and isinstance(mappings[0], CN):
            adopt(cfg, mappings[0])
        entries = combine(cfg, mappings)
        apply(cfg, entries)
        if plugins:
            cfg["plugins"] = plugins
        if folder:
            cfg.__dict__["_folder"] = folder
            for key in (*INPUT_KEYS, *SPACE_KEYS):
                if key in entries and (found := slot(cfg, key)):
                    node, name = found
                    is_path = node[name] and isinstance(node[name], str)
                    if is_path and (path := find_input(node[name], folder)):
                        node[name] = str(path)
        cfg.assert_cfg(check)


def merge_file(cfg: CN, path: Path, check: bool) -> None:
    _merge(cfg, [read_mapping(path)], check, path.absolute().parent)


def merge_list(cfg: CN, overrides: Any, check: bool) -> None:
    _merge(cfg, read_overrides(overrides), check)


def merge_other(cfg: CN, other: Any, check: bool) -> None:
    if not isinstance(other, Mapping):
        raise ConfigError(f"The config to merge {refusal(other, 'a CN or a mapping')}")
    _merge(cfg, [other], check)
