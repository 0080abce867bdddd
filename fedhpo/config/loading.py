"""`load_config`: from a file or a mapping to a checked, self-contained config."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedhpo import limits
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.entries import Entries, combine, read_overrides
from fedhpo.config.kinds import Arms, PathOrMapping, refusal
from fedhpo.config.merging import INPUT_KEYS, adopt, apply, load_named_plugins, slot
from fedhpo.config.node import CN
from fedhpo.config.paths import absolute_input, find_input, looked_in, require_path
from fedhpo.config.places import Located, at
from fedhpo.config.roles import without_effect
from fedhpo.config.searched import checked_arms, checked_space
from fedhpo.config.sections.changes import Clients
from fedhpo.config.sections.text import settle_pretrained
from fedhpo.config.spaces import landmarks
from fedhpo.config.takeover import plugin_keys, taken_keys
from fedhpo.config.tree import keys_of_kind, leaves, meta, say, set_meta
from fedhpo.config.yaml_text import read_mapping
from fedhpo.errors import ConfigError
from fedhpo.register import get_scheduler

PathLike = str | os.PathLike[str]


def load_config(
    path_or_dict: PathLike | Mapping[str, Any],
    overrides: Any = (),
    *,
    client_cfg: PathLike | None = None,
) -> CN:
    """Read a config over the defaults, apply the overrides, and check the result once.

    So an override can mend a file. A config that cannot be used is a `ConfigError`, which names
    the file and the line.

    Args:
        path_or_dict: The path of a YAML file, a mapping with nested or dotted keys, or a `CN`.
        overrides: A list of `KEY, VALUE` pairs and `KEY=VALUE` strings, or a mapping.
        client_cfg: A file of settings for each client, which is merged into `clients`.

    Returns:
        The config. It holds its search spaces inline and its input paths in absolute form, so its
            `dump()` loads again from any folder.

    Examples:
        >>> cfg = fedhpo.load_config({"data": {"type": "wine"}}, ["train.optimizer.lr=0.5"])
        >>> cfg.data.type, cfg.train.optimizer.lr
        ('wine', 0.5)
    """
    mapping, folder = _read(path_or_dict)
    mappings = [mapping, *read_overrides(overrides)]
    plugins = load_named_plugins(mappings, folder)
    cfg = frozen_defaults().clone()
    cfg.defrost()
    set_meta(cfg, folder=folder)
    if isinstance(mapping, CN):
        adopt(cfg, mapping)
        set_meta(cfg, said=meta(mapping).said, files=meta(mapping).files)
    elif isinstance(path_or_dict, str | os.PathLike):
        _note_file(cfg, path_or_dict)
    entries = combine(cfg, mappings)
    apply(cfg, entries)
    cfg["plugins"] = plugins
    if client_cfg:
        _merge_clients(cfg, Path(absolute_input(os.fspath(client_cfg), folder)))
    _make_inputs_absolute(cfg)
    cfg.assert_cfg()
    _inline_spaces(cfg, entries)
    settle_pretrained(cfg, searched_space(cfg))
    for key, node, name in leaves(cfg):
        with at(meta(node).places.get(name), key):
            _require_storable([name, dict.get(node, name)])
    _report_taken_keys(cfg)
    _report_idle_keys(cfg)
    return cfg


def searched_space(cfg: CN) -> dict[str, Any]:
    """The space that the scheduler of a loaded config searches; empty if there is none."""
    return cfg.lookup(get_scheduler(cfg.hpo.scheduler).space_key) or cfg.hpo.ss or {}


def named_files(cfg: CN, key: str) -> list[str]:
    """The paths that a key of an input takes, searched ones too. Not its default."""
    searched = landmarks(searched_space(cfg).get(key, {}))
    return [name for name in (cfg.lookup(key), *searched) if name != frozen_defaults().lookup(key)]


def _read(source: Any) -> tuple[Mapping[str, Any], Path | None]:
    if isinstance(source, CN):
        return source.clone(), source.source_folder()
    if isinstance(source, Mapping):
        return source, None
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"A config {refusal(source, 'the path of a YAML file, or a mapping')}")
    require_path(source)
    path = Path(os.path.expanduser(source))
    mapping = read_mapping(path)
    if not path.stat().st_size and path.is_file():
        raise ConfigError(
            f"{path} is empty. Is this the right file? `fedhpo init` writes a config."
        )
    return mapping, Path(os.path.abspath(path)).parent


def _note_file(cfg: CN, path: PathLike) -> None:
    set_meta(cfg, files=(*meta(cfg).files, Path(os.path.abspath(os.path.expanduser(path)))))


def _merge_clients(cfg: CN, path: Path) -> None:
    _note_file(cfg, path)
    with at("", str(path)):
        for name, params in Clients().convert(read_mapping(path)).items():
            cfg.clients[name] = {**cfg.clients.get(name, {}), **params}


def _make_inputs_absolute(cfg: CN) -> None:
    for key in INPUT_KEYS:
        section, name = key.split(".")
        path = cfg[section][name]
        is_default = path == frozen_defaults()[section][name]
        if path and (not is_default or find_input(path, cfg.source_folder())):
            cfg[section][name] = absolute_input(path, cfg.source_folder())


def _space_mapping(cfg: CN, key: str, entries: Entries) -> Any:
    """The mapping that a key holds or names, with its lines where those are known."""
    value, folder = cfg.lookup(key), cfg.source_folder()
    if isinstance(value, str):
        path = find_input(value, folder)
        if path is None:
            raise ConfigError(f"the file '{value}' was not found{looked_in(value, folder)}.")
        _note_file(cfg, path)
        return read_mapping(path)
    whole = key in entries and not any(other.startswith(f"{key}.") for other in entries)
    return entries[key].value if whole and isinstance(entries[key].value, Located) else value


def _inline_spaces(cfg: CN, entries: Entries) -> None:
    outer: dict[str, list[Any]] = {}
    # Arms come last, since they are checked together with the values that are searched.
    arms = keys_of_kind(cfg, Arms)
    for key in sorted(keys_of_kind(cfg, PathOrMapping), key=arms.__contains__):
        node, name = slot(cfg, key) or (cfg, key)
        if not node[name]:
            continue
        with at(cfg.place_of(key), key):
            mapping = _space_mapping(cfg, key, entries)
            if key in arms:
                node[name] = checked_arms(cfg, mapping, outer) or ""
            else:
                space, values = checked_space(cfg, mapping)
                node[name] = space or ""
                outer.update(values)


def _require_storable(value: Any) -> None:
    """An experiment's folder holds the config as JSON: UTF-8 text, and numbers of 64 bits."""
    if isinstance(value, dict | list | tuple):
        for member in value.items() if isinstance(value, dict) else value:
            _require_storable(member)
    elif isinstance(value, int):
        limits.INTEGER_BITS.require(value.bit_length() + (value < 0), "")
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ConfigError(
                f"{value!a} is not UTF-8 text, which a config must be. Rename it."
            ) from None


def _report_taken_keys(cfg: CN) -> None:
    if taken := [key for key in taken_keys(cfg) if key in plugin_keys(cfg)]:
        say(
            cfg,
            logging.WARNING,
            "Your own keys take the place of built-in ones, whose features stay off: "
            f"{', '.join(taken)}. To set a built-in key instead, use cfg.merge_from_list.",
        )


def idle_keys(cfg: CN) -> dict[str, str]:
    """The keys that were set in vain, and why. An effect that a search may give them is tried."""
    space, defaults = searched_space(cfg), frozen_defaults().flat()
    idle = {
        key: reason
        for key, value in cfg.flat().items()
        if value != defaults.get(key) and (reason := without_effect(cfg, key))
    }
    for searched, spec in space.items() if idle else ():
        for value in landmarks(spec):
            variant = cfg.with_params({searched: value}, check=False)
            idle = {key: reason for key, reason in idle.items() if without_effect(variant, key)}
    return {} if cfg.hpo.trainable else idle


def _report_idle_keys(cfg: CN) -> None:
    """What a comparison's methods share may have an effect on any of them."""
    if not cfg.compare.methods and (idle := idle_keys(cfg)):
        listed = "; ".join(f"{key} ({reason})" for key, reason in idle.items())
        say(cfg, logging.INFO, f"These keys have no effect in this config: {listed}.")
