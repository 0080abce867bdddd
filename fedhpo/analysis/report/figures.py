"""The figures that any search has. Each function gives none where there is nothing to draw."""

import itertools
import math
import statistics
from typing import Any

from fedhpo.analysis import importance
from fedhpo.analysis.contributions import contributions
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, GREY, Picture, axis, dots, figure, label, thinned
from fedhpo.analysis.report.heatmap import heatmaps
from fedhpo.analysis.report.params import lineage, per_client
from fedhpo.analysis.wording import short_names, shown
from fedhpo.trials.group import Group

MAX_POINTS = 1000
MAX_CURVES = 60
MAX_CURVE_POINTS = 100
MAX_BARS = 40
WITHIN_CONSTRAINTS = " The best is that of the groups that keep the constraints."
PARAMS_LEGEND = (
    "A dot is a group's last score: blue if it was trained to the end, grey if it was eliminated. "
    "The star is the winner. A triangle has no finite score, or one beyond the axis."
)


def _hover(experiment: Experiment, group: Group, round: int, score: float) -> str:
    round = min(round, max(trial.round for trial in group.trials))  # it may have stopped early
    return f"{group.group_id}: {shown(score)} at {experiment.unit} {round}"


def _part(drawn: int, total: int, things: str) -> str:
    return f" Drawn: {drawn:,} of {total:,} {things}." if drawn < total else ""


def best_so_far(experiment: Experiment) -> list[tuple[int, float, str]]:
    """(rounds spent, score, hover text) at each improvement, and at the end.

    A score counts only if its group kept the constraints then, and keeps them in the end.
    """
    ledger, sign = experiment.ledger, -1 if experiment.larger_better else 1
    steps: dict[int, tuple[float, str]] = {}
    best = math.inf
    broken = _breaking(experiment)
    for spent, number, round, score in ledger.timeline:
        if math.isfinite(score) and sign * score < best and (number, round) not in broken:
            best = sign * score
            steps[spent] = (score, _hover(experiment, ledger.groups[number], round, score))
    if steps:
        steps[ledger.timeline[-1][0]] = steps[max(steps)]
    return thinned([(spent, *step) for spent, step in steps.items()], MAX_POINTS)


def _breaking(experiment: Experiment) -> set[tuple[int, int]]:
    ledger = experiment.ledger
    if not ledger.objectives.constraints:
        return set()
    full = max((group.round for group in ledger.groups), default=0)
    scored = (group for group in ledger.groups if group.settled)
    lost = {group.number for group in scored if ledger.objectives.outlook(group, full)}
    return ledger.breaking | {(n, round) for _, n, round, _ in ledger.timeline if n in lost}


def progress(experiment: Experiment) -> list[Picture]:
    """The best score against the rounds spent."""
    ledger, unit = experiment.ledger, experiment.unit
    winner = ledger.winner()
    if winner is None:
        return []
    scored = [entry for entry in ledger.timeline if math.isfinite(entry[3])]
    won = [entry for entry in scored if entry[1] == winner.number][-1:]
    points, star = (
        [(spent, y, _hover(experiment, ledger.groups[n], at, y)) for spent, n, at, y in entries]
        for entries in (thinned(scored, MAX_POINTS), won)
    )
    line = {"color": BLUE, "shape": "hv", "width": 2.5}
    traces = [
        dots("a group's score", points, marker={"color": GREY, "size": 6}),
        dots("best so far", best_so_far(experiment), mode="lines", line=line),
        dots("winner", star, marker=drawing.STAR),
    ]
    y = drawing.score_axis(experiment, [point[1] for point in points + star])
    note = "A dot is one group's score, at the point of the search at which it was scored."
    note += WITHIN_CONSTRAINTS * bool(ledger.objectives.constraints)
    note += _part(len(points), len(scored), "scores")
    return [
        Picture(
            f"Best score against {unit}s spent", figure(traces, axis(f"{unit}s spent"), y), note
        )
    ]


def _curve(experiment: Experiment, group: Group) -> list[tuple[int, float, str]]:
    scores: dict[int, list[float]] = {}
    for trial in group.sound() or group.settled:
        for round, score in trial.curve:
            if round <= trial.round and math.isfinite(score):
                scores.setdefault(round, []).append(score)
    rounds = thinned(sorted(scores), MAX_CURVE_POINTS)
    means = [(round, sum(scores[round]) / len(scores[round])) for round in rounds]
    return [(round, mean, _hover(experiment, group, round, mean)) for round, mean in means]


def curves(experiment: Experiment) -> list[Picture]:
    """Learning curves, as means over the repeats, with eliminations."""
    ranked = experiment.ledger.ranked()
    chosen = thinned(ranked, MAX_CURVES, first=MAX_CURVES // 3)
    lines = {group: line for group in chosen if (line := _curve(experiment, group))}
    if not lines:
        return []
    y = drawing.score_axis(experiment, [point[1] for line in lines.values() for point in line])
    furthest = max(group.round for group in ranked)
    broken = [line[-1] for group, line in lines.items() if not math.isfinite(group.score)]
    cut = [ends[-1] for g, ends in lines.items() if math.isfinite(g.score) and g.round < furthest]
    note = "Each line is a group's mean over its repeats."
    note += _part(len(chosen), len(ranked), "groups, the leaders and an even spread of the rest")
    winner = experiment.winner
    best = lines.pop(winner, []) if winner else []
    for stage, child in reversed(list(itertools.pairwise(winner.stages if winner else ()))):
        inherited = _curve(experiment, experiment.groups[stage.group])
        first = best[0][0] if best else math.inf
        best = [p for p in inherited if p[0] <= child.after_round and p[0] < first] + best
    others = [point for line in lines.values() for point in (*line, (None, None, ""))]
    faint = {"line": {"color": GREY, "width": 1}, "marker": {"color": GREY, "size": 3}}
    bold = {
        "line": {"color": drawing.WINNER, "width": 3},
        "marker": {"size": 4 if best[1:] else 10},
    }
    traces = [
        dots("other groups", others, mode="lines+markers", **faint),
        dots("eliminated", cut, marker={"symbol": "x", "color": BLUE, "size": 7}),
        dots("diverged or failed", broken, marker={"symbol": "triangle-up", "color": "black"}),
        dots("winner", best, mode="lines+markers", **bold),
    ]
    return [Picture("Learning curves", figure(traces, axis(experiment.unit), y), note)]


def params(experiment: Experiment) -> list[Picture]:
    """The score against each param, and over two of them."""
    return [*each_param(experiment), *heatmaps(experiment)]


def each_param(experiment: Experiment) -> list[Picture]:
    """The score against each param."""
    if experiment.winner is None:
        return []
    ranked, keys = experiment.ledger.ranked(), experiment.searched
    limit = max(100, min(MAX_POINTS, 4 * MAX_POINTS // max(len(keys), 1)))
    groups = thinned(ranked, limit, first=limit // 10)
    scores = [group.score for group in groups if math.isfinite(group.score)]
    y = drawing.score_axis(experiment, scores)
    best, worst = sorted((min(scores), max(scores)), reverse=experiment.larger_better)
    worst += 0.1 * (worst - best)  # where a triangle covers no dot
    if "range" in y:
        top = y["range"][1] - 0.04 * (y["range"][1] - y["range"][0])
        worst = 10 ** min(top, 308) if y.get("type") == "log" else top
    furthest = max(group.round for group in groups)
    markers: dict[str, drawing.Spec] = {
        "eliminated": {"color": GREY, "size": 7},
        "trained to the end": {"color": BLUE, "size": 7, "opacity": 0.7},
        "no score, or off the scale": {"symbol": "triangle-up", "color": "black", "size": 7},
        "winner": drawing.STAR,
    }
    cut, full, off, won = markers
    marks, winner = {}, experiment.winner
    for group in groups:
        fits = math.isfinite(group.score) and ("range" not in y or group.score <= worst)
        kind = won if group is winner else full if group.round == furthest else cut
        hover = _hover(experiment, group, group.round, group.score)
        marks[group] = (kind, group.score, hover) if fits else (off, worst, hover)
    pictures = []
    for key in keys:
        if active := [group for group in groups if key in group.params]:
            x, places = drawing.param_axis(experiment, key, [group.params[key] for group in active])
            points: dict[str, list[Any]] = {kind: [] for kind in markers}
            for group, place in zip(active, places, strict=True):
                kind, score, hover = marks[group]
                points[kind].append((place, score, f"{hover}<br>{label(group.params[key])}"))
            traces = [dots(kind, points[kind], marker=markers[kind]) for kind in markers]
            note = _part(len(groups), len(ranked), "groups").strip()
            drawn = figure(traces, x, y, 280, showlegend=False)
            pictures.append(Picture(key, drawn, note, small=True))
    return pictures


def importances(experiment: Experiment) -> list[Picture]:
    """Each param's importance."""
    shares = dict(list(importance.importances(experiment).items())[:MAX_BARS])
    if not shares:
        return []
    names = short_names(experiment.searched)
    points = [(shares[key], row, label(key)) for row, key in enumerate(shares)]
    bars = _bars(points, orientation="h", text=[f"{share:.0%}" for share in shares.values()])
    x = axis("share", tickformat=".0%", range=[0, 1.02])
    y = drawing.named_axis("", [names[key] for key in shares], range=[len(shares) - 0.4, -0.6])
    note = (
        "How much each param accounts for the order of the leaderboard, estimated from "
        f"{len(experiment.ledger.ranked()):,} groups. It holds for these ranges only."
        + " The command fedhpo explain measures each one's effect instead."
        * experiment.federated
    )
    drawn = figure([bars], x, y | {"showgrid": False}, 70 + 32 * len(shares))
    return [Picture("Importances", drawn, note)]


def _bars(points: list[Any], **style: Any) -> drawing.Spec:
    trace = dots("", points, type="bar", marker={"color": BLUE}, showlegend=False, **style)
    return {name: value for name, value in trace.items() if name != "mode"}


def clients(experiment: Experiment) -> list[Picture]:
    """The winner's score on each client, from the worst served to the best."""
    winner = experiment.winner
    every = winner.client_scores if winner else {}
    scores = {name: score for name, score in every.items() if math.isfinite(score)}
    if not scores:
        return []
    order = sorted(scores, key=scores.__getitem__, reverse=not experiment.larger_better)
    points = [
        (place, scores[name], f"{label(name)}: {shown(scores[name])}")
        for place, name in thinned(list(enumerate(order)), MAX_POINTS)
    ]
    if len(order) <= MAX_BARS:
        trace, x = _bars(points), drawing.named_axis("", order, showgrid=False)
    else:
        trace = dots("clients", points, marker={"color": BLUE, "size": 5})
        x = axis("clients, from the worst served to the best")
    note = (
        f"Worst {shown(scores[order[0]])} ({order[0]}), "
        f"median {shown(statistics.median(scores.values()))}, "
        f"best {shown(scores[order[-1]])} ({order[-1]})."
    ) + _part(len(points), len(every), "clients")
    y = axis(experiment.metric.rpartition(".")[2])
    return [Picture("The winner's score on each client", figure([trace], x, y, 320), note)]


def method(experiment: Experiment) -> list[Picture]:
    """The method's own pictures, then those of any that starts trials anew or tunes by client."""
    own = contributions(
        experiment, "pictures", read=lambda some: list(map(drawing.in_house_style, some))
    )
    return [*own, *lineage(experiment), *per_client(experiment)]
