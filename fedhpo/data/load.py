"""From a config to the data that it names."""

from typing import Any

from fedhpo.data.dataset import FederatedData
from fedhpo.data.parts import from_parts
from fedhpo.data.settings import DataSettings
from fedhpo.errors import logger
from fedhpo.register import DATA
from fedhpo.seeding import seeded_globals


def load_data(cfg: Any, data: Any = None) -> FederatedData:
    """The data of `cfg.data.type`, or `data` in its place, in the form `register_data` takes."""
    # A plugin, or a Dataset's rows, may draw from the global generators.
    with seeded_globals((cfg.data.seed if cfg.data.seed >= 0 else cfg.seed) % 2**64):
        return _load(cfg, data)


def _load(cfg: Any, data: Any) -> FederatedData:
    made = DATA[cfg.data.type](cfg) if data is None else data
    if isinstance(made, FederatedData):
        return made
    settings = DataSettings.read(cfg)
    unapplied = [key for key in settings.changed() if key != "splits"]
    if data is not None:
        settings.without_effect(unapplied, "the data was passed in")
        return from_parts(made, "the data passed in", settings)
    source = f"the data '{settings.type}'"
    for key in unapplied:
        logger.info("data.%s has no effect unless the function of %s reads it.", key, source)
    return from_parts(made, source, settings)
