"""What the phases leave in `<folder>/pfedhpo/`. A phase is finished once its JSON file is there."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import safetensors.numpy

from fedhpo.errors import FolderError
from fedhpo.methods.pfedhpo.encoding import Encoder
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.search import ClientPolicy
from fedhpo.search.space import Space
from fedhpo.store.atomic import write_atomically
from fedhpo.store.changes import changed_keys
from fedhpo.store.encoding import as_stored, to_json

SUBFOLDER = "pfedhpo"
ANCHOR, POLICY, _ARRAYS = "anchor.json", "policy.json", "policy.safetensors"
RUN_SEARCH = (
    "Run `fedhpo tune` on this folder with hpo.pfedhpo.train_fl false and "
    "hpo.pfedhpo.train_anchor false."
)


def read_notes(path: Path) -> dict[str, Any] | None:
    """A phase's JSON file; None if it is missing or damaged."""
    with suppress(OSError, orjson.JSONDecodeError):
        notes = orjson.loads(path.read_bytes())
        if isinstance(notes, dict) and isinstance(notes.get("depends_on"), dict):
            return notes
    return None


def write_notes(path: Path, notes: Mapping[str, Any]) -> None:
    """Mark a phase as finished."""
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, to_json(notes), sync=True)


def changed(notes: Mapping[str, Any], depends_on: Mapping[str, Any]) -> list[str]:
    """The settings that differ from those of the saved phase."""
    return list(changed_keys(notes["depends_on"], as_stored(depends_on)))


@dataclass(frozen=True, eq=False)
class SavedPolicy:
    """A finished search phase."""

    policy: ClientPolicy
    encoder: Encoder
    scaling: np.ndarray  # [3, inputs]: a table's fill for a missing cell, shift and scale; or [0]
    notes: dict[str, Any]  # 'depends_on', 'input_shape', 'classes', 'outputs' and 'found'

    def write(self, folder: Path) -> None:
        """Replace the policy in `folder`."""
        arrays = {f"network.{name}": array for name, array in self.policy.weights.items()}
        arrays |= {"frequencies": self.encoder.frequencies, "centre": self.encoder.centre}
        content = safetensors.numpy.save(arrays | {"scaling": self.scaling})
        (folder / POLICY).unlink(missing_ok=True)
        write_atomically(folder / _ARRAYS, content, sync=True)
        own = {"space": self.policy.heads.space.to_dict(), "norm": self.encoder.norm}
        write_notes(folder / POLICY, self.notes | own | {"crc32": zlib.crc32(content)})

    @classmethod
    def read(cls, folder: Path) -> "SavedPolicy":
        """The policy in `folder`, or an error that says how to get one."""
        notes, content = read_notes(folder / POLICY), b""
        with suppress(OSError):
            content = (folder / _ARRAYS).read_bytes()
        if notes is None or notes.get("crc32") != zlib.crc32(content):
            state = "is damaged" if (folder / POLICY).exists() else "has not been run"
            raise FolderError(
                f"{folder.parent} holds no policy: pFedHPO's search phase {state}. {RUN_SEARCH}"
            )
        arrays = safetensors.numpy.load(content)
        weights = {n.removeprefix("network."): a for n, a in arrays.items() if "." in n}
        discrete = notes["depends_on"]["hpo.pfedhpo.discrete"]
        policy = ClientPolicy(heads_for(Space._exactly(notes["space"]), discrete), weights)
        encoder = Encoder(arrays["frequencies"], arrays["centre"], notes["norm"])
        return cls(policy, encoder, arrays["scaling"], notes)
