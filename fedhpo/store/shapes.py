"""What the header and the journal's events must hold, for a reader to rely on them."""

from typing import Any

from fedhpo.config.defaults import built_in_part
from fedhpo.errors import FolderError
from fedhpo.store.encoding import to_json


def _is_point(value: Any) -> bool:
    """[round, score]."""
    return type(value) is list and len(value) == 2 and type(value[0]) is int


def _is_noised(value: Any) -> bool:
    """[sampling rate, noise multiplier, rounds]."""
    is_triple = type(value) is list and [*map(type, value)] == [float, float, int]
    return is_triple and 0 < value[0] <= 1 and min(value) >= 0


def _is_dimension(entry: Any) -> bool:
    if type(entry) is not dict or entry.get("type") not in ("float", "int"):
        return type(entry) is dict and type(entry.get("choices", [])) is list
    ends = [entry.get("lower"), entry.get("upper")]
    numbers = all(type(end) in (int, float) for end in ends)
    return numbers and "choices" not in entry and (not entry.get("log") or entry["lower"] > 0)


def _is_objective(value: Any) -> bool:
    """{name: mode}."""
    return type(value) is dict and list(value.values()) in (["min"], ["max"])


# A shape is a type, a predicate, a tuple of the values or shapes that are allowed, a list of its
# items' shape, or a dict of its fields' shapes. 'name?' may be absent, and '*' is every field.
_COST = {
    "rounds": int,
    "client_updates?": int,
    "local_steps?": int,
    "reused?": int,
    "rebuilt?": int,
    "noised?": [_is_noised],
}
_ENTRY = _COST | {
    "trial": str,
    "target": int,
    "round": int,
    "status": ("ok", "stopped", "diverged", "failed"),
    "done": bool,
    "curve?": [_is_point],
    "last?": dict,
    "costs?": dict,
    "client_scores?": dict,
    "decisions?": int,
    "checkpoints?": {"*": str},
    "error?": str,
}
_EVENTS: dict[str, Any] = {
    "sample": {"params": [dict], "passed_over?": int},
    "add": {
        "params": dict,
        "repeats": [int],
        "extra?": dict,
        "later?": [list],
        "parent?": int,
        "at_round?": int,
        "clients?": [str],
        "value?": dict,
    },
    "results": {"trials": [_ENTRY]},
    "probes": {"value": _COST | {"jobs?": {"*": _is_point}}},
    "record": {"name": str},
    "finish": {"winner": int, "per_client": ({"*": dict}, None)},
    "final": {"group": int, "repeats": [int]},
    "end": {"reason": ("done", "budget", "time")},
}
_HPO: dict[str, Any] = {
    "scheduler": str,
    "metric": str,
    "larger_better": bool,
    "ss": ("", {"*": _is_dimension}),
}
_HPO |= {
    "objectives?": [(str, _is_objective)],
    "constraints?": {"*": {"min?": (int, float), "max?": (int, float)}},
}
_HEADER = {
    "config": {"hpo": _HPO, "train?": {"schedule?": [{"params": dict}]}},
    "revision?": int,
    "extends?": [int],
    "warm_start?": {"*": [dict]},
    "template?": {"tree": dict, "indexed": bool},
}


def _misfit(value: Any, shape: Any) -> str | None:
    """The path, such as '.trials.round', to the first part of `value` that is not of `shape`."""
    if isinstance(shape, type):
        return None if type(value) is shape else ""
    if callable(shape):
        return None if shape(value) else ""
    if isinstance(shape, tuple):
        return None if any(_misfit(value, one) is None for one in shape) else ""
    if type(value) is not type(shape):
        return ""
    if isinstance(shape, list):
        parts = [("", item, shape[0]) for item in value]
    elif isinstance(shape, dict) and "*" in shape:
        parts = [(f".{name}", item, shape["*"]) for name, item in value.items()]
    elif isinstance(shape, dict):
        parts = [
            (f".{name}", value.get(name, ...), inner)
            for field, inner in shape.items()
            if (name := field.rstrip("?")) in value or name == field
        ]
    else:
        return None if value == shape else ""
    for name, item, inner in parts:
        if type(item) is not inner and (rest := _misfit(item, inner)) is not None:
            return name + rest
    return None


def _require(value: Any, shape: Any, place: str) -> None:
    way_out = "Restore the file, or start again with --overwrite."
    if (path := _misfit(value, shape)) is not None:
        cause = f"'{path[1:]}' is missing or of the wrong type"
        raise FolderError(f"{place} is damaged: {cause}. {way_out}")
    try:
        to_json([[value]])  # orjson reads deeper than it writes, and a summary nests it further
    except TypeError:
        raise FolderError(f"{place} is damaged: it is nested too deeply. {way_out}") from None


def require_header(header: dict[str, Any], place: str) -> None:
    _require(header, {"config": dict, "versions?": dict, "plugin_keys?": [str]}, place)
    _require(header | {"config": built_in_part(header)}, _HEADER, place)


def require_event(event: dict[str, Any], place: str) -> None:
    """An event that a later release has added passes."""
    _require(event, {"event": str} | _EVENTS.get(str(event.get("event")), {}), place)
