import logging

import numpy as np
import pytest

from fedhpo import load_config
from fedhpo.data import load_data


@pytest.fixture
def load(caplog):
    """Load with these `data` keys; `more` holds other sections, `given` data in memory."""
    caplog.set_level(logging.INFO, "fedhpo")

    def load(clients=0, more=None, given=None, **data):
        cfg = load_config({"data": data, "federate": {"client_num": clients}, **(more or {})})
        return load_data(cfg, given)

    return load


@pytest.fixture
def load_npz(load, tmp_path):
    def load_npz(arrays, **keys):
        np.savez(tmp_path / "rows.npz", **arrays)
        return load(type="npz", file_path=str(tmp_path / "rows.npz"), **keys)

    return load_npz
