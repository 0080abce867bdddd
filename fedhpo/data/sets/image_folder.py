"""Images in folders: `<class>/<file>` or `<client>/<class>/<file>`, with or without splits."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data.arrays import SPLIT_NAMES, sorted_codes, split_codes
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.labels import Labels
from fedhpo.data.new_arrays import array_inputs, read_arrays
from fedhpo.data.partition import partition
from fedhpo.data.readers import NewInputs
from fedhpo.data.row_source import Lazy
from fedhpo.data.sets.pictures import SUFFIXES, Decoder, is_picture
from fedhpo.data.settings import PARTITION_KEYS, DataSettings, no_such_file
from fedhpo.data.source import handles_of
from fedhpo.errors import DataError, InputChangedError, logger

if TYPE_CHECKING:
    from torch import Tensor

MOST_EAGER_BYTES = 1 << 31  # beyond this, data.lazy is advised
_LAYOUT = (
    "Arrange the images as <class>/<file> or <client>/<class>/<file>, with or without a level of "
    "train, val and test."
)
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r")


@dataclass(frozen=True)
class Layout:
    """A folder's images, and the names of the folders that each lies in."""

    files: list[Path]
    classes: np.ndarray
    clients: np.ndarray | None
    splits: np.ndarray | None


def image_folder(cfg: Any) -> FederatedData:
    """The data of `data.type: imagefolder`."""
    settings = DataSettings.read(cfg)
    settings.reads_only("file_path" if settings.file_path else "root", "transform", *PARTITION_KEYS)
    is_root_given = "root" in settings.changed() or cfg.place_of("data.root") is not None
    is_in_root = not settings.file_path and is_root_given
    layout = layout_of(Path(settings.root) if is_in_root else settings.path())
    files = layout.files

    def place(row: int) -> str:
        return str(files[row])

    classes, y = sorted_codes(layout.classes, place, "class")
    _check_classes(classes, files[0])
    clients = None if layout.clients is None else sorted_codes(layout.clients, place, "client")
    splits = None if layout.splits is None else split_codes(layout.splits, place)
    dealt = partition(Labels(y, classes, "labels: the folders' names"), clients, splits, settings)
    decoder = Decoder.for_files(files, settings.transform)
    pixels = f"{'grey' if decoder.shape[0] == 1 else 'RGB'} images, scaled to 0..1"
    if cfg.data.lazy:
        source = ImageFiles(files, decoder)
        source.scan(np.concatenate(list(dealt.rows.values())))
        data = replace(dealt.fill(handles_of, [f"inputs: {pixels}, batch by batch"]), source=source)
    else:
        if (size := 4 * len(files) * int(np.prod(decoder.shape))) > MOST_EAGER_BYTES:
            logger.warning(
                "The images take %.1f GB of memory. Set data.lazy, or Resize them in "
                "data.transform.",
                size / 1e9,
            )
        data = dealt.fill(
            lambda rows: decoder.read([files[r] for r in rows]), [f"inputs: {pixels}"]
        )
    return replace(data, preparation={"reader": "imagefolder"})


def _check_classes(classes: tuple[str, ...], first: Path) -> None:
    if len(classes) == 1:
        raise DataError(
            f"Every image is of the class '{classes[0]}', as {first} is, so there is nothing to "
            f"learn. {_LAYOUT}"
        )
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        logger.warning("The classes %s differ only in case, and stay distinct.", listing(alike))


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images below `folder`, in order, and the other files. A system's own are in neither."""
    found: list[Path] = []

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}. Check the folder.")

    def is_own(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in _LITTER

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if os.path.islink(parent) and Path(parent).resolve() in (
            above.resolve() for above in Path(parent).parents
        ):
            raise DataError(f"{parent} is a link to a folder above it. Remove the link.")
        folders[:] = sorted(filter(is_own, folders))
        found += [Path(parent, name) for name in sorted(filter(is_own, names))]
    return list(filter(is_picture, found)), [file for file in found if not is_picture(file)]


def _images_in(folder: Path) -> list[Path]:
    files, others = files_in(folder)
    if not files:
        raise DataError(f"'{folder}' holds no image. These are read: {', '.join(SUFFIXES)}.")
    if others:
        logger.warning("Passed over, by their endings: %s.", _some(others, folder))
    return files


def _some(files: Sequence[Path], folder: Path) -> str:
    return listing([str(file.relative_to(folder)) for file in files], 3)


def layout_of(folder: Path) -> Layout:
    """What the levels below `folder` stand for."""
    if not folder.exists():
        raise no_such_file(folder)
    if not folder.is_dir():
        raise DataError(f"data.file_path '{folder}' is a file. Name a folder. {_LAYOUT}")
    levels = {file: file.relative_to(folder).parts[:-1] for file in _images_in(folder)}
    depth = Counter(map(len, levels.values())).most_common(1)[0][0]
    if deeper := [file for file, names in levels.items() if len(names) > depth]:
        raise DataError(
            f"In '{folder}', these lie deeper than most images: {_some(deeper, folder)}. {_LAYOUT}"
        )
    if loose := [file for file, names in levels.items() if len(names) < depth]:
        logger.warning("Passed over, as they are in no class's folder: %s.", _some(loose, folder))
    files = [file for file, names in levels.items() if len(names) == depth]
    columns = list(np.array([levels[file] for file in files]).T)
    at = next((k for k, names in enumerate(columns) if _are_splits(names)), None)
    splits = None if at is None else columns.pop(at)
    if len(columns) not in (1, 2):
        raise DataError(
            f"{files[0]} has {len(columns)} levels of folders for its client and class. {_LAYOUT}"
        )
    return Layout(files, columns[-1], columns[0] if len(columns) == 2 else None, splits)


def _are_splits(names: np.ndarray) -> bool:
    """'train' alone may be a class, beside 'car'."""
    known = [SPLIT_NAMES.get(name.strip().lower()) for name in np.unique(names)]
    return 0 in known and (None not in known or 1 in known or 2 in known)


class ImageFiles(Lazy):
    """Decodes each batch's files."""

    kind, floats = "a folder of images", True

    def __init__(self, files: list[Path], decoder: Decoder) -> None:
        self._files, self._decoder = [str(file.absolute()) for file in files], decoder
        self._checksums: dict[int, int] = {}
        self._digest = b""
        self.input_shape = decoder.shape
        self.fit_rows_of(4 * int(np.prod(decoder.shape)))

    def scan(self, rows: np.ndarray) -> None:
        """Read these once, so that a broken file shows before training, and a changed one later."""
        digest = hashlib.sha256()
        for row in rows.tolist():
            image = self._decoder.read([self._files[row]])
            self._checksums[row] = zlib.crc32(image.data)
            digest.update(image.data)
        self._digest = digest.digest()

    def inputs(self, handles: Tensor, training: bool) -> Tensor:
        import torch

        rows = handles.tolist()
        try:
            x = self._decoder.read([self._files[row] for row in rows])
        except DataError as error:
            if not self._checksums:
                raise
            raise InputChangedError(f"An image has changed since it was read: {error}") from None
        for row, image in zip(rows, x, strict=True):
            if self._checksums and zlib.crc32(image.data) != self._checksums[row]:
                raise InputChangedError(
                    f"{self._files[row]} has changed since the search began. Put it back and run "
                    "the same command again, or start anew with --overwrite."
                )
        return torch.from_numpy(x).to(handles.device)

    def fingerprint(self) -> bytes:
        return self._digest


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """A folder of images at any depth, one image, a list of paths, or arrays."""
    if isinstance(rows, Path) and rows.suffix.lower() == ".npz":
        x, _, clients = read_arrays(rows, about)
        return NewInputs(x, clients=clients)
    if isinstance(rows, Path) and rows.is_dir():
        files = _images_in(rows)
        names = [file.relative_to(rows).as_posix() for file in files]
    elif isinstance(rows, Path) or _are_paths(rows):
        files = [rows] if isinstance(rows, Path) else [Path(row).expanduser() for row in rows]
        names = list(map(str, files))
    else:
        return NewInputs(array_inputs(rows, "rows", about))
    source = ImageFiles(files, Decoder(tuple(about["input_shape"]), about.get("transform", ())))
    return NewInputs(handles_of(np.arange(len(files))), source, names={"file": names})


def _are_paths(rows: Any) -> bool:
    is_listed = isinstance(rows, list | tuple) and len(rows) > 0
    return is_listed and all(isinstance(row, str | os.PathLike) for row in rows)
