"""What `hpo.budget` still pays for. Rounds for the winner's final repeats are kept back."""

import sys
from dataclasses import dataclass

from fedhpo.errors import ConfigError
from fedhpo.study.replay import Replay
from fedhpo.trials.group import Group
from fedhpo.trials.ledger import Ledger


@dataclass(frozen=True)
class Budget:
    rounds: int  # 0: no limit
    final_repeats: int
    ledger: Ledger
    replay: Replay

    def left(self, course: int) -> int:
        """What is left, if the winner's course lasts `course` rounds."""
        if not self.rounds:
            return sys.maxsize
        return self.rounds - self.ledger.rounds - self.final_repeats * course

    def affordable(self, groups: list[Group], to_round: int) -> list[Group]:
        """The first of `groups` that can be trained to `to_round`."""
        if not self.rounds:
            return groups
        # A trial that stopped early cost less than it was thought to, so the journal decides.
        journalled = self.replay.next_advance(to_round)
        if journalled and journalled == [group.number for group in groups[: len(journalled)]]:
            return groups[: len(journalled)]
        left = self.left(max([to_round, *(group.round for group in self.ledger.groups)]))
        left -= self.replay.rounds_ahead  # all that the journal holds is spent, and is free again
        for count, group in enumerate(groups):
            going = [trial for trial in group.trials if trial.status == "ok"]
            if going and all(self.replay.is_done(trial.trial_id, to_round) for trial in going):
                continue
            left -= sum(to_round - t.round - self.replay.has(t.trial_id, to_round) for t in going)
            if left < 0 and not count and not self.ledger.rounds + self.replay.rounds_ahead:
                raise ConfigError(
                    f"hpo.budget is {self.rounds} rounds, and the first candidate alone needs "
                    f"{self.rounds - left}. Raise the budget, or set it to 0 for no limit."
                )
            if left < 0:
                return groups[:count]
        return groups
