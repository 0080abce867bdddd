"""The keys of graphs and their networks."""

from fedhpo.config.node import CN


def extend_graphs(cfg: CN) -> None:
    pass
