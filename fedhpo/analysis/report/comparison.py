"""The report that sets several experiments side by side."""

import itertools
from collections.abc import Sequence
from typing import Any

from fedhpo.analysis import certainty
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import single
from fedhpo.analysis.report.blocks import Page, Remark, Section, Table
from fedhpo.analysis.report.drawing import COLOURS, Picture, axis, dots, figure, label, score_axis
from fedhpo.analysis.report.figures import best_so_far
from fedhpo.analysis.summary import ranked_by, score_of, scores_on_test, summarize
from fedhpo.analysis.wording import written

Named = dict[str, Experiment]


def page(experiments: Sequence[Experiment]) -> Page:
    """Winners, test scores and progress. Only experiments with one metric share an axis."""
    named = dict(zip(_names(experiments), experiments, strict=True))
    by_metric: dict[tuple[str, bool], Named] = {}
    for name, experiment in named.items():
        by_metric.setdefault(_aim(experiment), {})[name] = experiment
    results: list[Remark | Table] = [Remark(text, "caution") for text in mismatches(experiments)]
    for alike in by_metric.values():
        results += _results(alike)
    bests = {name: summarize(experiment)["best"] for name, experiment in named.items()}
    won = {name: best for name, best in bests.items() if best}
    tests = {name: scores_on_test(best) for name, best in won.items()}
    sure = [Remark(f"{certainty.verdict(named[name])}.", lead=f"{name}:") for name in won]
    progress = [picture for alike in by_metric.values() for picture in _progress(alike)]
    sections = [
        Section("results", "What each search reached", results),
        Section(
            "winners", "The winners", _side_by_side("param", {n: won[n]["params"] for n in won})
        ),
        Section("certainty", "How sure each winner is", sure),
        Section("test", "Test scores", _side_by_side("metric", tests)),
        Section("progress", "Progress of the searches", (), progress),
    ]
    return Page(f"{len(named)} searches compared", ", ".join(named), sections)


def mismatches(experiments: Sequence[Experiment]) -> list[str]:
    """A sentence for each reason why these experiments' scores cannot be compared."""
    found = []
    aims = dict.fromkeys(map(_aim, experiments))
    if len(aims) > 1:
        listed = ", ".join(
            f"{metric} ({'max' if larger else 'min'})" if metric else "none"
            for metric, larger in aims
        )
        found.append(
            f"The metrics differ: {listed}. Scores are compared only among searches with the "
            "same metric."
        )
    if len({experiment.header.get("data_fingerprint") for experiment in experiments}) > 1:
        found.append(
            "The data or its split differs, so a better score need not be a better search."
        )
    return found


def _aim(experiment: Experiment) -> tuple[str, bool]:
    return experiment.metric, bool(experiment.metric and experiment.larger_better)


def _names(experiments: Sequence[Experiment]) -> list[str]:
    """Each folder's name, with its parent's or a number where that is not enough."""
    for depth in (1, 2):
        names = ["/".join(experiment.path.parts[1:][-depth:]) for experiment in experiments]
        if len(set(names)) == len(names):
            return names
    return [f"{one.path.name} ({number})" for number, one in enumerate(experiments, 1)]


def _results(alike: Named) -> list[Remark | Table]:
    first = next(iter(alike.values()))
    sign = -1 if first.ledger.larger_better else 1
    winners = {name: experiment.winner for name, experiment in alike.items()}
    scores = {name: sign * winner.score for name, winner in winners.items() if winner}
    rows = []
    for name in sorted(alike, key=lambda name: (name not in scores, scores.get(name))):
        one, winner = alike[name], winners[name]
        score = score_of(winner) if winner else "none"
        interval = single.interval_of(winner) if winner else ""
        spent = [f"{one.ledger.spent.trials:,}", f"{one.ledger.spent.rounds:,}"]
        rows.append([name, score, interval, one.hpo["scheduler"], *spent, one.status])
    unit = first.unit
    header = ["search", "score", "95% interval", "scheduler", "trials", f"{unit}s spent", "status"]
    return [Remark(ranked_by(first) or "Without a metric:"), Table(header, rows)]


def _side_by_side(what: str, columns: dict[str, dict[str, Any]]) -> list[Table]:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = [[key, *(written(column.get(key, "")) for column in columns.values())] for key in keys]
    return [Table([what, *columns], rows)] if rows else []


def _progress(alike: Named) -> list[Picture]:
    first = next(iter(alike.values()))
    traces = [
        dots(label(name), steps, mode="lines+markers", line={"shape": "hv", "color": colour})
        for (name, experiment), colour in zip(alike.items(), itertools.cycle(COLOURS))
        if (steps := best_so_far(experiment))
    ]
    if not traces:
        return []
    scores = [score for trace in traces for score in trace["y"]]
    spent = f"{first.unit}s spent"
    y = score_axis(first, scores)
    drawn = figure(traces, axis(spent), y, showlegend=True)
    return [Picture(f"Best score against {spent}", drawn, ranked_by(first))]
