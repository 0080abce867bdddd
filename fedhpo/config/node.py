"""`CN`, the config node."""

import copy
import functools
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from fedhpo.config import merging, takeover, tree
from fedhpo.config.entries import read_overrides
from fedhpo.config.kinds import Key, Role, kind_of, refusal
from fedhpo.config.old_pickles import Unpickler, upgraded
from fedhpo.config.plugins import load_plugins
from fedhpo.config.tree import Check, Node, copy_value, leaves, meta, set_meta
from fedhpo.config.yaml_text import dump_yaml, read_mapping
from fedhpo.errors import ConfigError, did_you_mean, logger


class _KeyOrMethod:
    """`freeze` is a method of yacs, and a key of the model's section, where it serves as both."""

    def __get__(self, node: Any, owner: type) -> Any:
        if node is None:
            return CfgNode.freeze
        method, value = functools.partial(CfgNode.freeze, node), dict.get(node, "freeze")
        if takeover.is_read_by_built_in():
            value = meta(node).taken.get("freeze", value)
        return _CallableList(value, method) if isinstance(value, list) else method


class _CallableList(list[Any]):
    def __init__(self, items: list[Any], method: Callable[[], None]) -> None:
        super().__init__(items)
        self._method = method

    def __call__(self) -> None:
        self._method()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class CN(Node):
    """A yacs node whose values are converted by type and checked by registered functions.

    A key is read and set as an attribute or an item. `freeze()` forbids changes, and `defrost()`
    allows them again. In the section `model`, `freeze` is also a key, and serves as both.

    Args:
        init_dict: Its keys, with values that also declare their types. A dict becomes a section.
        key_list: As in yacs: the names of the sections above it. fedhpo does not use them.
        new_allowed: Whether a merge may add keys that it does not have.

    Examples:
        >>> cfg = fedhpo.CN({"optimizer": {"lr": 0.1, "steps": 1}})
        >>> cfg.merge_from_list(["optimizer.lr", "1e-2"])
        >>> cfg.optimizer.lr
        0.01
        >>> cfg.with_params({"optimizer.steps": 4}).flat()
        {'optimizer.lr': 0.01, 'optimizer.steps': 4}
    """

    freeze = _KeyOrMethod()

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
        tree.require_mutable(self)
        if _takes_over(self, name, value):
            takeover.take_over(self, name)
        keys = meta(self).keys
        is_parts = name == "freeze" and isinstance(value, list)
        if name not in self and hasattr(CN, name) and not is_parts:
            logger.warning(
                f"The config key '{name}' has the name of a member of CN, so `.{name}` does not "
                f"give its value. Rename the key, or read it as ['{name}']."
            )
        if isinstance(value, dict) and name not in keys:
            if isinstance(value, CN):
                value = value if type(value) is CN else value.clone()
            else:
                is_open = value.is_new_allowed() if isinstance(value, CfgNode) else not value
                value = CN(value, new_allowed=is_open)
            if isinstance(old := self.get(name), CN):  # its keys keep their roles
                set_meta(value, role=meta(old).role, keys={**meta(value).keys, **meta(old).keys})
            self[name] = value
            return
        value = native(value)
        if name not in keys:
            set_meta(self, keys={**keys, name: Key(copy_value(value), "", kind_of(value))})
        tree.set_leaf(self, name, copy_value(value) if isinstance(value, CN) else value, "")

    def __deepcopy__(self, memo: dict[int, Any]) -> "CN":
        return self.clone()

    def __copy__(self) -> "CN":
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        # Checks may be closures, or live in a plugin that the receiver has yet to load.
        import cloudpickle

        plugins = list(self.get("plugins", ())) if meta(self).sections else None
        contents = cloudpickle.dumps((dict(self), self.__dict__))
        return _unpickle, (contents, plugins, self.source_folder())

    def register_cfg_check_fun(self, fn: Check) -> None:
        """Add a check, which stays with the config when that is cloned, merged or pickled.

        Args:
            fn: It is given this node, and raises `ConfigError` to refuse it.
        """
        if not callable(fn):
            raise ConfigError(f"A check is a function of the config, and {fn!r} is not.")
        if fn not in meta(self).checks:
            set_meta(self, checks=(*meta(self).checks, fn))

    def assert_cfg(self, check_cfg: bool = True) -> None:
        """Convert and check every value, then run the checks.

        Args:
            check_cfg: If false, nothing is done.
        """
        if not check_cfg:
            return
        frozen = self.is_frozen()
        self._immutable(False)
        try:
            for leaf in leaves(self):
                tree.check_leaf(*leaf, convert=True)
            _run_checks(self)
        finally:
            self._immutable(frozen)

    def merge_from_file(self, cfg_filename: str | os.PathLike[str], check_cfg: bool = True) -> None:
        """Take the values of a YAML file. A refused merge changes nothing.

        Args:
            cfg_filename: Its path.
            check_cfg: Whether to check the result now, or leave that to `assert_cfg`.
        """
        path = Path(os.path.expanduser(cfg_filename))
        merging.merge(self, [read_mapping(path)], check_cfg, path.absolute().parent)

    def merge_from_list(self, cfg_list: Any, check_cfg: bool = True) -> None:
        """Take the values of a list of overrides. A refused merge changes nothing.

        Args:
            cfg_list: `KEY, VALUE` pairs and `KEY=VALUE` strings.
            check_cfg: Whether to check the result now, or leave that to `assert_cfg`.
        """
        merging.merge(self, read_overrides(cfg_list), check_cfg)

    def merge_from_other_cfg(self, cfg_other: Mapping[str, Any], check_cfg: bool = True) -> None:
        """Take the values and the checks of another config. A refused merge changes nothing.

        Args:
            cfg_other: A `CN` or a mapping.
            check_cfg: Whether to check the result now, or leave that to `assert_cfg`.
        """
        if not isinstance(cfg_other, Mapping):
            raise ConfigError(f"The config to merge {refusal(cfg_other, 'a CN or a mapping')}")
        merging.merge(self, [cfg_other], check_cfg)

    def with_params(self, params: Mapping[str, Any], *, check: bool = True) -> "CN":
        """A frozen copy with other values for some dotted keys, converted and checked.

        The rest of the config is taken as checked. Keys that only `hpo.trainable` knows are
        passed over.

        Args:
            params: The new values, by dotted key.
            check: Whether to check them and run the check functions, or only to convert them.

        Returns:
            The copy.
        """
        cfg = _copy(self, _share, frozen=False)
        set_meta(cfg, quiet=True)
        merging.set_params(cfg, params, check)
        if check:
            _run_checks(cfg)
        set_meta(cfg, quiet=False)
        cfg.freeze()
        return cfg

    def clone(self) -> "CN":
        """An independent copy, with the checks."""
        return _copy(self, copy_value, self.is_frozen())

    def defrost(self) -> None:
        """Allow changes."""
        if self.is_frozen():
            # `with_params` shares mappings with its source, which a change must not reach.
            for _, node, name in leaves(self):
                node[name] = copy_value(node[name])
        super().defrost()

    def lookup(self, key: str) -> Any:
        """The value, or the section, at a key.

        Args:
            key: A dotted key, such as `train.optimizer.lr`. An unknown one is a `ConfigError`.
        """
        return takeover.value_for(self, key, takeover.is_read_by_built_in())

    def role_of(self, key: str) -> Role:
        """How a key was declared.

        Args:
            key: A dotted key.

        Returns:
            A value with the attributes `varies`, `affects` and `needs`, as in `declare`.
        """
        return tree.role_at(self, key)

    def place_of(self, key: str) -> str | None:
        """Where the user set a key, for an error's message.

        Args:
            key: A dotted key.

        Returns:
            A file with its line, `'override'`, or `''` if it was set in code; `None` if it was not.
        """
        found = merging.slot(self, key)
        return found and meta(found[0]).places.get(found[1])

    def to_dict(self) -> dict[str, Any]:
        """The values as nested JSON data."""
        return copy_value(self)

    def flat(self) -> dict[str, Any]:
        """The values by dotted key. Spaces, `clients` and other free-form values stay whole."""
        return {key: copy_value(node[name]) for key, node, name in leaves(self)}

    def dump(self, **kwargs: Any) -> str:
        """The values as YAML, which reads back the same.

        Args:
            **kwargs: Passed to `yaml.dump`.
        """
        return dump_yaml(self.to_dict(), **kwargs)

    def source_folder(self) -> Path | None:
        """The folder of the file that this config was read from, if it was."""
        return meta(self).folder

    def register_deprecated_key(self, key: str) -> None:
        """Have merges pass over a key, with a warning.

        Args:
            key: A dotted key.
        """
        self.__dict__[CfgNode.DEPRECATED_KEYS] = {*self.__dict__[CfgNode.DEPRECATED_KEYS]}
        super().register_deprecated_key(key)

    def register_renamed_key(self, old_name: str, new_name: str, message: Any = None) -> None:
        """Have merges refuse a key, with an error that gives its new name.

        Args:
            old_name: The dotted key to refuse.
            new_name: The one to use.
            message: More text for the error.
        """
        self.__dict__[CfgNode.RENAMED_KEYS] = {**self.__dict__[CfgNode.RENAMED_KEYS]}
        super().register_renamed_key(old_name, new_name, message)

    def _immutable(self, is_immutable: bool) -> None:
        for node in tree.nodes(self):
            node.__dict__[CfgNode.IMMUTABLE] = is_immutable


def _takes_over(node: CN, name: str, value: Any) -> bool:
    """Whether an assignment makes a built-in name the user's own.

    Beside a plugin's keys, 0.1.0 let a program put sections of its own at the top of a config.
    """
    about = meta(node)
    if name not in about.later:
        return False
    if about.extending:
        return True
    is_copy = isinstance(value, CN) and any(key.help for key in meta(value).keys.values())
    return bool(about.sections) and not is_copy


def _blank(about: tree.Meta) -> CN:
    return dict.__new__(takeover.overlaid(CN) if about.taken else CN)


def _copy(source: CN, copy_leaf: Callable[[Any], Any], frozen: bool) -> CN:
    node = _blank(meta(source))
    dict.update(node, source)
    node.__dict__.update(source.__dict__)
    node.__dict__[CfgNode.IMMUTABLE] = frozen
    for name, value in source.items():
        kind = type(value)
        if kind is list or kind is dict:
            node[name] = copy_leaf(value)
        elif isinstance(value, CN):
            node[name] = _copy(value, copy_leaf, frozen)
    return node


def _run_checks(cfg: CN) -> None:
    for node in tree.nodes(cfg):
        for check in meta(node).checks:
            try:
                check(node)
            except ConfigError:
                raise
            except (AssertionError, ValueError) as error:
                # Checks written for FederatedScope refuse a config in these ways.
                name = getattr(check, "__name__", repr(check))
                raise ConfigError(str(error) or f"The check '{name}' failed.") from error


def native(value: Any) -> Any:
    """A path or a NumPy value as the plain value that a dump can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def _share(value: Any) -> Any:
    """Lists are copied since a check may add to them; mappings can be large and are only read."""
    return value[:] if type(value) is list else value


def _unpickle(contents: bytes, plugins: list[str] | None, folder: Path | None) -> Node:
    if plugins is not None:
        load_plugins(plugins, folder)
    values, state = Unpickler(io.BytesIO(contents)).load()
    node = _blank(state.get("_meta", tree.Meta()))
    dict.update(node, values)
    # 0.1.0 kept each field of `Meta` as an attribute.
    old = {name: state.pop(f"_{name}") for name in tree.Meta._fields if f"_{name}" in state}
    node.__dict__.update(state)
    set_meta(node, **old)
    return upgraded(node) if "sections" in old else node
