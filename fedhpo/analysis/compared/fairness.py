"""The settings that all methods of a fair comparison share."""

from collections.abc import Mapping
from typing import Any

from fedhpo.config.defaults import frozen_defaults

# Keys and sections: what is learnt, how it is scored, and how it is tuned.
_TASK = (
    *("seed", "data", "federate.client_num", "federate.only_clients", "federate.restore_from"),
    *("federate.unseen_clients", "federate.unseen_clients_rate", "federate.total_round_num"),
    *("eval.sample_client_num", "early_stop", "hpo.metric", "hpo.score_rounds"),
    *("hpo.objectives", "hpo.constraints", "hpo.repeat", "hpo.trial_index", "hpo.final_repeats"),
)
_TUNING = (
    *("hpo.scheduler", "hpo.searcher", "hpo.budget", "hpo.time_budget", "hpo.init_cand_num"),
    *("hpo.trial_count", "hpo.warm_start", "hpo.sha", "hpo.pbt", "hpo.cem"),
)


def _within(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def shared_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Those of a comparison's stored config, by dotted key. What it searches is open to all."""
    searched = config["hpo"]["ss"] or ()
    return {
        key: value
        for key, value in _settings(config).items()
        if not any(_within(name, (key,)) for name in searched)
    }


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for key in frozen_defaults().flat():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            node = node.get(section, {})
        if name in node and _within(key, _TASK + _TUNING):
            found[key] = node[name]
    return found


def unlike_keys(shared: Mapping[str, Any], config: dict[str, Any], tuned: bool) -> list[str]:
    """The shared settings that a method's stored config changes, or searches."""
    own = _settings(config)
    keys = [key for key, value in own.items() if value != shared.get(key, value)]
    keys += [key for key in config["hpo"]["ss"] or () if _within(key, tuple(shared))]
    return [key for key in dict.fromkeys(keys) if tuned or not _within(key, _TUNING)]
