"""The checks of the `hpo` section that span several keys."""

import logging
from typing import Any

from fedhpo.config.node import CN, copy_value
from fedhpo.config.places import error_at
from fedhpo.errors import ConfigError
from fedhpo.register import unwrapped

_METHODS = ("fedex", "fts", "pfedhpo")


class _Implied(str):
    """The place of a value that follows from other keys, with the value and place that it hides.

    It travels with copies and merges as any place does, and goes when the user sets the key. So a
    config that is changed and checked again equals one that was loaded with the change.
    """

    hidden: tuple[Any, str | None]


def _imply(node: CN, name: str, value: Any) -> None:
    if node[name] != value:
        place = _Implied()
        place.hidden = node[name], node._places.get(name)
        node._set(name, copy_value(value), place)


def _withdraw(node: CN, name: str) -> None:
    if isinstance(place := node._places.get(name), _Implied):
        value, hidden_place = place.hidden
        node._set(name, copy_value(value), hidden_place)


def _refuse(cfg: CN, key: str, message: str) -> ConfigError:
    section, _, name = key.rpartition(".")
    return error_at(cfg.lookup(section)._places.get(name), message)


def check_metric(cfg: CN) -> None:
    """Give `hpo.metric` its full name, and `hpo.larger_better` the metric's direction."""
    from fedhpo.metrics import parse_metric

    hpo = cfg["hpo"]
    _withdraw(cfg["federate"], "make_global_eval")
    if hpo["trainable"]:
        _direct_own_metric(hpo)
        return
    try:
        metric = parse_metric(hpo["metric"])
    except ConfigError as error:
        raise _refuse(cfg, "hpo.metric", f"hpo.metric: {error}") from None
    if metric.split == "test":
        raise _refuse(
            cfg,
            "hpo.metric",
            f"hpo.metric: '{hpo['metric']}' is on the test split, which must not influence "
            "a decision. Use the val split.",
        )
    hpo["metric"], larger_better = metric.full, metric.larger_better
    if "larger_better" in hpo._places:
        if hpo["larger_better"] != larger_better:
            cfg._say(
                logging.WARNING,
                f"hpo.larger_better is set to {larger_better}, against the config: "
                f"{'larger' if larger_better else 'smaller'} is better for {metric.full}.",
            )
        hpo._set("larger_better", larger_better, None)
    hpo["larger_better"] = larger_better
    if metric.summary == "server_global_eval":
        _imply(cfg["federate"], "make_global_eval", True)


def _direct_own_metric(hpo: CN) -> None:
    """A trainable reports names of its own, and the direction is the user's if they gave one."""
    from fedhpo.metrics import SUPPORT_METRICS, parse_metric

    if "larger_better" in hpo._places:
        return
    try:
        hpo["larger_better"] = parse_metric(hpo["metric"]).larger_better
    except ConfigError:
        if hpo["metric"] in SUPPORT_METRICS:
            hpo["larger_better"] = SUPPORT_METRICS[hpo["metric"]][1]


def check_methods(cfg: CN) -> None:
    """Bring the scheduler and the flags of FedEx, FTS and pFedHPO into agreement."""
    hpo, federate = cfg["hpo"], cfg["federate"]
    _withdraw(hpo, "scheduler")
    _withdraw(federate, "use_diff")
    for method in _METHODS:
        _withdraw(hpo[method], "use")
        _withdraw(hpo[method], "ss")
    scheduler = hpo["scheduler"]
    named = "fedex" if unwrapped(scheduler) != scheduler else scheduler
    if named in _METHODS:
        _imply(hpo[named], "use", True)
        if named != "pfedhpo":
            _imply(federate, "use_diff", True)
    used = [method for method in _METHODS if hpo[method]["use"]]
    if not used:
        return
    method, flag = used[0], f"hpo.{used[0]}.use"
    if len(used) > 1:
        flags = " and ".join(f"hpo.{name}.use" for name in used)
        cause = f" (hpo.scheduler: {scheduler} switches one on)" if named in _METHODS else ""
        raise _refuse(cfg, flag, f"{flags} exclude each other{cause}. Choose one method.")
    if method != "pfedhpo" and not federate["use_diff"]:
        raise _refuse(cfg, flag, f"{flag} needs federate.use_diff. Set that to true.")
    if method == "fedex":
        _check_fedex(cfg)
        return
    if scheduler != method and (scheduler != "rs" or "scheduler" in hpo._places):
        cfg._say(logging.WARNING, f"{flag} selects the scheduler {method}, not {scheduler}.")
    _imply(hpo, "scheduler", method)
    if not hpo[method]["ss"]:
        _imply(hpo[method], "ss", hpo["ss"])


def require_arms(cfg: CN) -> None:
    """A course with FedEx needs arms. A search with `wrap_<name>` gives them to each trial."""
    if not cfg["hpo"]["fedex"]["ss"]:
        raise ConfigError(
            "FedEx has no arms. List them in hpo.fedex.ss, such as {train.optimizer.lr: [0.01, "
            "0.1]}, or let `fedhpo tune` build them from hpo.ss with hpo.scheduler: wrap_sha."
        )


def _check_fedex(cfg: CN) -> None:
    hpo, policy = cfg["hpo"], cfg["train"]["policy"]
    if hpo["trainable"]:
        cause = "FedEx tunes the clients of a course, and hpo.trainable runs none. Remove one."
        raise _refuse(cfg, "hpo.trainable", cause)
    if unwrapped(hpo["scheduler"]) == "fedpop":
        cause = f"hpo.scheduler: {hpo['scheduler']} with FedEx would give a course two policies."
        raise _refuse(cfg, "hpo.scheduler", f"{cause} Use fedpop alone, or wrap_pbt.")
    if policy.lower() not in ("", "fedex"):
        cause = f"train.policy: {policy} and FedEx would give a course two policies. Remove one."
        raise _refuse(cfg, "train.policy", cause)
    optimiser = cfg["train"]["optimizer"]["type"]
    if optimiser != "SGD":
        key = "train.optimizer.type"
        raise _refuse(cfg, key, f"FedEx (hpo.fedex.use) needs {key}: SGD, not {optimiser}.")
    if cfg["federate"]["use_ss"]:
        raise _refuse(
            cfg,
            "federate.use_ss",
            "FedEx (hpo.fedex.use) needs each client's own loss, which federate.use_ss hides. "
            "Switch one off.",
        )


def check_fedpop(cfg: CN) -> None:
    """FedPop is the policy of each of its courses, and a course has one."""
    hpo, policy = cfg["hpo"], cfg["train"]["policy"]
    if hpo["scheduler"] != "fedpop":
        return
    taken = {
        "hpo.trainable": hpo["trainable"],
        "hpo.fedex.use": hpo["fedex"]["use"],
        "train.policy": policy not in ("", "fedpop"),
        "federate.use_ss": cfg["federate"]["use_ss"],
    }
    if key := next((key for key, value in taken.items() if value), None):
        raise _refuse(
            cfg,
            key,
            f"fedpop picks each client's params from its own loss, which {key} does not allow. "
            "Remove that key, or use the scheduler pbt.",
        )
