"""Params that differ within a trial: over the rounds, and between the clients."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, Picture, dots, figure, label, param_axis, thinned
from fedhpo.analysis.summary import rounds_trained
from fedhpo.trials.group import Group
from fedhpo.trials.work import Stage

MAX_GROUPS = 100
MAX_CLIENTS = 500


def lineage(experiment: Experiment) -> list[Picture]:
    """A picture for each param that a child has changed."""
    ranked = experiment.ledger.ranked()
    if experiment.winner is None or all(len(group.stages) < 2 for group in ranked):
        return []
    groups, drawn = thinned(ranked, MAX_GROUPS, first=1), []
    for key in experiment.searched:
        paths = [_path(groups[0].stages, rounds_trained(groups[0]), key)]
        paths += [_own_path(group, key) for group in groups[1:]]
        if not any(len({repr(value) for _, value in path}) > 1 for path in paths):
            continue
        y, places = param_axis(experiment, key, [value for path in paths for _, value in path])
        place = iter(places)
        won, *lines = ([(at, next(place), label(value)) for at, value in path] for path in paths)
        others = [point for line in lines for point in (*line, (None, None, ""))]
        traces = [
            dots("others", others, mode="lines", line={"color": drawing.GREY, "width": 1}),
            dots(
                "the winner's schedule",
                won,
                mode="lines",
                line={"color": drawing.WINNER, "width": 3},
            ),
        ]
        note = "Its value over the training. A vertical step is a change of it."
        plot = figure(traces, drawing.axis(experiment.unit), y, 300)
        drawn.append(Picture(f"Lineage of {key}", plot, note, small=True))
    return drawn


def _own_path(group: Group, key: str) -> list[tuple[int, Any]]:
    """The group's own stages and the step into them: the rest is drawn with its parent."""
    own = sum(stage.group == group.number for stage in group.stages)
    return _path(group.stages, rounds_trained(group), key)[-2 * own - 1 :]


def _path(stages: tuple[Stage, ...], last: int, key: str) -> list[tuple[int, Any]]:
    ends = [*(stage.after_round for stage in stages[1:]), last]
    return [
        (round, stage.params[key])
        for stage, end in zip(stages, ends, strict=True)
        if key in stage.params
        for round in (stage.after_round, end)
    ]


def per_client(experiment: Experiment) -> list[Picture]:
    """A picture for each param, with a dot for each client; none where all have the same."""
    every = experiment.ledger.per_client or {}
    if len(every) > 1 and len(set(map(repr, every.values()))) == 1:
        return []
    table = dict(thinned(list(every.items()), MAX_CLIENTS))
    note = f"Drawn: {len(table):,} of {len(every):,} clients." if len(table) < len(every) else ""
    drawn = []
    for key in dict.fromkeys(key for params in table.values() for key in params):
        values = {client: params[key] for client, params in table.items() if key in params}
        y, places = param_axis(experiment, key, list(values.values()))
        points = [
            (index, places[index], f"{label(client)}: {label(value)}")
            for index, (client, value) in enumerate(values.items())
        ]
        trace = dots("clients", points, marker={"color": BLUE, "size": 9}, showlegend=False)
        plot = figure([trace], drawing.named_axis("", list(values)), y, 300)
        drawn.append(Picture(f"{key} for each client", plot, note, small=len(values) <= 12))
    return drawn
