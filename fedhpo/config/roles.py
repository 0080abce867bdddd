"""What follows from keys' roles: where each may change, what it turns on, and its effect."""

from collections.abc import Callable, Mapping
from typing import Any

from fedhpo.config.conditions import alternatives, meets, unmet
from fedhpo.config.kinds import PathOrMapping, Switch
from fedhpo.config.merging import kind_at
from fedhpo.config.node import CN
from fedhpo.config.tree import keys_of_kind
from fedhpo.method import Method
from fedhpo.register import get_scheduler


def is_round_key(cfg: CN, key: str) -> bool:
    """Whether `key` can change between the rounds of a course."""
    return cfg.role_of(key).varies in ("round", "client")


def why_not_searchable(cfg: CN, key: str) -> str | None:
    """The reason that `key` cannot be part of a search space, if there is one."""
    role = cfg.role_of(key)
    if role.varies != "never" and not isinstance(kind_at(cfg, key), PathOrMapping):
        return None
    if role.affects == "nothing":
        return "it says where or how a run happens, not what a trial computes"
    if key == "federate.total_round_num":
        return "the scheduler decides how many rounds a trial gets"
    return "it belongs to the search as a whole, not to one trial"


def _ever(cfg: Any, key: str, holds: Callable[[Any], bool] = bool) -> bool:
    """Whether the value of `key` satisfies `holds` for some client in some round."""
    changes = [*cfg.clients.values(), *(entry["params"] for entry in cfg.train.schedule)]
    return holds(cfg.lookup(key)) or any(holds(c[key]) for c in changes if key in c)


def _ever_meets(cfg: Any, key: str, wanted: str) -> bool:
    def is_met(value: Any) -> bool:
        return meets(key, wanted, lambda name: value if name == key else cfg.lookup(name))

    return _ever(cfg, key, is_met)


_OPTIMISERS_WITH_MOMENTUM = {
    "train.optimizer.momentum": ("SGD", "RMSprop"),
    "finetune.optimizer.momentum": ("SGD", "RMSprop"),
}


def without_effect(cfg: Any, key: str) -> str | None:
    """The reason that the value of `key` cannot change a result of `cfg`, if there is one."""
    needs = alternatives(condition := cfg.role_of(key).needs)
    if needs and key not in dict(needs):
        causes = [without_effect(cfg, switch) for switch, _ in needs]
        if not any(
            _ever_meets(cfg, *need) for need, cause in zip(needs, causes, strict=True) if not cause
        ):
            return causes[0] or unmet(condition)
    if key in _OPTIMISERS_WITH_MOMENTUM:
        type_key = key.replace("momentum", "type")
        if not _ever(cfg, type_key, _OPTIMISERS_WITH_MOMENTUM[key].__contains__):
            return f"{cfg.lookup(type_key)} takes no momentum"
    if key == "federate.sample_client_num" and cfg.federate.sample_client_rate > 0:
        return "federate.sample_client_rate is set"
    return None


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
