"""The keys of text columns and of pretrained models."""

from fedhpo.config.node import CN


def extend_text(cfg: CN) -> None:
    pass
