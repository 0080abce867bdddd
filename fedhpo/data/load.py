"""From a config to the data that it names."""

from dataclasses import replace
from typing import Any

from fedhpo.data.dataset import FederatedData
from fedhpo.data.handout import Parts
from fedhpo.data.lazy import Collated, from_rows, has_datasets
from fedhpo.data.parts import from_parts, is_table
from fedhpo.data.row_source import Collate, Lazy
from fedhpo.data.settings import DataSettings
from fedhpo.errors import ConfigError, logger
from fedhpo.metrics.registry import takes
from fedhpo.register import DATA
from fedhpo.seeding import seeded_globals


def load_data(cfg: Any, data: Any = None) -> FederatedData:
    """The data of `cfg.data.type`, or `data` in its place: a table, or clients' parts."""
    data, collate = (data.data, data.collate) if isinstance(data, Collated) else (data, None)
    if isinstance(data, Parts) and (same := data.loaded_under(DataSettings.read(cfg))):
        return same
    # A plugin, or a Dataset's rows, may draw from the global generators.
    with seeded_globals((cfg.data.seed if cfg.data.seed >= 0 else cfg.seed) % 2**64):
        loaded = _load(cfg, data, collate)
    if cfg.data.lazy and not isinstance(loaded.source, Lazy):
        logger.info("data.lazy has no effect: it is for torch Datasets and folders of images.")
    return loaded


def _registered(cfg: Any) -> Any:
    make = DATA[cfg.data.type]
    if not takes(make, 1):
        raise ConfigError(
            f"data.type: the function of '{cfg.data.type}' must take one argument, the config."
        )
    return make(cfg)


def _load(cfg: Any, data: Any, collate: Collate | None) -> FederatedData:
    if cfg.data.edges_path and not collate:
        from fedhpo.data.graphs.node_table import node_table

        return node_table(cfg, data)
    made = _registered(cfg) if data is None else data
    if collate and (isinstance(made, FederatedData) or is_table(made)):
        what = f"data.type '{cfg.data.type}'" if data is None else "a table"
        raise ConfigError(
            f"collate joins the rows of clients' parts, but {what} has no such rows. Leave it out."
        )
    if isinstance(made, FederatedData):
        if data is None and cfg.data.transform and len(made.input_shape) == 3:
            return replace(made, preparation=made.preparation | {"transform": cfg.data.transform})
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
        source = "the data passed in"
        settings.without_effect(unapplied, "the data was passed in")
    else:
        source = f"the data '{settings.type}'"
        for key in unapplied:
            logger.info("data.%s has no effect unless the function of %s reads it.", key, source)
    lazy = cfg.data.lazy and has_datasets(made)
    if collate or lazy:
        return from_rows(made, source, settings, collate, lazy)
    return from_parts(made, source, settings)
