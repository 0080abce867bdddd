"""The parts of a figure. Figures are plain dicts, as Plotly's classes are slow to load."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import is_number, printable, written
from fedhpo.store.encoding import as_stored

T = TypeVar("T")
Spec = dict[str, Any]  # a trace, an axis or a figure, in Plotly's JSON schema

# Okabe and Ito's colours, which stay apart for colour-blind readers.
WINNER, BLUE, GREY = "#d55e00", "#0072b2", "#a9b2bc"
COLOURS = (BLUE, WINNER, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
STAR = {"symbol": "star", "size": 15, "color": WINNER, "line": {"color": "white", "width": 1}}


@dataclass(frozen=True)
class Picture:
    """A figure in the report, as a `Method`'s `pictures` gives them.

    Attributes:
        title: Plain text above it.
        figure: A Plotly figure, or a dict with its `data` and `layout`. Plotly reads tags in its
            labels, so pass users' text through `html.escape`.
        note: Plain text on how to read it.
        small: Whether it may share a row with others.
    """

    title: str
    figure: Any
    note: str = ""
    small: bool = False


def label(value: Any, width: int = 80) -> str:
    """Users' text for a figure. Plotly reads tags in labels, so all of it passes through here."""
    text = printable(written(value))
    return html.escape(text if len(text) <= width else f"{text[: width - 1]}…", quote=False)


def thinned(items: Sequence[T], limit: int, first: int = 0) -> list[T]:
    """At most `limit` items: the `first` ones, then an even spread that includes the last."""
    if len(items) <= limit:
        return list(items)
    step = (len(items) - 1 - first) / (limit - 1 - first)
    return [*items[:first], *(items[first + round(i * step)] for i in range(limit - first))]


def dots(name: str, points: Sequence[tuple[Any, Any, str]], **style: Any) -> Spec:
    """A scatter trace of (x, y, hover text)."""
    x, y, hover = ([point[index] for point in points] for index in range(3))
    trace = {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": y}
    return trace | {"hovertext": hover, "hoverinfo": "text"} | style


def axis(title: str, **settings: Any) -> Spec:
    """An axis under a plain-text title."""
    look = {"automargin": True, "zeroline": False, "gridcolor": "#e8ebef", "exponentformat": "e"}
    look |= {"ticks": "outside", "ticklen": 4, "tickcolor": "#e8ebef"}
    return {"title": {"text": label(title, 40), "standoff": 8}} | look | settings


def named_axis(title: str, names: Sequence[Any], **settings: Any) -> Spec:
    """An axis with a name at 0, 1, 2, ... Plotly would take some names for numbers or dates."""
    ticks = thinned(range(len(names)), 40)
    text = [label(names[tick], 24) for tick in ticks]
    # Plotly would drop a slanted last name, and not widen the margin for it.
    look = {"range": [-0.6, len(names) - 0.4], "ticklabeloverflow": "allow"}
    return axis(title, tickvals=ticks, ticktext=text) | look | settings


def _logarithmic(lowest: float, highest: float) -> Spec:
    decades = math.log10(highest) - math.log10(lowest)
    if decades > 8 or lowest < 1e-4:
        return {"type": "log"} | ({"dtick": 1} if 2 < decades <= 8 else {})
    if 0 < decades < 1:  # around a single value, Plotly shows two decades
        return {"type": "log", "tickformat": ".3~g"}
    return {"type": "log", "dtick": 1 if decades > 2.5 else "D2", "tickformat": ".3~g"}


def score_axis(experiment: Experiment, scores: Sequence[float]) -> Spec:
    """An axis for finite scores, on which a few runaway losses do not flatten the rest."""
    title, ordered = experiment.metric.rpartition(".")[2], sorted(scores)
    if not ordered or experiment.larger_better:
        return axis(title)
    log = ordered[0] > 0 and ordered[-1] > 10 * ordered[0]
    warp = math.log10 if log else float
    places, settings = [warp(score) for score in ordered], {}
    low, high = places[0], places[-1]
    if ends := without_outliers(places, 0.5 * log):
        settings["range"], high = ends, ends[1]
    return axis(title, **settings, **(_logarithmic(10**low, 10 ** min(high, 308)) if log else {}))


def without_outliers(losses: Sequence[float], least_span: float = 0.0) -> list[float] | None:
    """The ends of a scale for all but the runaway ones of the sorted `losses`; None if none is."""
    low = losses[0]
    span = max(losses[len(losses) * 3 // 4] - low, least_span)
    if span == 0 or losses[-1] <= low + 4 * span:
        return None
    kept = max(loss for loss in losses if loss <= low + 2 * span)
    return [low - 0.1 * span, kept + 0.2 * span]


def shared_score_axis(experiment: Experiment, scores: Sequence[float]) -> Spec:
    """As `score_axis` with a fixed range, for figures that each show some of the `scores`."""
    y = score_axis(experiment, scores)
    if "range" in y or not scores:
        return y
    low, high = map(math.log10 if y.get("type") == "log" else float, (min(scores), max(scores)))
    room = (high - low) * 0.08 or 1e-3
    return y | {"range": [low - room, high + room]}


def param_axis(experiment: Experiment, key: str, values: list[Any]) -> tuple[Spec, list[Any]]:
    """An axis for a param, on the scale of its search, and where `values` lie on it."""
    entry, title = experiment.dimension(key), key.rpartition(".")[2]
    numeric = all(map(is_number, values))
    if numeric and not 0 < len(entry.get("choices", ())) <= 12:
        low, high = min(values), max(values)
        log = low > 0 and entry.get("log", high > 100 * low)
        return axis(title, **(_logarithmic(low, high) if log else {})), values
    levels = {repr(value): value for value in sorted(values, key=None if numeric else repr)}
    place = {level: index for index, level in enumerate(levels)}
    return named_axis(title, list(levels.values())), [place[repr(value)] for value in values]


def in_house_style(picture: Picture) -> Picture:
    """`picture` with its figure as JSON data, and the report's look where it has none."""
    spec = picture.figure if isinstance(picture.figure, dict) else picture.figure.to_plotly_json()
    own = spec.get("layout", {})
    axes = {name: axis("") | own.get(name, {}) for name in ("xaxis", "yaxis")}
    layout = figure([], {}, {})["layout"] | own | axes
    return replace(picture, figure=as_stored({"data": spec["data"], "layout": layout}))


def figure(traces: Sequence[Spec], x: Spec, y: Spec, height: int = 360, **layout: Any) -> Spec:
    """A figure in the report's look, without the traces that are empty."""
    look = {
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#39424e"},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
    }
    data = [trace for trace in traces if len(trace.get("x", "x"))]
    return {"data": data, "layout": look | {"xaxis": x, "yaxis": y} | layout}
