"""What `hpo.budget` still pays for. Rounds for the winner's final repeats are kept back."""

import sys

from fedhpo.config import CN
from fedhpo.errors import ConfigError
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.ledger import Ledger


def rounds_left(hpo: CN, ledger: Ledger, course: int) -> int:
    """What is left, if the winner's course lasts `course` rounds."""
    if not hpo.budget:
        return sys.maxsize
    return hpo.budget - ledger.spent.rounds - hpo.final_repeats * course


def affordable(
    hpo: CN, ledger: Ledger, groups: list[TrialGroup], to_round: int
) -> list[TrialGroup]:
    """The first of `groups` that can be trained to `to_round`."""
    if not hpo.budget:
        return groups
    left = rounds_left(hpo, ledger, max([to_round, *(group.round for group in ledger.groups)]))
    for count, group in enumerate(groups):
        left -= sum(to_round - trial.round for trial in group._trials if trial.status == "ok")
        if left < 0 and not count and not ledger.spent.rounds:
            raise ConfigError(
                f"hpo.budget is {hpo.budget} rounds, and the first candidate alone needs "
                f"{hpo.budget - left}. Raise the budget, or set it to 0 for no limit."
            )
        if left < 0:
            return groups[:count]
    return groups
