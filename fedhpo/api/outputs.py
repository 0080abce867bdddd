"""The check, before any training, that every output can be written and replaces no input."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from fedhpo.config import CN
from fedhpo.config.loading import named_files
from fedhpo.config.merging import INPUT_KEYS
from fedhpo.config.tree import meta
from fedhpo.errors import ConfigError
from fedhpo.store import front, layout
from fedhpo.store.files import input_files

_MODEL_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def require_safe_outputs(cfg: CN, folder: str | None = None, overwrites: bool = False) -> None:
    """Raise a `ConfigError` otherwise. `folder` is that of a search."""
    home = _real(folder) if folder is not None else None
    if cfg.federate.save_to and not cfg.hpo.trainable:
        _require_model_file(cfg, _real(cfg.federate.save_to), home)
    if home is None:
        return
    if cfg.hpo.objectives and (home / layout.FRONT).is_file():
        raise ConfigError(
            f"{home / layout.FRONT} is a file, and the front of hpo.objectives needs that name. "
            "Move it, or choose another hpo.working_folder."
        )
    for what, file in _inputs(cfg, within_folders=False):
        if _belongs_to_search(file, home, overwrites):
            raise ConfigError(
                f"{what} is {file}, which a search in that folder would replace. Copy it "
                "elsewhere, or choose another hpo.working_folder."
            )
    for name in named_files(cfg, "data.file_path"):
        pattern, results = _real(name), home / layout.RESULTS
        is_matched = len(pattern.parts) == len(results.parts) and all(
            map(fnmatch.fnmatch, results.parts, pattern.parts)
        )
        if pattern == home or is_matched:
            raise ConfigError(
                f"{results} would be read as a client of data.file_path. Choose another "
                "hpo.working_folder."
            )


def _real(name: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))


def _inputs(cfg: CN, within_folders: bool) -> Iterator[tuple[str, Path]]:
    for key in INPUT_KEYS:
        for name in named_files(cfg, key):
            for file in input_files(name) if within_folders else [Path(name)]:
                yield key, _real(file)
    yield from (("a plugin", _real(name)) for name in cfg.plugins if name.endswith(".py"))
    yield from (("a file of the config", _real(file)) for file in meta(cfg).files)


def _belongs_to_search(file: Path, home: Path, with_previous: bool) -> bool:
    if file == home or not file.is_relative_to(home):
        return False
    top = file.relative_to(home).parts[0]
    names = (*layout.RUN_FILES, layout.LOCK, layout.SUPERSEDED, layout.RETRIED)
    if top == layout.PREVIOUS:
        return with_previous
    if top == layout.FRONT:
        return front.is_own(file.relative_to(home))
    return top in names or bool(layout.TRIAL_FOLDER.fullmatch(top))


def _require_model_file(cfg: CN, path: Path, home: Path | None) -> None:
    def refuse(problem: str) -> ConfigError:
        return ConfigError(f"federate.save_to: {path} {problem}. Name another file.")

    own = home or _real(cfg.outdir)
    if os.path.isdir(path) or own.is_relative_to(path) or cfg.federate.save_to.endswith("/"):
        raise refuse("is a folder")
    if home and path != home / layout.BEST_MODEL and _belongs_to_search(path, home, True):
        raise refuse("is one of the search's own files")
    if os.path.exists(path):
        for what, file in _inputs(cfg, within_folders=True):
            # A data folder may hold the model that the last run saved there.
            if file == path and not (what.startswith("data.") and _is_model(path)):
                raise refuse(f"is an input ({what}), and would be replaced")
        if not _is_model(path):
            raise refuse("exists and is no model, and would be replaced")
    parent = next(parent for parent in path.parents if os.path.exists(parent))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise refuse(f"cannot be written, as {parent} is not a writable folder")


def _is_model(path: Path) -> bool:
    """By its name or, as safetensors are written under any name, by its start. Empty will do."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        head = file.read(10)
    return path.suffix.lower() in _MODEL_SUFFIXES or not head or head[5:] == b'\0\0\0{"'
