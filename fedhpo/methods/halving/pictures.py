"""The brackets of Hyperband and of `auto`."""

import math
from collections import defaultdict
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, GREY, STAR, Picture, axis, dots, label, thinned

MAX_BRACKETS, MAX_CANDIDATES = 12, 250


def pictures(experiment: Experiment) -> list[Picture]:
    """A picture for each bracket, all on the same axes, with a line for each candidate."""
    brackets = experiment.records("bracket")
    paths: dict[int, list[tuple[Any, Any, str]]] = defaultdict(list)
    if not brackets:
        return []
    for _, number, round, score in experiment.timeline:
        if math.isfinite(score):
            text = f"{label(experiment.groups[number].group_id)}: {label(score)} at round {round}"
            paths[number].append((round, score, text))
    scores = [score for path in paths.values() for _, score, _ in path]
    y = drawing.shared_score_axis(experiment, scores)
    rungs = brackets[0]["rungs"]
    span = [math.log10(rungs[0]) - 0.1, math.log10(rungs[-1]) + 0.1]
    x = axis("round", type="log", tickvals=rungs, range=span)
    winner, drawn = experiment.winner, []
    for index, bracket in thinned(list(enumerate(brackets, 1)), MAX_BRACKETS):
        first = bracket["first_group"]
        members = [n for n in range(first, first + bracket["sizes"][0]) if n in paths]
        if not members:
            continue
        members.sort(key=lambda number: -len(paths[number]))
        lines: dict[bool, list[tuple[Any, Any, str]]] = {False: [], True: []}
        for number in thinned(members, MAX_CANDIDATES, MAX_CANDIDATES // 2):
            lines[paths[number][-1][0] == rungs[-1]] += [*paths[number], (None, None, "")]
        traces = [
            dots(name, lines[last], mode="lines+markers", line={"color": colour, "width": 1})
            for name, last, colour in (("dropped", False, GREY), ("trained in full", True, BLUE))
        ]
        if winner and winner.number in members:
            traces.append(dots("winner", paths[winner.number][-1:], marker=STAR))
        traces = [trace | {"cliponaxis": False} for trace in traces]
        stages = zip(bracket["sizes"], bracket["rungs"], strict=True)
        note = f"Candidates: {', '.join(f'{size} to round {rung}' for size, rung in stages)}."
        plot = drawing.figure(traces, x, y, 300)
        drawn.append(Picture(f"Bracket {index} of {len(brackets)}", plot, note, small=True))
    return drawn
