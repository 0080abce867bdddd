"""Each client's score beside what it gets untuned, and what FLoRA's clients found alone."""

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.personal import beside_untuned
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, shown

MAX_CLIENTS, MAX_LINES = 500, 30


def pictures(experiment: Experiment) -> list[Picture]:
    """The comparison, then FLoRA's local scores."""
    return [*_comparison(experiment), *_local_scores(experiment)]


def _comparison(experiment: Experiment) -> list[Picture]:
    compared = beside_untuned(experiment)
    if compared is None:
        return []
    clients = dict(thinned(list(compared["clients"].items()), MAX_CLIENTS))
    points = {
        role: [
            (place, scores[role], f"{label(client)}, {role}: {shown(scores[role])}")
            for place, (client, scores) in enumerate(clients.items())
            if is_number(scores[role])
        ]
        for role in ("untuned", "tuned")
    }
    traces = [
        dots("untuned", points["untuned"], marker={"color": GREY, "size": 10}),
        dots("tuned", points["tuned"], marker={"color": WINNER, "size": 7}),
    ]
    y = drawing.score_axis(experiment, [point[1] for line in points.values() for point in line])
    note = (
        f"Over all clients: {shown(compared['tuned'])} tuned, {shown(compared['untuned'])} untuned."
    )
    plot = figure(traces, drawing.named_axis("", list(clients)), y, 320)
    return [Picture("Each client's score in the federation, tuned and untuned", plot, note)]


def _local_scores(experiment: Experiment) -> list[Picture]:
    found, drawn = dict(experiment.ledger.records).get("flora", {}), []
    for key in experiment.searched if found else ():
        chosen = experiment.ledger.groups[0].params
        tried = [
            (c[key], row)
            for c, row in zip(found["candidates"], found["scores"], strict=True)
            if key in c
        ]
        if not tried or key not in chosen:
            continue
        x, (choice, *places) = drawing.param_axis(
            experiment, key, [chosen[key], *(v for v, _ in tried)]
        )
        points = [
            (place, row[column], f"{label(client)}: {shown(row[column])}")
            for column, client in thinned(list(enumerate(found["clients"])), MAX_LINES)
            for place, (_, row) in zip(places, tried, strict=True)
            if is_number(row[column])
        ]
        line = {"type": "line", "x0": choice, "x1": choice, "yref": "paper", "y0": 0, "y1": 1}
        trace = dots("", points, marker={"color": GREY, "size": 6}, showlegend=False)
        y = drawing.score_axis(experiment, [point[1] for point in points])
        plot = figure([trace], x, y, 280, shapes=[line | {"line": {"color": WINNER}}])
        note = "A dot is one client alone. The line is FLoRA's choice."
        drawn.append(Picture(f"Local scores against {key}", plot, note, small=True))
    return drawn
