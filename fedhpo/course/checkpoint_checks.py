"""Whether a checkpoint is whole, without reading one that is known to be."""

from collections.abc import Hashable
from pathlib import Path

from fedhpo.course.cache import Cache
from fedhpo.errors import FolderError
from fedhpo.store.checkpoints import STATE_FILE, load_state


def _version(checkpoint: Path) -> Hashable:
    """Equal for as long as nothing writes to the checkpoint."""
    file = (checkpoint / STATE_FILE).stat()
    return str(checkpoint), file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns


class CheckpointChecks:
    """Remembers the checkpoints that this process has written or found whole."""

    def __init__(self) -> None:
        self._whole: Cache[bool] = Cache(16384)

    def written(self, checkpoint: Path) -> None:
        """This process has just written `checkpoint`."""
        self._whole.get(_version(checkpoint), lambda: True)

    def whole(self, checkpoint: Path) -> bool:
        """Whether `checkpoint` is there and matches its checksum."""
        try:
            return self._whole.get(_version(checkpoint), lambda: bool(load_state(checkpoint)))
        except (OSError, FolderError):
            return False
