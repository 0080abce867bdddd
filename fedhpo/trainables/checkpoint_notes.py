"""What fedhpo notes in a trainable's checkpoint, beside the user's files."""

import json
import os
from pathlib import Path
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.store.atomic import write_atomically
from fedhpo.store.layout import CHECKPOINT_FOLDER

NOTES = ".fedhpo.json"


def write_notes(checkpoint: Path, iteration: int, state: dict[str, Any] | None = None) -> None:
    """Note the iteration, since a function names its checkpoints as it likes."""
    content = json.dumps({"iteration": iteration, "state": state}, default=_listed)
    write_atomically(checkpoint / NOTES, content.encode())


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"save_checkpoint returned {value!r:.60}, which is not JSON data.")
    return value.tolist()


def read_notes(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's 'iteration' and 'state'. Without notes, its name gives the iteration."""
    if (checkpoint / NOTES).is_file():
        return json.loads((checkpoint / NOTES).read_bytes())
    named = CHECKPOINT_FOLDER.fullmatch(checkpoint.name)
    return {"iteration": int(named[1]) if named else 0, "state": None}


def checkpoint_to_restore(restore: str | os.PathLike[str]) -> Path:
    """The folder of the checkpoint that `run` is given, which may be named by a file in it."""
    path = Path(restore).expanduser().absolute()
    if not path.exists():
        raise ConfigError(f"restore: the checkpoint {path} does not exist.")
    return path if path.is_dir() else path.parent
