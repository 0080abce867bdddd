"""A search whose parts have passed their checks, and the files that sum it up."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.page import render
from fedhpo.analysis.summary import results_table
from fedhpo.api.outputs import require_safe_outputs
from fedhpo.api.personalize import copy_personalized, require_personalizable, write_personalized
from fedhpo.api.tuned_on import for_retraining
from fedhpo.config import CN
from fedhpo.config.takeover import plugin_keys
from fedhpo.execution.choice import open_executor
from fedhpo.register import get_scheduler
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.store import front, layout
from fedhpo.store.atomic import update_file, writing_to
from fedhpo.store.encoding import to_json
from fedhpo.store.folder import Start, open_folder
from fedhpo.store.tensorboard import require_tensorboard
from fedhpo.study.dry_run import check_methods, cost_of
from fedhpo.study.progress import Progress
from fedhpo.study.search import search
from fedhpo.trials.group import Group
from fedhpo.trials.ledger import Ledger, Spent
from fedhpo.trials.work import Runner

_UNWATCHED = Progress()


@dataclass(frozen=True)
class Search:
    """Making one trains and writes nothing."""

    cfg: CN
    space: Space
    runner: Runner
    searcher: Searcher
    described: dict[str, Any]  # for the folder's header: 'kind', and what a resume compares

    def __post_init__(self) -> None:
        if self.cfg.hpo.tensorboard:
            require_tensorboard()
        if self.cfg.hpo.personalize:
            require_personalizable(self.cfg, self.runner)

    def check(self, overwrites: bool = False) -> None:
        """Refuse what cannot run, before the folder is touched."""
        cfg = self.cfg
        require_safe_outputs(cfg, cfg.hpo.working_folder, overwrites)
        check_methods(cfg, self.space, self.runner, overwrites)
        if cfg.privacy.use and get_scheduler(cfg.hpo.scheduler).dry_run_first:
            self._dry_run  # noqa: B018 (it refuses rounds beyond privacy.epsilon)

    @cached_property
    def _dry_run(self) -> Spent:
        return cost_of(self.cfg, self.space, self.runner)

    def cost(self) -> Spent:
        """What the search will spend, at most."""
        self.check()
        return self._dry_run

    def run(self, start: Start = "resume", progress: Progress = _UNWATCHED) -> Experiment:
        """Carry the search out, and write its results."""
        cfg, runner = self.cfg, self.runner
        self.check(overwrites=start == "overwrite")
        path = Path(cfg.hpo.working_folder).expanduser().absolute()
        described = self.described | {"config": cfg.to_dict(), "plugin_keys": plugin_keys(cfg)}
        with (
            writing_to(path),
            open_executor(cfg, runner) as executor,
            open_folder(path, described, start) as folder,
        ):

            def write(ledger: Ledger) -> None:
                write_outputs(Experiment(path, folder.header, ledger, "finished"), cfg, runner)

            ledger = search(
                cfg, self.space, self.searcher, runner, executor, folder, progress, write
            )
        return Experiment(path, folder.header, ledger, "finished")


def write_outputs(experiment: Experiment, cfg: CN, runner: Any) -> None:
    """Write the configs and models of the winner and the front, the table and the report."""
    if experiment.federated or runner.name:  # `run` has no config file
        _write_winner(experiment, cfg, runner)
        _write_front(experiment, cfg, runner)
    _update(experiment.path / layout.RESULTS, results_table(experiment))
    _update(experiment.path / layout.REPORT, render([experiment]))


def _write_group(
    experiment: Experiment,
    group: Group,
    cfg: CN,
    runner: Any,
    config: Path,
    *models: Path,
    **options: Any,
) -> None:
    """Write the config that retrains a group and, of a course, its model."""
    trial = group.sound()[0]  # the first repeat, unless that one failed
    overrides = runner.export(group.stages)
    overrides |= {"federate.total_round_num": group.round, "hpo.trial_index": trial.repeat}
    written = for_retraining(cfg.with_params(overrides), runner, group.stages)
    _update(config, written.dump().encode())
    for model in models if experiment.federated else ():
        checkpoint = experiment.path / trial.checkpoints[trial.round]
        runner.save_model(group.stages, trial.repeat, checkpoint, model, **options)


def _write_front(experiment: Experiment, cfg: CN, runner: Any) -> None:
    members = experiment.ledger.front()
    front.delete(experiment.path, keep=[group.group_id for group in members])
    best = experiment.winner
    winner = best and (best.stages, best.sound()[0].repeat, experiment.path / layout.BEST_MODEL)
    for group in members:
        folder = experiment.path / layout.FRONT / group.group_id
        folder.mkdir(parents=True, exist_ok=True)
        files = folder / front.CONFIG, folder / front.MODEL
        _write_group(experiment, group, cfg, runner, *files, winner=winner)


def _write_winner(experiment: Experiment, cfg: CN, runner: Any) -> None:
    winner = experiment.winner
    if winner is None:
        return
    files = [experiment.path / name for name in (layout.BEST_CONFIG, layout.BEST_MODEL)]
    files += [Path(cfg.federate.save_to).expanduser()] if cfg.federate.save_to else []
    _write_group(experiment, winner, cfg, runner, *files, personalized=cfg.hpo.personalize)
    if not experiment.federated:
        return
    from fedhpo.api.assess import assess  # which needs torch, as only courses do

    if found := assess(experiment, winner, runner):
        _update(experiment.path / layout.ASSESSMENT, to_json(found, indent=True) + b"\n")
    if cfg.hpo.personalize:
        write_personalized(experiment, winner, runner)
    if cfg.federate.save_to:
        copy_personalized(experiment.path, Path(cfg.federate.save_to).expanduser())


def _update(path: Path, content: bytes) -> None:
    """Running a finished search again mends a lost file and leaves the others alone."""
    update_file(path, lambda: [content])
