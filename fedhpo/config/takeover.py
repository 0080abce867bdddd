"""Keys that a plugin has under a name which a later release has built in.

A plugin may give its keys any free name, and a release must not take that from it. So a plugin
that assigns a key or a section which 0.1.0 did not have takes it over. The tree then holds the
plugin's value, which is merged, searched and stored as any other. Only fedhpo's own code, where it
reads that name, gets the built-in default, and so the built-in feature stays off.

Who reads is told by the calling module. One config is handed back and forth between built-in code
and users' functions, so two views of it would have to be swapped at each of those calls.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from fedhpo.config.tree import (
    Node,
    copy_value,
    leaves,
    meta,
    nodes,
    set_meta,
    unknown_key,
    value_at,
)
from fedhpo.errors import ConfigError
from fedhpo.register import FIRST_KEYS

# These move values without knowing what they mean, so they see the tree as users do.
_PLUMBING = frozenset(
    f"fedhpo.config.{name}"
    for name in ("declaring", "defaults", "entries", "merging", "node", "takeover", "tree")
)


def is_of_first_release(prefix: str, name: str) -> bool:
    """Whether 0.1.0 had the key or the section `name` in the section `prefix`, such as 'hpo.'."""
    return name in FIRST_KEYS.get(prefix, ()) or f"{prefix}{name}." in FIRST_KEYS


def mark_later(node: Node, prefix: str = "") -> None:
    """Note which of the built-in keys of `node` can be taken over."""
    later = (name for name in node if not is_of_first_release(prefix, name))
    set_meta(node, later=frozenset(later))
    for name, value in node.items():
        if isinstance(value, Node):
            mark_later(value, f"{prefix}{name}.")


def is_read_by_built_in() -> bool:
    """Whether the function that asks was called by fedhpo's own code."""
    module = sys._getframe(2).f_globals.get("__name__", "")  # noqa: SLF001
    return module.startswith("fedhpo.") and module not in _PLUMBING


def is_built_in(thing: object) -> bool:
    """Whether a class or a function is fedhpo's own."""
    return str(getattr(thing, "__module__", "")).startswith("fedhpo.")


def value_for(cfg: Node, key: str, built_in: bool) -> Any:
    """The value at a dotted key for `built_in` code, or a plugin's. Failing that, the other's."""
    for view in (built_in, not built_in):
        try:
            return value_at(cfg, key, view)
        except KeyError:
            pass
    raise unknown_key(cfg, key)


class _Overlay(Node):
    """A node with names that were taken over. Others do without these slower methods."""

    def __getitem__(self, name: str) -> Any:
        if name in meta(self).taken and is_read_by_built_in():
            return meta(self).taken[name]
        return super().__getitem__(name)

    def __getattr__(self, name: str) -> Any:
        if name in meta(self).taken and is_read_by_built_in():
            return meta(self).taken[name]
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[str]:
        # Without this, `dict(node)` would read past `__getitem__`.
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        if name in meta(self).taken and is_read_by_built_in():
            return meta(self).taken[name]
        return super().get(name, default)


@cache
def overlaid(kind: type[Any]) -> type[Any]:
    """The class for a node of the class `kind` once one of its names is taken over."""
    return kind if issubclass(kind, _Overlay) else type(kind.__name__, (_Overlay, kind), {})


def take_over(node: Node, name: str) -> None:
    """Remove the built-in key or section `name` from `node`, but for built-in code."""
    about, default = meta(node), node.pop(name)
    if isinstance(default, Node):
        default = default.clone()
        for _, section, leaf in leaves(default):
            if declared := meta(section).keys.get(leaf):
                section[leaf] = copy_value(declared.default)
        for section in nodes(default):
            set_meta(section, places={})
        default.freeze()
    else:
        default = copy_value(about.keys[name].default)
    set_meta(
        node,
        taken={**about.taken, name: default},
        later=about.later - {name},
        keys={other: key for other, key in about.keys.items() if other != name},
        places={other: place for other, place in about.places.items() if other != name},
    )
    kind: Any = type(node)
    object.__setattr__(node, "__class__", overlaid(kind))


def _sections(node: Node, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """`node` and the built-in sections below it, each with the start of its dotted keys."""
    yield prefix, node
    for name, value in node.items():
        if isinstance(value, Node) and (
            name in meta(node).later or is_of_first_release(prefix, name)
        ):
            yield from _sections(value, f"{prefix}{name}.")


def taken_keys(cfg: Node) -> list[str]:
    """The dotted keys and sections that have been taken over."""
    return [prefix + name for prefix, node in _sections(cfg) for name in meta(node).taken]


def is_taken(cfg: Node, key: str) -> bool:
    """Whether the built-in dotted `key` has been taken over, alone or with its section."""
    node: Any = cfg
    for name in key.split("."):
        if not isinstance(node, Node):
            break
        if name in meta(node).taken:
            return True
        node = node.get(name)
    return False


def hidden_defaults(cfg: Node) -> dict[str, Any]:
    """The built-in default of each dotted key that has been taken over."""
    found: dict[str, Any] = {}
    for prefix, node in _sections(cfg):
        for name, default in meta(node).taken.items():
            if isinstance(default, Node):
                found |= {f"{prefix}{name}.{key}": value for key, value in default.flat().items()}
            else:
                found[prefix + name] = default
    return found


def built_in_params(cfg: Node, params: Mapping[str, Any]) -> dict[str, Any]:
    """Values that fedhpo itself would set, without those that would land on a plugin's keys."""
    hidden = hidden_defaults(cfg)
    for key in params.keys() & hidden:
        if params[key] != hidden[key]:
            raise ConfigError(f"This needs the built-in key {key}. Rename the plugin's own.")
    return {key: value for key, value in params.items() if key not in hidden}


def plugin_keys(cfg: Node) -> list[str]:
    """The dotted keys and sections that are not built in. A later release may want their names."""
    return [
        prefix + name
        for prefix, node in _sections(cfg)
        for name in node
        if name not in meta(node).later and not is_of_first_release(prefix, name)
    ]


def later_keys(cfg: Node) -> dict[str, tuple[Node, str]]:
    """The node and the name of each built-in key and section that came after 0.1.0."""
    return {
        prefix + name: (node, name)
        for prefix, node in _sections(cfg)
        for name in node
        if name in meta(node).later
    }


@contextmanager
def extending(cfg: Node) -> Iterator[None]:
    """While a plugin's function adds its keys, an assignment takes a later name over."""
    before = {key: (node, meta(node), node[name]) for key, (node, name) in later_keys(cfg).items()}
    for node in nodes(cfg):
        set_meta(node, extending=True)
    yield
    # A name may also have been set as an item, or have gone with a section that was made anew.
    sections = dict(_sections(cfg))
    for key, (old, about, built_in) in before.items():
        name = key.rpartition(".")[2]
        if key.removesuffix(name) not in sections or is_taken(cfg, key):
            continue
        node = sections[key.removesuffix(name)]
        own = node.get(name, ...)
        is_declared = meta(node).keys.get(name) is not about.keys.get(name)
        is_kept = own is built_in if isinstance(built_in, Node) else own == built_in
        if node is old and (is_kept or is_declared or name in meta(node).places):
            continue
        node[name] = built_in
        keys = {name: about.keys[name]} if name in about.keys else {}
        set_meta(node, later=meta(node).later | {name}, keys={**meta(node).keys, **keys})
        if own is not ...:
            take_over(node, name)
            setattr(node, name, own)
    for node in nodes(cfg):
        set_meta(node, extending=False)


def release(cfg: Node, keys: Iterable[str]) -> None:
    """Leave to a trainable those of its `keys` that have been built in, unless they are set."""
    later = later_keys(cfg)
    for node, name in (later[key] for key in keys if key in later):
        if not isinstance(node[name], Node) and name not in meta(node).places:
            take_over(node, name)
