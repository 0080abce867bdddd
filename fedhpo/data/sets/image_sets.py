"""MNIST, Fashion-MNIST and CIFAR-10, from their standard files under `data.root`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedhpo.data import images
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.holdout import TEST, TRAIN
from fedhpo.data.labels import Labels
from fedhpo.data.partition import partition
from fedhpo.data.sets.image_files import damaged, read_cifar_binary, read_cifar_python, read_idx
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.errors import DataError

_CLASSES = tuple(map(str, range(10)))
_IDX_NAMES = {
    split: (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
    for split, prefix in ((TRAIN, "train"), (TEST, "t10k"))
}
_CIFAR_LAYOUTS = (
    ("cifar-10-batches-bin", ".bin", read_cifar_binary),
    ("cifar-10-batches-py", "", read_cifar_python),
)
_CIFAR_SOURCE = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"


class _Batch(NamedTuple):
    pixels: np.ndarray  # uint8 [rows, channels, height, width]
    labels: np.ndarray  # [rows]
    split: int
    path: Path  # of the labels


def mnist(cfg: Any) -> FederatedData:
    """70,000 handwritten digits of 28x28 pixels (LeCun, Cortes and Burges)."""
    return _idx_set(cfg, "MNIST", "https://ossci-datasets.s3.amazonaws.com/mnist/<name>.gz")


def fashion_mnist(cfg: Any) -> FederatedData:
    """70,000 pictures of clothes in MNIST's format (Xiao, Rasul and Vollgraf 2017)."""
    return _idx_set(cfg, "FashionMNIST", "https://github.com/zalandoresearch/fashion-mnist")


def cifar10(cfg: Any) -> FederatedData:
    """Colour pictures of 32x32 pixels (Krizhevsky 2009), from the training batches that exist."""
    settings = _settings(cfg)
    root = Path(settings.root)
    missing = []
    for name, suffix, read in _CIFAR_LAYOUTS:
        folders = (root / name, root)
        train = [path for n in range(1, 6) if (path := _find(folders, f"data_batch_{n}{suffix}"))]
        test = _find(folders, f"test_batch{suffix}")
        if train and test:
            batches = [_Batch(*read(path), TRAIN, path) for path in train]
            return _federate([*batches, _Batch(*read(test), TEST, test)], settings)
        if train or test:
            missing.append(root / name / f"{'test_batch' if train else 'data_batch_1'}{suffix}")
    what = missing[0] if missing else root / _CIFAR_LAYOUTS[0][0]
    raise DataError(
        f"data.root: '{what}' is missing. CIFAR-10 needs data_batch_1.bin (up to _5) and "
        f"test_batch.bin. Nothing is downloaded: unpack {_CIFAR_SOURCE} in '{root}'."
    )


def _settings(cfg: Any) -> DataSettings:
    settings = DataSettings.read(cfg)
    settings.reads_only("root", "transform", *PARTITION_KEYS)
    return settings


def _find(folders: Iterable[Path], name: str) -> Path | None:
    paths = (folder / f"{name}{suffix}" for folder in folders for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _idx_set(cfg: Any, name: str, source: str) -> FederatedData:
    settings = _settings(cfg)
    root = Path(settings.root)
    # The sets' files have the same names, so those directly in the root might be the other's.
    folders = (root / name / "raw", root / name)
    files = [file for pair in _IDX_NAMES.values() for file in pair]
    paths = {file: path for file in files if (path := _find(folders, file))}
    if missing := [file for file in files if file not in paths]:
        raise DataError(
            f"data.root: '{folders[0]}' lacks {listing(missing)} (with or without .gz). Nothing "
            f"is downloaded: get the files from {source} and put them there."
        )
    batches: list[_Batch] = []
    for split, (pixel_file, label_file) in _IDX_NAMES.items():
        pixels, labels = read_idx(paths[pixel_file], 3)[:, None], read_idx(paths[label_file], 1)
        if len(pixels) != len(labels):
            cause = f"it has {len(labels):,} labels for the {len(pixels):,} images in {pixel_file}"
            raise damaged(paths[label_file], cause)
        if batches and pixels.shape[1:] != batches[0].pixels.shape[1:]:
            raise damaged(paths[pixel_file], "its images differ in size from the training images")
        batches.append(_Batch(pixels, labels, split, paths[label_file]))
    return _federate(batches, settings)


def _federate(batches: list[_Batch], settings: DataSettings) -> FederatedData:
    for batch in batches:
        if (stray := (batch.labels < 0) | (batch.labels >= len(_CLASSES))).any():
            row = int(stray.argmax())
            raise damaged(batch.path, f"image {row} has the label {batch.labels[row]}, not 0 to 9")
    pixels = np.concatenate([batch.pixels for batch in batches])
    y = np.concatenate([batch.labels for batch in batches]).astype(np.int64)
    splits = np.repeat([batch.split for batch in batches], [len(b.labels) for b in batches])
    understood = [f"files: {listing([batch.path.name for batch in batches])}"]
    if settings.subsample < 1:
        kept = _subsample(splits, settings)
        understood.append(f"data.subsample keeps {len(kept):,} of {len(y):,} images")
        pixels, y, splits = pixels[kept], y[kept], splits[kept]

    def inputs(rows: np.ndarray) -> np.ndarray:
        x = images.from_pixels(pixels[rows])
        images.transform(x, settings)
        return x

    labels = Labels(y, _CLASSES, "labels: classes")
    dealt = partition(labels, None, splits, replace(settings, subsample=1.0))
    return dealt.fill(inputs, [images.SCALED, *understood])


def _subsample(splits: np.ndarray, settings: DataSettings) -> np.ndarray:
    """A share of each split's rows, rounded up: these sets have no clients to choose among."""
    rng = settings.rng("subsample")
    kept = []
    for split in (TRAIN, TEST):
        rows = rng.permutation(np.flatnonzero(splits == split))
        kept.append(rows[: settings.subsampled(len(rows))])
    return np.sort(np.concatenate(kept))
