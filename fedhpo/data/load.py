"""From a config to the data that it names."""

from typing import Any

from fedhpo.data.dataset import FederatedData
from fedhpo.data.parts import from_parts
from fedhpo.data.settings import DataSettings
from fedhpo.register import DATA


def load_data(cfg: Any, data: Any = None) -> FederatedData:
    """The data of `cfg.data.type`, or `data` in its place, in the form `register_data` takes."""
    source = "the data passed in"
    if data is None:
        source = f"the data '{cfg.data.type}'"
        data = DATA[cfg.data.type](cfg)
    if isinstance(data, FederatedData):
        return data
    return from_parts(data, source, DataSettings.read(cfg))
