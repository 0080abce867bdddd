"""The policy that the search phase leaves in `<folder>/pfedhpo/`, and its use for a new client."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from fedhpo.analysis.experiment import Experiment
from fedhpo.data.dataset import listing
from fedhpo.errors import DataError, FolderError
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


def params_for_client(
    folder: str | os.PathLike[str], x: ArrayLike, y: ArrayLike, *, encoded: bool = False
) -> dict[str, Any]:
    """The params, by dotted key, that a finished pFedHPO search gives a client with these rows.

    If the search fell back to the best shared setting, every client gets that. The call does not
    import torch.

    Args:
        folder: The search's experiment folder.
        x: The client's training inputs, [rows, ...], as the model gets them: images are floats.
            Only for a table are they the raw numbers, in its order and without the label, client,
            split and left-out columns. They are standardised as the table's own were, and NaN gets
            the mean. A text column is given one-hot, over its sorted training categories.
        y: Its labels as the data writes them, or its regression targets.
        encoded: `x` is standardised already, and `y` holds class indices from 0.

    Raises:
        DataError: For a wrong shape, an unknown label or a number that is not finite.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> own = {"ss": {"train.optimizer.lr": [0.01, 0.1]}, "target_fl_total_round": 2}
        >>> hpo = {"scheduler": "pfedhpo", "pfedhpo": own, "working_folder": "runs/personal"}
        >>> _ = fedhpo.tune({"data.type": "wine", "federate.total_round_num": 3, "hpo": hpo})
        >>> x, y = load_wine(return_X_y=True)
        >>> list(fedhpo.params_for_client("runs/personal", x[:20], y[:20]))
        ['train.optimizer.lr']
    """
    path = Path(folder).expanduser()
    experiment = Experiment.open(path)
    found = SavedPolicy.read(path / SUBFOLDER)
    inputs = _inputs(x, tuple(found.notes["input_shape"]), None if encoded else found.scaling)
    classes = found.notes["classes"]
    if classes and encoded:
        classes = [str(index) for index in range(len(classes))]
    labels = _labels(y, len(inputs), classes, found.notes["outputs"])
    if (compared := experiment.records("shared")) and compared[-1]["fell_back"]:
        return dict(experiment.groups[compared[-1]["shared"]].params)
    return found.policy.most_likely(found.encoder.encode((inputs, labels))[None])[0]


def table_scaling(raw: np.ndarray | None, inputs: np.ndarray) -> np.ndarray:
    """The fill, shift and scale [3, columns] that turn `raw` training rows into `inputs`."""
    if raw is None:
        return np.zeros(0)
    before, after = (rows.std(0, dtype=np.float64) for rows in (raw, inputs))
    scale = np.divide(before, after, out=np.ones_like(before), where=(before > 0) & (after > 0))
    mean = raw.mean(0, dtype=np.float64)
    return np.stack([mean, mean - scale * inputs.mean(0, dtype=np.float64), scale])


def _inputs(x: ArrayLike, shape: tuple[int, ...], scaling: np.ndarray | None) -> np.ndarray:
    try:
        rows = np.asarray(x).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"params_for_client: x is not an array of numbers ({error}). Give text one-hot."
        ) from None
    if rows.shape[1:] != shape or not rows.size:
        raise DataError(
            f"params_for_client: x has the shape {rows.shape}, and the search's data has "
            f"(rows, {', '.join(map(str, shape))}). Give at least one row of that shape."
        )
    if np.asarray(x).dtype == np.uint8 and len(shape) > 1:
        raise DataError(
            "params_for_client: x holds images as bytes. Give the floats that the model gets."
        )
    if scaling is not None and scaling.size:
        fill, shift, scale = scaling
        rows = (np.where(np.isnan(rows), fill, rows) - shift) / scale
    if len(wrong := np.argwhere(~np.isfinite(rows))):
        raise DataError(f"params_for_client: x[{wrong[0][0]}] is not finite. Correct or drop it.")
    return rows


def _labels(y: ArrayLike, rows: int, classes: list[str] | None, outputs: int) -> np.ndarray:
    labels, width = np.asarray(y), 1 if classes else outputs
    if labels.shape[:1] != (rows,) or labels.size != rows * width:
        raise DataError(
            f"params_for_client: y has the shape {labels.shape}. Give {width} "
            f"value{'s' * (width > 1)} for each of the {rows} rows of x."
        )
    if not classes:
        return np.zeros(rows, int)
    index = {name: place for place, name in enumerate(classes)}
    names = [_name(label, index) for label in labels.ravel().tolist()]
    if unknown := sorted(set(names) - set(index)):
        raise DataError(
            f"params_for_client: y has labels that the search never saw: {listing(unknown)}. "
            f"Use only {listing(classes)}."
        )
    return np.array([index[name] for name in names])


def _name(label: Any, known: dict[str, int]) -> str:
    """1, 1.0 and True name one class."""
    whole = isinstance(label, int | float) and label % 1 == 0
    return str(int(label)) if whole and str(label) not in known else str(label)
