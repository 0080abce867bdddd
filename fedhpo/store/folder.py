"""Opening an experiment folder for writing: a new run, a resume, or a refusal."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import fedhpo
from fedhpo.errors import FolderError, RunError, logger
from fedhpo.register import find_scheduler, get_scheduler
from fedhpo.store import clearing, layout
from fedhpo.store.atomic import write_atomically
from fedhpo.store.changes import compare, obstacles, require_extendable
from fedhpo.store.encoding import as_stored, to_json
from fedhpo.store.files import first_bytes
from fedhpo.store.journal import LINE_START, Event, Journal
from fedhpo.store.layout import locked
from fedhpo.store.shapes import require_header
from fedhpo.store.trial_files import ERROR

Start = Literal["resume", "retry", "extend", "overwrite", "beside"]
_CORE = (layout.HEADER, layout.JOURNAL)
_PACKAGES = ("numpy", "torch", "optuna", "sklearn", "scipy")


class Folder:
    """An experiment folder whose lock is held."""

    def __init__(self, path: Path, header: dict[str, Any], journal: Journal) -> None:
        self.path, self.header, self.journal = path, header, journal
        self._identity, self._has_gone_on = self._look(), False

    def _look(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            header, journal = ((self.path / name).stat() for name in _CORE)
            return header.st_ino, header.st_mtime_ns, journal.st_ino
        return None

    def require_intact(self) -> None:
        """Raise if the folder is no longer the one that was opened."""
        if self._look() != self._identity:
            raise RunError(
                f"{self.path} was removed or replaced while the search ran in it. Put it back, or "
                "run the command again to start anew."
            )

    def append(self, event: Event, *, sync: bool = False) -> None:
        """Journal an event. The outputs of an earlier end no longer hold after it."""
        if sync:
            self.require_intact()
        if not self._has_gone_on and event["event"] != "end":
            self._has_gone_on = True
            clearing.set_outputs_aside(self.path)
        self.journal.append(event, sync=sync)

    @property
    def revised(self) -> bool:
        """Whether its method has come to decide otherwise, so that a replay would not match."""
        return _is_revised(self.header)

    def retried(self) -> list[Event]:
        """The events from before `--retry-failed`, while that has not ended."""
        path = self.path / layout.RETRIED
        return Journal.read(path).events if path.exists() else []

    def tidy(self) -> None:
        """Remove what the search kept until it would end."""
        clearing.delete_interim_files(self.path)


@contextmanager
def open_folder(path: Path, experiment: dict[str, Any], start: Start) -> Iterator[Folder]:
    """Lock `path` for the experiment (its 'kind', 'config' and fingerprints).

    A run that is already there is resumed, resumed with its failed trials tried again, deleted, or
    moved to `previous/`, as `start` says. An extension's header names the runs that it 'extends'.
    """
    _refuse_foreign(path, start)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FolderError(f"{path}: the folder cannot be made ({error.strerror}).") from None
    if not os.access(path, os.W_OK):
        raise FolderError(f"{path}: the folder is read-only. Make it writable, or copy it.")
    with locked(path):
        folder = _start(path, as_stored(experiment), start)
        try:
            yield folder
        except Exception:
            folder.require_intact()  # which is then the cause
            raise


def read_journal(folder: Path) -> Journal:
    """The journal of a folder that has a header."""
    try:
        return Journal.read(folder / layout.JOURNAL)
    except OSError as error:
        raise FolderError(
            f"{folder}: the experiment is damaged: {layout.JOURNAL} cannot be read "
            f"({error.strerror})."
        ) from None


def _refuse_foreign(path: Path, start: Start) -> None:
    """Refuse, before anything is written, a folder in which we would replace another's files."""
    taken = [name for name in layout.RUN_FILES if (path / name).exists()]
    if path.is_file():
        layout.read_header(path)
    if not taken or _half_made(path):
        return
    if start == "overwrite" and first_bytes(path / layout.JOURNAL, len(LINE_START)) == LINE_START:
        header = first_bytes(path / layout.HEADER)
        version = re.search(rb'"format_version":\s*(\d+)', header)
        if not version or int(version[1]) <= layout.FORMAT_VERSION:
            return  # ours, however damaged
    if layout.HEADER not in taken and layout.JOURNAL not in taken:
        raise FolderError(
            f"{path} is not a fedhpo experiment folder, and a search would replace its "
            f"{', '.join(taken)}. Choose another hpo.working_folder."
        )
    layout.read_header(path)


def _half_made(path: Path) -> bool:
    """Whether a kill came between making the journal and making the header."""
    there = [name for name in layout.RUN_FILES if (path / name).exists()]
    return there == [layout.JOURNAL] and not first_bytes(path / layout.JOURNAL, 1)


def _start(path: Path, experiment: dict[str, Any], start: Start) -> Folder:
    scheduler = experiment["config"]["hpo"]["scheduler"]
    if start == "overwrite":
        clearing.delete_all_runs(path, scheduler)
    elif (path / layout.HEADER).exists() and (folder := _go_on(path, experiment, start)):
        return folder
    earlier = layout.previous_runs(path)
    run = max(earlier, default=0) + 1
    experiment = experiment | {"revision": get_scheduler(scheduler).revision}
    if earlier and start != "beside":
        extends = start == "extend" or (earlier[run - 1] / layout.EXTENDED).exists()
        if extends and (runs := _runs_to_reuse(path, experiment, start)):
            experiment["extends"] = runs
    clearing.delete_interim_files(path)
    write_atomically(path / layout.JOURNAL, b"")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    versions |= {"fedhpo": fedhpo.__version__, "python": platform.python_version()}
    header = {
        "format_version": layout.FORMAT_VERSION,
        "run": run,
        "created": datetime.now(UTC).isoformat(),
        "versions": {name: str(version) for name, version in versions.items() if version},
    }
    _write_header(path, header | experiment)
    return Folder(path, header | experiment, Journal(path / layout.JOURNAL))


def _go_on(path: Path, experiment: dict[str, Any], start: Start) -> Folder | None:
    """The folder's run, if it goes on. Otherwise it makes room for a new one."""
    header = layout.read_header(path)
    if (layout.previous_run(path, header["run"]) / layout.HEADER).exists():
        clearing.move_to_previous(path, header["run"])
        return None
    if start == "beside":
        clearing.set_aside(path, header, extended=False)
        return None
    journal = read_journal(path)
    if not (_has_results(journal) or (path / layout.RETRIED).exists()):
        if start == "extend" and "extends" in header:
            require_extendable(path, header, experiment)
        clearing.delete_run(path, header["run"])
        return None
    change = compare(path, header, experiment, extend=start == "extend")
    retries, revised = start == "retry" and _has_failures(journal), _is_revised(header)
    if revised and not change:
        ended = journal.events[-1].get("reason") if journal.events else None
        if ended in ("done", "budget") and not retries and start != "extend":
            return Folder(path, header, journal)
        logger.info(
            "The scheduler %s has changed since this search began, which goes on as an extension.",
            header["config"]["hpo"]["scheduler"],
        )
        change = "extension"
    if change == "extend" and (revised or "extends" in header):
        change = "extension"  # a replay would not lead to where it stands
    if change in ("beside", "extension"):
        clearing.set_aside(path, header, extended=change == "extension")
        return None
    if retries:
        journal = _begin_retry(journal)
    elif change == "extend":
        clearing.set_outputs_aside(path)
        journal.append(extension := {"event": "extend"}, sync=True)
        journal.events.append(extension)
    # The section of a plugin that is not loaded stays on record, for when it is again.
    resumed = header | experiment | {"config": header["config"] | experiment["config"]}
    if "warm_start" in header:  # those folders may have changed since
        resumed["warm_start"] = header["warm_start"]
    if "frozen_fingerprint" not in header:  # only the checkpoints know what it began with
        resumed.pop("frozen_fingerprint", None)
    if resumed != header:
        _write_header(path, resumed)
    return Folder(path, resumed, journal)


def _is_revised(header: dict[str, Any]) -> bool:
    method = find_scheduler(header["config"]["hpo"]["scheduler"])
    return method is not None and method.revision != header.get("revision", 0)


def _runs_to_reuse(path: Path, experiment: dict[str, Any], start: Start) -> list[int]:
    """The earlier runs whose results hold for `experiment`."""
    runs, earlier = list[int](), layout.previous_runs(path)
    for run in reversed(earlier):
        try:
            header = layout.read_header(earlier[run])
            require_header(header, str(earlier[run] / layout.HEADER))
        except FolderError as error:
            logger.warning("Nothing of run %d is reused. %s", run, error)
            continue
        if start == "extend" and run == max(earlier):
            require_extendable(path, header, experiment)
        if not obstacles(header, experiment):
            runs.insert(0, run)
        # No fingerprint covers a trainable, whose code is the usual reason to start it anew.
        if header["kind"] != "federated" and "extends" not in header:
            break
    return runs


def _write_header(path: Path, header: dict[str, Any]) -> None:
    write_atomically(path / layout.HEADER, to_json(header, indent=True) + b"\n", sync=True)


def _has_results(journal: Journal) -> bool:
    """A run in which nothing was trained, or all raised, is begun again when it is mended."""
    return any(
        event["event"] == "probes"
        or any(entry["status"] != "failed" or entry["rounds"] for entry in event.get("trials", ()))
        for event in journal.events
    )


def _has_failures(journal: Journal) -> bool:
    entries = (entry for event in journal.events for entry in event.get("trials", ()))
    return any(entry["status"] == "failed" for entry in entries)


def _begin_retry(journal: Journal) -> Journal:
    """The search starts from its first line, and takes what it can from the old journal."""
    folder = journal.path.parent
    clearing.set_outputs_aside(folder)
    write_atomically(folder / layout.RETRIED, journal.path.read_bytes(), sync=True)
    for entry in (entry for event in journal.events for entry in event.get("trials", ())):
        (folder / entry["trial"] / ERROR).unlink(missing_ok=True)
    write_atomically(journal.path, b"", sync=True)
    return Journal(journal.path)
