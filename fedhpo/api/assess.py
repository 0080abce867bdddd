"""What a winner is worth: beside a constant, and within the noise of its test rows."""

from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.analysis.assessment import stamp
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import headline_scores
from fedhpo.course.runner import FederatedRunner
from fedhpo.course.trained import Trained
from fedhpo.errors import is_trials_fault, logger
from fedhpo.metrics.held_out import HeldOut, interval, joined, lead_margins, margins
from fedhpo.metrics.names import UNSEEN, parse_metric
from fedhpo.metrics.registry import is_built_in
from fedhpo.metrics.tokens import counted
from fedhpo.trials.group import Group

_MOST_REPEATS = 5  # whose outputs are resampled
_MOST_OUTPUTS = 1 << 20  # in all resamples together
_LISTED = 30  # classes and clients


def assess(experiment: Experiment, winner: Group, runner: FederatedRunner) -> dict[str, Any] | None:
    """The content of `assessment.json`. A user's metric that raises must not cost the results."""
    paths = [(t.repeat, experiment.root / t.checkpoints.get(t.round, "")) for t in winner.sound()]
    usable = [pair for pair in paths[:_MOST_REPEATS] if runner.usable(pair[1])]
    try:
        repeats = [runner.trained(winner.stages, *pair) for pair in usable]
        task = _task(repeats[0], experiment, runner.passed[0] is not None)
        return {"winner": stamp(winner), "task": task} | _scores(repeats, winner.metrics)
    except BaseException as error:
        if not is_trials_fault(error):
            raise
        logger.warning("The winner could not be set beside a constant: %r.", error)
        return None


def _task(trained: Trained, experiment: Experiment, is_passed: bool) -> dict[str, Any]:
    task, data, source = trained.task, trained.task.data, experiment.config["data"]
    keys = data.source.stored().get("keys") if data.source else None
    return {
        "data": "passed from Python"
        if is_passed
        else Path(source["file_path"]).name or source["type"],
        "labels": data.targets.names,
        "classes": len(data.classes or ()),
        "class_names": (data.classes or ())[:_LISTED],
        "multi_label": bool(data.targets.pairs),
        **({"per_token": True} if data.targets.positions else {}),
        **({"keys": list(keys)} if keys else {}),
        "clients": len(data.names),
        "client_names": data.names[:_LISTED],
        "rows": {name: len(split.y) for name, split in data.splits.items()},
        "columns": len(data.columns),
        "input_shape": data.input_shape,
        "model": task.model_name,
        "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
    }


def _scores(repeats: list[Trained], reported: dict[str, float]) -> dict[str, Any]:
    first, shared = repeats[0], repeats[0].plan.shared
    judged = "test" if "test" in shared.splits else shared.target.split
    found: dict[str, Any] = {"split": judged}
    found |= {name: {} for name in ("constant", "intervals", "gains", "never_predicted")}
    for clients, unseen in ((first.scored_clients, False), (first.segment.pool.unseen, True)):
        for split in shared.splits:
            if not len((held := first.held_out(split, clients)).y):
                continue
            constant = first.constant(held)
            found["constant"] |= first.results(held, constant, split, unseen)
            if split != judged:
                continue
            scored = joined([*(trained.outputs(split, clients) for trained in repeats), constant])
            # A course may report more than metrics, such as the losses around local training.
            every = [parse_metric(n) for n in headline_scores(reported) if n in found["constant"]]
            names = [n for n in every if n.split == split and (n.summary == UNSEEN) == unseen]
            names = [name for name in names if is_built_in(name.metric)]
            for name, noise in zip(names, held.noise(names, scored, _MOST_OUTPUTS), strict=True):
                score, own = reported[name.full], noise[:, :-1, 0].mean(1)
                lead = lead_margins(name.metric, own - noise[:, -1, 0], held.sizes.sum())
                gain = score - found["constant"][name.full] + lead
                found["intervals"][name.full] = interval(
                    name.metric, score, margins(own), held.telling_rows(name.metric)[0]
                )
                found["gains"][name.full] = np.sort(gain if name.larger_better else -gain).tolist()
            # Any model leaves out most of a vocabulary.
            is_vocabulary = held.targets.positions and first.task.outputs > _LISTED
            if not unseen and first.task.data.classifies and not is_vocabulary:
                found["never_predicted"] = _never_predicted(first, held, held.predicted(scored))
    return found


def _never_predicted(trained: Trained, held: HeldOut, predicted: np.ndarray) -> dict[str, int]:
    """The classes or labels that have rows and no prediction, with the number of those rows."""
    data, y = trained.task.data, counted(held.y)
    if data.classes:
        names = data.classes
        there, said = (np.bincount(each, minlength=len(names)) for each in (y, predicted))
    else:
        names = data.targets.names or tuple(map(str, range(data.outputs)))
        there, said = y.sum(0), predicted.sum(0)
    return {name: int(there[k]) for k, name in enumerate(names) if there[k] and not said[k]}
