"""The report of a comparison."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from fedhpo.analysis.compared import tables
from fedhpo.analysis.compared.results import Comparison, Estimate, Row
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.blocks import Page, Remark, Section, Table
from fedhpo.analysis.report.drawing import Picture, Spec, axis, dots, figure, label, thinned
from fedhpo.analysis.report.figures import MAX_CURVE_POINTS, WITHIN_CONSTRAINTS, best_so_far
from fedhpo.analysis.report.page import html_of
from fedhpo.analysis.wording import counted, shown, without_folders
from fedhpo.metrics.costs import BYTES_DOWN, BYTES_UP, cost_in_words
from fedhpo.trials.group import as_score

_DASHES = ("solid", "dash", "dot", "dashdot")
_LEGEND_WIDTH = 30  # characters
_INTERVALS = (
    "The intervals cover the luck of training: initial weights, clients and batches. They do not "
    "cover that of the split or of the search, and are not corrected for the number of methods."
)
Curve = list[tuple[int, float, Estimate]]  # the round, the bytes so far, and the score


def report_of(comparison: Comparison) -> bytes:
    """`report.html`."""
    metrics, unit = tables.metrics(comparison), tables.unit(comparison)
    name, title = next(iter(metrics.items()), ("", "score"))
    main, *others = (
        _table(tables.score_grid(comparison, *metric))
        for metric in (metrics or {name: title}).items()
    )
    cautions = [
        Remark(without_folders(text), "caution", f"{lead}:")
        for lead, text in tables.cautions(comparison)
    ]
    results: list[Remark | Table] = [Remark(tables.how_to_read(comparison)), main, *cautions]
    costs = tables.cost_grid(comparison)
    spent = Remark(f"Trials and {unit}s count the whole search, with the fresh repeats.")
    sections = [
        Section("results", "Test scores", results, _differences(comparison, name, title)),
        Section("curves", "Learning curves", (), _curves(comparison, name, title)),
        Section(
            "costs",
            "What it costs to train each winner once",
            [_table(costs)] if costs[0][1:] else [],
        ),
        Section(
            "tuning",
            "How each was tuned",
            [_table(tables.tuning_grid(comparison)), spent],
            _progress(comparison),
        ),
        Section("metrics", "Further test scores", others),
        Section("methods", "What each method sets", [_settings(comparison)]),
    ]
    count = len(comparison.rows)
    subtitle = f"{comparison.status.capitalize()}. Each method's folder has its own report."
    return html_of(Page(f"comparison of {counted(count, 'method')}", subtitle, sections))


def _table(grid: tables.Grid) -> Table:
    return Table(grid[0], grid[1:])


def _settings(comparison: Comparison) -> Table:
    rows = []
    for row in comparison.rows:
        own = [f"{key} {value}" for key, value in row.entry.overrides.items() if key != "hpo.ss"]
        searched = row.experiment.searched if row.experiment and row.entry.tuned else []
        texts = without_folders(", ".join(own)), ", ".join(searched)
        rows.append([row.label, *texts, row.entry.folder])
    return Table(["method", "overrides", "searched", "folder"], rows)


def _styled(comparison: Comparison) -> Iterator[tuple[Row, Spec]]:
    """Each method that has a result, with the line that it has in all figures."""
    lines = itertools.cycle(itertools.product(_DASHES, drawing.COLOURS))
    for row, (dash, colour) in zip(comparison.rows, lines, strict=False):
        if row.final:
            yield row, {"color": colour, "dash": dash, "width": 2}


def _differences(comparison: Comparison, name: str, title: str) -> list[Picture]:
    base = comparison.baseline
    gaps = [
        (row, line["color"], gap)
        for row, line in _styled(comparison)
        if row is not base and (gap := comparison.difference(row, name)).count
    ]
    if base is None or not gaps:
        return []
    traces = []
    for place, (row, colour, gap) in enumerate(gaps):
        bar = {"array": [gap.interval[1] - gap.mean], "color": colour, "thickness": 2}
        point = gap.mean, place, f"{label(row.label)}: {shown(gap.mean, 3)}"
        traces.append(dots("", [point], marker={"color": colour, "size": 9}, error_x=bar))
    x = axis(f"difference in {title}", zeroline=True, zerolinecolor="#39424e", rangemode="tozero")
    y = drawing.named_axis("", [row.label for row, *_ in gaps], range=[len(gaps) - 0.4, -0.6])
    drawn = figure(traces, x, y, min(90 + 34 * len(gaps), 1400), showlegend=False)
    return [Picture(f"Differences from {base.label}, with 95% intervals", drawn, _INTERVALS)]


def _curve(row: Row, name: str) -> Curve:
    """At the rounds at which all of a winner's fresh repeats were evaluated."""
    results: dict[int, list[dict[str, Any]]] = {}
    for trial in row.repeats:
        for result in row.experiment.history(trial) if row.experiment else ():
            if math.isfinite(as_score(result.get(name))):
                results.setdefault(result["training_iteration"], []).append(result)
    rounds = sorted(round for round in results if len(results[round]) == len(row.repeats))

    def mean(round: int, name: str) -> Estimate:
        return Estimate.of([as_score(result.get(name)) for result in results[round]])

    return [
        (round, mean(round, BYTES_UP).mean + mean(round, BYTES_DOWN).mean, mean(round, name))
        for round in thinned(rounds, MAX_CURVE_POINTS)
    ]


def _curves(comparison: Comparison, name: str, title: str) -> list[Picture]:
    curves = [(row, line, c) for row, line in _styled(comparison) if (c := _curve(row, name))]
    if not curves:
        return []
    unit, means = tables.unit(comparison), [point[2].mean for *_, c in curves for point in c]
    is_wide = "loss" in name and 0 < 10 * min(means) < max(means)
    y = axis(title, type="log", tickformat=".3~g") if is_wide else axis(title)
    note = "A line is the mean of the fresh repeats, and its band one deviation to either side."
    traces = [trace for each in curves for trace in _with_band(*each, unit, by_bytes=False)]
    pictures = [Picture(f"Against {unit}s", figure(traces, axis(unit), y, showlegend=True), note)]
    if sending := [(row, line, curve) for row, line, curve in curves if curve[-1][1] > 0]:
        totals = [curve[-1][1] for *_, curve in sending]
        scale = {"type": "log", "dtick": 1} if max(totals) > 10 * min(totals) else {}
        x = axis("bytes sent, up and down", exponentformat="SI", ticksuffix="B", **scale)
        traces = [trace for each in sending for trace in _with_band(*each, unit, by_bytes=True)]
        note = "Learning curves by the traffic of all clients, with bands of one deviation."
        note += " A method that sends nothing is not drawn." * (len(sending) < len(curves))
        pictures.append(Picture("Against bytes", figure(traces, x, y, showlegend=True), note))
    return pictures


def _with_band(row: Row, line: Spec, curve: Curve, unit: str, by_bytes: bool) -> list[Spec]:
    name, points, upper, lower = label(row.label, _LEGEND_WIDTH), [], [], []
    for round, sent, score in curve:
        x = sent if by_bytes else round
        where = cost_in_words(BYTES_UP, sent) if by_bytes else f"{unit} {round}"
        points.append((x, score.mean, f"{name}: {shown(score.mean)} at {where}"))
        upper.append((x, score.mean + score.std, ""))
        lower.append((x, score.mean - score.std, ""))
    group = {"legendgroup": row.entry.folder}
    band = {"fill": "toself", "fillcolor": line["color"], "opacity": 0.15, "line": {"width": 0}}
    band |= {"mode": "lines", "hoverinfo": "skip", "showlegend": False}
    mode = "lines" if points[1:] else "markers"
    mean = dots(name, points, mode=mode, line=line, marker={"color": line["color"]})
    return [dots(name, upper + lower[::-1], **group, **band), mean | group]


def _progress(comparison: Comparison) -> list[Picture]:
    first = comparison.baseline.experiment if comparison.baseline else None
    if first is None:
        return []
    traces = [
        dots(
            label(row.label, _LEGEND_WIDTH),
            best_so_far(row.experiment),
            mode="lines+markers",
            line=line | {"shape": "hv"},
        )
        for row, line in _styled(comparison)
        if row.experiment and row.experiment.metric == first.metric
    ]
    y = drawing.score_axis(first, [score for trace in traces for score in trace["y"]])
    spent = f"{first.unit}s spent"
    note = "A line that still improves at its end may gain from more budget."
    note += WITHIN_CONSTRAINTS * bool(first.ledger.objectives.constraints)
    return [
        Picture(
            f"Best score against {spent}", figure(traces, axis(spent), y, showlegend=True), note
        )
    ]
