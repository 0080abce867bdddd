"""The config: its node type, its keys and checks, and how it is read."""

from fedhpo.config.defaults import global_cfg
from fedhpo.config.loading import load_config
from fedhpo.config.node import CN

__all__ = ["CN", "global_cfg", "load_config"]
