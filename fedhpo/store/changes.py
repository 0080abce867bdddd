"""What a changed config or data set means for the run that is in a folder."""

from enum import Enum, auto
from pathlib import Path
from typing import Any

from fedhpo.config.roles import is_operational
from fedhpo.errors import FolderError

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


def compare(folder: Path, header: dict[str, Any], experiment: dict[str, Any]) -> Change:
    """How `experiment` differs from the one in `header`; any other difference is refused."""
    old, new = _flatten(header["config"]), _flatten(experiment["config"])
    # A top-level section that only one side has belongs to a plugin that only one side loaded,
    # or to a later release.
    sections = header["config"].keys() & experiment["config"].keys()
    changed = [
        key
        for key in old | new
        if old.get(key, _ABSENT) != new.get(key, _ABSENT)
        and key.split(".")[0] in sections
        and not is_operational(key)
    ]
    lines = [
        f"  {key}: {_shown(old.get(key, _ABSENT))} -> {_shown(new.get(key, _ABSENT))}"
        for key in changed
    ]
    for part in ("data", "model"):
        if header.get(f"{part}_fingerprint") != experiment.get(f"{part}_fingerprint"):
            lines.append(f"  the {part}: its fingerprint has changed")
    for part, name in (("template", "config"), ("arguments", "stop or restore")):
        if header.get(part) != experiment.get(part):
            lines.append(f"  {name}: {header.get(part)} -> {experiment.get(part)}")
    if not lines:
        return Change.NONE
    if (
        len(lines) == 1
        and changed == ["hpo.init_cand_num"]
        and new["hpo.scheduler"] in ("rs", "wrap_rs")
        and new["hpo.init_cand_num"] > old["hpo.init_cand_num"]
    ):
        return Change.EXTENDED
    # The methods keep what a new run can reuse in files of their own, and check that it fits.
    method = f"hpo.{new['hpo.scheduler']}."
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
