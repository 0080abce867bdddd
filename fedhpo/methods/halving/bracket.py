"""The loop of successive halving, which `sha`, Hyperband and `auto` share."""

from dataclasses import dataclass
from typing import Any

from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup


@dataclass(frozen=True)
class Bracket:
    """One successive halving: `sizes[i]` candidates are trained to round `rungs[i]`."""

    sizes: list[int]
    rungs: list[int]

    @property
    def rounds(self) -> int:
        """What it costs for each repeat."""
        stages = zip(self.sizes, [0, *self.rungs], self.rungs, strict=False)
        return sum(size * (rung - start) for size, start, rung in stages)


def halve(study: Study, groups: list[TrialGroup], bracket: Bracket, judge: Any = None) -> None:
    """Train the best of `groups` to each rung in turn. Survivors go on from their checkpoints.

    `judge` has a `rank` and an `advance` that take the place of the study's.
    """
    for size, rung in zip(bracket.sizes, bracket.rungs, strict=True):
        ranked = (judge or study).rank(groups)
        groups = ranked[:size]
        study.release(ranked[size:])
        (judge or study).advance(groups, rung)
