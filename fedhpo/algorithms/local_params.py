"""Tensors that stay on their client. With the batch norm layers, it is FedBN (Li et al. 2021)."""

from collections.abc import Collection

from fedhpo.config import CN
from fedhpo.config.declaring import declare
from fedhpo.hooks import Algorithm
from fedhpo.kinds import ListOf, Text


def declare_keys(cfg: CN) -> None:
    text = "Parameters with one of these in their name stay local."
    declare(cfg, "personalization.local_param", [], text, ListOf(Text()), affects="scores")


class LocalParams(Algorithm):
    enabled_by = "personalization.local_param"
    chain_order = 10

    def local_tensors(self) -> Collection[str]:
        parts, names = self.cfg.personalization.local_param, self.course.tensors
        if not parts:  # it was named as the method
            self.course.warn("No tensor stays local. List some in personalization.local_param.")
        for part in parts:
            if not any(part in name for name in names):
                self.course.warn(
                    f"personalization.local_param: '{part}' has no effect, since it is in none of "
                    f"the model's names ({', '.join(names)})."
                )
        return [name for name in names if any(part in name for part in parts)]
