"""How each kind of data turns new rows into the inputs of a trained model.

A model file holds `FederatedData.encoding()`, which takes in `Source.stored()` and `preparation`.
A kind puts there, as JSON data, all that it needs later, and `"reader": <its name in READERS>`.
`predict` then calls that function as `read(rows, about)`: `rows` is what the user gave, a `Path`
if that was a path, and `about` is the file's metadata. Without a reader, rows are a table or array.

The loaded module is the user's own, and is called through `NewInputs.source.outputs`.
"""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data.source import Source
from fedhpo.errors import FolderError

if TYPE_CHECKING:
    from fedhpo.data.tables.new_rows import NewRows

# The names are part of a model file's format; the functions may move.
READERS = {
    # Arrays under names.
    "mapping": "fedhpo.data.mappings:read_new",
    # Rows that a Dataset holds, or that `collate` joins.
    "lazy": "fedhpo.data.lazy:read_new",
    # A folder of images.
    "imagefolder": "fedhpo.data.sets.image_folder:read_new",
    # Columns of text, for a tokenizer.
    "text": "fedhpo.data.tables.texts:read_new",
    # Columns of text as hashed word counts, beside any others.
    "words": "fedhpo.data.tables.texts:read_new",
    # The nodes of one graph.
    "nodes": "fedhpo.data.graphs.new_nodes:read_new",
    # A set of graphs.
    "graphs": "fedhpo.data.graphs.tu:read_new",
}


@dataclass(frozen=True, eq=False)
class NewInputs:
    """Rows to predict for."""

    x: np.ndarray  # as a split's: the inputs, or the handles of `source`
    source: Source | None = None
    table: NewRows | None = None  # whose columns `fedhpo predict` repeats
    clients: Any = None  # each row's client, if the rows say; by default, as `table` does
    names: dict[str, list[str]] = field(default_factory=dict)  # columns that tell rows apart


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """`rows`, by the reader that a model file names."""
    if about["reader"] not in READERS:
        raise FolderError(
            f"The model takes inputs of the kind '{about['reader']}', which this version of "
            "fedhpo cannot read. Upgrade it."
        )
    new: NewInputs = pkgutil.resolve_name(READERS[about["reader"]])(rows, about)
    return new
