"""The score over two params. A map has the scores of one round, so that its colours compare."""

import itertools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.importance import importances
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import Picture, Spec, axis, dots, figure, label, thinned
from fedhpo.analysis.summary import rounds_trained
from fedhpo.analysis.wording import is_number, short_names, shown, written
from fedhpo.errors import InputError, did_you_mean
from fedhpo.trials.group import Group

MAX_LEVELS = 40
MAX_BINS = 12
MAX_WRITTEN = 100  # cells that have their score written in them
MAX_DOTS = 1000
FEW = 4  # groups, below which a later round is not worth a second map
_UNSET = "not set"
# Light is poor and dark is good, also in grey print. The lightest differs from an empty cell.
_COLOURS = ("#f6efc9", "#b5dbb6", "#56b4c9", "#1f7fb8", "#123a73")


@dataclass(frozen=True)
class _Scored:
    """A group at the map's round."""

    group: Group
    score: float
    lost: int  # repeats that had raised or diverged by then
    won: bool


@dataclass(frozen=True)
class _Side:
    """One param, cut into the columns or the rows of a map."""

    key: str
    names: list[str]  # of the cells, as a figure takes them
    axis: Spec
    levels: dict[str, int] = field(default_factory=dict)  # by the value's `repr`
    edges: list[float] = field(default_factory=list)  # of bins

    @property
    def is_scale(self) -> bool:
        """Whether the axis has numbers, and not a name for each cell."""
        return self.axis.get("type") != "category"

    def cell(self, group: Group) -> int | None:
        """None for a value beyond the `MAX_LEVELS` that are drawn."""
        if self.key not in group.params:
            return len(self.names) - 1
        value = group.params[self.key]
        if self.edges:
            return bisect_right(self.edges[1:-1], value)
        return self.levels.get(repr(value))

    def place(self, group: Group) -> Any:
        return group.params[self.key] if self.is_scale else self.names[self.cell(group) or 0]


def heatmaps(experiment: Experiment) -> list[Picture]:
    """For the report: the two most important params, at the fullest round and at a late one."""
    keys, by_round = experiment.searched, _by_round(experiment)
    if len(keys) < 2 or not by_round:
        return []
    fullest = _fullest(by_round)
    keys = [k for k in keys if len({repr(s.group.params.get(k)) for s in by_round[fullest]}) > 1]
    if len(keys) > 2:
        shares = importances(experiment)
        keys.sort(key=lambda key: -shares.get(key, 0))
    if len(keys) < 2:
        return []
    rounds = sorted({fullest, max([fullest, *(at for at in by_round if len(by_round[at]) >= FEW)])})
    return [p for round in rounds for p in _draw(experiment, keys[0], keys[1], by_round, round)]


def heatmap(experiment: Experiment, x: str, y: str, round: int | None) -> list[Picture]:
    """The map of these two params; by default at the round with the most scores."""
    x, y = _key(experiment, x), _key(experiment, y)
    if x == y:
        raise InputError(f"plot_heatmap() needs two different params, and was given {x} twice.")
    if not (by_round := _by_round(experiment)):
        return []
    named = {_reached(scored, at): at for at, scored in sorted(by_round.items())}
    if round is not None and round not in list(named):
        listed = ", ".join(map(str, thinned(sorted(named), 12)))
        unit = experiment.unit
        raise InputError(f"No group was scored at {unit} {round!r}. These have scores: {listed}.")
    return _draw(experiment, x, y, by_round, _fullest(by_round) if round is None else named[round])


def _key(experiment: Experiment, name: Any) -> str:
    """The searched key that `name` is, or is the last part of, or is the column of in a frame."""
    keys = experiment.searched or list(experiment.hpo["ss"] or ())
    spellings = {short: key for key, short in short_names(keys).items()}
    for key in keys:
        path = key.replace(".", "/")
        spellings |= dict.fromkeys((path, f"config/{path}", f"config/{key}"), key)
    spellings |= {key: key for key in keys}
    if isinstance(name, str) and name in spellings:
        return spellings[name]
    searched = f"These were: {', '.join(keys)}." if keys else "None was."
    raise InputError(
        f"The param {name!r} was not searched.{did_you_mean(str(name), keys)} {searched}"
    )


def _by_round(experiment: Experiment) -> dict[int, list[_Scored]]:
    """Each round's groups, best first. One whose params changed on the way has no place."""
    found: dict[int, dict[int, _Scored]] = defaultdict(dict)
    winner = experiment.winner
    for _, number, round, score in experiment.timeline:
        group = experiment.groups[number]
        if group.params and len(group.stages) == 1:
            lost = sum(
                t.status in ("failed", "diverged") and t.round <= round for t in group.trials
            )
            found[round][number] = _Scored(group, score, lost, group is winner)
    sign = -1 if experiment.larger_better else 1

    def place(one: _Scored) -> tuple[float, float]:
        return (one.lost, sign * one.score) if math.isfinite(one.score) else (math.inf, 0)

    return {
        round: sorted(scored.values(), key=place)
        for round, scored in found.items()
        if any(math.isfinite(one.score) for one in scored.values())
    }


def _fullest(by_round: dict[int, list[_Scored]]) -> int:
    return max(by_round, key=lambda round: (len(by_round[round]), round))


def _reached(scored: Sequence[_Scored], round: int) -> int:
    """`round`, or the furthest of these groups' if all have ended before it."""
    return min(round, max(rounds_trained(one.group) for one in scored))


def _side(experiment: Experiment, key: str, groups: Sequence[Group]) -> _Side:
    """A cell for each value of a grid or a choice, and bins for a range."""
    values = [group.params[key] for group in groups if key in group.params]
    unset = [_UNSET] * (len(values) < len(groups))
    entry, title = experiment.dimension(key), short_names([key, *experiment.searched])[key]
    levels = list({repr(value): value for value in values}.values())
    numeric = all(map(is_number, levels))
    recurs = "choices" in entry or 2 * len(levels) <= len(values) or len(levels) < 3
    if numeric and (len(levels) > MAX_LEVELS or not recurs):
        count = min(max(round(math.sqrt(len(values) / 2)), 2), MAX_BINS)
        ends = [min(values), max(values)]
        ends = [
            min(ends[0], entry.get("lower", ends[0])),
            max(ends[1], entry.get("upper", ends[1])),
        ]
        scale, _ = drawing.param_axis(experiment, key, ends)
        is_log = scale.get("type") == "log"
        edges = _edges(ends[0], ends[1], count, is_log)
        names = [f"{shown(low, 3)} to {shown(high, 3)}" for low, high in itertools.pairwise(edges)]
        if not unset:
            return _Side(key, names, scale | axis(title, showgrid=False), edges=edges)
        names = _distinct(names + unset)
        return _Side(key, names, _named_axis(title, names), edges=edges)
    listed = {repr(choice): place for place, choice in enumerate(entry.get("choices", ()))}
    levels = sorted(
        levels[:MAX_LEVELS], key=None if numeric else lambda v: (listed.get(repr(v), -1), repr(v))
    )
    digits = next((d for d in (4, 8) if len({written(v, d) for v in levels}) == len(levels)), 17)
    names = _distinct([label(written(value, digits), 24) for value in levels] + unset)
    return _Side(key, names, _named_axis(title, names), {repr(v): i for i, v in enumerate(levels)})


def _edges(low: float, high: float, count: int, is_log: bool) -> list[float]:
    ends = (math.log(low), math.log(high)) if is_log else (low, high)
    inner = [ends[0] * (1 - k / count) + ends[1] * (k / count) for k in range(1, count)]
    return [float(low), *(map(math.exp, inner) if is_log else inner), float(high)]


def _distinct(names: list[str]) -> list[str]:
    """Plotly joins the cells of equal names, and drops one without a name."""
    names = [name or "''" for name in names]
    return [f"{n} ({i + 1})" if names.count(n) > 1 else n for i, n in enumerate(names)]


def _named_axis(title: str, names: list[str]) -> Spec:
    return axis(title, type="category", range=[-0.5, len(names) - 0.5], showgrid=False)


def _draw(
    experiment: Experiment, x: str, y: str, by_round: dict[int, list[_Scored]], round: int
) -> list[Picture]:
    groups = [one.group for one in by_round[round]]
    across, up = _side(experiment, x, groups), _side(experiment, y, groups)
    scored, cells = [], defaultdict(list)
    for one in by_round[round]:
        if None not in (cell := (across.cell(one.group), up.cell(one.group))):
            scored.append(one)
            cells[cell].append(one)
    table = [
        [cells.get((column, row), []) for column in range(len(across.names))]
        for row in range(len(up.names))
    ]
    has_bins = bool(across.edges or up.edges)
    is_written = not has_bins and len(across.names) * len(up.names) <= MAX_WRITTEN
    colours = _colours(experiment, across, up, table, is_written)

    def points(some: Sequence[_Scored]) -> list[tuple[Any, Any, str]]:
        return [
            (across.place(one.group), up.place(one.group), _about(one, (x, y)))
            for one in thinned(some, MAX_DOTS)
        ]

    # Without bins a marker would cover its cell's score, so it stands for a cell that has none.
    marked = scored if has_bins else [cell[0] for cell in cells.values()]
    sound = [one for one in scored if has_bins and math.isfinite(one.score)]
    broken = [one for one in marked if not math.isfinite(one.score)]
    won = [one for one in scored if one.won and not is_written]
    dot = {"color": "white", "size": 5, "line": {"color": "#39424e", "width": 1}}
    triangle = {"symbol": "triangle-up", "color": "black", "size": 8}
    traces = [
        colours,
        dots("a group", points(sound), marker=dot),
        dots("diverged or failed", points(broken), marker=triangle),
        dots("winner", points(won), marker=drawing.STAR),
    ]
    sides = [side.axis | _limits(side) for side in (across, up)]
    height = min(max(130 + 36 * len(up.names), 340 if has_bins else 220), 720)
    drawn = figure(traces, sides[0], sides[1], height, showlegend=True, plot_bgcolor="white")
    names, at = short_names(experiment.searched), _reached(scored, round)
    title = f"{_metric(experiment)} by {names[x]} and {names[y]}, at {experiment.unit} {at}"
    note = _note(experiment, scored, list(cells.values()), round, {x, y})
    if "zmax" in colours:
        note += f" Scores above {shown(colours['zmax'], 3)} share the lightest colour."
    return [Picture(title, drawn, note)]


def _limits(side: _Side) -> Spec:
    """Without the margin that markers would add around the cells."""
    if not side.is_scale:
        return {}
    warp = math.log10 if side.axis.get("type") == "log" else float
    return {"range": [warp(side.edges[0]), warp(side.edges[-1])]}


def _metric(experiment: Experiment) -> str:
    return experiment.metric.rpartition(".")[2]


def _colours(
    experiment: Experiment,
    across: _Side,
    up: _Side,
    table: list[list[list[_Scored]]],
    is_written: bool,
) -> Spec:
    """The heat map's trace, from the groups of each cell, best first."""

    def score(cell: list[_Scored]) -> float | None:
        return cell[0].score if cell and math.isfinite(cell[0].score) else None

    def hover(cell: list[_Scored]) -> str:
        among = f"The best of {len(cell):,} groups<br>" * (len(cell) > 1)
        return among + _about(cell[0], (across.key, up.key)) if cell else ""

    def text(cell: list[_Scored]) -> str:
        if score(cell) is None:
            return ""
        star = "★ " * any(one.won for one in cell)
        return star + shown(cell[0].score, 3) + "*" * bool(cell[0].lost)

    scores = [[score(cell) for cell in row] for row in table]
    trace: Spec = {
        "type": "heatmap",
        "x": across.edges if across.is_scale else across.names,
        "y": up.edges if up.is_scale else up.names,
        "z": scores,
        "hovertext": [[hover(cell) for cell in row] for row in table],
        "hoverinfo": "text",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
        "colorscale": [[k / (len(_COLOURS) - 1), colour] for k, colour in enumerate(_COLOURS)],
        "reversescale": not experiment.larger_better,
        "colorbar": {"thickness": 10, "outlinewidth": 0, "xpad": 4, "exponentformat": "e"},
    }
    if is_written:
        trace |= {
            "text": [[text(cell) for cell in row] for row in table],
            "texttemplate": "%{text}",
        }
    finite = sorted(value for row in scores for value in row if value is not None)
    # A few runaway losses would leave one colour for all the rest.
    if finite and not experiment.larger_better and (ends := drawing.without_outliers(finite)):
        trace |= {"zmin": finite[0], "zmax": ends[1]}
    return trace


def _about(one: _Scored, keys: Sequence[str]) -> str:
    lost = f"* ({one.lost} of {len(one.group.trials)} repeats lost)" if one.lost else ""
    params = (f"{label(key)}: {label(one.group.params.get(key, _UNSET))}" for key in keys)
    return "<br>".join([f"{one.group.group_id}: {shown(one.score)}{lost}", *params])


def _note(
    experiment: Experiment,
    scored: Sequence[_Scored],
    cells: Sequence[list[_Scored]],
    round: int,
    keys: set[str],
) -> str:
    notes = ["Darker is better, and a white cell has no score."]
    if any(len(cell) > 1 for cell in cells):
        others = bool(set(experiment.searched) - keys)
        notes.append(f"A cell shows its best group{', whatever the other params' * others}.")
    elif set(experiment.searched) - keys:
        notes.append("The other params differ between the cells too.")
    if experiment.hpo.get("constraints") or len(experiment.hpo.get("objectives", ())) > 1:
        notes.append("The colours take no account of constraints or of other objectives.")
    ranked = experiment.ledger.ranked()
    if any(one.group.round != round for one in scored):
        notes.append(f"All scores are of this {experiment.unit}, though some groups went on.")
    if len(scored) < len(ranked):
        notes.append(f"Drawn: {len(scored):,} of {len(ranked):,} groups.")
    if any(one.won for one in scored):
        notes.append("The star is the winner.")
    if any(cell[0].lost and math.isfinite(cell[0].score) for cell in cells):
        notes.append("A score with * leaves out repeats that diverged or failed.")
    return " ".join(notes)
