"""`load_data`: the clients' parts, for training code of one's own."""

import os
from collections.abc import Mapping
from typing import Any

from fedhpo.config import CN, load_config
from fedhpo.data import load
from fedhpo.data.handout import Parts
from fedhpo.data.lazy import with_collate
from fedhpo.data.row_source import Collate
from fedhpo.data.settings import DataSettings


def load_data(
    cfg: CN | Mapping[str, Any] | str | os.PathLike[str],
    data: Any = None,
    *,
    collate: Collate | None = None,
) -> dict[str, dict[str, Any]]:
    """Read, split and encode the data of `cfg` as a course would.

    Passed to `tune` or `train` as `data=`, the result gives the same course as `cfg` alone.

    | data | its parts |
    |---|---|
    | Tables, arrays and images | `x` is encoded and normalised, and not augmented. |
    | Mappings, and text for a transformer | `x` is a mapping. Empty splits are left out. |
    | With `collate` | Each part is one batch of all its rows. |
    | With `data.lazy` | Each part is a Dataset of rows. |
    | Graphs | Refused, as their rows do not stand alone. |

    Args:
        cfg: A config, a mapping of its keys, or a YAML file's path.
        data: A table or clients' parts in the place of `data.type`, as for `tune`.
        collate: Joins a list of rows into a batch, as for `tune`.

    Returns:
        `{client: {"train" / "val" / "test": (x, y)}}`, as NumPy arrays. Classes are indices, and
            regression targets have the shape (rows, outputs) and their own unit.

    Examples:
        >>> parts = fedhpo.load_data({"data.type": "wine", "federate.client_num": 2})
        >>> list(parts), parts["client_1"]["train"][0].shape
        (['client_1', 'client_2'], (71, 13))
    """
    cfg = load_config(cfg)
    loaded = load.load_data(cfg, with_collate(data, collate))
    return Parts(loaded, DataSettings.read(cfg), cfg.data.lazy)
