"""Carrying a task's files to a machine that shares no disk with this one, and back."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from fedhpo.execution.executor import Assignment
from fedhpo.store.atomic import PARTIAL, write_atomically
from fedhpo.store.layout import CHECKPOINT_FOLDER
from fedhpo.store.trial_files import TRIAL_FILES

Tree = bytes | dict[str, "Tree"]  # a file, or a folder's entries by name
Entries = dict[str, Tree]


def read_tree(path: Path) -> Tree:
    """A file, or a folder with all the files and folders in it."""
    if not path.is_dir():
        return path.read_bytes()
    return {entry.name: read_tree(entry) for entry in _entries(path)}


def write_tree(path: Path, tree: Tree) -> None:
    """Write what `read_tree` gave."""
    if isinstance(tree, bytes):
        path.write_bytes(tree)
        return
    path.mkdir(parents=True, exist_ok=True)
    for name, entry in tree.items():
        write_tree(path / name, entry)


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in folder.glob("*") if entry.is_file() or entry.is_dir()]


def _is_users(name: str) -> bool:
    """Whether a trainable has put this into its trial's folder, and may want to add to it."""
    ours = name in TRIAL_FILES or name.endswith(PARTIAL) or name.startswith("events.out.")
    return not ours and not CHECKPOINT_FOLDER.fullmatch(name)


@dataclass(frozen=True)
class TaskFiles:
    """A task whose paths are relative to a folder that holds `folders`."""

    task: Assignment
    folders: dict[str, Entries]  # what the task may read of each trial's folder

    @classmethod
    def pack(cls, task: Assignment) -> "TaskFiles":
        """Read each checkpoint once, however many jobs start from it."""
        folders: dict[str, Entries] = {}

        def carried(path: Path | None) -> Path | None:
            if path is None:
                return None
            entries = folders.setdefault(path.parent.name, {})
            if path.name not in entries and path.exists():
                entries[path.name] = read_tree(path)
            return Path(path.parent.name, path.name)

        jobs = []
        for job in task.jobs:
            if job.logdir:
                folders.setdefault(job.logdir.name, {})
                for entry in _entries(job.logdir):
                    if _is_users(entry.name):
                        carried(entry)
            jobs.append(
                replace(
                    job,
                    checkpoint=carried(job.checkpoint),
                    earlier=(job.earlier[0], carried(job.earlier[1])),
                    logdir=job.logdir and Path(job.logdir.name),
                )
            )
        return cls(replace(task, jobs=jobs), folders)

    def unpack(self, root: Path) -> Assignment:
        """Write the files under `root`, and give the task as it runs there."""
        for name, entries in self.folders.items():
            write_tree(root / name, entries)
        jobs = [
            replace(
                job,
                checkpoint=job.checkpoint and root / job.checkpoint,
                earlier=(job.earlier[0], job.earlier[1] and root / job.earlier[1]),
                logdir=job.logdir and root / job.logdir,
            )
            for job in self.task.jobs
        ]
        return replace(self.task, jobs=jobs)

    def written(self, root: Path) -> list[Entries]:
        """For each job, what is new or changed in its trial's folder under `root`."""

        def changed(name: str) -> Entries:
            found = {entry.name: read_tree(entry) for entry in _entries(root / name)}
            return {key: tree for key, tree in found.items() if self.folders[name].get(key) != tree}

        return [changed(job.logdir.name) if job.logdir else {} for job in self.task.jobs]


def deliver(task: Assignment, written: list[Entries]) -> None:
    """Put what the jobs wrote into their trials' folders. Each entry appears whole."""
    for job, entries in zip(task.jobs, written, strict=True):
        if job.logdir is None:
            continue
        job.logdir.mkdir(exist_ok=True)
        for name, tree in entries.items():
            path, partial = job.logdir / name, job.logdir / f"{name}{PARTIAL}"
            if isinstance(tree, bytes):
                write_atomically(path, tree)
                continue
            shutil.rmtree(partial, ignore_errors=True)  # what a kill has left of it
            write_tree(partial, tree)
            shutil.rmtree(path, ignore_errors=True)
            partial.replace(path)
