"""The config: its node type, its keys and checks, and how it is read."""

from fedhpo.config.defaults import describe_keys, global_cfg
from fedhpo.config.loading import load_config, searched_space
from fedhpo.config.node import CN
from fedhpo.config.plugins import load_plugins
from fedhpo.config.roles import is_client_key, is_operational, is_round_key

__all__ = [
    "CN",
    "describe_keys",
    "global_cfg",
    "is_client_key",
    "is_operational",
    "is_round_key",
    "load_config",
    "load_plugins",
    "searched_space",
]
