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

    `cfg`, `data` and `collate` are as for `tune`. Passed to that as `data=`, the result gives the
    same course as `cfg` alone.

    Returns:
        `{client: {"train" / "val" / "test": (x, y)}}`, as NumPy arrays. Classes are indices, and
        regression targets are [rows, outputs] in their own unit. `x` is a mapping where the model
        takes keywords. With `data.lazy`, each part is a Dataset of rows.

    Example:
        >>> parts = fedhpo.load_data({"data.type": "wine", "federate.client_num": 2})
        >>> list(parts), parts["client_1"]["train"][0].shape
        (['client_1', 'client_2'], (71, 13))
    """
    cfg = load_config(cfg)
    loaded = load.load_data(cfg, with_collate(data, collate))
    return Parts(loaded, DataSettings.read(cfg), cfg.data.lazy)
