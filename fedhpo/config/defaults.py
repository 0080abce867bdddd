"""The default config: what the registered sections declare."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from fedhpo.config.merging import add_sections
from fedhpo.config.node import CN
from fedhpo.config.takeover import later_keys, taken_keys
from fedhpo.config.tree import copy_value, leaves, meta
from fedhpo.register import CONFIGS


@lru_cache(maxsize=1)
def _build(registered: tuple[Any, ...]) -> CN:
    cfg = CN()
    add_sections(cfg)
    cfg.freeze()
    return cfg


def frozen_defaults() -> CN:
    """The defaults of all sections registered so far, to be read only."""
    return _build(tuple(CONFIGS.entries.values()))


def describe_keys() -> list[tuple[str, Any, str]]:
    """Every key with its default and its line of help."""
    return [
        (key, copy_value(node[name]), getattr(meta(node).keys.get(name), "help", ""))
        for key, node, name in leaves(frozen_defaults())
    ]


class _GlobalConfig(CN):
    """The defaults. Reading them first takes in the sections registered since the last read."""


_seen: tuple[Any, ...] = ()  # the registered sections that `global_cfg` holds


def _catch_up() -> None:
    global _seen
    registered = tuple(CONFIGS.entries.values())
    # A merge that was refused has put back the sections that it began with.
    if registered == _seen and len(meta(global_cfg).sections) == len(registered):
        return
    cfg = CN()
    if registered[: len(_seen)] == _seen:
        dict.update(cfg, dict.items(global_cfg))
        cfg.__dict__.update(global_cfg.__dict__)
        cfg = cfg.clone()
        cfg.defrost()
    add_sections(cfg)
    _seen = registered
    if global_cfg.is_frozen():
        cfg.freeze()
    dict.clear(global_cfg)
    dict.update(global_cfg, cfg)
    global_cfg.__dict__.update(cfg.__dict__)


def _after_catching_up(name: str) -> Callable[..., Any]:
    def method(self: CN, *args: Any) -> Any:
        _catch_up()
        return getattr(CN, name)(self, *args)

    return method


for _name in (
    *("__getitem__", "__setattr__", "__contains__", "__iter__", "__len__", "__eq__", "__repr__"),
    *("__reduce__", "get", "keys", "values", "items", "register_cfg_check_fun"),
    *("__ne__", "__or__", "__ror__", "__reversed__", "copy"),
):
    setattr(_GlobalConfig, _name, _after_catching_up(_name))

global_cfg: CN = _GlobalConfig()


def filled_global_cfg() -> CN:
    """`global_cfg` with its sections. Code in C, such as json's, reads a dict past its methods."""
    if not dict.__len__(global_cfg):
        _catch_up()
    return global_cfg


def built_in_part(header: Mapping[str, Any]) -> dict[str, Any]:
    """A folder's config without its plugins' keys where this release has built their names in."""
    is_first = "plugin_keys" not in header and header.get("versions", {}).get("fedhpo") == "0.1.0"
    config, own = header["config"], header.get("plugin_keys", ())
    if not (own or is_first):
        return config
    later = _later_names(tuple(CONFIGS.entries.values()))
    for key in later if is_first else later.intersection(own):
        config = _without(config, key)
    return config


@lru_cache(maxsize=1)
def _later_names(registered: tuple[Any, ...]) -> frozenset[str]:
    defaults = _build(registered)
    return frozenset([*later_keys(defaults), *taken_keys(defaults)])


def _without(config: Any, key: str) -> Any:
    name, _, rest = key.partition(".")
    if not isinstance(config, dict) or name not in config:
        return config
    if rest:
        return config | {name: _without(config[name], rest)}
    return {other: value for other, value in config.items() if other != name}
