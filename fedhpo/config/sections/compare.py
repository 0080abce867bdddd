"""The keys of a comparison."""

from fedhpo.config.node import CN


def extend_compare(cfg: CN) -> None:
    pass
