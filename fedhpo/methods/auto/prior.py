"""Where good settings lay on other tasks, as a set of imagined tasks on the user's space.

An imagined task has a best value of each quantity, and a candidate's regret on it grows with the
squared distances from those. `benchmarks/prior.py` learns the numbers.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedhpo.methods.auto.learnt import LEARNT
from fedhpo.methods.auto.quantities import NEUTRAL, quantities
from fedhpo.methods.common import values_of
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

TASKS, DRAWS = 160, 768  # imagined tasks, and the draws from the space that are judged on them
STEPS, TRIES = (0.2, 0.1), 3  # of the search around each task's best draw, in the unit cube
WIDER, BLUR = 1.15, 0.25  # users' tasks differ more than those that it was learnt on
# The share of strange tasks in a space of up to so many decades, and what each further one adds.
STRANGE, USUAL_SPAN, PER_DECADE = 0.04, 3.7, 0.15
WIDEST = 1e6  # a learning rate's range beyond this ratio says that its scale is unknown
OTHER_KEY = 0.8  # the regret from one end to the other of a key that it does not know
GOOD = 0.15  # a regret of about this size still counts as good

_STREAM = 0x9210
_RATES = ("distance", "stride", "local", "rate", "noise")
_PACE = ("train.optimizer.lr", "train.local_update_steps", "fedopt.optimizer.lr")
_USUAL_SQUARES = (0.01, 10.0)  # of inputs and targets, on average
_SAMPLED_ROWS = 2000


class Learnt(NamedTuple):
    """What is known of one quantity."""

    best: float  # on a typical classification
    regression: float  # added for a regression
    depth: float  # added for each deviation by which a task rewards long training
    below: float  # the weight of the squared distance below the best value
    above: float


_KNOWN = {name: Learnt(*numbers) for name, numbers in LEARNT.items()}


class Prior:
    """Judges candidates of `space` before they are trained."""

    def __init__(
        self,
        space: Space,
        usual: Params,
        rounds: int,
        rows: float,
        regression: bool,
        seed: int,
    ) -> None:
        self._space, self._usual, self._rounds, self._rows = space, usual, rounds, rows
        self._rng = rng = np.random.default_rng([seed, _STREAM])
        levels = [NormalDist().inv_cdf((k + 0.5) / TASKS) for k in range(TASKS)]
        depths = WIDER * rng.permutation(levels)
        self._units = rng.random((DRAWS, len(space)))
        self._draws = [*map(space.from_unit, self._units)]
        self._bests = {  # of each quantity, on each task
            name: known.best
            + regression * known.regression
            + known.depth * depths
            + BLUR * rng.standard_normal(TASKS)
            for name, known in _KNOWN.items()
        }
        self._scatter_strange_tasks()
        self._others = [k for k, key in enumerate(space.keys) if key not in usual.keys() & NEUTRAL]
        self._other_bests = rng.random((len(self._others), TASKS))

    def _scatter_strange_tasks(self) -> None:
        """Some tasks want other rates altogether: anywhere that the space reaches.

        Their share grows with the space, since its author may know that the model is unusual.
        """
        low, high = np.quantile(self.quantities(self._draws)["distance"], [0.05, 0.95])
        share = np.clip(STRANGE + PER_DECADE * (high - low - USUAL_SPAN), STRANGE, 0.5)
        wanted = np.linspace(low, high, round(share * TASKS))
        shifts = wanted - self._bests["distance"][: len(wanted)]
        for name in _RATES:
            self._bests[name][: len(wanted)] += shifts

    def quantities(self, candidates: Sequence[Params]) -> dict[str, np.ndarray]:
        """Those of `quantities.py`, in this search."""
        return quantities(candidates, self._usual, self._rounds, self._rows)

    def regrets(self, candidates: Sequence[Params]) -> np.ndarray:
        """[candidates, tasks], from 0 at a task's best setting to 1 for one that learns nothing."""
        costs = np.zeros((len(candidates), TASKS))
        for name, values in self.quantities(candidates).items():
            gaps = np.nan_to_num(values[:, None] - self._bests[name])
            costs += gaps**2 * np.where(gaps < 0, _KNOWN[name].below, _KNOWN[name].above)
        if self._others:
            units = np.array([self._space.to_unit(params) for params in candidates])
            for column, best in zip(units.T[self._others], self._other_bests, strict=True):
                costs += OTHER_KEY * (column[:, None] - best) ** 2
        return np.tanh(costs)

    @cached_property
    def _pool(self) -> tuple[list[Params], np.ndarray]:
        """Draws from the space and neighbours of each task's best, with their regrets."""
        units, pool = self._units, list(self._draws)
        regrets = self.regrets(pool)
        for step in STEPS:
            near = np.repeat(units[regrets.argmin(axis=0)], TRIES, axis=0)
            near = (near + step * self._rng.standard_normal(near.shape)).clip(0.0, 1.0)
            new = [*map(self._space.from_unit, near)]
            units, regrets = np.vstack([units, near]), np.vstack([regrets, self.regrets(new)])
            pool += new
        distinct = list({repr(params): k for k, params in enumerate(pool)}.values())
        return [pool[k] for k in distinct], regrets[distinct]

    def plausibility(self, candidates: Sequence[Params]) -> np.ndarray:
        """The share of the tasks on which each is good; never quite 0."""
        return _plausibility(self.regrets(candidates))

    def likeliest(self, count: int) -> list[Params]:
        """So many candidates that are the most plausible."""
        pool, regrets = self._pool
        return [pool[k] for k in np.argsort(-_plausibility(regrets), kind="stable")[:count]]

    def design(self) -> Iterator[Params]:
        """Candidates, each of which most lowers the best regret so far, over the tasks.

        So the first few suit tasks of different kinds (Feurer et al. 2022).
        """
        pool, regrets = self._pool
        least, left = np.ones(TASKS), np.ones(len(pool), bool)
        while left.any():
            gains = np.where(left, np.maximum(least - regrets, 0.0).sum(axis=1), -1.0)
            if gains.max() <= 0 and (least < 1).any():  # then each task gets a second one
                least = np.ones(TASKS)
                continue
            chosen = gains.argmax()
            least, left[chosen] = np.minimum(least, regrets[chosen]), False
            yield pool[chosen]


def _plausibility(regrets: np.ndarray) -> np.ndarray:
    return np.exp(-regrets / GOOD).mean(axis=1)


def prior_of(study: Study) -> Prior | None:
    """None unless the search is like those that the prior was learnt on."""
    cfg, space = study.cfg, study.space
    if cfg.hpo.trainable or not set(_PACE) & set(space.keys) or cfg.train.schedule:
        return None
    values = partial(values_of, study)
    methods = {str(name).lower() for name in values("federate.method")}
    has_server = any(values("fedopt.use")) or "fedopt" in methods
    if set(values("train.optimizer.type")) != {"SGD"} or "pfedme" in methods:
        return None
    if has_server and set(values("fedopt.optimizer.type")) != {"SGD"}:
        return None
    rates = [rate for rate in values("train.optimizer.lr") if rate > 0]
    if not rates or max(rates) > 1.001 * WIDEST * min(rates):
        return None
    federation = study.federation
    x, y = federation.rows()
    regression = not federation.classes and not np.isin(y[:_SAMPLED_ROWS], (0, 1)).all()
    if not _is_usual(x) or (regression and not _is_usual(y)):
        return None
    usual = {key: cfg.lookup(key) for key in (*NEUTRAL, "train.batch_or_epoch")}
    usual["model.dropout"] = np.nan  # unless it is searched, the model may have none
    if not has_server:
        usual = {key: value for key, value in usual.items() if not key.startswith("fedopt.")}
    rows = len(y) / max(len(federation.trainable), 1)
    return Prior(space, usual, cfg.federate.total_round_num, rows, regression, cfg.seed)


def _is_usual(rows: np.ndarray) -> bool:
    """Whether these are numbers of about the size that standardising gives."""
    some = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    low, high = _USUAL_SQUARES
    return some.dtype.kind == "f" and low <= np.square(some, dtype=float).mean() <= high
