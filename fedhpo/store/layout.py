"""The names in an experiment folder, its header file, and the lock that keeps writers apart."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from fedhpo.errors import FolderError
from fedhpo.store.trial_files import PROGRESS

FORMAT_VERSION = 1

HEADER = "experiment.json"
JOURNAL = "journal.jsonl"
RESULTS = "results.csv"
BEST_CONFIG = "best_config.yaml"
BEST_MODEL = "best_model.safetensors"
BEST_CLIENTS = "best_model.clients.safetensors"
BEST_PERSONALIZED = "best_model.personalized.safetensors"
PERSONALIZED = "personalized.json"
REPORT = "report.html"
ASSESSMENT = "assessment.json"
EXPLANATION = "explanation.json"
FRONT = "front"  # holds a folder for each group of the Pareto front
LOCK = ".lock"
PREVIOUS = "previous"
EXTENDED = ".extended"  # in previous/<n>: the run after this one is an extension
SUPERSEDED = "superseded"  # holds the outputs of a search that has since gone on, until it ends
RETRIED = "retried.jsonl"  # the journal as it was before --retry-failed, until the search ends
OUTPUTS = (
    *(RESULTS, BEST_CONFIG, BEST_CLIENTS, BEST_MODEL, BEST_PERSONALIZED),
    *(PERSONALIZED, ASSESSMENT, EXPLANATION, REPORT),
)
RUN_FILES = (*OUTPUTS, JOURNAL, HEADER)
TRIAL_FOLDER = re.compile(r"r(\d+)_g\d{4,}_\d+")
CHECKPOINT_FOLDER = re.compile(r"checkpoint_(\d+)")
_LONGEST_STEM = 200  # bytes; a name may have 255
_HEADER_FIELDS = {"run": int, "kind": str, "config": dict, "created": str}


def clients_file(model: Path, kind: str = "clients") -> Path:
    """Where clients' own tensors lie, beside the file `model`: 'clients' or 'personalized'."""
    stem = model.name.removesuffix(".safetensors").encode()[:_LONGEST_STEM].decode(errors="ignore")
    return model.with_name(f"{stem}.{kind}.safetensors")


def previous_run(folder: Path, run: int) -> Path:
    """The folder of an earlier run."""
    return folder / PREVIOUS / str(run)


def previous_runs(folder: Path) -> dict[int, Path]:
    """The folder of each earlier run, oldest first."""
    runs = (run for run in folder.glob(f"{PREVIOUS}/*") if run.name.isdecimal())
    return dict(sorted((int(run.name), run) for run in runs))


def group_id(run: int, group: int) -> str:
    """The id of a run's group."""
    return f"r{run}_g{group:04d}"


def trial_id(run: int, group: int, repeat: int) -> str:
    """The id of a trial, which is also the name of its folder."""
    return f"{group_id(run, group)}_{repeat}"


def read_header(folder: Path) -> dict[str, Any]:
    """The content of `experiment.json`, or an error that says what this folder is instead."""
    path = folder / HEADER
    if not folder.is_dir():
        problem = "it is a file, not a folder" if folder.exists() else "the folder does not exist"
        raise FolderError(f"{folder}: {problem}.")
    if not path.is_file():
        if (folder / JOURNAL).exists():
            raise FolderError(f"{folder}: the experiment is damaged: {HEADER} is missing.")
        cause = f"{folder} is not a fedhpo experiment folder: it has no {HEADER}."
        if (folder / PROGRESS).is_file():
            cause += f" It holds a single course, whose scores are in {PROGRESS}."
        raise FolderError(cause)
    try:
        header = orjson.loads(path.read_bytes())
    except (orjson.JSONDecodeError, OSError) as error:
        raise FolderError(f"{path} is damaged: {error}.") from None
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise FolderError(
            f"{folder} is not a fedhpo experiment folder: its {HEADER} has no format_version."
        )
    if version > FORMAT_VERSION:
        raise FolderError(
            f"{folder} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "fedhpo reads. Upgrade fedhpo."
        )
    for name, kind in _HEADER_FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise FolderError(f"{path} is damaged: '{name}' is missing or of the wrong type.")
    return header


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock."""
    import filelock

    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0.5)  # long enough to outlast a reader's `is_locked`
    except filelock.Timeout:
        raise FolderError(
            f"{folder} is locked: another search is running in it. Wait for that one, "
            "or choose another hpo.working_folder."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise FolderError(
            f"{folder} cannot be locked ({getattr(error, 'strerror', None) or error}), as on some "
            "network disks. Choose an hpo.working_folder on a disk that supports file locks."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Whether a search is writing here. Unlike taking the lock, asking writes nothing."""
    if sys.platform == "win32":
        return (folder / LOCK).exists()  # there, filelock removes the file as it lets go
    import fcntl

    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
