"""Ending a course whose score has stopped improving, and telling which score was its best."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Patience:
    """What early stopping remembers. Scores are signed so that smaller is better."""

    best: float = math.inf
    waited: int = 0  # evaluations since `best`
    recent: tuple[float, ...] = ()
    kept: float = math.inf  # under `keep_best`: the best of all, however small its gain


@dataclass(frozen=True)
class EarlyStop:
    """The rule under `early_stop`."""

    patience: int  # 0 never stops
    delta: float
    by_mean: bool
    larger_better: bool
    keeps_best: bool = False

    def is_best(self, progress: Patience, score: float) -> bool:
        """Whether `score` beats all that were watched. Of equal ones, the first stays the best."""
        return math.isfinite(score) and (-score if self.larger_better else score) < progress.kept

    def watch(self, progress: Patience, score: float) -> tuple[Patience, bool]:
        """The progress after one more score, and whether to stop there."""
        if not math.isfinite(score):
            return progress, False
        signed = -score if self.larger_better else score
        kept = min(progress.kept, signed) if self.keeps_best else math.inf
        progress, stalled = self._waited(progress, signed) if self.patience else (progress, False)
        return replace(progress, kept=kept), stalled

    def _waited(self, progress: Patience, signed: float) -> tuple[Patience, bool]:
        if self.by_mean:
            before, *window = recent = (*progress.recent, signed)[-self.patience - 1 :]
            stalled = len(window) == self.patience and (
                math.fsum(window) / self.patience >= before - self.delta
            )
            return Patience(recent=recent), stalled
        if signed < progress.best - self.delta:
            return Patience(best=signed), False
        return Patience(progress.best, progress.waited + 1), progress.waited + 1 >= self.patience
