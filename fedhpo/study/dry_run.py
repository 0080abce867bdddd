"""Running a scheduler on scripted scores, to check a search and to find what it will cost."""

from pathlib import Path

import numpy as np

from fedhpo.config import CN
from fedhpo.config.kinds import Count
from fedhpo.config.merging import kind_at
from fedhpo.config.roles import active_methods
from fedhpo.errors import InputError
from fedhpo.limits import LimitError
from fedhpo.search.sampling import RandomSearcher, SobolSearcher
from fedhpo.search.space import Space
from fedhpo.study.first import first_candidates
from fedhpo.study.outcomes import journal_entry
from fedhpo.study.replay import Replay
from fedhpo.study.searchers import searcher_factory
from fedhpo.study.study import DrivenStudy
from fedhpo.trials.group import Group
from fedhpo.trials.ledger import Ledger, Spent
from fedhpo.trials.work import Job, Outcome, Runner, Stage

_BLIND = (RandomSearcher, SobolSearcher)
_POOR = 1e6  # a score so bad that no target is ever met, and the cost is an upper bound


class ScriptedAdvancer:
    """Gives every trial a random, poor score without training."""

    folder = None

    def __init__(self, metric: str, ledger: Ledger, runner: Runner) -> None:
        self._metric, self._ledger, self._runner = metric, ledger, runner
        self._rng = np.random.default_rng(0)

    def advance(self, groups: list[Group], to_round: int) -> None:
        """Count what the advance would spend."""
        for group in groups:
            if not group.settled:  # planning a group's own stages refuses those that cannot train
                own = [stage for stage in group.stages[1:] if stage.group == group.number]
                self._runner.client_updates((group.stages[0], *own), 0, 0)
            for trial in group.trials:
                outcome = self._scripted(group.stages, trial.round, to_round)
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
            client_updates=self._runner.client_updates(_deciding(stages, start, stop), start, stop),
        )

    def checkpoints(self, group: Group) -> list[Path | None]:
        """Paths that nothing reads."""
        return [Path() for _ in group.trials]

    def hold(self, group: Group) -> None:
        """There are no checkpoints."""

    release = hold


def _deciding(stages: tuple[Stage, ...], start: int, stop: int) -> tuple[Stage, ...]:
    """The stages that decide who trains after round `start` up to `stop`.

    To plan all of them for each advance would grow with the square of a lineage.
    """
    later: list[Stage] = []
    for stage in reversed(stages[1:]):
        if stage.after_round < stop:
            later.append(stage)
        if stage.after_round <= start:
            break
    differ = any(_sampling(stage) != _sampling(stages[0]) for stage in later)
    return (stages[0], *reversed(later)) if differ else stages[:1]


def _sampling(stage: Stage) -> object:
    keys = (key for key in stage.params if key.startswith(("federate.", "train.schedule")))
    return stage.clients, {key: stage.params[key] for key in keys}


def check_methods(cfg: CN, space: Space, runner: Runner, overwrites: bool = False) -> None:
    """Let the methods refuse the search. Opening its folder may move or delete an earlier one."""
    _check_largest(cfg, space, runner)
    for check in filter(None, dict.fromkeys(method.check for method in active_methods(cfg))):
        check(_dry_study(cfg, space, runner, Ledger(1, cfg.hpo.larger_better), overwrites))


def _check_largest(cfg: CN, space: Space, runner: Runner) -> None:
    """Refuse a space whose largest model or data is past a limit, before lesser ones are built."""
    largest = {
        key: max(dimension.choices or [dimension.upper])
        for key, dimension in space.dimensions.items()
        if isinstance(kind_at(cfg, key), Count) and cfg.role_of(key).affects in ("model", "data")
    }
    is_reached = not any(space.dimensions[key].tied for key in largest)  # else maybe forbidden
    if largest and is_reached and not cfg.hpo.trainable:
        try:
            runner.check((Stage(0, 0, largest),))
        except LimitError as error:
            raise LimitError(f"The search space reaches {largest}. {error}") from None
        except InputError:  # which fails the trials at that corner, if any is drawn
            return


def cost_of(cfg: CN, space: Space, runner: Runner) -> Spent:
    """Trials, rounds and client updates: exact unless the method adapts or trials end early."""
    ledger = Ledger(1, cfg.hpo.larger_better)  # which ranks by the scripted scores alone
    _dry_study(cfg, space, runner, ledger).carry_out()
    spent, ends = ledger.spent, {group.round for group in ledger.groups if not group.ruled_out}
    chose = len(ends) > 1 or any(len(group.stages) > 1 for group in ledger.groups)
    if searcher_factory(cfg) not in _BLIND or chose or cfg.hpo.warm_start:
        if cfg.hpo.constraints:  # which may rule out other candidates than they have here
            return cost_of(cfg.with_params({"hpo.constraints": {}}, check=False), space, runner)
        # Real scores may favour other candidates than scripted ones, and those may cost more.
        spent.client_updates = max(
            spent.client_updates, spent.rounds * _most_updates(space, runner)
        )
    return spent


def _dry_study(
    cfg: CN, space: Space, runner: Runner, ledger: Ledger, overwrites: bool = False
) -> DrivenStudy:
    # What a model would propose from scripted scores says nothing, and fitting it takes time.
    factory = searcher_factory(cfg)
    searcher = (factory if factory in _BLIND else RandomSearcher)(space, cfg.seed)
    advancer = ScriptedAdvancer(cfg.hpo.metric, ledger, runner)
    parts = searcher, runner, ledger, Replay(None), advancer
    return DrivenStudy(cfg, space, *parts, overwrites, first_candidates(cfg, space))


def _most_updates(space: Space, runner: Runner) -> int:
    """The most client updates that a round can take, if that is searched; else 0."""
    keys = {"federate.sample_client_num", "federate.sample_client_rate"} & set(space.keys)
    dimensions = [(key, space.dimensions[key]) for key in keys]
    ends = [{key: value} for key, d in dimensions for value in d.choices or (d.lower, d.upper)]
    return max((runner.client_updates((Stage(0, 0, end),), 0, 1) for end in ends), default=0)
