"""From a config to the data that it names."""

from dataclasses import replace
from typing import Any

from fedhpo.data.dataset import FederatedData
from fedhpo.data.parts import from_parts, is_table
from fedhpo.data.settings import DataSettings
from fedhpo.errors import logger
from fedhpo.register import DATA
from fedhpo.seeding import seeded_globals


def load_data(cfg: Any, data: Any = None) -> FederatedData:
    """The data of `cfg.data.type`, or `data` in its place: a table, or clients' parts."""
    # A plugin, or a Dataset's rows, may draw from the global generators.
    with seeded_globals((cfg.data.seed if cfg.data.seed >= 0 else cfg.seed) % 2**64):
        return _load(cfg, data)


def _load(cfg: Any, data: Any) -> FederatedData:
    made = DATA[cfg.data.type](cfg) if data is None else data
    if isinstance(made, FederatedData):
        if data is None and cfg.data.transform and len(made.input_shape) == 3:
            return replace(made, preparation={"transform": cfg.data.transform})
        return made
    settings = DataSettings.read(cfg)
    if is_table(made):
        from fedhpo.data.tables.table import table_of

        settings.without_effect(
            ["root", "file_path", "sheet", "transform"], "the table was passed in"
        )
        return table_of(made, settings)
    unapplied = [key for key in settings.changed() if key not in ("splits", "standardize_label")]
    if data is not None:
        settings.without_effect(unapplied, "the data was passed in")
        return from_parts(made, "the data passed in", settings)
    source = f"the data '{settings.type}'"
    for key in unapplied:
        logger.info("data.%s has no effect unless the function of %s reads it.", key, source)
    return from_parts(made, source, settings)
