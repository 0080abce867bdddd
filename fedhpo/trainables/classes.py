"""Driving a class trainable."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from fedhpo.store.checkpoints import checkpoint_name
from fedhpo.trainables.checkpoint_notes import read_notes, write_notes
from fedhpo.trainables.session import Stretch
from fedhpo.trainables.trainable import Trainable


@dataclass(frozen=True)
class Checkpointing:
    """When a class is saved, apart from the pauses that a scheduler makes."""

    last_iteration: int
    freq: int = 0
    at_end: bool = False


def saves(trainable: type[Trainable]) -> bool:
    """Whether the class can be checkpointed."""
    return trainable.save_checkpoint is not Trainable.save_checkpoint


def run_class(
    trainable: type[Trainable], stretch: Stretch, checkpointing: Checkpointing, deadline: float
) -> None:
    """Step an instance through the stretch, or to its first checkpoint after `deadline`."""
    instance = trainable.__new__(trainable)
    instance.trial_id, instance.logdir = stretch.job.trial_id, str(stretch.logdir)
    trainable.__init__(instance, stretch.config)
    try:
        instance.iteration = stretch.iteration
        if stretch.checkpoint:
            state = read_notes(stretch.checkpoint)["state"]
            instance.load_checkpoint(str(stretch.checkpoint) if state is None else state)
        while not stretch.over:
            stretch.record(instance.step())
            instance.iteration = stretch.iteration
            if saves(trainable) and _due(stretch, checkpointing):
                stretch.saved(_save(instance, stretch.logdir))
                if time.monotonic() >= deadline and stretch.iteration > stretch.job.round:
                    return
    finally:
        instance.cleanup()


def _due(stretch: Stretch, checkpointing: Checkpointing) -> bool:
    if checkpointing.freq and stretch.iteration % checkpointing.freq == 0:
        return True
    ends = stretch.outcome.status != "ok" or stretch.iteration >= checkpointing.last_iteration
    return checkpointing.at_end if ends else stretch.over


def _save(instance: Trainable, logdir: Path) -> Path:
    checkpoint = logdir / checkpoint_name(instance.iteration)
    shutil.rmtree(checkpoint, ignore_errors=True)  # what a kill has left of it
    checkpoint.mkdir()
    returned = instance.save_checkpoint(str(checkpoint))
    write_notes(checkpoint, instance.iteration, returned if isinstance(returned, dict) else None)
    return checkpoint
