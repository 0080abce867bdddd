"""Whose each step of FTS was, and the score that each target reached alone."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, shown
from fedhpo.methods.fts.summary import privacy_in_words

MAX_CLIENTS, MAX_ROWS = 500, 40
COLOURS = {"random": GREY, "own": BLUE, "peer": WINNER, "broadcast": WINNER}


def pictures(experiment: Experiment) -> list[Picture]:
    """The steps, then the local scores."""
    record = dict(experiment.ledger.records).get("fts")
    return [] if record is None else [_steps(record), _local_scores(experiment, record)]


def _steps(record: dict[str, Any]) -> Picture:
    targets = dict(thinned(list(record["targets"].items()), MAX_ROWS))
    points: dict[str, list[tuple[int, int, str]]] = {by: [] for by in COLOURS}
    best = []
    for row, (name, target) in enumerate(targets.items()):
        for number, step in enumerate(target["steps"], 1):
            source = f"from {label(step['peer'])}" if "peer" in step else step["by"]
            hover = f"{label(name)}, {source}: {shown(step['score'])}"
            points[step["by"]].append((number, row, hover))
        if is_number(target["score"]):
            number = [step["score"] for step in target["steps"]].index(target["score"]) + 1
            best.append((number, row, f"{label(name)}, best: {shown(target['score'])}"))
    traces = [dots(by, points[by], marker={"color": COLOURS[by], "size": 7}) for by in points]
    traces.append(
        dots("best", best, marker={"symbol": "circle-open", "size": 14, "color": "black"})
    )
    y = drawing.named_axis("client", list(targets))
    plot = figure(traces, drawing.axis("evaluation"), y, 130 + 18 * len(targets))
    note = "A row is a target. The ring marks the evaluation whose params it keeps."
    if len(targets) < len(record["targets"]):
        note += f" Drawn: {len(targets)} of {len(record['targets']):,} targets."
    if record["privacy"]:
        note += f" Privacy: {privacy_in_words(record['privacy'])}."
    return Picture("Whose each step was", plot, note)


def _local_scores(experiment: Experiment, record: dict[str, Any]) -> Picture:
    targets = dict(thinned(list(record["targets"].items()), MAX_CLIENTS))
    points = [
        (place, target["score"], f"{label(name)}: {shown(target['score'])}")
        for place, (name, target) in enumerate(targets.items())
        if is_number(target["score"])
    ]
    y = drawing.axis("gain over the untrained model")
    if not record["diff"]:
        scores = [point[1] for point in points]
        y = drawing.score_axis(experiment, scores)
    trace = dots("", points, marker={"color": BLUE, "size": 9}, showlegend=False)
    plot = figure([trace], drawing.named_axis("", list(targets)), y, 280)
    note = "What suits training alone may not suit the federation: compare the scores there."
    return Picture("Each target's best score, training alone", plot, note)
