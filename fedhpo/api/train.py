"""`train`: one course, without a search."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.api.outputs import require_safe_outputs
from fedhpo.api.runners import make_runner
from fedhpo.api.tune import Config
from fedhpo.api.tuned_on import for_retraining
from fedhpo.config import CN, load_config
from fedhpo.data.lazy import with_collate
from fedhpo.data.row_source import Collate
from fedhpo.errors import ConfigError, FolderError, RunError, logger
from fedhpo.output import losable_output
from fedhpo.search.space import Space
from fedhpo.store import trial_files as files
from fedhpo.store.atomic import write_atomically, writing_to
from fedhpo.store.encoding import to_json
from fedhpo.study.progress import Progress
from fedhpo.trials.window import Window
from fedhpo.trials.work import Job, Outcome, Stage

_NOT_METRICS = ("training_iteration", "trial_id")


def train(
    cfg: Config, data: Any = None, model: Any = None, *, collate: Collate | None = None
) -> dict[str, float]:
    """Train one course, without a search.

    Its config, history and model go to a new folder under `outdir`.

    Args:
        cfg: A config, or the path or mapping to load one from.
        data: In place of `data.type`, as for `tune`.
        model: In place of `model.type`, as for `tune`.
        collate: Joins a list of rows of `data` to a batch, as for `tune`.

    Returns:
        The last evaluation and the course's costs, by full metric name. The scores of a course
            that diverged are not finite. With `early_stop.keep_best`, the scores and the saved
            model are those of the best evaluation, and the costs still those of all rounds. With
            `hpo.score_rounds`, 'performance' is added: the mean that a search would score it by.

    Examples:
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 10, "eval.metrics": ["acc"]}
        >>> fedhpo.train(cfg)["client_summarized_weighted_avg.val_acc"] > 0.7
        True
    """
    return run_course(load_config(cfg), with_collate(data, collate), model, Progress()).evaluation


@dataclass(frozen=True)
class Course:
    """A course that has ended."""

    outcome: Outcome
    logdir: Path
    metric: str
    window: Window

    @property
    def evaluation(self) -> dict[str, float]:
        """The last evaluation, or with `early_stop.keep_best` the best."""
        last = self.outcome.scored
        metrics = {name: value for name, value in last.items() if name not in _NOT_METRICS}
        return metrics | ({"performance": self.score} if self.window.size > 1 else {})

    @property
    def score(self) -> float:
        """What a search would score it by."""
        return self.window.score_of(self.outcome, self.metric)


def run_course(cfg: CN, data: Any, model: Any, progress: Progress) -> Course:
    """Train the repeat `hpo.trial_index` of `cfg`, and write its folder."""
    require_safe_outputs(cfg)
    runner: Any = make_runner(cfg, data, model)
    stages = _own_stages(cfg) if cfg.hpo.trainable else (Stage(0, cfg.hpo.table.idx, {}),)
    runner.check(stages)
    if not cfg.hpo.trainable:
        runner.check_policy(stages)
    if cfg.hpo.personalize:
        logger.info("hpo.personalize closes a search, so this course saves only the shared model.")
    logdir = _new_folder(Path(cfg.outdir).expanduser())
    with writing_to(logdir), losable_output():
        return _train_into(logdir, cfg, runner, stages, progress)


def _train_into(
    logdir: Path, cfg: CN, runner: Any, stages: tuple[Stage, ...], progress: Progress
) -> Course:
    write_atomically(logdir / "config.yaml", for_retraining(cfg, runner, stages).dump().encode())
    progress.planned(cfg.federate.total_round_num)
    job = Job(logdir.name, cfg.hpo.trial_index, stages, logdir=logdir)
    (outcome,) = runner.advance([job], cfg.federate.total_round_num, on_rounds=progress.trained)
    if outcome.status == "failed":
        raise RunError(f"The course raised:\n{outcome.error}")
    if not outcome.results:
        raise RunError("hpo.trainable reported nothing.")
    history = files.extend_lines(logdir / files.HISTORY, 0, outcome.results)
    files.write_progress(logdir / files.PROGRESS, history)
    write_atomically(logdir / files.CLIENTS, to_json(outcome.client_table))
    if outcome.decisions:
        files.extend_lines(logdir / files.DECISIONS, 0, outcome.decisions)
    if outcome.status != "diverged" and not cfg.hpo.trainable:
        saved = stages, job.repeat, logdir / outcome.checkpoints[outcome.round]
        runner.save_model(*saved, logdir / "model.safetensors")
        if cfg.federate.save_to:
            runner.save_model(*saved, Path(cfg.federate.save_to).expanduser())
    window = Window(cfg.hpo.score_rounds, 1 if cfg.hpo.trainable else cfg.eval.freq)
    return Course(outcome, logdir, cfg.hpo.metric, window)


def _own_stages(cfg: CN) -> tuple[Stage, ...]:
    """A trainable's params come from a space of one point, and change by `train.schedule`."""
    dimensions = Space(cfg.hpo.ss or {}).dimensions
    if open_keys := [key for key, dimension in dimensions.items() if len(dimension.choices) != 1]:
        raise ConfigError(
            f"To run hpo.trainable once, list one value for {', '.join(open_keys)} in hpo.ss, "
            "as best_config.yaml does."
        )
    stages = [Stage(0, 0, {key: dimension.choices[0] for key, dimension in dimensions.items()})]
    for entry in cfg.train.schedule:
        stages.append(Stage(entry["round"] - 1, 0, stages[-1].params | entry["params"]))
    return tuple(stages)


def _new_folder(outdir: Path) -> Path:
    """The first free one of train_1, train_2, ...: a course never replaces an earlier one."""
    try:
        outdir.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (outdir / f"train_{number}").mkdir()
                break
    except OSError as error:
        raise FolderError(f"outdir: cannot write to {outdir} ({error.strerror}).") from None
    return outdir / f"train_{number}"
