"""pFedHPO (Cheng et al. 2023): a network chooses each client's params from its data's encoding."""

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import Count, PathOrMapping, Switch


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.pfedhpo", needs="hpo.pfedhpo.use")
    key("use", False, "Learn params for each client with pFedHPO.", Switch("pfedhpo"))
    key("ss", "", "The space of pFedHPO; '' is hpo.ss.", PathOrMapping())
    key("discrete", False, "Choose among listed values, with ranges cut into 10.")
    key("train_fl", False, "Run only the final course; with train_anchor, only the anchor.")
    key("train_anchor", False, "With train_fl, run only the anchor course.")
    rounds = Count(1, limits.ROUNDS)
    key("reward_rounds", 5, "Rounds of a trial of the search, whose gain is its reward.", rounds)
    key("target_fl_total_round", 1000, "Rounds of the anchor and of the final course.", rounds)
