"""What the searchers that fit a model to their results have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fedhpo.errors import logger
from fedhpo.search.scalarise import scalarised
from fedhpo.search.searcher import LOSSES, VIOLATION, Searcher
from fedhpo.search.space import Space
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Params

MAX_RESULTS = 128  # that a model is fitted to, which bounds the time of a proposal
_DRAWS = 200  # tries for params that are new, before a finite space counts as used up
_STREAM, _WEIGHT_STREAM = 0xBA7E5, 0x9A7E60


@dataclass(frozen=True)
class Evidence:
    """What a model is fitted to. Points are in the unit cube, with NaN for an inactive key."""

    points: np.ndarray  # [results, keys]
    losses: np.ndarray  # [results]; smaller is better, and inf is a candidate that failed
    pending: np.ndarray  # [suggestions without a result, keys]


class ModelSearcher(Searcher):
    """Proposes from a model of the results at the largest round that has enough of them.

    A suggestion depends only on the seed, its number, the results and the earlier suggestions.
    Under several objectives, each suggestion weighs them anew.
    """

    _random_share = 0.0
    wide_start = False  # the scheduler asks for many at first, and lets it learn later

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__()
        self.space, self._seed = space, seed
        self._count = 0
        self._points: dict[str, np.ndarray] = {}
        self._known: set[bytes] = set()
        self._pending: dict[str, np.ndarray] = {}
        self._told: set[str] = set()
        self._scores: dict[float, dict[str, float]] = defaultdict(dict)  # round -> trial -> score
        # The same for the objectives, followed by the violation. The scores are made of these.
        self._vectors: dict[float, dict[str, list[float]]] = defaultdict(dict)
        self._ruled_out: dict[str, list[float]] = {}

    def suggest(self, trial_id: str) -> Params:
        rng = np.random.default_rng([self._seed, _STREAM, self._count])
        if self._vectors:
            self._weigh_anew()
        evidence = None if rng.random() < self._random_share else self._evidence()
        proposals = self._unguided() if evidence is None else self._proposals(evidence, rng)
        params = self._freshest(chain(proposals, (self.space.sample(rng) for _ in range(_DRAWS))))
        self.on_trial_replayed(trial_id, params)
        return params

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        if trial_id not in self._points:
            return
        self._told.add(trial_id)
        self._pending.pop(trial_id, None)
        result = result or {}
        round = result.get("training_iteration", max(self._scores, default=0))
        if VIOLATION in result:
            vectors = self._vectors[round] if round else self._ruled_out
            vectors[trial_id] = [*result[LOSSES], result[VIOLATION]]
        else:
            self._scores[round][trial_id] = as_score(result.get(str(self.metric)))

    def on_trial_replayed(self, trial_id: str, params: Params) -> None:
        point = self._points[trial_id] = self._point(params)
        self._known.add(point.tobytes())
        if trial_id not in self._told:
            self._pending[trial_id] = point
        self._count += 1

    def _weigh_anew(self) -> None:
        """Make the scores by this suggestion's weights. What is ruled out counts at each round."""
        for round, trained in self._vectors.items():
            vectors = trained | self._ruled_out
            rows = np.array([*vectors.values()], float)
            rng = np.random.default_rng([self._seed, _WEIGHT_STREAM, self._count])
            losses = scalarised(rows[:, :-1], rows[:, -1], rng.dirichlet(np.ones(len(rows[0]) - 1)))
            scores = -losses if self.mode == "max" else losses
            self._scores[round] = dict(zip(vectors, scores.tolist(), strict=True))

    def _proposals(self, evidence: Evidence, rng: np.random.Generator) -> Iterator[Params]:
        """Params, the most promising first."""
        raise NotImplementedError

    def _unguided(self) -> Iterator[Params]:
        """What is tried before random draws, where no model proposes."""
        if self._count == self.suggestions_at_once and not self._told and not self.wide_start:
            logger.warning(
                "The scheduler asks for its candidates before any result, so the searcher has "
                "nothing to learn from and draws them at random. rs and hb let it learn."
            )
        return iter(())

    def _point(self, params: Params) -> np.ndarray:
        active = [key in params for key in self.space.keys]
        return np.where(active, self.space.to_unit(params), math.nan)

    def _comparable(self) -> list[dict[str, float]]:
        """Sets of scores that compare, the most telling first: those of each round."""
        return [self._scores[round] for round in sorted(self._scores, reverse=True)]

    def _evidence(self) -> Evidence | None:
        keys = len(self.space)
        enough = [
            scores
            for scores in self._comparable()
            if len(scores) - len(self._ruled_out) >= keys + 3  # as in BOHB
            and any(map(math.isfinite, scores.values()))
        ]
        if not enough or not keys:
            return None
        scores = enough[0]
        trials = [trial for trial in self._points if trial in scores]
        losses = np.array([scores[trial] for trial in trials]) * (-1 if self.mode == "max" else 1)
        losses[~np.isfinite(losses)] = math.inf
        kept = np.argsort(losses, kind="stable")
        if len(kept) > MAX_RESULTS:  # the best, and an even spread of the others
            half = MAX_RESULTS // 2
            kept = kept[np.r_[:half, np.linspace(half, len(kept) - 1, half).astype(int)]]
        kept.sort()
        points = np.array([self._points[trials[index]] for index in kept])
        pending = list(self._pending.values())
        return Evidence(points, losses[kept], np.reshape(pending[-MAX_RESULTS:], (-1, keys)))

    def _freshest(self, proposals: Iterator[Params]) -> Params:
        """The first that is new; in a space that is used up, the first that is least pending."""
        repeats = []
        for params in proposals:
            identity = self._point(params).tobytes()
            if identity not in self._known:
                return params
            repeats.append((identity, params))
        pending = Counter(point.tobytes() for point in self._pending.values())
        return min(repeats, key=lambda repeat: pending[repeat[0]])[1]
