"""Which checkpoints stay on disk."""

import shutil
from collections import Counter
from pathlib import Path

from fedhpo.store import layout
from fedhpo.trials.group import TrialState


class Retention:
    """Each trial holds the checkpoint that it would go on from. One that none holds can go.

    Deleting waits for `clean`, which follows a journal line: a replay passes through states that
    are older than the disk's, and must not delete on their account.
    """

    def __init__(self, folder: Path, keep: str) -> None:
        self._folder, self._keep = folder, keep
        self._held: dict[str, str] = {}  # trial id -> checkpoint
        self._holders: Counter[str] = Counter()
        self._unheld: set[str] = set()

    def hold(self, trial: TrialState) -> None:
        """Keep the trial's present state, in place of its earlier one."""
        self.release(trial.trial_id)
        if trial.status in ("ok", "stopped") and trial.round in trial.checkpoints:
            self._held[trial.trial_id] = checkpoint = trial.checkpoints[trial.round]
            self._holders[checkpoint] += 1

    def release(self, trial_id: str) -> None:
        """The trial needs no checkpoint."""
        if checkpoint := self._held.pop(trial_id, None):
            self._holders[checkpoint] -= 1
            self._unheld.add(checkpoint)

    def clean(self) -> None:
        """Delete what was let go."""
        while self._unheld:
            checkpoint = self._unheld.pop()
            if self._keep != "all" and not self._holders[checkpoint]:
                shutil.rmtree(self._folder / checkpoint, ignore_errors=True)

    def close(self, winners: list[TrialState], run: int, resumed: bool) -> None:
        """The last clean-up. After a kill there may be checkpoints that no journal line names."""
        if self._keep == "best":
            for trial_id in list(self._held):
                self.release(trial_id)
        for trial in winners:
            self.hold(trial)
        if resumed:
            self._unheld |= {
                f"{path.parent.name}/{path.name}"
                for path in self._folder.glob(f"r{run}_g*/checkpoint_*")
                if layout.CHECKPOINT_FOLDER.fullmatch(path.name)
            }
        self.clean()
