"""What the phases leave in `<folder>/pfedhpo/`. A phase is finished once its JSON file is there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedhpo.errors import FolderError
from fedhpo.methods.manifests import DamagedError, Manifest
from fedhpo.methods.pfedhpo.encoding import Encoder
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.search import ClientPolicy
from fedhpo.search.space import exact_space

SUBFOLDER = "pfedhpo"
ANCHOR, POLICY, ARRAYS = "anchor.json", "policy.json", "policy.safetensors"
RUN_SEARCH = (
    "Run `fedhpo tune` on this folder with hpo.pfedhpo.train_fl false and "
    "hpo.pfedhpo.train_anchor false."
)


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
        own = {"space": self.policy.heads.space.to_dict(), "norm": self.encoder.norm}
        Manifest(folder / POLICY, [ARRAYS]).write(self.notes | own, [content])

    @classmethod
    def read(cls, folder: Path) -> "SavedPolicy":
        """The policy in `folder`, or an error that says how to get one."""
        try:
            notes, arrays = Manifest(folder / POLICY, [ARRAYS]).read()
        except DamagedError:
            state = "is damaged" if (folder / POLICY).exists() else "has not been run"
            raise FolderError(
                f"{folder.parent} holds no policy: pFedHPO's search phase {state}. {RUN_SEARCH}"
            ) from None
        weights = {n.removeprefix("network."): a for n, a in arrays.items() if "." in n}
        discrete = notes["depends_on"]["hpo.pfedhpo.discrete"]
        policy = ClientPolicy(heads_for(exact_space(notes["space"]), discrete), weights)
        encoder = Encoder(arrays["frequencies"], arrays["centre"], notes["norm"])
        return cls(policy, encoder, arrays["scaling"], notes)
