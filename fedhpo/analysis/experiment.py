"""One run of an experiment, as its folder tells it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedhpo.errors import FolderError
from fedhpo.search.group import TrialState
from fedhpo.search.ledger import Ledger
from fedhpo.search.template import Template
from fedhpo.store import layout
from fedhpo.store import trial_files as files
from fedhpo.store.folder import read_journal
from fedhpo.store.lock import is_locked


@dataclass(frozen=True)
class Experiment:
    """A snapshot of a finished, running or interrupted run."""

    path: Path  # of the header and the journal
    header: dict[str, Any]
    ledger: Ledger
    status: str  # 'finished', 'running' or 'interrupted'

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Experiment":
        """Read a folder, and change nothing in it."""
        path = Path(folder).expanduser().absolute()
        if path.name in (layout.HEADER, layout.JOURNAL):
            path = path.parent
        header = layout.read_header(path)
        running = is_locked(path)
        try:
            ledger = Ledger(header["run"], header["config"]["hpo"]["larger_better"])
            for event in read_journal(path).events:
                ledger.apply(event)
        except (KeyError, IndexError, TypeError) as error:
            raise FolderError(
                f"{path}: the experiment is damaged: {layout.HEADER} and {layout.JOURNAL} "
                f"do not fit together ({error!r})."
            ) from None
        status = "finished" if ledger.ended else "running" if running else "interrupted"
        return cls(path, header, ledger, status)

    @property
    def root(self) -> Path:
        """Where the trials' folders are. They stay put when a run moves to `previous/`."""
        earlier = self.path.parts[-2:] == (layout.PREVIOUS, str(self.header["run"]))
        return self.path.parent.parent if earlier else self.path

    @property
    def hpo(self) -> dict[str, Any]:
        """The `hpo` section of the config."""
        return self.header["config"]["hpo"]

    @property
    def federated(self) -> bool:
        """Whether the trials are courses, and not a user's own training code."""
        return self.header["kind"] == "federated"

    @property
    def metric(self) -> str:
        """What the search optimised; empty if `run` was given no metric or no mode."""
        return self.hpo["metric"]

    @cached_property
    def template(self) -> Template:
        """What turns params into a trial's config. For courses, that is the params themselves."""
        return Template(**self.header.get("template", {}))

    def history(self, trial: TrialState) -> list[files.Row]:
        """Every result of a trial. A number that is not finite is None."""
        return files.read_lines(self.root / trial.trial_id / files.HISTORY, len(trial.curve))

    def decisions(self, trial: TrialState) -> list[files.Row]:
        """What a trial's learning policy did in each round."""
        return files.read_lines(self.root / trial.trial_id / files.DECISIONS, trial.decisions)

    def client_table(self, trial: TrialState) -> dict[str, list[Any]]:
        """Each client's metrics at a trial's last evaluation, by column; empty if it has none."""
        path = self.root / trial.trial_id / files.CLIENTS
        return files.read_lines(path, 1)[0] if path.exists() else {}

    @property
    def searched(self) -> list[str]:
        """The keys of the groups' params, in the order of the space."""
        keys = dict.fromkeys(key for group in self.ledger.groups for key in group.params)
        in_space = [key for key in self.hpo["ss"] or () if key in keys]
        return list(dict.fromkeys([*in_space, *keys]))
