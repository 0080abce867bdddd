"""The files that sum a search up. All follow from the journal and the winner's checkpoint."""

from pathlib import Path
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.page import render
from fedhpo.analysis.summary import results_table
from fedhpo.config import CN
from fedhpo.store import layout
from fedhpo.store.atomic import write_atomically


def write_outputs(experiment: Experiment, cfg: CN, runner: Any) -> None:
    """Write the winner's config and model, and then the leaderboard and the report."""
    _write_winner(experiment, cfg, runner)
    _update(experiment.path / layout.RESULTS, results_table(experiment))
    _update(experiment.path / layout.REPORT, render([experiment]))


def _write_winner(experiment: Experiment, cfg: CN, runner: Any) -> None:
    winner = experiment.winner
    if winner is None or not (experiment.federated or runner.name):  # `run` has no config file
        return
    trial = winner.sound()[0]  # the first repeat, unless that one failed
    overrides = runner.export(winner.stages)
    overrides |= {"federate.total_round_num": winner.round, "hpo.trial_index": trial.repeat}
    _update(experiment.path / layout.BEST_CONFIG, cfg.with_params(overrides).dump().encode())
    if not experiment.federated:
        return
    checkpoint = experiment.path / trial.checkpoints[trial.round]
    runner.save_model(winner.stages, checkpoint, experiment.path / layout.BEST_MODEL)
    if cfg.federate.save_to:
        runner.save_model(winner.stages, checkpoint, Path(cfg.federate.save_to))


def _update(path: Path, content: bytes) -> None:
    """Running a finished search again mends a lost file and leaves the others alone."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
