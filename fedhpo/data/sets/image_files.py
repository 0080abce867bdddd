"""The files that the standard image sets come in: IDX, and CIFAR's two layouts."""

import gzip
import io
import math
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.errors import DataError

_CIFAR_IMAGE = (3, 32, 32)
_UNSIGNED_BYTES = 0x08  # the third byte of an IDX file names the type of its values


def damaged(path: Path, cause: str) -> DataError:
    """The error for a file that is not what its name says."""
    return DataError(f"{path} is damaged: {cause}. Download it again.")


def read_idx(path: Path, axes: int) -> np.ndarray:
    """The uint8 array in an IDX file, which must have so many axes."""
    content, start = _content(path), 4 + 4 * axes
    if content[:4] != bytes([0, 0, _UNSIGNED_BYTES, axes]) or len(content) < start:
        raise damaged(path, f"it does not start as an IDX file of {axes}-dimensional bytes does")
    shape = np.frombuffer(content, ">u4", axes, 4).tolist()
    if len(content) - start != math.prod(shape) or 0 in shape:
        found = len(content) - start
        raise damaged(path, f"its header gives the shape {shape}, but {found:,} bytes follow")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def read_cifar_binary(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and labels of a batch in which each image follows its label."""
    content, record = _content(path), 1 + math.prod(_CIFAR_IMAGE)
    if not content or len(content) % record:
        raise damaged(path, f"its {len(content):,} bytes are not whole records of {record:,}")
    records = np.frombuffer(content, np.uint8).reshape(-1, record)
    return records[:, 1:].reshape(-1, *_CIFAR_IMAGE), records[:, 0]


def read_cifar_python(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and labels of a pickled batch. Nothing that the file names is imported."""
    stream = io.BytesIO(_content(path))
    try:
        loaded = _BatchUnpickler(stream, encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: loaded[key] for key in loaded}
        labels = np.array(batch["labels"], np.int64).reshape(-1)
        pixels = np.frombuffer(batch["data"].content(), np.uint8)
        return pixels.reshape(len(labels), *_CIFAR_IMAGE), labels
    except Exception as error:  # pickle documents no limit to what bad input raises
        raise damaged(path, f"it is not a batch of CIFAR's Python version ({error})") from None


class _Inert:
    """Stands in for NumPy's constructors and only keeps what they would have been given."""

    def __init__(self, *arguments: Any) -> None:
        self._given = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._given = state

    def content(self) -> bytes | bytearray:
        buffers = [value for value in self._given if isinstance(value, bytes | bytearray)]
        return max(buffers, key=len)


class _BatchUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        of_arrays = name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if of_arrays and module.split(".")[0] == "numpy":
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 holds bytes
            return lambda text, encoding: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not loaded")


def _content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the file.") from None
    # A browser may unpack a download and keep its name, so an IDX file's name is not trusted.
    if path.suffix != ".gz" or not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(path, f"it cannot be unpacked ({error})") from None
