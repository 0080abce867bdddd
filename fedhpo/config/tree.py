"""A config as a tree of nodes, and what each node knows beside its values.

These are functions, since every method of a node is public and hides a key of that name.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yacs.config import CfgNode

from fedhpo.config.federatedscope import ALIASES, method_advice, value_hint
from fedhpo.config.kinds import Key, Kind, Role
from fedhpo.config.places import error_at
from fedhpo.errors import ConfigError, did_you_mean, logger

Check = Callable[[Any], object]


class Node(CfgNode):
    """The base of `CN`, for the code that `CN` is written in."""


class Meta(NamedTuple):
    """Copies of a node share this, so it is replaced and never changed in place."""

    keys: Mapping[str, Key] = {}
    places: Mapping[str, str] = {}  # for keys that the user set; '' if not in a file
    role: Role | None = None  # of the keys below that have none
    checks: tuple[Check, ...] = ()
    later: frozenset[str] = frozenset()  # built-in names that a plugin can take over
    taken: Mapping[str, Any] = {}  # the built-in defaults of those that it has
    extending: bool = False  # while a plugin's function declares its keys
    # The rest is for the root alone.
    section_checks: tuple[Check, ...] = ()  # those of `checks` that came with `sections`
    sections: tuple[str, ...] = ()
    kinds: Mapping[str, Kind] = {}  # of the switches and the spaces, by dotted key
    said: frozenset[str] = frozenset()
    quiet: bool = False
    folder: Path | None = None
    files: tuple[Path, ...] = ()  # that the config was read from


_PLAIN, _UNDECLARED = Meta(), Role()


def meta(node: Node) -> Meta:
    return node.__dict__.get("_meta", _PLAIN)


def set_meta(node: Node, **changes: Any) -> None:
    node.__dict__["_meta"] = meta(node)._replace(**changes)


def copy_value(value: Any) -> Any:
    """A deep copy of a value or a node as plain data."""
    if isinstance(value, dict):
        return {key: copy_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copy_value(item) for item in value]
    return value


def nodes(root: Node) -> list[Node]:
    """`root` and all sections below it."""
    found = [root]
    for node in found:
        found += [value for value in node.values() if isinstance(value, Node)]
    return found


def leaves(node: Node, prefix: str = "") -> Iterator[tuple[str, Node, str]]:
    """Each dotted key, with its node and its name there."""
    for name, value in list(node.items()):
        if isinstance(value, Node):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", node, name


def value_at(node: Any, key: str, built_in: bool = False) -> Any:
    """The value or the section at a dotted key; a KeyError if there is none.

    With `built_in`, a name that has been taken over gives the built-in default.
    """
    for name in ALIASES.get(key, key).split("."):
        if built_in and isinstance(node, Node) and name in meta(node).taken:
            node = meta(node).taken[name]
        elif isinstance(node, dict):
            node = node[name]
        else:
            raise KeyError(key)
    return node


def keys_of_kind(cfg: Node, wanted: type[Kind]) -> dict[str, Any]:
    """The switches or the spaces that `cfg` has, with their kinds."""
    return {key: kind for key, kind in meta(cfg).kinds.items() if isinstance(kind, wanted)}


def kind_in(node: Node, name: str) -> Kind:
    key = meta(node).keys.get(name)
    return key.kind if key else Kind()


def role_at(node: Any, key: str) -> Role:
    """The role of a dotted key: its own, or else that of the nearest section that has one."""
    role = _UNDECLARED
    for name in ALIASES.get(key, key).split("."):
        if not isinstance(node, Node):
            break
        about, node = meta(node), node.get(name)
        role = (name in about.keys and about.keys[name].role) or about.role or role
    return role


def set_leaf(node: Node, name: str, value: Any, place: str | None) -> None:
    """Set a converted value. `place` is None for one that the user did not give."""
    node[name] = value
    places = dict(meta(node).places)
    if place is None:
        places.pop(name, None)
    else:
        places[name] = place
    set_meta(node, places=places)


def check_leaf(key: str, node: Node, name: str, convert: bool = False) -> None:
    """Hold a value against its key's range."""
    kind, value = kind_in(node, name), node[name]
    try:
        node[name] = kind.check(kind.convert(value) if convert else value)
    except ConfigError as error:
        cause = method_advice(key, value) or f"{error}{value_hint(key, value)}"
        raise error_at(meta(node).places.get(name), f"{key}: {cause}") from None


def require_mutable(node: Node) -> None:
    if node.is_frozen():
        raise AttributeError("The config is frozen (immutable). Call defrost() to change it.")


def unknown_key(cfg: Node, key: str) -> ConfigError:
    """The error for a key that `cfg` lacks, with the nearest that it has."""
    known = [leaf for leaf, _, _ in leaves(cfg)]
    if inner := next((leaf for leaf in known if leaf.startswith(f"{key}.")), None):
        return ConfigError(f"'{key}' is a section. Name one of its keys, such as '{inner}'.")
    if key.split(".")[:2] == ["hpo", "forbidden"]:
        return ConfigError(f"unknown key '{key}'. It belongs in the space, as hpo.ss.forbidden.")
    # A key in the wrong section is nearer to itself than any spelling is.
    moved = [leaf for leaf in known if leaf.endswith(f".{key.rpartition('.')[2]}")]
    sections = {leaf.rpartition(".")[0] for leaf in known}
    hint = did_you_mean(key, moved) or did_you_mean(key, [*known, *sorted(sections)])
    if not hint and moved:
        hint = f" Did you mean '{moved[0]}'?"
    return ConfigError(f"unknown key '{key}'.{hint or ' `fedhpo options` lists the keys.'}")


def say(cfg: Node, level: int, message: str) -> None:
    """Log a message once for this config and its copies."""
    if not meta(cfg).quiet and message not in meta(cfg).said:
        set_meta(cfg, said=meta(cfg).said | {message})
        logger.log(level, message)
