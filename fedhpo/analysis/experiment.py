"""One run of an experiment, as its folder tells it."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedhpo.config.defaults import built_in_part
from fedhpo.config.paths import require_path
from fedhpo.config.space_spec import BRANCHES
from fedhpo.config.spaces import parse_space
from fedhpo.errors import ConfigError, FolderError
from fedhpo.register import find_scheduler
from fedhpo.store import layout
from fedhpo.store import trial_files as files
from fedhpo.store.folder import read_journal
from fedhpo.store.layout import is_locked
from fedhpo.store.shapes import require_event, require_header
from fedhpo.trials.group import Group, TrialState
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.template import Template


@dataclass(frozen=True)
class Experiment:
    """A snapshot of a finished, running or interrupted run.

    A `Method`'s summary and pictures are given one; docs/api.md lists the members for them.
    """

    path: Path  # of the header and the journal
    header: dict[str, Any]
    ledger: Ledger
    status: str  # 'finished', 'running' or 'interrupted'

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Experiment":
        """Read a folder, and change nothing in it."""
        require_path(folder, FolderError)
        path = Path(os.path.expanduser(folder)).absolute()
        if path.name in (layout.HEADER, layout.JOURNAL):
            path = path.parent
        header = layout.read_header(path)
        require_header(header, str(path / layout.HEADER))
        running = is_locked(path)
        try:
            ledger = Ledger.of(header["run"], built_in_part(header)["hpo"])
            journal = read_journal(path)
            for number, event in enumerate(journal.events, 1):
                require_event(event, f"{journal.path}, line {number}")
                ledger.apply(event)
        except FolderError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise FolderError(
                f"{path}: the experiment is damaged: {layout.HEADER} and {layout.JOURNAL} "
                f"do not fit together ({error!r})."
            ) from None
        status = "finished" if ledger.ended else "running" if running else "interrupted"
        return cls(path, header, ledger, status)

    def locate(self) -> Path:
        """Where this run's header and journal are, since a newer run moves them to `previous/`."""
        for path in (self.path, layout.previous_run(self.root, self.header["run"])):
            with suppress(FolderError):
                if layout.read_header(path)["created"] == self.header["created"]:
                    return path
        raise FolderError(
            f"{self.root} has been moved, damaged or overwritten since this run was opened. "
            "Open the folder again."
        )

    def earlier_run(self, number: int) -> "Experiment":
        """Another run of the same folder."""
        return Experiment.open(layout.previous_run(self.root, number))

    def reopened(self) -> "Experiment":
        """A new snapshot of the same run."""
        experiment = Experiment.open(self.locate())
        vars(experiment)["template"] = self.template
        return experiment

    def __getstate__(self) -> dict[str, Any]:
        """Objects in a user's config stay behind, so that unpickling needs none of their code."""
        state = dict(vars(self))
        if not _plain(vars(self.template)):
            state.pop("template", None)
        return state

    @property
    def root(self) -> Path:
        """Where the trials' folders are. They stay put when a run moves to `previous/`."""
        earlier = self.path.parts[-2:] == (layout.PREVIOUS, str(self.header["run"]))
        return self.path.parent.parent if earlier else self.path

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config, as nested JSON data, without built-in names that a plugin took over."""
        return built_in_part(self.header)

    @property
    def larger_better(self) -> bool:
        """The direction of `metric`."""
        return self.ledger.larger_better

    @property
    def groups(self) -> list[Group]:
        """All groups, oldest first."""
        return self.ledger.groups

    @property
    def winner(self) -> Group | None:
        """The winner so far; none without a finite score, or if none keeps the constraints."""
        return self.ledger.winner()

    @property
    def timeline(self) -> list[tuple[int, int, int, float]]:
        """(rounds spent, group number, round, score), for each time that a group was scored."""
        return self.ledger.timeline

    def records(self, name: str) -> list[Any]:
        """The values that `study.record` was given under `name`, oldest first."""
        return [value for recorded, value in self.ledger.records if recorded == name]

    def decisions(self, group: Group, repeat: int | None = None) -> list[files.Row]:
        """A policy's record of each round of a repeat of `group`, those of its ancestors included.

        Without `repeat`, that is the first one with a finite score.
        """
        repeat = (group.sound() or group.trials)[0].repeat if repeat is None else repeat
        rows, last = list[files.Row](), math.inf
        for number, after_round in {s.group: s.after_round for s in group.stages[::-1]}.items():
            trial = next(t for t in self.groups[number].trials if t.repeat == repeat)
            own = files.read_lines(self.root / trial.trial_id / files.DECISIONS, trial.decisions)
            rows = [row for row in own if row and row["round"] <= last] + rows
            last = after_round
        return rows

    @property
    def hpo(self) -> dict[str, Any]:
        """The `hpo` section of the config."""
        return self.config["hpo"]

    @property
    def federated(self) -> bool:
        """Whether the trials are courses, and not a user's own training code."""
        return self.header["kind"] == "federated"

    @property
    def metric(self) -> str:
        """What the search optimised; empty if `run` was given no metric or no mode."""
        return self.hpo["metric"]

    @property
    def keeps_best(self) -> bool:
        """Whether its trials are scored at their best evaluation."""
        return self.federated and self.config.get("early_stop", {}).get("keep_best", False)

    @property
    def unit(self) -> str:
        """What training is counted in."""
        return "round" if self.federated else "iteration"

    def dimension(self, key: str) -> dict[str, Any]:
        """A key's entry in the search space; empty if the scheduler brought the key itself.

        Of a key with branches, it is the winner's branch.
        """
        method = find_scheduler(self.hpo["scheduler"])
        space: Any = self.config
        for name in (method.space_key if method else "hpo.ss").split("."):
            space = space.get(name, {})
        space = space or self.hpo["ss"] or {}
        entry = space.get(key)
        if isinstance(entry, dict) and BRANCHES in entry:
            whole = parse_space(space, lambda key, value: value).dimensions[key]
            entry = whole.under(self.winner.params if self.winner else {}).to_dict()
        return entry if isinstance(entry, dict) else {}

    def full_name(self, metric: str) -> str:
        """A metric's name as results hold it: a course's `val_acc` is the row-weighted mean."""
        if not self.federated or not metric.startswith(("train_", "val_", "test_")):
            return metric
        from fedhpo.metrics import names

        try:
            return names.parse_metric(metric).full
        except ConfigError:  # a plugin's metric, whose plugin is not loaded
            spread = metric.endswith(tuple(f"_{suffix}" for suffix in names.SUFFIXES))
            return f"{names.FAIRNESS if spread else names.WEIGHTED_AVG}.{metric}"

    @cached_property
    def template(self) -> Template:
        """What turns params into a trial's config. For courses, that is the params themselves."""
        return Template(**self.header.get("template", {}))

    def history(self, trial: TrialState) -> list[files.Row]:
        """Every result of a trial. A number that is not finite is None."""
        return files.read_lines(self.root / trial.trial_id / files.HISTORY, len(trial.curve))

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


def _plain(value: Any) -> bool:
    if type(value) in (dict, list, tuple, set):
        return all(map(_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str, bytes)
