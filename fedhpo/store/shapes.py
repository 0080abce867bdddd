"""What the header and the journal's events must hold, for a reader to rely on them."""

from typing import Any

from fedhpo.errors import FolderError

# A shape is a type, a tuple of the values or shapes that are allowed, a list of its items' shape,
# or a dict of its fields' shapes. A field that ends in '?' may be absent, and '*' is every field.
_COST = {"rounds": int, "client_updates?": int, "local_steps?": int}
_ENTRY = _COST | {
    "trial": str,
    "target": int,
    "round": int,
    "status": ("ok", "stopped", "diverged", "failed"),
    "done": bool,
    "curve?": [list],
    "last?": dict,
    "client_scores?": dict,
    "decisions?": int,
    "checkpoints?": {"*": str},
    "error?": str,
}
_EVENTS: dict[str, Any] = {
    "sample": {"params": [dict]},
    "add": {
        "params": dict,
        "repeats": [int],
        "extra?": dict,
        "later?": [list],
        "parent?": int,
        "at_round?": int,
        "clients?": [str],
    },
    "results": {"trials": [_ENTRY]},
    "probes": {"value": _COST},
    "record": {"name": str},
    "finish": {"winner": int, "per_client": ({"*": dict}, None)},
    "final": {"group": int, "repeats": [int]},
    "end": {"reason": ("done", "budget", "time")},
}
_DIMENSION = {"lower?": (int, float), "upper?": (int, float), "choices?": list}
_HPO = {"scheduler": str, "metric": str, "larger_better": bool, "ss": ("", {"*": _DIMENSION})}
_HEADER = {
    "config": {"hpo": _HPO, "train?": {"schedule?": [{"params": dict}]}},
    "template?": {"tree": dict, "indexed": bool},
}


def _misfit(value: Any, shape: Any) -> str | None:
    """The path, such as '.trials.round', to the first part of `value` that is not of `shape`."""
    if isinstance(shape, type):
        return None if type(value) is shape else ""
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
    if (path := _misfit(value, shape)) is not None:
        raise FolderError(
            f"{place} is damaged: '{path[1:]}' is missing or of the wrong type. "
            "Restore the file, or start again with --overwrite."
        )


def require_header(header: dict[str, Any], place: str) -> None:
    _require(header, _HEADER, place)


def require_event(event: dict[str, Any], place: str) -> None:
    """An event that a later release has added passes."""
    _require(event, {"event": str}, place)
    _require(event, _EVENTS.get(event["event"], {}), place)
