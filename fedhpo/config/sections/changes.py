"""The values that change other keys: `clients` by client, and `train.schedule` by round."""

from collections.abc import Callable, Mapping
from typing import Any

from fedhpo.config import federatedscope
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.entries import entries_of
from fedhpo.config.kinds import Flag, Kind, Whole, plain, refusal, structure
from fedhpo.config.merging import checked_value, slot
from fedhpo.config.node import CN
from fedhpo.config.places import at, place_of
from fedhpo.config.tree import meta, unknown_key
from fedhpo.errors import ConfigError, did_you_mean, logger

_ENTRY_FIELDS = ("round", "params", "restart_policy")


def _requirer(verb: str, *varies: str) -> Callable[[CN, str], None]:
    def require(cfg: CN, key: str) -> None:
        if cfg.role_of(key).varies not in varies:
            able = ", ".join(other for other in cfg.flat() if cfg.role_of(other).varies in varies)
            raise ConfigError(f"{key} cannot {verb}. These can: {able}.")

    return require


require_client_key = _requirer("differ between clients", "client")
_require_round_key = _requirer("change between rounds", "round", "client")


def _params(value: Any, require: Callable[[CN, str], None], defaults: CN) -> dict[str, Any]:
    mapping = structure(value)
    if not isinstance(mapping, Mapping):
        raise refusal(value, "a mapping of keys to values, such as {train.optimizer.lr: 0.1}")
    params = {}
    for key, (item, place) in entries_of(defaults, mapping).items():
        with at(place):
            is_idle = require is require_client_key and federatedscope.is_idle_switch(key, item)
            if slot(defaults, key) and not is_idle:
                require(defaults, key)
            elif federatedscope.accepts(key, item):
                logger.info(f"The FederatedScope key {key} has no effect here.")
                continue
            params[key] = checked_value(defaults, key, item)
    return params


def client_params(value: Any) -> dict[str, Any]:
    """A mapping of client keys, nested or dotted, as dotted keys with checked values."""
    return _params(value, require_client_key, frozen_defaults())


class Clients(Kind):
    """Client keys for each client's name."""

    def convert(self, value: Any) -> dict[str, Any]:
        mapping = structure(value)
        if not isinstance(mapping, Mapping):
            raise refusal(value, "a mapping of client names to their settings")
        clients, defaults = {}, frozen_defaults()
        for name, params in mapping.items():
            with at(place_of(mapping, name), f"client '{name}'"):
                clients[str(name)] = _params(params, require_client_key, defaults)
        return clients

    def with_member(self, held: Any, name: str, value: Any) -> dict[str, Any]:
        # A client's name may hold dots, so it ends where a section's name starts.
        parts, defaults = name.split("."), frozen_defaults()
        end = next((k for k, part in enumerate(parts) if k and part in defaults), None)
        if end:
            name, value = ".".join(parts[:end]), {".".join(parts[end:]): value}
        return {**held, name: {**held.get(name, {}), **client_params(value)}}


class Schedule(Kind):
    """Entries `{round, params, restart_policy}`, in the order of their rounds."""

    def convert(self, value: Any) -> list[dict[str, Any]]:
        entries = structure(value)
        if not isinstance(entries, list):
            raise refusal(value, "a list of entries such as {round: 11, params: {...}}")
        schedule, defaults = [], frozen_defaults()
        for number, entry in enumerate(entries, 1):
            with at(place_of(entry, "round"), f"schedule entry {number}"):
                schedule.append(self._entry(entry, defaults))
        return sorted(schedule, key=lambda entry: entry["round"])

    def _entry(self, entry: Any, defaults: CN) -> dict[str, Any]:
        if not isinstance(entry, Mapping):
            raise refusal(entry, "a mapping such as {round: 11, params: {...}}")
        for name in entry:
            if name not in _ENTRY_FIELDS:
                hint = did_you_mean(str(name), _ENTRY_FIELDS) or " Keys go under 'params'."
                raise ConfigError(f"unknown field '{name}'.{hint}")
        if "round" not in entry or len(entry) == 1:
            raise ConfigError("needs both 'round' and 'params'.")
        with at("", "round"):
            found = {"round": Whole(1).check(Whole().convert(entry["round"]))}
        params = entry.get("params", {})
        given = params.items() if isinstance(params, Mapping) else ()
        free = {key: plain(v, exact=True) for key, v in given if _is_free(defaults, str(key), v)}
        if free:  # a trainable's own keys, which `check_schedule` refuses for a course
            params = {key: value for key, value in params.items() if key not in free}
        found["params"] = _params(params, _require_round_key, defaults) | free
        if "restart_policy" in entry:
            with at("", "restart_policy"):
                found["restart_policy"] = Flag().convert(entry["restart_policy"])
        return found


def _is_free(defaults: CN, key: str, value: Any) -> bool:
    """Whether `key` can only be a trainable's, which may be older than a section of its name."""
    section = key.partition(".")[0]
    if section in meta(defaults).later:
        return not slot(defaults, key) and not isinstance(value, Mapping)
    return section not in defaults


def check_schedule(cfg: CN) -> None:
    """Only `hpo.trainable` can be given keys that the config does not have."""
    for entry in () if cfg["hpo"]["trainable"] else cfg["train"]["schedule"]:
        for key in entry["params"]:
            if not slot(cfg, key):
                error = unknown_key(cfg, key)
                raise ConfigError(f"train.schedule, round {entry['round']}: {error}")
