"""The checks of the `hpo` section that span several keys."""

import logging
from typing import Any

from fedhpo.config.kinds import Switch
from fedhpo.config.merging import slot
from fedhpo.config.node import CN
from fedhpo.config.places import at, error_at
from fedhpo.config.sections.objectives import (
    Objective,
    course_constraints,
    course_objective,
    known_mode,
    named_metrics,
    named_scores,
    parts_of,
)
from fedhpo.config.takeover import is_taken
from fedhpo.config.tree import copy_value, keys_of_kind, meta, nodes, say, set_leaf, unknown_key
from fedhpo.errors import ConfigError
from fedhpo.metrics.costs import is_cost
from fedhpo.register import DATA, get_scheduler

_USUAL_METRIC = "val_avg_loss"  # of courses that are searched for costs alone


class _Implied(str):
    """The place of a value that follows from other keys, with the value and place that it hides.

    It travels with copies and merges as any place does, and goes when the user sets the key. So a
    config that is changed and checked again equals one that was loaded with the change.
    """

    hidden: tuple[Any, str | None]


def _imply(cfg: CN, key: str, value: Any) -> None:
    if not (found := slot(cfg, key)):
        raise unknown_key(cfg, key)
    node, name = found
    if node.get(name) != value:
        place = _Implied()
        place.hidden = node.get(name, ...), meta(node).places.get(name)
        set_leaf(node, name, copy_value(value), place)


def _withdraw_implied(cfg: CN) -> None:
    for node in nodes(cfg):
        for name, place in meta(node).places.items():
            if isinstance(place, _Implied):
                set_leaf(node, name, copy_value(place.hidden[0]), place.hidden[1])
                if node[name] is ...:  # an optimiser's argument that was not there
                    del node[name]


def _refuse(cfg: CN, key: str, message: str) -> ConfigError:
    return error_at(cfg.place_of(key), message)


def check_metric(cfg: CN) -> None:
    """Give `hpo.metric` its full name, and `hpo.larger_better` the metric's direction."""
    from fedhpo.metrics.names import parse_metric

    hpo = cfg["hpo"]
    if hpo["trainable"]:
        _direct_own_metric(hpo)
        if named_metrics(hpo):
            _direct_own_objectives(cfg)
        return
    if named_metrics(hpo) or is_cost(hpo["metric"]):
        _complete_objectives(cfg)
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
    if "larger_better" in meta(hpo).places:
        if hpo["larger_better"] != larger_better:
            say(
                cfg,
                logging.WARNING,
                f"hpo.larger_better is set to {larger_better}, against the config: "
                f"{'larger' if larger_better else 'smaller'} is better for {metric.full}.",
            )
        set_leaf(hpo, "larger_better", larger_better, None)
    hpo["larger_better"] = larger_better
    if metric.summary == "server_global_eval":
        _imply(cfg, "federate.make_global_eval", True)


def _complete_objectives(cfg: CN) -> None:
    """Give a course's objectives and constraints their full names, and the course a metric.

    Early stopping and the clients' scores need a metric that is no cost.
    """
    hpo = cfg["hpo"]
    with at(cfg.place_of("hpo.constraints"), "hpo.constraints"):
        hpo["constraints"] = course_constraints(hpo["constraints"])
    with at(cfg.place_of("hpo.objectives"), "hpo.objectives"):
        hpo["objectives"] = _distinct([*map(course_objective, hpo["objectives"])])
    if is_cost(metric := hpo["metric"]):
        with at(cfg.place_of("hpo.metric"), "hpo.metric"):
            _imply(cfg, "hpo.objectives", hpo["objectives"] or [course_objective(metric)])
            if metric != hpo["objectives"][0]:
                raise ConfigError(f"{metric} is a cost. Put it first in hpo.objectives instead.")
    if is_cost(metric) or (hpo["objectives"] and "metric" not in meta(hpo).places):
        _imply(cfg, "hpo.metric", [*named_scores(hpo), _USUAL_METRIC][0])


def _distinct(objectives: list[Objective]) -> list[Objective]:
    names = [parts_of(objective)[0] for objective in objectives]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"{twice} is there twice. Keep one.")
    return objectives


def _direct_own_objectives(cfg: CN) -> None:
    """Write down the mode of each of a trainable's objectives. The first is the usual metric."""
    hpo = cfg["hpo"]
    has_metric = bool(hpo["metric"]) and "metric" in meta(hpo).places
    metrics_mode = "max" if hpo["larger_better"] else "min"
    directed: list[Objective] = []
    with at(cfg.place_of("hpo.objectives"), "hpo.objectives"):
        for name, mode in map(parts_of, hpo["objectives"]):
            if has_metric and name == hpo["metric"]:
                if mode not in (None, metrics_mode) and "larger_better" in meta(hpo).places:
                    raise ConfigError(f"{name} is the metric, whose mode is {metrics_mode}.")
                mode = mode or metrics_mode
                _imply(cfg, "hpo.larger_better", mode == "max")
            if not (mode := mode or known_mode(name)):
                raise ConfigError(
                    f"it is not known whether {name} should be small or large. "
                    f"Write {{{name}: min}} or {{{name}: max}} in its place."
                )
            directed.append({name: mode})
        hpo["objectives"] = _distinct(directed)
    if directed and not has_metric:
        name, mode = parts_of(directed[0])
        _imply(cfg, "hpo.metric", name)
        _imply(cfg, "hpo.larger_better", mode == "max")
    if not hpo["metric"]:
        cause = "hpo.constraints needs something to optimise: a metric and a mode, or objectives."
        raise _refuse(cfg, "hpo.constraints", cause)


def _direct_own_metric(hpo: CN) -> None:
    """A trainable reports names of its own, and the direction is the user's if they gave one."""
    from fedhpo.metrics.names import parse_metric
    from fedhpo.metrics.registry import SUPPORT_METRICS

    if "larger_better" in meta(hpo).places:
        return
    try:
        hpo["larger_better"] = parse_metric(hpo["metric"]).larger_better
    except ConfigError:
        if hpo["metric"] in SUPPORT_METRICS:
            hpo["larger_better"] = SUPPORT_METRICS[hpo["metric"]][1]


def _imply_for_data(cfg: CN) -> None:
    if cfg["federate"]["merge_test_data"] or cfg["federate"]["merge_val_data"]:
        _imply(cfg, "federate.make_global_eval", True)
    kind = cfg["data"]["type"]
    is_of_graphs = DATA.built_in.get(kind) == DATA.built_in["tu"] and not DATA.took_over(kind)
    # The reader refuses the task 'node'.
    if is_of_graphs and cfg["model"]["task"] != "node" and not is_taken(cfg, "model.task"):
        _imply(cfg, "model.task", "graph")


def check_methods(cfg: CN) -> None:
    """Bring the scheduler, what it implies and the methods' switches into agreement."""
    _withdraw_implied(cfg)
    _imply_for_data(cfg)
    scheduler = cfg["hpo"]["scheduler"]
    method = get_scheduler(scheduler)
    for key, value in method.implies.items():
        _imply(cfg, key, value)
    policies = {f"hpo.scheduler: {scheduler}": method.policy}
    on = {key: kind.method for key, kind in keys_of_kind(cfg, Switch).items() if cfg.lookup(key)}
    for flag, name in on.items():
        if len(on) > 1:
            implied = on.keys() & method.implies
            cause = f" (hpo.scheduler: {scheduler} switches one on)" if implied else ""
            message = f"{' and '.join(on)} exclude each other{cause}. Choose one method."
            raise _refuse(cfg, flag, message)
        switched = get_scheduler(name)
        for key, value in switched.implies.items():
            if cfg.lookup(key) != value:
                raise _refuse(cfg, flag, f"{flag} needs {key}. Set that to {str(value).lower()}.")
        policies[flag] = switched.policy
        if not switched.policy and flag not in method.implies:
            if scheduler != "rs" or cfg.place_of("hpo.scheduler") is not None:
                say(cfg, logging.WARNING, f"{flag} selects the scheduler {name}, not {scheduler}.")
            _imply(cfg, "hpo.scheduler", name)
            method, policies = switched, {}
    if not cfg.lookup(method.space_key):
        _imply(cfg, method.space_key, cfg["hpo"]["ss"])
    _check_policy(cfg, {source: name.lower() for source, name in policies.items() if name})


def _check_policy(cfg: CN, policies: dict[str, str]) -> None:
    """A method's policy is the only one of its course, and learns from each client's loss."""
    if not policies:
        return
    source = " with ".join(policies)
    if len(set(policies.values())) > 1:
        cause = f"{source} would give a course two policies. Remove one."
        raise _refuse(cfg, "hpo.scheduler", cause)
    if (own := cfg["train"]["policy"]) and own.lower() not in policies.values():
        cause = f"train.policy: {own} and {source} would give a course two policies. Remove one."
        raise _refuse(cfg, "train.policy", cause)
    for key in ("hpo.trainable", "federate.use_ss"):
        if cfg.lookup(key):
            cause = f"{source} needs each client's own loss, which {key} does not give. Remove one."
            raise _refuse(cfg, key, cause)
