"""The first phase: a course with the best shared params, whose states are kept along the way."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.errors import FolderError
from fedhpo.methods.manifests import DamagedError, Manifest, changed
from fedhpo.methods.pfedhpo import saved
from fedhpo.store.atomic import write_atomically
from fedhpo.store.checkpoints import STATE_FILE, load_state
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params

MOST_ROUNDS, MOST_BYTES = 100, 2**30

Scores = dict[int, float]  # the anchor's, after each round that is kept


def kept_rounds(length: int, bytes_each: int) -> list[int]:
    """Rounds 1 to `length` - 1, or as many evenly spaced ones as the limits allow."""
    count = min(length - 1, MOST_ROUNDS, max(MOST_BYTES // max(bytes_each, 1), 2))
    return np.linspace(1, length - 1, count).round().astype(int).tolist()


def checkpoints(study: Study, folder: Path, round: int) -> tuple[Path, ...]:
    """Where each repeat's state after `round` is kept."""
    return tuple(folder / f"anchor_{round:06d}_{repeat}" for repeat in study.repeats)


def train_anchor(
    study: Study,
    folder: Path,
    params: Params,
    length: int,
    depends_on: dict[str, Any],
    overrides: Params | None = None,
) -> tuple[TrialGroup, Scores]:
    """Train the anchor to the last kept round before `length`, in place of any in `folder`.

    Files are touched only inside `once`, as a replay passes rounds whose checkpoints are gone.
    """
    group = study.add(params, overrides=overrides)
    scores: Scores = {}

    def clear() -> int:
        (folder / saved.ANCHOR).unlink(missing_ok=True)
        for old in folder.glob(f"anchor_*/{STATE_FILE}"):
            shutil.rmtree(old.parent)
        states = study.checkpoints(group)
        return sum((state / STATE_FILE).stat().st_size for state in states if state)

    def keep(round: int) -> None:
        pairs = zip(study.checkpoints(group), checkpoints(study, folder, round), strict=True)
        for state, copy in pairs:
            if state:
                copy.mkdir(parents=True, exist_ok=True)
                write_atomically(copy / STATE_FILE, (state / STATE_FILE).read_bytes())

    study.advance([group], to_round=1)
    for round in kept_rounds(length, study.once("anchor begun", clear, 0)):
        study.advance([group], to_round=round)
        if group.failed or group.metrics["training_iteration"] < round:
            break
        study.once("anchor round", partial(keep, round))
        scores[round] = group.score
    notes = {"depends_on": depends_on, "length": length, "scores": list(scores.items())}
    notes["params"] = params
    study.once("anchor", lambda: Manifest(folder / saved.ANCHOR).write(notes))
    return group, scores


def finished_anchor(
    study: Study, folder: Path, length: int, depends_on: dict[str, Any]
) -> dict[str, Any] | None:
    """The `params` and the (round, score) `scores` of a saved anchor that can stand for this one.

    A longer anchor can, if it has kept every round that this one would.
    """
    with suppress(DamagedError, FolderError):
        notes, _ = Manifest(folder / saved.ANCHOR).read()
        scores = [(round, score) for round, score in notes["scores"] if round < length]
        fits = notes["length"] == length or len(scores) == length - 1
        states = (state for round, _ in scores for state in checkpoints(study, folder, round))
        if scores and fits and not changed(notes, depends_on) and all(map(load_state, states)):
            return {"params": notes["params"], "scores": scores}
    return None
