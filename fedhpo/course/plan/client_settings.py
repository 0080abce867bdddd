"""One client's settings, read from dotted keys, and many of them as an engine's arrays."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedhpo.course.cache import Notices
from fedhpo.engines.interface import ClientSettings, Optimizer
from fedhpo.engines.optimizers import checked_optimizer, optimizer_defaults

Values = Mapping[str, Any]  # a config's values by dotted key

_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("lr", "weight_decay", "momentum", "dropout", "grad_clip"), np.float64),
    **{"steps": np.int64, "epochs": np.bool_, "batch_size": np.int64},
    **dict.fromkeys(("shuffle", "drop_last"), np.bool_),
}
_ROW = struct.Struct(f"{len(_COLUMNS) + 3}d")  # and lr_decay, and the `Decay`


@dataclass(frozen=True)
class Decay:
    """What `train.lr_decay` has done so far: in `round`, the rate is multiplied by `factor`."""

    factor: float = 1.0
    round: int = 1


@dataclass(frozen=True)
class ClientParams:
    """The settings of one client, for as long as a segment lasts."""

    row: bytes = field(repr=False)  # `_COLUMNS` as doubles: rows are joined faster than stacked
    optimizer: Optimizer
    changes: Values  # what is set for this client alone


def section_of(values: Values, section: str) -> dict[str, Any]:
    """The values under `section`, by their names within it."""
    prefix = f"{section}."
    return {key[len(prefix) :]: value for key, value in values.items() if key.startswith(prefix)}


def overlay(values: Values, changes: Values) -> dict[str, Any]:
    """`values` after `changes`; a change of optimiser drops arguments that the new one lacks."""
    merged = dict(values)
    if "train.optimizer.type" in changes:
        known = optimizer_defaults(changes["train.optimizer.type"])
        for name in section_of(values, "train.optimizer").keys() - known.keys():
            if name not in ("type", "momentum", "weight_decay"):
                del merged[f"train.optimizer.{name}"]
    merged.update(changes)
    return merged


def read_client(
    values: Values, decay: Decay, notices: Notices, changes: Values, section: str = "train"
) -> ClientParams:
    """A client's settings for training, or with the section 'finetune' for fine-tuning."""
    place = f"{section}.optimizer"
    arguments = section_of(values, place)
    name = arguments.pop("type")
    numbers = {key: arguments.pop(key, 0.0) for key in ("lr", "weight_decay", "momentum")}
    for key, value in numbers.items():
        if value and key not in optimizer_defaults(name):
            notices.warn(f"{place}.{key} has no effect on {name}, which has no such argument.")
            numbers[key] = 0.0
    dropout = values["model.dropout"]
    row = _ROW.pack(
        *numbers.values(),
        math.nan if dropout is None else dropout,
        values["grad.grad_clip"],
        values[f"{section}.local_update_steps"],
        values[f"{section}.batch_or_epoch"] == "epoch",
        values["dataloader.batch_size"],
        values["dataloader.shuffle"],
        values["dataloader.drop_last"],
        values["train.lr_decay"] if section == "train" else 1.0,
        decay.factor,
        decay.round,
    )
    optimizer = checked_optimizer(name, arguments, numbers["momentum"], place)
    return ClientParams(row, optimizer, changes)


class SettingsTable:
    """Some `ClientParams` as columns, from which a round's `ClientSettings` are looked up."""

    def __init__(self, entries: Sequence[ClientParams]) -> None:
        rows = np.frombuffer(b"".join([entry.row for entry in entries])).reshape(len(entries), -1)
        self._columns: dict[str, np.ndarray] = {
            name: rows[:, place].astype(kind) for place, (name, kind) in enumerate(_COLUMNS.items())
        }
        optimizers = [entry.optimizer for entry in entries]
        # Equal optimisers are mostly one object, which spares hashing each of them.
        distinct = {id(optimizer): optimizer for optimizer in optimizers}
        self._optimizers = tuple(dict.fromkeys(distinct.values()))
        places = {key: self._optimizers.index(optimizer) for key, optimizer in distinct.items()}
        self._columns["optimizer"] = np.array([places[id(o)] for o in optimizers], dtype=np.int64)
        self._decay = rows[:, len(_COLUMNS) :].T
        self.decays = bool((self._decay[:2] != 1).any())

    def lr(self, round: int) -> np.ndarray:
        """Each entry's learning rate in `round`."""
        rate, factor, since = self._decay
        return self._columns["lr"] * (factor * rate ** (round - since))

    def at(self, index: np.ndarray, round: int) -> ClientSettings:
        """The entries that `index` [trials, slots] names, in `round`."""
        columns = {name: column[index] for name, column in self._columns.items()}
        if self.decays:
            columns["lr"] = self.lr(round)[index]
        return ClientSettings(**columns, mu=np.zeros(index.shape), optimizers=self._optimizers)


def part_of(
    settings: ClientSettings, trials: np.ndarray, slots: np.ndarray | None = None
) -> ClientSettings:
    """The settings of `trials`, or of the pairs (trials[i], slots[i]) as trials of one slot."""
    index = trials if slots is None else (trials[:, None], slots[:, None])
    columns = {name: getattr(settings, name)[index] for name in (*_COLUMNS, "mu", "optimizer")}
    return ClientSettings(**columns, optimizers=settings.optimizers)
