"""Files that a method keeps for later runs, with a manifest of what they depend on."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import safetensors.numpy

from fedhpo.store.atomic import write_atomically
from fedhpo.store.changes import changed_keys
from fedhpo.store.encoding import as_stored, to_json


class DamagedError(Exception):
    """The files are not as they were written. The message names one, and the cause."""


@dataclass(frozen=True)
class Manifest:
    """A JSON file that vouches for the safetensors files `names` beside it."""

    path: Path
    names: Sequence[str] = ()

    def write(self, notes: Mapping[str, Any], contents: Sequence[bytes] = ()) -> None:
        """Write the files, and last the manifest. `notes` holds their `depends_on`."""
        self.path.parent.mkdir(exist_ok=True)
        for name, content in zip(self.names, contents, strict=True):
            write_atomically(self.path.with_name(name), content, sync=True)
        checksums = dict(zip(self.names, map(zlib.crc32, contents), strict=True))
        crc32 = checksums[self.names[0]] if len(checksums) == 1 else checksums
        write_atomically(self.path, to_json({**notes, "crc32": crc32}), sync=True)

    def read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The notes, and the arrays of all the files."""
        path, arrays = self.path, dict[str, np.ndarray]()
        try:
            notes = orjson.loads(path.read_bytes())
            notes["depends_on"] = dict(notes["depends_on"])
            for name in self.names:
                checksum = notes["crc32"] if len(self.names) == 1 else notes["crc32"][name]
                path = self.path.with_name(name)
                if zlib.crc32(content := path.read_bytes()) != checksum:
                    raise ValueError("its checksum is wrong")
                arrays |= safetensors.numpy.load(content)
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise DamagedError(f"{path} is damaged ({error})") from None
        return notes, arrays


def changed(notes: Mapping[str, Any], depends_on: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The settings that differ from those that the files were made under: old and new."""
    return changed_keys(notes["depends_on"], as_stored(depends_on))
