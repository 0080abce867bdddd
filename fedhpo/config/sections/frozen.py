"""The keys of weights that do not train."""

from fedhpo.config.node import CN


def extend_frozen(cfg: CN) -> None:
    pass
