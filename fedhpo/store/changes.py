"""What a changed config or data set means for the run that is in a folder."""

from enum import Enum, auto
from pathlib import Path
from typing import Any

from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.roles import is_operational
from fedhpo.errors import FolderError
from fedhpo.store.encoding import loosely_stored

_ABSENT = "(not set)"
_PHASES = ("hpo.pfedhpo.train_fl", "hpo.pfedhpo.train_anchor")
_WITH_PHASES = (*_PHASES, "federate.total_round_num", "hpo.pfedhpo.target_fl_total_round")
# A key whose change starts a new run, and all the keys that may then change.
_NEW_RUN = {
    "hpo.fts.target_clients": ("hpo.fts.target_clients",),
    **dict.fromkeys(_PHASES, _WITH_PHASES),
}


class Change(Enum):
    """The changes that a folder accepts."""

    NONE = auto()  # or operational keys only
    EXTENDED = auto()
    NEW_RUN = auto()


def _flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in config.items():
        # The order of a space's keys decides what is sampled, so a space is compared as a list.
        if name == "ss" and isinstance(value, dict):
            flat[prefix + name] = list(value.items())
        elif isinstance(value, dict) and value:
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _shown(value: Any) -> str:
    is_space = isinstance(value, list) and value and isinstance(value[0], tuple)
    return str(dict(value) if is_space else value)


def changed_keys(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each key on which results depend and two stored configs differ, with its two values.

    Keys may be nested or dotted.

    A key that `old` lacks came with a later release or a plugin, and counts as having been at its
    default: so a new key's default must be the behaviour without it. A top-level section that
    `new` lacks belongs to a plugin that is not loaded.
    """
    defaults = _flatten(loosely_stored(frozen_defaults().to_dict()))
    after, sections = _flatten(new), {name.partition(".")[0] for name in new}
    before = _flatten({name: old[name] for name in old if name.partition(".")[0] in sections})
    pairs = {
        key: (before.get(key, defaults.get(key, _ABSENT)), after.get(key, _ABSENT))
        for key in before | after
        if not is_operational(key)
    }
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}


def _in_use(arguments: dict[str, Any] | None) -> dict[str, Any]:
    """Without those that are unset, which an earlier release may not have had."""
    return {name: value for name, value in (arguments or {}).items() if value}


def compare(folder: Path, header: dict[str, Any], experiment: dict[str, Any]) -> Change:
    """How `experiment` differs from the one in `header`; any other difference is refused."""
    changed = changed_keys(header["config"], experiment["config"])
    lines = [f"  {key}: {_shown(was)} -> {_shown(now)}" for key, (was, now) in changed.items()]
    for part in ("data", "model"):
        if header.get(f"{part}_fingerprint") != experiment.get(f"{part}_fingerprint"):
            lines.append(f"  the {part}: its fingerprint has changed")
    for part, name in (("template", "config"), ("arguments", "stop or restore")):
        if _in_use(header.get(part)) != _in_use(experiment.get(part)):
            lines.append(f"  {name}: {header.get(part)} -> {experiment.get(part)}")
    if not lines:
        return Change.NONE
    scheduler = experiment["config"]["hpo"]["scheduler"]
    if len(lines) == 1 and "hpo.init_cand_num" in changed and scheduler in ("rs", "wrap_rs"):
        had, wanted = changed["hpo.init_cand_num"]
        if wanted > had:
            return Change.EXTENDED
    # The methods keep what a new run can reuse in files of their own, and check that it fits.
    method = f"hpo.{scheduler}."
    freed = {other for key in changed for other in _NEW_RUN.get(key, ()) if key.startswith(method)}
    if len(lines) == len(changed) and freed.issuperset(changed):
        return Change.NEW_RUN
    raise FolderError(
        "\n".join(
            [
                f"{folder} holds a search with other settings:",
                *lines,
                "Choose another hpo.working_folder, or start again with --overwrite.",
            ]
        )
    )
