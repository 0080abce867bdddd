"""The built-in federated algorithms, each a file with its keys.

Every config imports them for those keys, so they import torch only within their hooks.
"""

import importlib

from fedhpo.config import CN
from fedhpo.register import ALGORITHMS


def declare_keys(cfg: CN) -> None:
    places = (place.partition(":")[0] for place in ALGORITHMS.built_in.values())
    for module in dict.fromkeys(places):
        if declare := getattr(importlib.import_module(f"fedhpo.{module}"), "declare_keys", None):
            declare(cfg)
