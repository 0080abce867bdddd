"""The keys of weights that do not train."""

from fedhpo.config.declaring import declare
from fedhpo.config.kinds import ListOf, Text
from fedhpo.config.node import CN


def extend_frozen(cfg: CN) -> None:
    text = "Parameters with one of these in their name do not train; [backbone] leaves the head."
    declare(cfg, "model.freeze", [], text, ListOf(Text()), varies="course", affects="model")
