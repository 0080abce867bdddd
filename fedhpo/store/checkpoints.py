"""A course's checkpoint: named arrays and JSON data, in one safetensors file with a checksum.

Checkpoints are not synced one by one. The checksum finds one that a power cut has damaged, and the
study then rebuilds it by training.
"""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fedhpo.errors import FolderError
from fedhpo.store.atomic import write_atomically

STATE_FILE = "state.safetensors"
_NOTES, _CHECKSUM = "fedhpo/notes", "fedhpo/crc32"


def checkpoint_name(round: int) -> str:
    """The name of a round's checkpoint folder."""
    return f"checkpoint_{round:06d}"


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, total)
    return total


def save_state(checkpoint: Path, arrays: dict[str, np.ndarray], notes: Any) -> None:
    """Write `arrays` and the JSON data `notes` into the folder `checkpoint`."""
    content = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content[_NOTES] = np.frombuffer(json.dumps(notes).encode(), dtype=np.uint8)
    content[_CHECKSUM] = np.array([_checksum(content)], dtype=np.int64)
    checkpoint.mkdir(parents=True, exist_ok=True)
    write_atomically(checkpoint / STATE_FILE, safetensors.numpy.save(content))


def load_state(checkpoint: Path) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays and notes that `save_state` wrote."""
    try:
        arrays = safetensors.numpy.load((checkpoint / STATE_FILE).read_bytes())
        whole = arrays.pop(_CHECKSUM)[0] == _checksum(arrays)
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise FolderError(f"{checkpoint}: the checkpoint cannot be read ({error}).") from None
    if not whole:
        raise FolderError(f"{checkpoint}: the checkpoint is damaged (its checksum is wrong).")
    notes = json.loads(arrays.pop(_NOTES).tobytes())
    return arrays, notes
