"""The config: its node type, its keys and checks, and how it is read."""

from fedhpo.config.defaults import filled_global_cfg
from fedhpo.config.loading import load_config
from fedhpo.config.node import CN

__all__ = ["CN", "global_cfg", "load_config"]

global_cfg: CN


def __getattr__(name: str) -> CN:
    # The sections import this package, so they cannot be read while it is imported.
    if name == "global_cfg":
        return filled_global_cfg()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
