"""Trajectories as JSON. What JSON lacks is written as {TAG: its type, ...}, never pickled."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.store.atomic import write_atomically
from fedhpo.trajectories._records import Trajectory
from fedhpo.trajectories._values import as_objects

FORMAT, TAG = "fedhpo.trajectories/1", "__type__"


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        items = [_encoded(item) for item in np.ravel(value).tolist()]
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {TAG: kind, "dtype": value.dtype.str, "shape": value.shape, "items": items}
    if isinstance(value, dict):
        if TAG not in value and all(type(name) is str for name in value):
            return {name: _encoded(inner) for name, inner in value.items()}
        return {TAG: "dict", "items": [list(map(_encoded, item)) for item in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(_encoded, value))
        return {TAG: "tuple", "items": items} if isinstance(value, tuple) else items
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG: "float", "items": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "numpy"):  # a tensor comes back as an array
        return _encoded(value.numpy(force=True))
    raise ValueError(f"{value!r:.60} cannot be saved: it is not text, a number or an array.")


def _decoded(node: dict[str, Any]) -> Any:
    if TAG not in node:
        return node
    if node[TAG] in ("array", "scalar"):
        dtype, items = np.dtype(node["dtype"]), node["items"]
        array = (as_objects(items) if dtype.hasobject else np.array(items, dtype)).reshape(
            node["shape"]
        )
        return array if node[TAG] == "array" else array[()]
    return {"dict": dict, "tuple": tuple, "float": float}[node[TAG]](node["items"])


def write(filename: str | os.PathLike[str], trajectories: list[Trajectory]) -> None:
    """Replace the file, in one step."""
    content = [
        {
            "info": trajectory.info,
            "transitions": [
                t.as_dict() | {"reward": float(t.reward)} for t in trajectory.transitions
            ],
        }
        for trajectory in trajectories
    ]
    text = json.dumps({"format": FORMAT, "trajectories": _encoded(content)})
    write_atomically(Path(filename), text.encode())


def read(filename: str | os.PathLike[str]) -> list[Trajectory]:
    """The trajectories of a file that `write` made, or of a bare list of transitions."""
    place = str(filename)
    try:
        content = json.loads(Path(filename).read_bytes(), object_hook=_decoded)
        if isinstance(content, list):
            trajectories: list[Trajectory] = []
            for index, transition in enumerate(content):
                place = f"{filename}, transition {index}"
                if not trajectories or trajectories[-1].transitions[-1].done:
                    trajectories.append(Trajectory())
                trajectories[-1].append(transition)
            return trajectories
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"it is neither a list of transitions nor of the format {FORMAT}.")
        trajectories = [Trajectory() for _ in content["trajectories"]]
        for number, stored in enumerate(content["trajectories"]):
            place = f"{filename}, trajectory {number}"
            trajectories[number].info = dict(stored["info"])
            for index, transition in enumerate(stored["transitions"]):
                place = f"{filename}, trajectory {number}, transition {index}"
                trajectories[number].append(transition)
        return trajectories
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing or unknown." if isinstance(error, KeyError) else error
        raise ValueError(f"{place}: the file is damaged: {cause}") from None
