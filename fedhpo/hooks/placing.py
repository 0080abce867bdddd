"""When a registered algorithm is on and how it plans, read off its class."""

from collections.abc import Callable
from typing import Any

from fedhpo.config import CN
from fedhpo.config.conditions import holds
from fedhpo.hooks.algorithm import Algorithm
from fedhpo.register import ALGORITHMS


def placed_as(name: str) -> type[Algorithm]:
    """The class whose `enabled_by` and `chain_order` hold for `name`.

    A plugin without a key of its own takes the place of the built-in algorithm that it replaces.
    """
    kind: Any = ALGORITHMS[name]
    replaced = next((each for each in ALGORITHMS.built_in if each.lower() == name.lower()), "")
    return kind if kind.enabled_by else ALGORITHMS.original(replaced) or kind


def rounds_key(name: str, cfg: CN, value_of: Callable[[str], Any]) -> str:
    """The `rounds_key` of the algorithm `name`, if it has one with an effect under these values."""
    kind: Any = ALGORITHMS[name]
    key = kind.rounds_key or placed_as(name).rounds_key
    needs = key and cfg.role_of(key).needs
    return key if not needs or holds(needs, value_of) else ""
