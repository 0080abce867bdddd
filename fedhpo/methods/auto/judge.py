"""Which of a bracket's candidates go on."""

from collections.abc import Sequence

from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup, mean_and_std

LOOKS = 3  # rounds over which a score is averaged, where each sees a sample of the clients


class Judge:
    """Advances and ranks groups for `halve`."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._looks = LOOKS if 0 < study.cfg.eval.sample_client_num < len(study.clients) else 1
        self._means: dict[TrialGroup, float] = {}

    def advance(self, groups: list[TrialGroup], rung: int) -> None:
        """Train `groups`, which stand at one round, to `rung`."""
        self.advance_through(groups, range(groups[0].round + 1, rung + 1))

    def advance_through(self, groups: list[TrialGroup], rounds: Sequence[int]) -> None:
        """Score `groups` by their mean over the last few of `rounds`."""
        scores: dict[TrialGroup, list[float]] = {group: [] for group in groups}
        for round in rounds[-self._looks :]:
            self._study.advance(groups, to_round=round)
            for group in groups:
                scores[group].append(group.score)
        self._means |= {group: mean_and_std(own)[0] for group, own in scores.items()}

    def by_score(self, groups: list[TrialGroup]) -> list[TrialGroup]:
        """Best first. This alone names the winner."""
        return self._study.rank(groups, self._means)

    def rank(self, groups: list[TrialGroup]) -> list[TrialGroup]:
        """Who goes on. The user's first candidate stays second at worst: it may start slowly."""
        ranked = self.by_score(groups)
        for group in ranked[2:]:
            if group.params in self._study.first_candidates[:1] and not (
                group.failed or group.violation
            ):
                ranked.insert(1, ranked.pop(ranked.index(group)))
        return ranked
