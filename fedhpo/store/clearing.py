"""Moving and deleting the files of a folder's runs. A user's own files there are never touched."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Switch
from fedhpo.config.tree import keys_of_kind
from fedhpo.register import find_scheduler
from fedhpo.store import front, layout
from fedhpo.store.atomic import PARTIAL, write_atomically
from fedhpo.store.files import first_bytes
from fedhpo.store.tensorboard import EVENT_FILES
from fedhpo.store.trial_files import TRIAL_FILES


def set_outputs_aside(path: Path) -> None:
    """Move the outputs of a search that goes on to `superseded/`."""
    for name in layout.OUTPUTS:
        if (path / name).exists():
            (path / layout.SUPERSEDED).mkdir(exist_ok=True)
            os.replace(path / name, path / layout.SUPERSEDED / name)
    front.move(path, path / layout.SUPERSEDED)


def delete_interim_files(path: Path) -> None:
    """Delete what a search keeps only until it ends."""
    _delete_files(path, (layout.RETRIED,))
    if (path / layout.SUPERSEDED).is_dir():
        _delete_files(path / layout.SUPERSEDED, layout.OUTPUTS)
        front.delete(path / layout.SUPERSEDED)
        _delete_if_empty(path / layout.SUPERSEDED)


def set_aside(path: Path, header: dict[str, Any], extended: bool) -> None:
    """Move the folder's run to `previous/`, with a mark if the next run is to extend it.

    The mark comes first, so that an extension which is killed in the move remains one.
    """
    target = layout.previous_run(path, header["run"])
    target.mkdir(parents=True, exist_ok=True)
    if extended:
        write_atomically(target / layout.EXTENDED, b"", sync=True)
        method = find_scheduler(header["config"]["hpo"]["scheduler"])
        for pattern in method.files if method else ():  # which the new run may replace
            for kept in path.glob(pattern):
                copy = target / kept.relative_to(path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                if kept.is_dir():
                    shutil.copytree(kept, copy, dirs_exist_ok=True)
                else:
                    shutil.copy(kept, copy)
    else:
        _delete_files(target, (layout.EXTENDED,))
    move_to_previous(path, header["run"])


def move_to_previous(path: Path, run: int) -> None:
    """The header is copied first and removed last, so a move that was cut short is seen."""
    target = layout.previous_run(path, run)
    write_atomically(target / layout.HEADER, (path / layout.HEADER).read_bytes(), sync=True)
    front.move(path, target)
    for name in (layout.SUPERSEDED, layout.RETRIED, *layout.RUN_FILES):
        if (path / name).exists():
            os.replace(path / name, target / name)


def delete_all_runs(path: Path, scheduler: str) -> None:
    """With them go the files of their schedulers, of the next one, and of those with a switch."""
    earlier = list(path.glob(f"{layout.PREVIOUS}/*/{layout.HEADER}"))
    headers = b"".join(first_bytes(header) for header in [path / layout.HEADER, *earlier])
    named = re.findall(r'"scheduler":\s*"(.+?)"', headers.decode(errors="replace"))
    named += [switch.method for switch in keys_of_kind(frozen_defaults(), Switch).values()]
    methods = filter(None, map(find_scheduler, {scheduler, *named}))
    patterns = [pattern for method in methods for pattern in method.files]
    for marker in list(path.glob(f"{layout.PREVIOUS}/*/{layout.EXTENDED}")):
        _delete_matches(marker.parent, patterns)
        _delete_with_empty_folders(marker, path)
    for run in earlier:
        delete_interim_files(run.parent)
        front.delete(run.parent)
        _delete_files(run.parent, layout.RUN_FILES)
        _delete_if_empty(run.parent)
    _delete_if_empty(path / layout.PREVIOUS)
    delete_run(path, None)
    _delete_matches(path, patterns)


def _delete_matches(folder: Path, patterns: list[str]) -> None:
    for pattern in patterns:
        for kept in [*folder.glob(pattern), *folder.glob(f"{pattern}{PARTIAL}")]:
            _delete_with_empty_folders(kept, folder)


def _delete_with_empty_folders(kept: Path, root: Path) -> None:
    if kept.is_dir() and not kept.is_symlink():
        shutil.rmtree(kept)
    else:
        kept.unlink(missing_ok=True)
    for folder in kept.relative_to(root).parents[:-1]:
        _delete_if_empty(root / folder)


def delete_run(path: Path, run: int | None) -> None:
    """Emptying the journal comes first: from then on a kill leaves a run that is begun again."""
    write_atomically(path / layout.JOURNAL, b"")
    for trial in path.iterdir():
        named = layout.TRIAL_FOLDER.fullmatch(trial.name)
        if named and trial.is_dir() and run in (None, int(named[1])):
            for inner in trial.iterdir():
                if layout.CHECKPOINT_FOLDER.fullmatch(inner.name):
                    shutil.rmtree(inner)
            _delete_files(trial, (*TRIAL_FILES, *(log.name for log in trial.glob(EVENT_FILES))))
            _delete_if_empty(trial)
    front.delete(path)
    _delete_files(path, (*layout.OUTPUTS, layout.HEADER))


def _delete_files(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
        (folder / f"{name}{PARTIAL}").unlink(missing_ok=True)


def _delete_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
