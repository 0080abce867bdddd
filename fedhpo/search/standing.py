"""The searcher of `auto`: a Sobol design, then a Gaussian process on how far candidates came."""

import math
from collections.abc import Iterator

from fedhpo.search.improvement import GpSearcher
from fedhpo.search.sampling import SobolSearcher
from fedhpo.search.space import Space
from fedhpo.search.work import Params


class StandingSearcher(GpSearcher):
    """Fits each candidate's place among all: by the round that it reached, then by its score.

    Halving leaves few scores at the last round, and early ones mislead. A place uses them all.
    """

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._sobol, self._design = SobolSearcher(space, seed), list[Params]()

    def _unguided(self) -> Iterator[Params]:
        while len(self._design) <= self._count:  # a replay counts without asking
            self._design.append(self._sobol.suggest(""))
        return iter(self._design[-1:])

    def _comparable(self) -> list[dict[str, float]]:
        sign = -1 if self.mode == "max" else 1
        latest = {
            trial: (-round, sign * score)
            for round in sorted(self._scores)
            for trial, score in self._scores[round].items()
        }
        sound = sorted({standing for standing in latest.values() if math.isfinite(standing[1])})
        places = {standing: sign * float(place) for place, standing in enumerate(sound)}
        return [{trial: places.get(standing, math.nan) for trial, standing in latest.items()}]
