"""Population-based training, and FedPop."""

from fedhpo.config import CN
from fedhpo.config.declaring import declare, declarer
from fedhpo.config.kinds import Whole


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.pbt")
    key("max_stage", 5, "Number of generations.", Whole(1))
    key("perf_threshold", 0.1, "Score that ends the search; 0.1 applies to losses only.")
    text = "Move a whole number in FedPop's slots by at least 1. A fedpop search sets it."
    declare(cfg, "hpo.table.always_move", False, text, varies="round", affects="step")
