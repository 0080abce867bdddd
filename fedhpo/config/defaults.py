"""The default config: what the registered sections declare."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fedhpo.config.kinds import Key, Kind, kind_of
from fedhpo.config.node import CN, copy_value
from fedhpo.register import CONFIGS

Sections = tuple[tuple[str, Callable[..., Any]], ...]


def declarer(cfg: CN, prefix: str = "") -> Callable[..., None]:
    """A function `(key, default, help, kind=None)` that declares keys of `cfg` below `prefix`."""

    def declare(key: str, default: Any, help: str, kind: Kind | None = None) -> None:
        *path, name = f"{prefix}.{key}".strip(".").split(".")
        node = cfg
        for part in path:
            node = node.setdefault(part, CN())
        node._declare(name, Key(default, help, kind or kind_of(default)))

    return declare


def _registered() -> Sections:
    return tuple((name, CONFIGS[name]) for name in CONFIGS.names())


def add_sections(cfg: CN, sections: Sections | None = None) -> None:
    """Extend `cfg` by the registered sections that it lacks."""
    for name, extend in _registered() if sections is None else sections:
        if name not in cfg._sections:
            cfg.__dict__["_sections"] = (*cfg._sections, name)
            before = {key for key, node, leaf in cfg._leaves() if leaf in node._places}
            count = len(cfg._checks)
            extend(cfg)
            cfg.__dict__["_section_checks"] = cfg._section_checks + cfg._checks[count:]
            # What a section assigns is a default, not a choice of the user's.
            for key, node, leaf in cfg._leaves():
                if leaf in node._places and key not in before:
                    node._set(leaf, copy_value(node[leaf]), None)


@lru_cache(maxsize=1)
def _build(sections: Sections) -> CN:
    cfg = CN()
    add_sections(cfg, sections)
    cfg.freeze()
    return cfg


def frozen_defaults() -> CN:
    """The defaults of all sections registered so far, to be read only."""
    return _build(_registered())


def new_config() -> CN:
    """A config that holds the defaults and can be changed."""
    return frozen_defaults()._copy(copy_value, frozen=False)


def describe_keys() -> list[tuple[str, Any, str]]:
    """Every key with its default and its line of help."""
    return [
        (key, copy_value(node[name]), node._keys[name].help if name in node._keys else "")
        for key, node, name in frozen_defaults()._leaves()
    ]


class _GlobalConfig(CN):
    """The defaults. Reading them first takes in the sections registered since the last read."""

    _seen: Sections = ()

    def _catch_up(self) -> None:
        seen, sections = self._seen, _registered()
        if sections == seen:
            return
        if sections[: len(seen)] == seen and seen:
            cfg = CN._copy(self._as_is(), copy_value, frozen=False)
            add_sections(cfg, sections)
        else:
            cfg = new_config()
        cfg._immutable(self.is_frozen())
        dict.clear(self)
        dict.update(self, cfg)
        self.__dict__.update(cfg.__dict__, _seen=sections)

    def _as_is(self) -> CN:
        node = dict.__new__(CN)
        dict.update(node, dict.items(self))
        node.__dict__.update(self.__dict__)
        del node.__dict__["_seen"]
        return node

    def _copy(self, copy_leaf: Callable[[Any], Any], frozen: bool) -> CN:
        self._catch_up()
        return self._as_is()._copy(copy_leaf, frozen)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.clone().__reduce__()


def _after_catching_up(name: str) -> Callable[..., Any]:
    def method(self: _GlobalConfig, *args: Any) -> Any:
        self._catch_up()
        return getattr(CN, name)(self, *args)

    return method


for _name in (
    *("__getitem__", "__setattr__", "__contains__", "__iter__", "__len__", "__eq__", "__repr__"),
    *("get", "keys", "values", "items", "register_cfg_check_fun"),
):
    setattr(_GlobalConfig, _name, _after_catching_up(_name))

global_cfg: CN = _GlobalConfig()
