"""The journal: an append-only file with one JSON event a line.

Each line starts with a CRC-32 of its content and of all lines before it, so a changed, lost or
repeated line is found. A last line without its newline was torn by a kill, and is dropped.
"""

import os
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from fedhpo.errors import FolderError
from fedhpo.store.encoding import to_json

Event = dict[str, Any]
LINE_START = b'{"crc":"'
_BODY = len(LINE_START) + len('01234567",')


@dataclass
class Journal:
    """The events of one run, and the place at which the next is written."""

    path: Path
    events: list[Event] = field(default_factory=list)  # those that were there at `read`
    _length: int = 0
    _crc: int = 0

    @classmethod
    def read(cls, path: Path) -> "Journal":
        """Read and verify the file, without changing it."""
        journal = cls(path)
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                journal._crc = zlib.crc32(line[_BODY:].rstrip(b"\r\n"), journal._crc)
                if line[:_BODY] != _prefix(journal._crc):
                    raise FolderError(
                        f"{path}, line {number}: the journal is damaged, and nothing was changed. "
                        "Restore the file, or delete this line and all after it to go on from "
                        "there, or start again with --overwrite."
                    )
                journal.events.append(_event(line, f"{path}, line {number}"))
                journal._length += len(line)
        return journal

    def append(self, event: Event, *, sync: bool = False) -> None:
        """Add an event, over a torn line if there is one."""
        body = to_json({**event, "time": round(time.time(), 3)})[1:]
        crc = zlib.crc32(body, self._crc)
        line = _prefix(crc) + body + b"\n"
        with self.path.open("ab") as file:
            if file.tell() != self._length:
                file.truncate(self._length)
            file.write(line)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._crc, self._length = crc, self._length + len(line)


def _event(line: bytes, place: str) -> Event:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise FolderError(f"{place} is damaged: {error.msg}. Restore the file.") from None


def _prefix(crc: int) -> bytes:
    return b'%s%08x",' % (LINE_START, crc)
