"""What a search will cost, found by running its scheduler on scripted scores."""

from pathlib import Path

import numpy as np

from fedhpo.config import CN
from fedhpo.register import unwrapped
from fedhpo.search.sampling import RandomSearcher
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.study.advance import journal_entry
from fedhpo.study.replay import Replay
from fedhpo.study.searchers import make_searcher, searcher_name
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.ledger import Ledger, Spent
from fedhpo.trials.work import Job, Outcome, Runner, Stage

_POOR = 1e6  # a score so bad that no target is ever met, and the price is an upper bound


class ScriptedAdvancer:
    """Gives every trial a random, poor score without training."""

    folder = None

    def __init__(self, cfg: CN, ledger: Ledger, runner: Runner) -> None:
        self._metric, self._ledger, self._runner = cfg.hpo.metric, ledger, runner
        self._rng = np.random.default_rng(0)

    def advance(self, groups: list[TrialGroup], to_round: int) -> None:
        """Count what the advance would spend."""
        for group in groups:
            for trial in group._trials:
                outcome = self._scripted(group._stages, trial.round, to_round)
                self._ledger.absorb(journal_entry(trial, outcome, to_round, self._metric))

    def probe(self, jobs: list[Job], rounds: int) -> list[Outcome]:
        """Outcomes that count what the probes would spend."""
        return [self._scripted(job.stages, job.round, job.round + rounds) for job in jobs]

    def _scripted(self, stages: tuple[Stage, ...], start: int, stop: int) -> Outcome:
        score = (-_POOR if self._ledger.larger_better else _POOR) + self._rng.random()
        return Outcome(
            stop,
            results=[{"training_iteration": stop, self._metric: score}],
            client_scores=dict.fromkeys(stages[-1].clients or self._runner.clients, score),
            client_updates=self._runner.client_updates(stages, start, stop),
        )

    def checkpoints(self, group: TrialGroup) -> list[Path | None]:
        """Paths that nothing reads."""
        return [Path() for _ in group._trials]

    def hold(self, group: TrialGroup) -> None:
        """There are no checkpoints."""

    release = hold


def scripted_study(cfg: CN, space: Space, searcher: Searcher, runner: Runner) -> Study:
    """A study that trains and writes nothing."""
    ledger = Ledger(1, cfg.hpo.larger_better)
    advancer = ScriptedAdvancer(cfg, ledger, runner)
    return Study(cfg, space, searcher, runner, ledger, Replay(None), advancer)


def price(cfg: CN, space: Space, runner: Runner) -> Spent:
    """Trials, rounds and client updates: exact unless the method adapts or trials end early."""
    # What a model would propose from scripted scores says nothing, and fitting it takes time.
    blind = searcher_name(cfg) in ("random", "sobol")
    searcher = make_searcher(cfg, space) if blind else RandomSearcher(space, cfg.seed)
    study = scripted_study(cfg, space, searcher, runner)
    study._search()
    spent = study._ledger.spent
    if not blind or unwrapped(cfg.hpo.scheduler) not in ("rs", "grid"):
        # Real scores may favour other candidates than scripted ones, and those may cost more.
        spent.client_updates = max(spent.client_updates, spent.rounds * _dearest(space, runner))
    return spent


def _dearest(space: Space, runner: Runner) -> int:
    """The most client updates that a round can take, if that is searched; else 0."""
    ends = [
        {key: value}
        for key, dimension in space.dimensions.items()
        if key in ("federate.sample_client_num", "federate.sample_client_rate")
        for value in dimension.choices or (dimension.lower, dimension.upper)
    ]
    return max((runner.client_updates((Stage(0, 0, end),), 0, 1) for end in ends), default=0)
