"""`explain`: who gains by joining, and what each key does."""

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.analysis.assessment import stamp
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.explanation import WAYS, stored_explanation, with_findings
from fedhpo.analysis.report.page import render
from fedhpo.api.assess import assess
from fedhpo.api.explaining.rivals import Rivals
from fedhpo.api.explaining.sensitivity import sensitivity
from fedhpo.config import CN, load_config
from fedhpo.config.loading import searched_space
from fedhpo.course.runner import FederatedRunner
from fedhpo.data.lazy import with_collate
from fedhpo.data.row_source import Collate
from fedhpo.errors import FolderError, InputError, RunError, logging_only
from fedhpo.metrics.held_out import HeldOut, Outputs, interval, joined, lead_margins, margins
from fedhpo.metrics.names import AVG, GLOBAL, WEIGHTED_AVG, MetricName, parse_metric
from fedhpo.search.space import Space
from fedhpo.store import layout
from fedhpo.store.atomic import write_atomically, writing_to
from fedhpo.store.encoding import as_stored, to_json
from fedhpo.trials.group import Group
from fedhpo.trials.work import Job

_MOST_OUTPUTS = 1 << 26  # in all resamples together
_UNTELLING = ("loss", "avg_loss", "total", "correct")


def explain(
    folder: str | os.PathLike[str],
    data: Any = None,
    model: Any = None,
    *,
    collate: Collate | None = None,
) -> dict[str, Any]:
    """Train what shows the worth of a finished search, store it, and add it to the report.

    A folder that has been explained gives what is stored.

    Args:
        folder: The experiment folder.
        data: As it was passed to `tune`, if it was.
        model: As it was passed to `tune`, if it was.
        collate: As it was passed to `tune`, if it was.

    Returns:
        What `fedhpo explain --json` prints: `metric`, its value under each way of training in
            `overall` and `clients`, their `intervals` and `lead_intervals`, `sensitivity`, and the
            `findings` in words.

    Raises:
        ValueError: The search has no winner yet, or its data or model has changed.

    Examples:
        >>> hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.001, 0.1]}}
        >>> cfg = {"data.type": "wine", "federate": {"client_num": 3, "total_round_num": 5}}
        >>> _ = fedhpo.tune(cfg | {"hpo": hpo})
        >>> [value for value, _ in fedhpo.explain("hpo")["sensitivity"]["train.optimizer.lr"]]
        [0.001, 0.1]
    """
    return explain_telling(folder, with_collate(data, collate), model, lambda step: None)


def explain_telling(
    folder: str | os.PathLike[str], data: Any, model: Any, tell: Callable[[str], None]
) -> dict[str, Any]:
    """`explain`, which passes a line on each step to `tell`."""
    experiment = Experiment.open(folder)
    winner, path = _require_winner(experiment), experiment.path
    if stored := stored_explanation(experiment):
        return stored
    with (
        writing_to(path),
        layout.locked(path),
        tempfile.TemporaryDirectory(prefix="fedhpo-") as scratch,
    ):
        # The search has given the notices on its config, and the variants are not the user's.
        with logging_only(lambda record: record.levelno >= logging.ERROR):
            cfg = load_config(experiment.header["config"])
            runner = _same_runner(experiment, cfg, data, model)
            jobs = _winners_jobs(experiment, winner, runner, Path(scratch))
            found = _compare(cfg, Rivals(cfg, runner, jobs, winner.round), tell)
            tell("Moving each searched key across its range.")
            space = Space(searched_space(cfg))
            found["sensitivity"] = sensitivity(
                runner, space, winner, jobs, cfg.hpo.metric, cfg.hpo.score_rounds
            )
            found |= {"sensitivity_metric": cfg.hpo.metric, "winner": stamp(winner)}
            files = {layout.EXPLANATION: found}
            if not (path / layout.ASSESSMENT).exists() and (
                new := assess(experiment, winner, runner)
            ):
                files[layout.ASSESSMENT] = new
        for name, content in files.items():
            write_atomically(path / name, to_json(content, indent=True) + b"\n", sync=True)
        write_atomically(path / layout.REPORT, render([experiment]), sync=True)
    return with_findings(as_stored(found))


def _require_winner(experiment: Experiment) -> Group:
    problem = ""
    if not experiment.federated:
        problem = "its trials ran training code of your own, which has no clients"
    elif experiment.status != "finished":
        problem = f"its search is {experiment.status}. Let `fedhpo tune` finish it"
    if problem or experiment.winner is None:
        raise FolderError(
            f"{experiment.path} cannot be explained: {problem or 'it has no winner'}."
        )
    return experiment.winner


def _same_runner(experiment: Experiment, cfg: CN, data: Any, model: Any) -> FederatedRunner:
    def refusal(part: str, cause: str = "") -> FolderError:
        return FolderError(
            f"{experiment.path}: the {part} is not what this search ran on.{cause} Put it back, "
            f"or if it was passed from Python, pass it again: fedhpo.explain(folder, {part}=...)."
        )

    try:
        runner = FederatedRunner(cfg, data, model)
    except InputError as error:
        raise refusal("data", f" {error}") from None
    now = runner.header()
    for part, name in (("data", "data"), ("model", "model"), ("start", "model")):
        if experiment.header.get(f"{part}_fingerprint") not in (
            None,
            now.get(f"{part}_fingerprint"),
        ):
            raise refusal(name)
    return runner


def _winners_jobs(
    experiment: Experiment, winner: Group, runner: FederatedRunner, scratch: Path
) -> list[Job]:
    """Each repeat at its last round. A checkpoint that is gone is trained again."""
    if not len(runner.data_of(winner.stages).splits["test"].y):
        raise FolderError(
            f"{experiment.path} cannot be explained: its data has no test rows. Give them a share "
            "in data.splits, and tune again."
        )
    jobs = []
    for trial in winner.sound():
        job = Job(trial.trial_id, trial.repeat, winner.stages)
        checkpoint = experiment.root / trial.checkpoints.get(trial.round, "")
        if not runner.usable(checkpoint):
            logdir = scratch / trial.trial_id
            (outcome,) = runner.advance([replace(job, logdir=logdir)], trial.round)
            if trial.round not in outcome.checkpoints:
                raise RunError(
                    f"The winner could not be trained again:\n{outcome.error or outcome.status}"
                )
            checkpoint = logdir / outcome.checkpoints[trial.round]
        jobs.append(replace(job, round=trial.round, checkpoint=checkpoint))
    return jobs


def _shown_metric(cfg: CN) -> MetricName:
    """The tuned metric on the test rows; if that is a loss, the first of `eval.metrics`."""
    tuned = parse_metric(cfg.hpo.metric)
    telling = (name for name in (tuned.metric, *cfg.eval.metrics) if name not in _UNTELLING)
    summary = tuned.summary if tuned.summary in (AVG, GLOBAL) else WEIGHTED_AVG
    return MetricName(summary, "test", next(telling, "avg_loss"))


def _compare(cfg: CN, rivals: Rivals, tell: Callable[[str], None]) -> dict[str, Any]:
    outputs, left_out = {}, {}
    for way, train in rivals.all().items():
        if way not in ("federated", "constant"):
            tell(f"Training '{way}': {WAYS[way]}.")
        try:
            outputs[way] = train()
        except InputError as error:
            left_out[way] = str(error).rstrip(".")
    return _scores(rivals.held, _shown_metric(cfg), outputs) | {"left_out": left_out}


def _scores(held: HeldOut, name: MetricName, outputs: dict[str, Outputs]) -> dict[str, Any]:
    """Each way's score as the mean of its repeats, its interval, and that of its lead."""
    ways, scored = list(outputs), joined(list(outputs.values()))
    shape = len(ways), -1, 1 + len(held.clients)
    values = held.scores(name, scored).reshape(shape).mean(1)  # [ways, 1 + clients]
    (noise,) = held.noise([name], scored, _MOST_OUTPUTS, clients=True)
    noise = noise.reshape(len(noise), *shape).mean(2)
    ours, sign = ways.index("federated"), 1 if name.larger_better else -1
    spread, rows = margins(noise), [len(held.y), *np.diff(held.offsets).tolist()]
    unsure = lead_margins(name.metric, noise - noise[:, ours, None], rows)
    leads = np.sort(sign * (values - values[ours] + unsure), 0)
    telling = held.telling_rows(name.metric)

    def table(entry: Callable[[int, int], Any]) -> dict[str, Any]:
        overall, *each = [
            {way: entry(w, k) for w, way in enumerate(ways)} for k in range(len(rows))
        ]
        return {"overall": overall, "clients": dict(zip(held.clients, each, strict=True))}

    return {
        "metric": name.full,
        "larger_better": name.larger_better,
        **table(lambda w, k: values[w, k]),
        "intervals": table(
            lambda w, k: interval(name.metric, values[w, k], spread[:, w, k], telling[k])
        ),
        "lead_intervals": table(lambda w, k: leads[:, w, k].tolist()),
        "test_rows": dict(zip(held.clients, rows[1:], strict=True)),
    }
