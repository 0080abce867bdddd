"""A trial's stages as overrides, under which one fresh course is exactly that trial."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedhpo.config import CN
from fedhpo.config.federatedscope import ALIASES
from fedhpo.config.roles import is_round_key, policy_name
from fedhpo.engines.optimizers import optimizer_defaults
from fedhpo.errors import ConfigError
from fedhpo.trials.work import Params, Stage

_SCHEDULE = "train.schedule"
_ARGUMENT = "train.optimizer."


def _overrides(stage: Stage) -> Params:
    overrides = {ALIASES.get(key, key): value for key, value in stage.params.items()}
    overrides["hpo.table.idx"] = stage.group
    if stage.clients is not None:
        overrides["federate.only_clients"] = list(stage.clients)
    return overrides


def export_stages(cfg: CN, stages: Sequence[Stage]) -> Params:
    """The first stage's params, and each later stage as an entry of `train.schedule`.

    An entry holds only what its stage changes. So a child with its parent's params goes on as the
    parent would have, the user's schedule included, and a changed value acts from its first round.
    """
    lived: list[Stage] = []
    for stage in stages:
        lived = [earlier for earlier in lived if earlier.after_round < stage.after_round] + [stage]
    exported = _overrides(lived[0])
    if len(lived) == 1:
        return exported
    schedule: list[dict[str, Any]] = []
    base = cfg.flat()
    learns = any(policy_name(cfg, base | stage.params) for stage in lived)
    before: Params = {}
    inherited: list[Mapping[str, Any]] = []
    for stage, child in zip(lived, [*lived[1:], None], strict=True):
        overrides, start = _overrides(stage), stage.after_round + 1
        given = overrides.pop(_SCHEDULE, None)
        if not learns:
            del overrides["hpo.table.idx"]  # it only keys a policy's draws
        entries = (cfg if given is None else cfg.with_params({_SCHEDULE: given})).train.schedule
        due = [
            e for e in entries if e["round"] == start or (e["round"] < start and e not in inherited)
        ]
        schedule += [_entry(entry, start) for entry in due]
        if stage is not lived[0] and (changes := _changes(cfg, base, before, overrides, stage)):
            schedule.append({"round": start, "params": changes})
        schedule += [
            _entry(entry, entry["round"])
            for entry in entries
            if entry["round"] > start and (child is None or entry["round"] <= child.after_round)
        ]
        before, inherited = overrides, entries
    return exported | {_SCHEDULE: _merged(schedule)}


def with_dropout_forced(cfg: CN, overrides: Params) -> Params:
    """`overrides` with their dropout in the schedule too, where the default is not 'unset'."""
    entries = cfg.with_params(overrides).train.schedule
    first = {"round": 1, "params": {"model.dropout": overrides["model.dropout"]}}
    return overrides | {_SCHEDULE: _merged([first, *(_entry(e, e["round"]) for e in entries)])}


def _entry(entry: Mapping[str, Any], round: int) -> dict[str, Any]:
    return {**entry, "round": round, "params": dict(entry["params"])}


def _merged(schedule: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One entry for each round, in order; within a round the later value holds."""
    rounds: dict[int, dict[str, Any]] = {}
    for entry in schedule:
        merged = rounds.setdefault(entry["round"], {"round": entry["round"], "params": {}})
        merged["params"] |= entry["params"]
        if entry.get("restart_policy"):
            merged["restart_policy"] = True
    return [rounds[round] for round in sorted(rounds)]


def _changes(cfg: CN, base: Params, before: Params, after: Params, stage: Stage) -> Params:
    """What turns a course under `before` into one under `after`; `base` is the flat config."""
    changes = {
        key: value for key, value in after.items() if key not in before or before[key] != value
    }
    if before.keys() == after.keys() and all(is_round_key(cfg, key) for key in changes):
        return changes
    for key in sorted(before.keys() - after.keys()):
        if key in base:
            changes[key] = base[key]
        elif key.startswith(_ARGUMENT):
            kind = (base | after)[f"{_ARGUMENT}type"]
            defaults = optimizer_defaults(kind)
            if (name := key.removeprefix(_ARGUMENT)) in defaults:
                changes[key] = defaults[name]
        else:
            raise ConfigError(
                f"Group {stage.group} leaves out '{key}', which its parent sets. Give it a value."
            )
    for key in [key for key in changes if not is_round_key(cfg, key)]:
        old = before.get(key, base.get(key))
        if changes.pop(key) != old:
            raise ConfigError(
                f"Group {stage.group} goes on from its parent after round {stage.after_round} "
                f"with another '{key}', but that key holds for a whole course. "
                f"Keep the parent's value, {old!r}."
            )
    return changes
