"""The keys of data that is read batch by batch, and of augmentation."""

from fedhpo.config.node import CN


def extend_lazy(cfg: CN) -> None:
    pass
