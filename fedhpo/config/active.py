"""The methods, and the policy, that a config turns on."""

from collections.abc import Mapping
from typing import Any

from fedhpo.config.kinds import Switch
from fedhpo.config.node import CN
from fedhpo.config.tree import keys_of_kind
from fedhpo.method import Method
from fedhpo.register import get_scheduler


def switched_on(cfg: CN) -> list[str]:
    """The names of the methods whose policies a switch has turned on."""
    switches = keys_of_kind(cfg, Switch).items()
    return [k.method for key, k in switches if cfg.lookup(key) and get_scheduler(k.method).policy]


def active_methods(cfg: CN) -> list[Method]:
    """The scheduler, then the methods that run beside it."""
    return [get_scheduler(name) for name in (cfg.hpo.scheduler, *switched_on(cfg))]


def policy_name(cfg: CN, values: Mapping[str, Any]) -> str:
    """The policy of a course of `cfg` in which the dotted `values` hold; empty for none."""
    switches, method = keys_of_kind(cfg, Switch), get_scheduler(values["hpo.scheduler"])
    names = [get_scheduler(kind.method).policy for key, kind in switches.items() if values[key]]
    # A schedule can turn off the switch that a scheduler has turned on.
    if all(values[key] for key in method.implies if key in switches):
        names.append(method.policy)
    return next(filter(None, [values["train.policy"], *names]), "")
