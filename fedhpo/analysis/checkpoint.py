"""`Checkpoint`: a saved state of a trial."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Checkpoint(os.PathLike[str]):
    """A saved state of a trial. It can be used as its `path`, and is equal to it.

    Attributes:
        path: The checkpoint's folder.
    """

    path: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | os.PathLike):
            return self.path == os.fspath(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.path)
