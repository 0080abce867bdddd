"""Driving a class trainable."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from fedhpo.seeding import global_states, set_global_states
from fedhpo.store.checkpoints import checkpoint_name
from fedhpo.trainables.session import Session, read_notes, write_notes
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
    trainable: type[Trainable], session: Session, checkpointing: Checkpointing, deadline: float
) -> None:
    """Step an instance through the session, or to its first checkpoint after `deadline`."""
    instance = trainable.__new__(trainable)
    instance.trial_id, instance.logdir = session.job.trial_id, str(session.logdir)
    trainable.__init__(instance, session.config)
    try:
        instance.iteration = session.iteration
        if session.checkpoint:
            notes = read_notes(session.checkpoint)
            state = notes["state"]
            instance.load_checkpoint(str(session.checkpoint) if state is None else state)
            # Repeats that are restored from one checkpoint must not all draw the same.
            if notes.get("seed") == list(session.seed):
                set_global_states(notes["generators"])
        while not session.over:
            session.record(instance.step())
            instance.iteration = session.iteration
            if saves(trainable) and _due(session, checkpointing):
                session.saved(_save(instance, session))
                half_way = session.job.round < session.iteration < session.until
                if half_way and time.monotonic() >= deadline:
                    return
    finally:
        instance.cleanup()


def _due(session: Session, checkpointing: Checkpointing) -> bool:
    if checkpointing.freq and session.iteration % checkpointing.freq == 0:
        return True
    ends = session.outcome.status != "ok" or session.iteration >= checkpointing.last_iteration
    return checkpointing.at_end if ends else session.over


def _save(instance: Trainable, session: Session) -> Path:
    checkpoint = session.logdir / checkpoint_name(instance.iteration)
    shutil.rmtree(checkpoint, ignore_errors=True)  # what a kill has left of it
    checkpoint.mkdir()
    returned = instance.save_checkpoint(str(checkpoint))
    state = returned if isinstance(returned, dict) else None
    write_notes(
        checkpoint, instance.iteration, state, seed=session.seed, generators=global_states()
    )
    return checkpoint
