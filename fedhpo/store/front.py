"""`front/<group id>/` in an experiment folder. Only what fedhpo wrote there is ever touched."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fedhpo.store import layout
from fedhpo.store.atomic import PARTIAL

CONFIG, MODEL = "config.yaml", "model.safetensors"  # as `fedhpo train` names them
MEMBER = re.compile(r"r\d+_g\d{4,}")
_FILES = (CONFIG, MODEL, layout.clients_file(Path(MODEL)).name)


def is_own(file: Path) -> bool:
    """Whether a search may write `file`, which is given from its folder on."""
    top, member, name = file.parts if len(file.parts) == 3 else ("", "", "")
    is_ours = name.removesuffix(PARTIAL) in _FILES
    return top == layout.FRONT and bool(MEMBER.fullmatch(member)) and is_ours


def own_files(folder: Path) -> list[Path]:
    """Those that are there."""
    found = folder.glob(f"{layout.FRONT}/*/*")
    return sorted(file for file in found if is_own(file.relative_to(folder)))


def move(folder: Path, target: Path) -> None:
    """Move the front of `folder` to `target`."""
    for file in own_files(folder):
        moved = target / file.relative_to(folder)
        moved.parent.mkdir(parents=True, exist_ok=True)
        os.replace(file, moved)
    delete(folder)


def delete(folder: Path, keep: Collection[str] = ()) -> None:
    """Delete the front's members, but those whose group ids are in `keep`."""
    for file in own_files(folder):
        if file.parent.name not in keep:
            file.unlink()
    members = [path for path in folder.glob(f"{layout.FRONT}/*") if MEMBER.fullmatch(path.name)]
    for path in [*members, folder / layout.FRONT] if members else ():
        with suppress(OSError):
            path.rmdir()
