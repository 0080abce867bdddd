"""Put values into a config, converted to the types that its keys declare."""

import difflib
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fedhpo.config import federatedscope, takeover, tree
from fedhpo.config.entries import Entries, combine
from fedhpo.config.kinds import Arguments, Kind, ListOf, PathOrMapping, Text
from fedhpo.config.paths import absolute_input, find_input
from fedhpo.config.places import at, place_of
from fedhpo.config.plugins import load_plugins
from fedhpo.config.tree import Node, kind_in, leaves, meta, set_leaf, set_meta, unknown_key
from fedhpo.config.yaml_text import read_mapping
from fedhpo.errors import ConfigError
from fedhpo.register import CONFIGS

INPUT_KEYS = ("data.file_path", "data.edges_path", "data.root", "federate.restore_from")
# Arguments of torch's optimisers that look like a misspelling of a declared key, and are not.
_LOOK_ALIKES = ("betas", "momentum_decay", "decoupled_weight_decay")


def slot(cfg: Node, key: str) -> tuple[Node, str] | None:
    """The node and the name at which the value of a dotted key is kept, if `cfg` takes the key."""
    *path, name = key.split(".")
    node = cfg
    for part in path:
        child = node.get(part)
        if not isinstance(child, Node):
            return None
        node = child
    if name in node:
        return None if isinstance(node[name], Node) else (node, name)
    if not node.is_new_allowed() or not name:
        return None
    is_optimiser = path[-1:] == ["optimizer"] and name not in _LOOK_ALIKES
    if is_optimiser and difflib.get_close_matches(name, meta(node).keys, 1, 0.8):
        return None
    return node, name


def kind_at(cfg: Node, key: str) -> Kind | None:
    """The kind of value that a dotted key takes; None if `cfg` does not take the key."""
    if found := slot(cfg, key):
        return kind_in(*found)
    if key.startswith("clients."):  # then a name, which may hold dots, and that client's key
        parts = key.split(".")
        inner = (".".join(parts[start:]) for start in range(2, len(parts)))
        return next((kind_at(cfg, rest) for rest in inner if slot(cfg, rest)), None)
    outer = slot(cfg, key.rpartition(".")[0])
    return Kind() if outer and isinstance(kind_in(*outer), Arguments) else None


def checked_value(cfg: Node, key: str, value: Any) -> Any:
    """`value` as `key` would hold it, if it is of the key's type and in its range."""
    kind = kind_at(cfg, key)
    if kind is None:
        raise unknown_key(cfg, key)
    with at("", key):
        try:
            return kind.check(kind.convert(value))
        except ConfigError:
            if advice := federatedscope.method_advice(key, value):
                raise ConfigError(advice) from None
            raise


def set_params(cfg: Node, params: Mapping[str, Any], check: bool) -> None:
    """Set dotted keys, by the shortest way: this runs for every trial."""
    for key, value in params.items():
        found = slot(cfg, federatedscope.ALIASES.get(key, key))
        if found is None:
            if kind_at(cfg, key):
                _set_inside(cfg, key, value, "")
            elif not cfg.get("hpo", {}).get("trainable"):
                raise unknown_key(cfg, key)
            continue
        node, name = found
        try:
            set_leaf(node, name, kind_in(node, name).convert(value), "")
        except ConfigError as error:
            raise ConfigError(f"{key}: {error}") from None
        if check:
            tree.check_leaf(key, node, name)


def _set_inside(cfg: Node, key: str, value: Any, place: str | None) -> bool:
    """Set one member of a free-form mapping, such as `data.splitter_args.alpha`."""
    parts = key.split(".")
    for end in range(1, len(parts)):
        outer, inner = ".".join(parts[:end]), ".".join(parts[end:])
        found = slot(cfg, outer)
        if found is None:
            continue
        node, name = found
        if name not in node and node.is_new_allowed():
            node[name] = type(node)(new_allowed=True)
            assign(cfg, key, value, place)
            return True
        kind, held = kind_in(node, name), node[name]
        if isinstance(kind, PathOrMapping) and held and isinstance(held, str):
            held = kind.convert(read_mapping(Path(absolute_input(held, meta(cfg).folder))))
        if isinstance(kind, Arguments | PathOrMapping) or isinstance(held, dict):
            with at(place, key):
                set_leaf(node, name, kind.with_member(held, inner, value), place)
            return True
    return False


def assign(cfg: Node, key: str, value: Any, place: str | None) -> bool:
    """Set one key. False if it is a harmless key of FederatedScope's, which is not kept."""
    with at(place):
        found = slot(cfg, key)
        if found:
            node, name = found
            with at(place, key):
                set_leaf(node, name, kind_in(node, name).convert(value), place)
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
        raise unknown_key(cfg, key)


def apply(cfg: Node, entries: Entries) -> None:
    """Set all entries, and name those that are passed over in one notice."""
    passed_over = []
    for key, (value, place) in entries.items():
        if cfg.key_is_renamed(key):
            cfg.raise_key_rename_error(key)
        if not cfg.key_is_deprecated(key) and not assign(cfg, key, value, place):
            passed_over.append(key)
    if passed_over:
        names = ", ".join(passed_over)
        tree.say(cfg, logging.INFO, f"These FederatedScope keys have no effect here: {names}.")


def load_named_plugins(mappings: list[Any], folder: Path | None) -> list[str]:
    """Load the installed plugins, and those of the last mapping that has the key `plugins`."""
    last: Any = next((mapping for mapping in reversed(mappings) if "plugins" in mapping), {})
    with at(place_of(last, "plugins"), "plugins"):
        return load_plugins(ListOf(Text()).convert(last.get("plugins", [])), folder)


def _add_section(cfg: Node, name: str, rules: AbstractContextManager[None]) -> None:
    set_meta(cfg, sections=(*meta(cfg).sections, name))
    before = {key for key, node, leaf in leaves(cfg) if leaf in meta(node).places}
    count = len(meta(cfg).checks)
    with rules:
        CONFIGS[name](cfg)
    set_meta(cfg, section_checks=meta(cfg).section_checks + meta(cfg).checks[count:])
    # What a section assigns is a default, not a choice of the user's.
    for key, node, leaf in leaves(cfg):
        if leaf in meta(node).places and key not in before:
            set_leaf(node, leaf, tree.copy_value(node[leaf]), None)


def add_built_in_sections(cfg: Node) -> None:
    """Give an empty node the keys that fedhpo itself declares."""
    for name in CONFIGS.names()[: len(CONFIGS.built_in)]:
        _add_section(cfg, name, nullcontext())
    takeover.mark_later(cfg)


def add_sections(cfg: Node) -> None:
    """Extend `cfg` by the registered sections that it lacks."""
    if not meta(cfg).sections:
        add_built_in_sections(cfg)
    for name in CONFIGS.names():
        if name not in meta(cfg).sections:
            _add_section(cfg, name, takeover.extending(cfg))


def adopt(cfg: Node, other: Node) -> None:
    """Give `cfg` the checks of `other`, and the sections that were added to `other` by hand."""
    for name, value in other.items():
        if isinstance(value, Node) and name in meta(other).taken and name in meta(cfg).later:
            takeover.take_over(cfg, name)
        if isinstance(value, Node) and isinstance(cfg.get(name), Node):
            for check in meta(value).checks:
                cfg[name].register_cfg_check_fun(check)
        elif isinstance(value, Node) and name not in cfg and meta(other).sections:
            cfg[name] = value.clone()
            cfg[name].defrost()
    # A section may make its checks anew for each config, and they must not run twice.
    has_sections = set(meta(other).sections) <= set(meta(cfg).sections)
    for check in meta(other).checks:
        if not (has_sections and check in meta(other).section_checks):
            cfg.register_cfg_check_fun(check)


@contextmanager
def _all_or_nothing(cfg: Node) -> Iterator[None]:
    tree.require_mutable(cfg)
    values, state = cfg.clone(), dict(cfg.__dict__)
    try:
        yield
    except Exception:
        dict.clear(cfg)
        dict.update(cfg, values)
        cfg.__dict__.clear()
        cfg.__dict__.update(state)
        raise


def merge(cfg: Node, mappings: list[Any], check: bool, folder: Path | None = None) -> None:
    """Take the values of `mappings`, whose paths start from `folder`; or on an error, none."""
    with _all_or_nothing(cfg):
        plugins = []
        # A plugin that changes defaults works on a config that is not whole yet.
        is_whole = not meta(cfg).extending
        if meta(cfg).sections and is_whole:  # a section alone, or a bare node, takes no plugins
            plugins = load_named_plugins(mappings, folder)
            add_sections(cfg)
        if mappings and isinstance(mappings[0], Node):
            adopt(cfg, mappings[0])
        entries = combine(cfg, mappings)
        apply(cfg, entries)
        if plugins:
            cfg["plugins"] = plugins
        if folder:
            set_meta(cfg, folder=folder)
            for key in (*INPUT_KEYS, *tree.keys_of_kind(cfg, PathOrMapping)):
                if key in entries and not takeover.is_taken(cfg, key) and (found := slot(cfg, key)):
                    node, name = found
                    is_path = node[name] and isinstance(node[name], str)
                    if is_path and (path := find_input(node[name], folder)):
                        node[name] = str(path)
        cfg.assert_cfg(check and is_whole)
