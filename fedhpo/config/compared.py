"""From the config of a comparison to that of each method."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Arms
from fedhpo.config.loading import idle_keys, load_config, searched_space
from fedhpo.config.merging import kind_at
from fedhpo.config.node import CN
from fedhpo.config.paths import absolute_input
from fedhpo.config.places import at
from fedhpo.config.roles import switched_on
from fedhpo.config.searched import idle_in_space
from fedhpo.config.sections.compare import SPACE
from fedhpo.config.space_spec import FORBIDDEN
from fedhpo.config.spaces import parse_space, space_entries
from fedhpo.config.takeover import built_in_params, is_taken
from fedhpo.config.tree import keys_of_kind, unknown_key
from fedhpo.config.yaml_text import read_mapping
from fedhpo.errors import logger
from fedhpo.register import get_scheduler

Space = dict[str, Any]
_RATE = "train.optimizer.lr"
_OF_PROPOSALS = ("hpo.searcher", "hpo.first_candidates", "hpo.warm_start", "hpo.trial_count")


@dataclass(frozen=True)
class MethodConfig:
    """The search of one method."""

    cfg: CN
    tuned: bool  # false where there is nothing to search, and one course stands for the search
    idle: dict[str, str]  # the keys that are set or searched in vain, each with the reason


def own_space(cfg: CN, label: str) -> Space:
    """What a method adds to the shared space, by dotted key. A typing error is refused."""
    own = cfg.compare.methods[label].get(SPACE) or {}
    with at(cfg.place_of("compare.methods"), f"compare.methods: method '{label}': {SPACE}"):
        if isinstance(own, str):
            own = read_mapping(Path(absolute_input(own, cfg.source_folder())))
        own = {key: entry for key, entry, _ in space_entries(own)}
        for key in parse_space(_joined(cfg.hpo.ss or {}, own)).dimensions:
            if kind_at(cfg, key) is None and not cfg.hpo.trainable:
                raise unknown_key(cfg, key)
    return own


def method_config(cfg: CN, label: str, own: Space) -> MethodConfig:
    """The shared config under a method's overrides, with the space that the method searches."""
    overrides = cfg.compare.methods[label]
    fixed = {key: value for key, value in overrides.items() if key not in own}
    space = _without(_joined(cfg.hpo.ss or {}, own), fixed)
    for key in fixed.keys() & parse_space(space).dimensions:  # which a rule needs in the space
        space = _joined(space, {FORBIDDEN: _forbidding({key: {"not_equal": fixed[key]}})})
    method = load_config(cfg, {"federate.save_to": ""} | overrides | {SPACE: space})
    # A policy may turn on, for some clients, what the config leaves off.
    has_policy = method.train.policy or any(map(method.lookup, keys_of_kind(method, Arms)))
    idle = {} if has_policy or method.hpo.trainable else idle_in_space(method)
    space = _without(method.hpo.ss or {}, {key: None for key in idle if key not in own})
    dropped = (cfg.hpo.ss or {}).keys() - space.keys()
    changes = {
        SPACE: space,
        "hpo.first_candidates": [_less(given, dropped) for given in method.hpo.first_candidates],
        "hpo.final_repeats": cfg.compare.test_repeats,
        "compare.methods": {},
    }
    if not method.hpo.trainable:
        changes["eval.split"] = list(dict.fromkeys([*method.eval.split, "test"]))
    idle |= idle_keys(method)
    method = method.with_params(built_in_params(method, changes))
    if _can_search(method):
        return MethodConfig(method, True, idle)
    defaults = frozen_defaults().flat()
    changes = {key: defaults[key] for key in _OF_PROPOSALS if not is_taken(cfg, key)}
    point = {_RATE: {"type": "cate", "choices": [method.lookup(_RATE)]}}
    return MethodConfig(
        method.with_params(changes | {"hpo.scheduler": "grid", SPACE: point}), False, idle
    )


def report_idle_keys(cfg: CN, methods: Mapping[str, MethodConfig], own: dict[str, Space]) -> None:
    """Name a method's own keys that have no effect on it, and shared ones that have none at all."""
    for label, method in methods.items():
        for key, reason in method.idle.items():
            if key in own[label] or key in cfg.compare.methods[label]:
                logger.warning("%s: %s has no effect: %s.", label, key, reason)
            elif all(key in other.idle for other in methods.values()):
                logger.warning("%s has no effect on any method: %s.", key, reason)


def report_shared_keys(cfg: CN) -> None:
    """Name the keys that mean something else in a comparison than in a search."""
    if cfg.hpo.budget:
        logger.info(
            "hpo.budget holds for each method, and includes the %d rounds of compare.test_repeats.",
            cfg.compare.test_repeats * cfg.federate.total_round_num,
        )
    if cfg.hpo.time_budget:
        logger.warning(
            "A method whose search hpo.time_budget ends is not retested, and has no score."
        )
    if cfg.hpo.final_repeats not in (0, cfg.compare.test_repeats):
        logger.warning("hpo.final_repeats has no effect: compare.test_repeats takes its place.")
    if cfg.federate.save_to:
        logger.warning("federate.save_to has no effect: each method's model is in its subfolder.")


def _can_search(cfg: CN) -> bool:
    """Whether it has a space, or a method that can be a whole search without one."""
    methods = map(get_scheduler, [cfg.hpo.scheduler, *switched_on(cfg)])
    wraps = get_scheduler(cfg.hpo.scheduler).overrides
    needs_none = not wraps and any(not method.needs_space for method in methods)
    return bool(searched_space(cfg) or cfg.hpo.trainable or needs_none)


def _forbidding(*combinations: Any) -> dict[str, Any]:
    return {"type": FORBIDDEN, "combinations": list(combinations)}


def _joined(shared: Space, own: Space) -> Space:
    """A key's own entry takes the place of the shared one. The rules of both hold."""
    joined = dict(shared)
    for name, entry in own.items():
        if name == FORBIDDEN and name in shared and isinstance(entry.get("combinations"), list):
            entry = _forbidding(*shared[name]["combinations"], *entry["combinations"])
        while "child" in entry and name in joined:
            name += "_own"
        joined[name] = entry
    return joined


def _without(space: Space, keys: Mapping[str, Any]) -> Space:
    """`space` less `keys` and their conditions, but for those that a remaining rule needs."""
    while True:
        spec = parse_space(space)
        needed = {each.parent for key in spec.dimensions for each in spec.deciding(key)}
        needed |= {each.parent for rule in spec.forbidden for each in rule.comparisons}
        if not (gone := (spec.dimensions.keys() & keys) - needed):
            return space
        gone |= {name for name, condition in spec.conditions.items() if condition.child in gone}
        space = {name: entry for name, entry in space.items() if name not in gone}


def _less(params: Mapping[str, Any], keys: set[str], prefix: str = "") -> dict[str, Any]:
    """Nested or dotted `params` without the dotted `keys`."""
    kept: dict[str, Any] = {}
    for name, value in params.items():
        if any(key.startswith(f"{prefix}{name}.") for key in keys) and isinstance(value, Mapping):
            kept |= {f"{name}.{k}": v for k, v in _less(value, keys, f"{prefix}{name}.").items()}
        elif prefix + name not in keys:
            kept[name] = value
    return kept
