"""All that a course carries from one round to the next, and its checkpoint."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedhpo.course.cache import Cache
from fedhpo.course.chain.memory import ClientRows, Memory
from fedhpo.course.scores.early_stop import Patience
from fedhpo.engines.interface import Weights
from fedhpo.errors import ConfigError, FolderError
from fedhpo.store.checkpoints import STATE_FILE, load_state, save_state


@dataclass(frozen=True, eq=False)
class CourseState:
    """A trial after `round` rounds. No tensor has a trial axis, and none is changed in place."""

    round: int
    weights: Weights
    memory: Memory = field(default_factory=Memory)
    policy: Any = None  # the learning policy's `state_dict`
    progress: Patience = field(default_factory=Patience)
    totals: tuple[float, ...] | None = None  # its costs; a checkpoint of 0.1.0 has none
    best: "Best | None" = None  # under `keep_best`: of the evaluations at multiples of `eval.freq`
    is_best: bool = False  # whether an evaluation at `round` itself has beaten that one
    frozen: str | None = None  # the digest of the frozen weights, which `weights` lack

    @property
    def scored(self) -> "CourseState":
        """The state that the trial's score belongs to, which is the one to predict with."""
        return self if self.best is None or self.is_best else self.best.state


@dataclass(frozen=True, eq=False)
class Best:
    """A course at an evaluation."""

    state: CourseState
    result: dict[str, Any]
    client_table: dict[str, list[Any]]


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, and float32 holds it exactly."""
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON data. What JSON lacks becomes {kind: content}; arrays go to `arrays`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": [[_pack(k, arrays), _pack(v, arrays)] for k, v in value.items()]}
    name = f"state/{len(arrays)}"
    if isinstance(value, torch.Tensor):
        arrays[name] = _as_array(value)
        return {"tensor": name}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name] = value
        return {"array": name}
    raise ConfigError(
        f"A policy's state_dict() holds {value!r:.60}, a {type(value).__name__}, which a "
        "checkpoint cannot store. Use JSON data, tensors and NumPy arrays of numbers."
    )


def _unpack(value: Any, arrays: dict[str, np.ndarray], device: torch.device | None = None) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays, device) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "tensor":
        return torch.from_numpy(arrays[content]).to(device)
    items = _unpack(content, arrays, device)
    return tuple(items) if kind == "tuple" else dict(items)


def save_course(checkpoint: Path, state: CourseState) -> None:
    """Write `state` into the folder `checkpoint`."""
    arrays: dict[str, np.ndarray] = {}
    notes = _notes(state, arrays, "model")
    if best := state.best:
        reported = {"result": best.result, "client_table": best.client_table}
        notes["best"] = _notes(best.state, arrays, "best") | {"reported": _pack(reported, arrays)}
        notes["is_best"] = state.is_best
    save_state(checkpoint, arrays, notes)


def _notes(state: CourseState, arrays: dict[str, np.ndarray], prefix: str) -> dict[str, Any]:
    arrays |= {f"{prefix}/{name}": _as_array(w) for name, w in state.weights.items()}
    progress = dict(vars(state.progress))
    if state.progress.kept == math.inf:
        del progress["kept"]  # which 0.1.0 could not read
    return {
        "round": state.round,
        "weights": list(state.weights),
        "memory": _pack(state.memory.as_data(), arrays),
        "policy": _pack(state.policy, arrays),
        "progress": _pack(progress, arrays),
        "totals": state.totals and [None if math.isnan(cost) else cost for cost in state.totals],
    } | ({"frozen": state.frozen} if state.frozen else {})


def _read_memory(notes: Any, arrays: dict[str, np.ndarray], device: torch.device) -> Memory:
    if "memory" in notes:
        return Memory.from_data(_unpack(notes["memory"], arrays, device))
    # As 0.1.0 wrote it. FedOpt's moments are by parameter there, and a cohort flattens them.
    server, kept = (_unpack(notes[part], arrays, device) for part in ("server", "kept"))
    names = next(iter(kept.values()), ())
    tensors = {name: torch.stack([own[name] for own in kept.values()]) for name in names}
    held = {"fedopt": {name: value for name, value in server.items() if value != {}}}
    return Memory(
        ClientRows(np.array([*kept], int), tensors), server=held if server["type"] else {}
    )


def load_course(checkpoint: Path, device: torch.device) -> CourseState:
    """The state that `save_course` wrote. A policy's tensors stay on the CPU."""
    arrays, notes = load_state(checkpoint)
    state = _read_state(notes, arrays, "model", device)
    if "best" not in notes:
        return state
    then = _read_state(notes["best"], arrays, "best", device)
    best = Best(then, **_unpack(notes["best"]["reported"], arrays))
    return replace(state, best=best, is_best=notes["is_best"])


def _read_state(
    notes: Any, arrays: dict[str, np.ndarray], prefix: str, device: torch.device
) -> CourseState:
    totals = notes.get("totals")
    return CourseState(
        notes["round"],
        {n: torch.from_numpy(arrays[f"{prefix}/{n}"]).to(device) for n in notes["weights"]},
        _read_memory(notes, arrays, device),
        _unpack(notes["policy"], arrays),
        Patience(**_unpack(notes["progress"], arrays)),
        totals and tuple(math.nan if cost is None else cost for cost in totals),
        frozen=notes.get("frozen"),
    )


def _version(checkpoint: Path) -> Hashable:
    """Equal for as long as nothing writes to the checkpoint."""
    file = (checkpoint / STATE_FILE).stat()
    return str(checkpoint), file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns


class CheckpointChecks:
    """Remembers the checkpoints that this process has written or found whole."""

    def __init__(self) -> None:
        self._whole: Cache[bool] = Cache(16384)

    def written(self, checkpoint: Path) -> None:
        """This process has just written `checkpoint`."""
        self._whole.get(_version(checkpoint), lambda: True)

    def whole(self, checkpoint: Path) -> bool:
        """Whether `checkpoint` is there and matches its checksum."""
        try:
            return self._whole.get(_version(checkpoint), lambda: bool(load_state(checkpoint)))
        except (OSError, FolderError):
            return False
