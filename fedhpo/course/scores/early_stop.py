"""Ending a course whose score has stopped improving."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Patience:
    """What early stopping remembers. Scores are signed so that smaller is better."""

    best: float = math.inf
    waited: int = 0  # evaluations since `best`
    recent: tuple[float, ...] = ()


@dataclass(frozen=True)
class EarlyStop:
    """The rule under `early_stop`."""

    patience: int
    delta: float
    by_mean: bool
    larger_better: bool

    def watch(self, progress: Patience, score: float) -> tuple[Patience, bool]:
        """The progress after one more score, and whether to stop there."""
        if not math.isfinite(score):
            return progress, False
        signed = -score if self.larger_better else score
        if self.by_mean:
            before, *window = recent = (*progress.recent, signed)[-self.patience - 1 :]
            stalled = len(window) == self.patience and (
                math.fsum(window) / self.patience >= before - self.delta
            )
            return Patience(recent=recent), stalled
        if signed < progress.best - self.delta:
            return Patience(best=signed), False
        return Patience(progress.best, progress.waited + 1), progress.waited + 1 >= self.patience
