"""Check search spaces and arms against the config in which they are to run."""

import logging
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from fedhpo.config.entries import entries_of
from fedhpo.config.federatedscope import newer_name
from fedhpo.config.kinds import Whole, refusal, structure
from fedhpo.config.merging import checked_value, kind_at
from fedhpo.config.node import CN
from fedhpo.config.places import at, place_of
from fedhpo.config.roles import why_not_searchable, without_effect
from fedhpo.config.sections.changes import client_params, require_client_key
from fedhpo.config.space_rules import HOW_TO_BRANCH, HOW_TO_FORBID
from fedhpo.config.space_spec import FORBIDDEN, Dimension, distinct
from fedhpo.config.spaces import convert_freely, parse_space
from fedhpo.config.takeover import plugin_keys, release
from fedhpo.config.tree import say, unknown_key
from fedhpo.errors import ConfigError
from fedhpo.register import get_scheduler

# Of a long list of choices, this many are tried against the checks that span several keys.
_TRIED_CHOICES = 64
_ARM = re.compile(r"arm[0-9]+")


def _tried(dimension: Dimension) -> list[Any]:
    if dimension.branches:
        return distinct([value for branch in dimension.branches for value in _tried(branch)])
    return list(dimension.choices[:_TRIED_CHOICES]) or [dimension.lower, dimension.upper]


def _variants(cfg: CN, params: dict[str, Any], values: dict[str, list[Any]]) -> Iterator[CN]:
    """The valid configs with `params`: alone, and with each value of one other searched key.

    If there is none, the error of `params` alone is raised.
    """
    others = [{key: value} for key in values if key not in params for value in values[key]]
    errors = []
    for other in [{}, *others]:
        try:
            yield cfg.with_params({**other, **params})
        except ConfigError as error:
            errors.append(error)
    if len(errors) > len(others):
        raise errors[0]


def _idle(cfg: CN, values: dict[str, list[Any]], others: dict[str, Any]) -> dict[str, str]:
    found = {}
    for key in values:
        reason = without_effect(cfg, key)
        variants = _variants(cfg, {key: values[key][0]}, {**others, **values})
        if reason and all(without_effect(variant, key) for variant in variants):
            found[key] = reason
    return found


def idle_in_space(cfg: CN) -> dict[str, str]:
    """The keys of a loaded `hpo.ss` that cannot change a result, each with the reason."""
    dimensions = parse_space(cfg.hpo.ss or {}).dimensions
    return _idle(cfg, {key: _tried(dimension) for key, dimension in dimensions.items()}, {})


def _warn_without_effect(cfg: CN, values: dict[str, list[Any]], others: dict[str, Any]) -> None:
    for key in values:
        if key in get_scheduler(cfg.hpo.scheduler).implies:
            say(cfg, logging.WARNING, f"Searching {key} has no effect: the scheduler sets it.")
    # What a comparison's methods share may have an effect on any of them.
    for key, reason in ({} if cfg.compare.methods else _idle(cfg, values, others)).items():
        say(cfg, logging.WARNING, f"Searching {key} has no effect: {reason}.")


def _unknown_in_space(cfg: CN, key: str) -> ConfigError:
    """With the way out, where the key is an attempt at a forbidden combination or a branch."""
    if key.startswith(("forbid", "constraint")):
        return ConfigError(f"'{key}' is no rule in this form. {HOW_TO_FORBID}")
    outer = key
    while outer := outer.rpartition(".")[0]:
        if kind_at(cfg, outer):
            return ConfigError(f"unknown key '{key}': {outer} has no keys. {HOW_TO_BRANCH}")
    return unknown_key(cfg, key)


def checked_space(cfg: CN, mapping: Any) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """A space in its usual spelling, and some values of each of its keys that `cfg` has."""
    trainable = cfg.hpo.trainable
    if trainable:
        release(cfg, parse_space(mapping, lambda key, value: value).dimensions)

    def require_searchable(key: str) -> None:
        if kind_at(cfg, key) is None:
            raise _unknown_in_space(cfg, key)
        if reason := why_not_searchable(cfg, key):
            raise ConfigError(f"{key} cannot be searched: {reason}. Set it in the config.")

    def convert(key: str, value: Any) -> Any:
        if trainable and kind_at(cfg, key) is None:
            return convert_freely(key, value)
        require_searchable(key)
        if isinstance(value, Mapping) and {"lower", "upper"} <= set(value):
            raise ConfigError(f"{key}: a range is no choice. {HOW_TO_BRANCH}")
        return checked_value(cfg, key, value)

    space = parse_space(mapping, convert, str if trainable else partial(newer_name, cfg))
    values = {key: _tried(dim) for key, dim in space.dimensions.items() if kind_at(cfg, key)}
    for key, dimension in space.dimensions.items():
        if trainable and key not in values:
            continue
        with at(space.places[key]):
            require_searchable(key)
            if dimension.kind == "float" and isinstance(kind_at(cfg, key), Whole):
                is_own = any(f"{key}.".startswith(f"{own}.") for own in plugin_keys(cfg))
                hint = " For fractions, declare it with a float as its default." * is_own
                raise ConfigError(f"{key} takes whole numbers. Give its range 'type: int'.{hint}")
            for value in values[key]:
                next(_variants(cfg, {key: value}, values))
    if not trainable:
        _warn_without_effect(cfg, values, {})
    return space.to_dict(), values


def checked_arms(cfg: CN, mapping: Any, outer: dict[str, list[Any]]) -> dict[str, Any]:
    """Arms in their usual spelling: `arm0`, `arm1`, ... or a list for each key."""
    arms = [name for name in mapping if _ARM.fullmatch(str(name))]
    if FORBIDDEN in mapping:
        raise ConfigError("arms cannot be forbidden. List the allowed ones as arm0, arm1, ...")
    if arms and len(arms) < len(mapping):
        raise ConfigError("give either arm0, arm1, ... or a list of values for each key, not both.")
    found: dict[str, Any] = {}
    values: dict[str, list[Any]] = {}
    for arm in arms:
        with at(place_of(mapping, arm), arm):
            found[arm] = client_params(mapping[arm])
            next(_variants(cfg, found[arm], outer))
        for key, value in found[arm].items():
            values.setdefault(key, []).append(value)
    for key, (choices, place) in ({} if arms else entries_of(cfg, mapping)).items():
        with at(place):
            found[key] = values[key] = _choices(cfg, key, structure(choices))
            for value in values[key][:_TRIED_CHOICES]:
                next(_variants(cfg, {key: value}, outer))
    _warn_without_effect(cfg, values, outer)
    return found


def _choices(cfg: CN, key: str, choices: Any) -> list[Any]:
    if isinstance(choices, Mapping) and "choices" in choices:
        choices = structure(choices["choices"])
    if kind_at(cfg, key) is None:
        raise unknown_key(cfg, key)
    require_client_key(cfg, key)
    if not isinstance(choices, list) or not choices:
        raise ConfigError(f"{key}: as arms it {refusal(choices, 'a list of values')}")
    return distinct([checked_value(cfg, key, choice) for choice in choices])
