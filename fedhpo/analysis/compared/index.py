"""`comparison.json`: which methods a folder compares, and which subfolder holds each."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import orjson

from fedhpo.config.paths import require_path
from fedhpo.errors import FolderError
from fedhpo.store import layout
from fedhpo.store.atomic import write_atomically
from fedhpo.store.encoding import as_stored, to_json

FORMAT_VERSION = 1
INDEX, CSV, LATEX = "comparison.json", "comparison.csv", "comparison.tex"
OUTPUTS = (CSV, LATEX, layout.REPORT)
_SUBFOLDER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_LONGEST_STEM = 40


@dataclass
class Entry:
    """One method of a comparison."""

    label: str
    folder: str
    overrides: dict[str, Any]
    tuned: bool = True  # false where it had nothing to search
    error: str = ""  # why its search could not begin or end
    outdated: str = ""  # when the run was `created` that --overwrite is to replace


_ENTRY_FIELDS = {name: type(value) for name, value in asdict(Entry("", "", {})).items()}


@dataclass
class Index:
    """All that a comparison's folder holds beside its searches and what follows from them."""

    methods: list[Entry] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)  # their folders stay, for their return
    shared: dict[str, Any] = field(default_factory=dict)  # the settings that all should have

    def write(self, folder: Path) -> None:
        update(folder / INDEX, to_json(_versioned(self), indent=True) + b"\n")


def _versioned(index: Index) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION} | asdict(index)


def update(path: Path, content: bytes) -> None:
    """Leave a file alone that has this content already."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content, sync=True)


def comparison_at(name: str | os.PathLike[str]) -> Path | None:
    """The comparison's folder, if `name` is that or its index."""
    require_path(name, FolderError)
    path = Path(os.path.expanduser(name)).absolute()
    folder = path.parent if path.name == INDEX else path
    # A search's folder may hold any file of its user's.
    is_one = os.path.isfile(folder / INDEX) and not os.path.exists(folder / layout.HEADER)
    return folder if is_one else None


def read_index(folder: Path) -> Index:
    """Fields that a later release has added pass."""
    path = folder / INDEX

    def damaged(cause: object) -> FolderError:
        return FolderError(
            f"{path} is damaged, or not fedhpo's: {cause}. Restore it, or choose another "
            "hpo.working_folder."
        )

    def entry(fields: Any) -> Entry:
        for name, kind in _ENTRY_FIELDS.items():
            if not isinstance(fields, dict) or type(fields.get(name)) is not kind:
                raise damaged(f"a method's '{name}' is missing or of the wrong type")
        if not _SUBFOLDER.fullmatch(fields["folder"]):
            raise damaged(f"{fields['folder']!r:.60} is not the name of a subfolder")
        return Entry(**{name: fields[name] for name in _ENTRY_FIELDS})

    try:
        stored = orjson.loads(path.read_bytes())
    except (orjson.JSONDecodeError, OSError) as error:
        raise damaged(error) from None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if type(version) is not int:
        raise damaged("it has no format_version")
    if version > FORMAT_VERSION:
        raise FolderError(
            f"{folder} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "fedhpo reads. Upgrade fedhpo."
        )
    for name, kind in (("methods", list), ("removed", list), ("shared", dict)):
        if type(stored.get(name)) is not kind:
            raise damaged(f"'{name}' is missing or of the wrong type")
    if not stored["methods"]:
        raise damaged("it lists no method")
    methods, removed = ([*map(entry, stored[name])] for name in ("methods", "removed"))
    return Index(methods, removed, stored["shared"])


def earlier_index(folder: Path) -> Index:
    """That of a folder to compare in; empty for a new one. Another's files are not replaced."""
    if (folder / layout.HEADER).exists():
        raise FolderError(
            f"{folder} holds a search, and a comparison needs a folder of its own. Choose another "
            "hpo.working_folder."
        )
    if folder.is_file():
        raise FolderError(f"{folder}: it is a file, not a folder.")
    if (folder / INDEX).exists():
        return read_index(folder)
    if taken := [name for name in OUTPUTS if (folder / name).exists()]:
        raise FolderError(
            f"{folder} is not the folder of a comparison, and one would replace its "
            f"{', '.join(taken)}. Choose another hpo.working_folder."
        )
    return Index()


def rearranged(old: Index, methods: Mapping[str, dict[str, Any]], folder: Path) -> Index:
    """The index of `methods`. Each keeps the subfolder with its overrides, or else its label."""
    free, found = [*old.methods, *old.removed], dict[str, Entry]()
    methods = as_stored(methods)
    for by_label, by_overrides in ((True, True), (False, True), (True, False)):
        for label, overrides in methods.items():
            for entry in () if label in found else free:
                if (not by_label or entry.label == label) and (
                    not by_overrides or entry.overrides == overrides
                ):
                    found[label] = Entry(label, entry.folder, overrides, outdated=entry.outdated)
                    free.remove(entry)
                    break
    taken = [entry.folder for entry in (*old.methods, *old.removed)]
    taken += os.listdir(folder) if folder.is_dir() else []
    for label in (label for label in methods if label not in found):
        found[label] = Entry(label, subfolder_name(label, taken), methods[label])
        taken.append(found[label].folder)
    kept = [entry for entry in free if (folder / entry.folder).exists()]
    return Index([found[label] for label in methods], kept)


def subfolder_name(label: str, taken: Iterable[str]) -> str:
    """A name near `label` that is not `taken`, also where the disk ignores the letters' case."""
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", label) if c < "\u0300" or c > "\u036f"
    )
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", unaccented)[:_LONGEST_STEM].strip("_-") or "method"
    used = {name.lower() for name in taken}
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name.lower() not in used)
