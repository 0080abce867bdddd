"""What the methods that tune client by client have in common."""

from collections.abc import Mapping
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.search.perturb import client_keys
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

_OF_A_SCORE = ("hpo.metric", "hpo.larger_better", "hpo.repeat", "hpo.trial_index")


def require_client_space(study: Study) -> None:
    """Refuse a search without clients, or over a key that no client has for itself."""
    method, own = study.cfg.hpo.scheduler, client_keys(study.cfg, study.space)
    if study.federation and (others := [key for key in study.space.keys if key not in own]):
        raise ConfigError(
            f"{method} searches what a client sets for itself, and cannot search "
            f"{', '.join(others)}. Set that in the config, or use a scheduler such as sha."
        )
    if keys := [f"hpo.{key}" for key in ("objectives", "constraints") if study.cfg.hpo[key]]:
        raise ConfigError(
            f"{method} decides by hpo.metric alone, and cannot honour {' or '.join(keys)}. "
            "Remove that, or use a scheduler such as auto."
        )
    if study.space.forbids(usual := untuned_params(study)):
        raise ConfigError(
            f"{method} also trains the config's own values, {usual}, which the space forbids. "
            "Set allowed ones in the config."
        )


def alone(study: Study, client: str, params: Params, rounds: int = 1) -> Probe:
    """A probe in which `client` trains by itself under `params`, from the initial weights."""
    cfg, own = study.cfg, own_settings(study, client)
    # The journal holds a checksum of these keys, in this order.
    by_itself: Params = {"fedopt.use": False, "federate.use_diff": False, "federate.use_ss": False}
    by_itself |= {"federate.sample_client_num": -1, "federate.sample_client_rate": -1.0}
    by_itself |= {"hpo.fts.use": False, "hpo.fedex.use": False, "hpo.scheduler": "rs"}
    by_itself |= {"eval.freq": 2**31 - 1, "eval.split": ["val"], "eval.metrics": []}
    by_itself |= {"early_stop.patience": 0}
    if cfg.clients or cfg.train.schedule:
        by_itself |= {"clients": {}, "train.schedule": []}
    of_a_round = {"aggregator.robust_rule": "fedavg", "stragglers.share": 0.0}
    if cfg.federate.method in ("FedOpt", "global"):
        of_a_round["federate.method"] = "FedAvg"
    by_itself |= {key: off for key, off in of_a_round.items() if cfg.lookup(key) != off}
    return Probe(by_itself | own | params, (client,), rounds)


def own_settings(study: Study, client: str) -> Params:
    """What the config's `clients` section sets for `client`, by its name or as client_N."""
    table, names = study.cfg.clients, study.clients
    if not table:
        return {}
    numbered = f"client_{names.index(client) + 1}"
    return {**(table.get(numbered, {}) if numbered not in names else {}), **table.get(client, {})}


def score_settings(study: Study, *own_keys: str) -> dict[str, Any]:
    """What decides a course's score, with a method's `own_keys`: for files that runs share."""
    settings = {
        key: value
        for key, value in study.cfg.flat().items()
        if key in (*_OF_A_SCORE, *own_keys)
        or not (key.startswith("hpo.") or study.cfg.role_of(key).affects == "nothing")
    }
    return settings | study.federation.fingerprint


def untuned_params(study: Study) -> Params:
    """The config's own values of the searched keys."""
    values = study.cfg.flat()
    return {key: values[key] for key in study.space.keys if key in values}


def with_table(study: Study, per_client: Mapping[str, Params]) -> Params:
    """Overrides under which each client of `per_client` trains with its params."""
    table = {name: own_settings(study, name) for name in study.clients}
    table = {name: own | per_client.get(name, {}) for name, own in table.items()}
    return {"clients": {name: own for name, own in table.items() if own}}
