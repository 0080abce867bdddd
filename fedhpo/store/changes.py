"""What a changed config or data set means for the run that is in a folder."""

from pathlib import Path
from typing import Any

from fedhpo.config.conditions import holds
from fedhpo.config.defaults import frozen_defaults
from fedhpo.errors import FolderError, logger
from fedhpo.register import find_scheduler, get_scheduler
from fedhpo.store.encoding import loosely_stored

_ABSENT = "(not set)"
_WAYS = ("extend", "beside")


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A stored config by dotted key."""
    flat = {}
    for name, value in config.items():
        # The order of a space's keys decides what is sampled, so a space is compared as a list.
        if name == "ss" and isinstance(value, dict):
            flat[prefix + name] = list(value.items())
        elif isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{name}.")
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
    default, unless what it needs is off: so a new key's default must be the behaviour without it.
    A top-level section that `new` lacks belongs to a plugin that is not loaded.
    """
    defaults = flatten(loosely_stored(frozen_defaults().to_dict()))
    after, sections = flatten(new), {name.partition(".")[0] for name in new}
    before = flatten({name: old[name] for name in old if name.partition(".")[0] in sections})
    pairs = {
        key: (before.get(key, defaults.get(key, _ABSENT)), after.get(key, _ABSENT))
        for key in before | after
        if (role := frozen_defaults().role_of(key)).affects != "nothing"
        and (key in before or not role.needs or holds(role.needs, after.get))
    }
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}


def _in_use(arguments: dict[str, Any] | None) -> dict[str, Any]:
    """Without those that are unset, which an earlier release may not have had, or implied."""
    return {name: value for name, value in (arguments or {}).items() if value and name != "indexed"}


def _differences(header: dict[str, Any], experiment: dict[str, Any]) -> dict[str, str]:
    """Text on each key that differs, and on each difference beside the config."""
    changed = changed_keys(header["config"], experiment["config"])
    found = {key: f"{_shown(was)} -> {_shown(now)}" for key, (was, now) in changed.items()}
    for part in ("data", "model"):
        if header.get(f"{part}_fingerprint") != experiment.get(f"{part}_fingerprint"):
            found[f"the {part}"] = "its fingerprint has changed"
    # Folders of 0.1.0 do not say what they started from.
    if (start := header.get("start_fingerprint")) and start != experiment.get("start_fingerprint"):
        found["the weights to start from"] = "their file has changed"
    frozen = header.get("frozen_fingerprint")  # nor what their frozen weights were
    if frozen and frozen != experiment.get("frozen_fingerprint") and "the model" not in found:
        found["the model's frozen weights"] = "their values have changed"
    for part, name in (("template", "config"), ("arguments", "stop or restore")):
        if _in_use(header.get(part)) != _in_use(experiment.get(part)):
            found[name] = f"{header.get(part)} -> {experiment.get(part)}"
    return found


def obstacles(header: dict[str, Any], experiment: dict[str, Any]) -> dict[str, str]:
    """The differences that keep `experiment` from extending the run of `header`."""
    hpos = [run["config"]["hpo"] for run in (header, experiment)]
    methods = filter(None, (find_scheduler(hpo["scheduler"]) for hpo in hpos))
    free = {"federate.total_round_num", *(key for method in methods for key in method.implies)}
    if any(hpo["metric"].startswith("server_global_eval.") for hpo in hpos):
        free.add("federate.make_global_eval")
    return {
        name: text
        for name, text in _differences(header, experiment).items()
        if name == "hpo.trainable" or not (name.startswith("hpo.") or name in free)
    }


def _refusal(folder: Path, differences: dict[str, str], way_out: str) -> FolderError:
    listed = "; ".join(f"{name}: {text}" for name, text in differences.items())
    return FolderError(f"{folder} holds a search with other settings: {listed}. {way_out}")


def require_extendable(folder: Path, header: dict[str, Any], experiment: dict[str, Any]) -> None:
    """Refuse an extension in which earlier results would no longer hold."""
    if found := obstacles(header, experiment):
        raise _refusal(
            folder,
            found,
            "--extend takes only changes of hpo.* and federate.total_round_num. Choose another "
            "hpo.working_folder, with this one as its hpo.warm_start, or start again with "
            "--overwrite.",
        )


def compare(
    folder: Path, header: dict[str, Any], experiment: dict[str, Any], extend: bool = False
) -> str | None:
    """None for the same search; else the way in which it goes on, or a refusal.

    That is 'extension' if that is asked for, and otherwise what `Method.on_config_change` says.
    """
    differences = _differences(header, experiment)
    if not differences:
        if header.get("engine") not in (None, experiment.get("engine")):
            logger.info(
                "This search began on the engine %s and goes on with %s, so its scores may differ "
                "by rounding from those of an unbroken one.",
                *(header["engine"], experiment.get("engine")),
            )
        return None
    if extend:
        require_extendable(folder, header, experiment)
        return "extension"
    changed = changed_keys(header["config"], experiment["config"])
    decide = get_scheduler(experiment["config"]["hpo"]["scheduler"]).on_config_change
    if len(differences) == len(changed) and decide and (way := decide(changed)) in _WAYS:
        return way
    if obstacles(header, experiment):
        way_out = "Choose another hpo.working_folder, or start again with --overwrite."
    else:
        way_out = (
            "Go on with --extend (extend=True), which keeps and reuses its results. Or choose "
            "another hpo.working_folder, or start again with --overwrite."
        )
    raise _refusal(folder, differences, way_out)
