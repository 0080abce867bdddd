"""`CN`, the config node."""

import copy
import logging
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from fedhpo.config.federatedscope import ALIASES, graph_hint
from fedhpo.config.kinds import Key, Kind, kind_of
from fedhpo.config.places import error_at
from fedhpo.config.plugins import load_plugins
from fedhpo.config.yaml_text import dump_yaml
from fedhpo.errors import ConfigError, did_you_mean

logger = logging.getLogger("fedhpo")

Check = Callable[["CN"], object]


def copy_value(value: Any) -> Any:
    """A deep copy of a value or a node as plain data."""
    if isinstance(value, dict):
        return {key: copy_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copy_value(item) for item in value]
    return value


class CN(CfgNode):
    """A yacs node whose values are converted by type and checked by registered functions."""

    # Copies share these, so each is replaced and never changed in place.
    _keys: Mapping[str, Key] = {}
    _places: Mapping[str, str] = {}  # for keys that the user set; '' if not in a file
    _checks: tuple[Check, ...] = ()
    _section_checks: tuple[Check, ...] = ()  # those of `_checks` that came with `_sections`
    _sections: tuple[str, ...] = ()
    _said: frozenset[str] = frozenset()
    _quiet = False
    _folder: Path | None = None

    def __init__(
        self,
        init_dict: Mapping[str, Any] | None = None,
        key_list: list[str] | None = None,
        new_allowed: bool = False,
    ) -> None:
        super().__init__(None, key_list, new_allowed)
        for name, value in (init_dict or {}).items():
            setattr(self, str(name), CN(value) if type(value) is dict else copy.deepcopy(value))

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            hint = "" if name.startswith("_") else did_you_mean(name, self)
            raise AttributeError(f"The config has no key '{name}'.{hint}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_mutable()
        if name not in self and hasattr(CN, name):
            logger.warning(
                f"The config key '{name}' has the name of a member of CN, so `.{name}` does not "
                f"give its value. Rename the key, or read it as ['{name}']."
            )
        if isinstance(value, dict) and name not in self._keys:
            if isinstance(value, CN):
                # Copying and freezing know a section by its exact type.
                value = value if type(value) is CN else value.clone()
            else:
                is_open = value.is_new_allowed() if isinstance(value, CfgNode) else not value
                value = CN(value, new_allowed=is_open)
            self[name] = value
            return
        value = _native(value)
        if name not in self._keys:
            self._declare(name, Key(copy_value(value), "", kind_of(value)))
        self._set(name, copy_value(value) if isinstance(value, CN) else value, "")

    def __deepcopy__(self, memo: dict[int, Any]) -> "CN":
        return self.clone()

    def __copy__(self) -> "CN":
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        # Checks may be closures, or live in a plugin that the receiver has yet to load.
        import cloudpickle

        plugins = list(self.get("plugins", ())) if self._sections else None
        return _unpickle, (cloudpickle.dumps((dict(self), self.__dict__)), plugins, self._folder)

    def register_cfg_check_fun(self, fn: Check) -> None:
        """Add `fn(cfg)` to the checks. It raises ConfigError for a config that is not valid."""
        if not callable(fn):
            raise ConfigError(f"A check is a function of the config, and {fn!r} is not.")
        if fn not in self._checks:
            self.__dict__["_checks"] = (*self._checks, fn)

    def assert_cfg(self, check_cfg: bool = True) -> None:
        """Convert and check every value, then run the check functions."""
        if not check_cfg:
            return
        frozen = self.is_frozen()
        self._immutable(False)
        try:
            for key, node, name in self._leaves():
                node._check_value(key, name, convert=True)
            self._run_checks()
        finally:
            self._immutable(frozen)

    def merge_from_file(self, cfg_filename: str | os.PathLike[str], check_cfg: bool = True) -> None:
        """Take the values of a YAML file."""
        _merging().merge_file(self, Path(os.path.expanduser(cfg_filename)), check_cfg)

    def merge_from_list(self, cfg_list: Any, check_cfg: bool = True) -> None:
        """Take the values of a list of `KEY, VALUE` pairs and `KEY=VALUE` strings."""
        _merging().merge_list(self, cfg_list, check_cfg)

    def merge_from_other_cfg(self, cfg_other: Mapping[str, Any], check_cfg: bool = True) -> None:
        """Take the values and the checks of another config."""
        _merging().merge_other(self, cfg_other, check_cfg)

    def with_params(self, params: Mapping[str, Any], *, check: bool = True) -> "CN":
        """A frozen copy with other values for some dotted keys, converted and checked.

        The rest of the config is taken as checked. Keys that only `hpo.trainable` knows are
        passed over.
        """
        cfg = self._copy(_share, frozen=False)
        cfg.__dict__["_quiet"] = True
        _merging().set_params(cfg, params, check)
        if check:
            cfg._run_checks()
        del cfg.__dict__["_quiet"]
        cfg.freeze()
        return cfg

    def clone(self) -> "CN":
        """An independent copy, with the checks."""
        return self._copy(copy_value, self.is_frozen())

    def defrost(self) -> None:
        """Allow changes."""
        if self.is_frozen():
            # `with_params` shares mappings with its source, which a change must not reach.
            for _, node, name in self._leaves():
                node[name] = copy_value(node[name])
        super().defrost()

    def lookup(self, key: str) -> Any:
        """The value, or the section, at a dotted key."""
        value: Any = self
        for name in ALIASES.get(key, key).split("."):
            if not isinstance(value, dict) or name not in value:
                raise self._unknown(key)
            value = value[name]
        return value

    def to_dict(self) -> dict[str, Any]:
        """The values as nested JSON data."""
        return copy_value(self)

    def flat(self) -> dict[str, Any]:
        """The values by dotted key. Spaces, `clients` and other free-form values stay whole."""
        return {key: copy_value(node[name]) for key, node, name in self._leaves()}

    def dump(self, **kwargs: Any) -> str:
        """The values as YAML."""
        return dump_yaml(self.to_dict(), **kwargs)

    def source_folder(self) -> Path | None:
        """The folder of the file that this config was read from, if it was."""
        return self._folder

    def register_deprecated_key(self, key: str) -> None:
        """Have merges pass over `key`, with a warning."""
        self.__dict__[CfgNode.DEPRECATED_KEYS] = {*self.__dict__[CfgNode.DEPRECATED_KEYS]}
        super().register_deprecated_key(key)

    def register_renamed_key(self, old_name: str, new_name: str, message: Any = None) -> None:
        """Have merges refuse `old_name`, and point to `new_name`."""
        self.__dict__[CfgNode.RENAMED_KEYS] = {**self.__dict__[CfgNode.RENAMED_KEYS]}
        super().register_renamed_key(old_name, new_name, message)

    def _immutable(self, is_immutable: bool) -> None:
        self.__dict__[CfgNode.IMMUTABLE] = is_immutable
        for value in self.values():
            if type(value) is CN:
                value._immutable(is_immutable)

    def _require_mutable(self) -> None:
        if self.is_frozen():
            raise AttributeError("The config is frozen (immutable). Call defrost() to change it.")

    def _copy(self, copy_leaf: Callable[[Any], Any], frozen: bool) -> "CN":
        node = dict.__new__(CN)
        dict.update(node, self)
        node.__dict__.update(self.__dict__)
        node.__dict__[CfgNode.IMMUTABLE] = frozen
        for name, value in self.items():
            kind = type(value)
            if kind is CN:
                node[name] = value._copy(copy_leaf, frozen)
            elif kind is list or kind is dict:
                node[name] = copy_leaf(value)
        return node

    def _declare(self, name: str, key: Key) -> None:
        self.__dict__["_keys"] = {**self._keys, name: key}
        self[name] = copy_value(key.default)

    def _kind(self, name: str) -> Kind:
        return self._keys[name].kind if name in self._keys else Kind()

    def _set(self, name: str, value: Any, place: str | None) -> None:
        """Set a converted value. `place` is None for one that the user did not give."""
        self[name] = value
        places = self.__dict__["_places"] = dict(self._places)
        if place is None:
            places.pop(name, None)
        else:
            places[name] = place

    def _leaves(self, prefix: str = "") -> Iterator[tuple[str, "CN", str]]:
        for name, value in list(self.items()):
            if isinstance(value, CN):
                yield from value._leaves(f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", self, name

    def _check_value(self, key: str, name: str, convert: bool = False) -> None:
        kind, value = self._kind(name), self[name]
        try:
            self[name] = kind.check(kind.convert(value) if convert else value)
        except ConfigError as error:
            message = f"{key}: {error}{graph_hint(key, value)}"
            raise error_at(self._places.get(name), message) from None

    def _run_checks(self) -> None:
        for check in self._checks:
            try:
                check(self)
            except ConfigError:
                raise
            except (AssertionError, ValueError) as error:
                # Checks written for FederatedScope refuse a config in these ways.
                name = getattr(check, "__name__", repr(check))
                raise ConfigError(str(error) or f"The check '{name}' failed.") from error
        for value in self.values():
            if type(value) is CN:
                value._run_checks()

    def _unknown(self, key: str) -> ConfigError:
        known = [leaf for leaf, _, _ in self._leaves()]
        if inner := next((leaf for leaf in known if leaf.startswith(f"{key}.")), None):
            return ConfigError(f"'{key}' is a section. Name one of its keys, such as '{inner}'.")
        # A key in the wrong section is nearer to itself than any spelling is.
        moved = [leaf for leaf in known if leaf.endswith(f".{key.rpartition('.')[2]}")]
        sections = {leaf.rpartition(".")[0] for leaf in known}
        hint = did_you_mean(key, moved) or did_you_mean(key, [*known, *sorted(sections)])
        if not hint and moved:
            hint = f" Did you mean '{moved[0]}'?"
        return ConfigError(f"unknown key '{key}'.{hint or ' `fedhpo options` lists the keys.'}")

    def _say(self, level: int, message: str) -> None:
        """Log a message once for this config and its copies."""
        if not self._quiet and message not in self._said:
            self.__dict__["_said"] = self._said | {message}
            logger.log(level, message)


def _native(value: Any) -> Any:
    """A path or a NumPy value as the plain value that a dump can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def _share(value: Any) -> Any:
    """Lists are copied since a check may add to them; mappings can be large and are only read."""
    return value[:] if type(value) is list else value


def _merging() -> Any:
    # Merging is written in terms of CN, so it cannot be imported before CN exists.
    from fedhpo.config import merging

    return merging


def _unpickle(contents: bytes, plugins: list[str] | None, folder: Path | None) -> CN:
    if plugins is not None:
        load_plugins(plugins, folder)
    values, state = pickle.loads(contents)
    node = dict.__new__(CN)
    dict.update(node, values)
    node.__dict__.update(state)
    return node
