"""Which of a bracket's candidates go on."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fedhpo.methods.auto.prior import Prior
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup, mean_and_std

LOOKS = 3  # rounds over which a score is averaged, where each sees a sample of the clients
EXPLAINED = 0.5  # of the losses' variance, for the prior's forecast to have a say


class Judge:
    """Advances and ranks groups for `halve`."""

    prior: Prior | None = None

    def __init__(self, study: Study) -> None:
        self._study = study
        self._looks = LOOKS if 0 < study.cfg.eval.sample_client_num < len(study.clients) else 1
        self._means: dict[TrialGroup, float] = {}
        self._losses: dict[int, dict[int, float]] = defaultdict(dict)  # by round and group number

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
        sign = -1 if self._study.cfg.hpo.larger_better else 1
        for group, own in scores.items():
            self._means[group] = mean = mean_and_std(own)[0]
            self._losses[group.round][group.number] = math.inf if group.failed else sign * mean

    def by_score(self, groups: list[TrialGroup]) -> list[TrialGroup]:
        """Best first. This alone names the winner."""
        return self._study.rank(groups, self._means)

    def rank(self, groups: list[TrialGroup]) -> list[TrialGroup]:
        """The most promising first, so that a slow starter is not dropped.

        A group's place by score and its place in the prior's forecast count alike. The user's first
        candidate stays second at worst.
        """
        ranked = self.by_score(groups)
        sound = [group for group in ranked if math.isfinite(group.score) and not group.failed]
        if self.prior and sound and not self._study.dry_run:
            candidates = [group.params for group in self._study.groups]
            regrets, explained = self.prior.forecast(candidates, self._losses)
            if explained >= EXPLAINED:
                forecast = sorted(sound, key=lambda group: regrets[group.number])
                later = {group: place for place, group in enumerate(forecast)}
                sums = {group: place + later[group] for place, group in enumerate(sound)}
                sound.sort(key=sums.__getitem__)
        for group in sound[2:]:
            if group.params in self._study.first_candidates[:1]:
                sound.insert(1, sound.pop(sound.index(group)))
        return sound + ranked[len(sound) :]
