"""The report's section on the Pareto front and the constraints."""

import itertools
import math

from fedhpo.analysis import front as facts
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.front import title_of, value_in_words
from fedhpo.analysis.report.blocks import Remark, Section, Table
from fedhpo.analysis.report.drawing import (
    BLUE,
    GREY,
    STAR,
    WINNER,
    Picture,
    Spec,
    axis,
    dots,
    figure,
    label,
    thinned,
)
from fedhpo.analysis.wording import short_names, written
from fedhpo.metrics.costs import BYTES_DOWN, BYTES_UP, is_cost
from fedhpo.store import layout
from fedhpo.trials.group import Group

MAX_ROWS, MAX_POINTS, MAX_PAIRS = 30, 1000, 10


def section(experiment: Experiment) -> Section:
    """The front as a table and in pictures, and the constraints."""
    objectives = experiment.ledger.objectives
    title = "The Pareto front" if len(objectives.modes) > 1 else "Objective and constraints"
    if not objectives:
        return Section("front", title)
    front = experiment.ledger.front() if len(objectives.modes) > 1 else []
    blocks = _members(experiment, front) + _constraints(experiment)
    pairs = [p for p in itertools.combinations(objectives.names, 2) if p[0] in objectives.aims]
    flat = [name for name in objectives.names if _is_flat(experiment, name)]
    pairs = [pair for pair in pairs if pair[1] not in flat]
    pairs.sort(key=lambda pair: pair[1] not in objectives.aims)
    drawn = (_pair(experiment, front, *pair, small=len(pairs) > 1) for pair in pairs[:MAX_PAIRS])
    return Section("front", title, blocks, [picture for picture in drawn if picture])


def _is_flat(experiment: Experiment, name: str) -> bool:
    """Whether it is a constraint that reads alike for all finalists, as a target epsilon does."""
    objectives = experiment.ledger.objectives
    finalists = objectives.finalists(experiment.groups)
    words = {value_in_words(name, group.values[name]) for group in finalists}
    return name not in objectives.aims and len(finalists) > 1 and len(words) == 1


def _members(experiment: Experiment, front: list[Group]) -> list[Remark | Table]:
    if not front:
        return []
    names, keys = experiment.ledger.objectives.names, short_names(experiment.searched)
    rows = [
        [
            *(value_in_words(name, group.values[name]) for name in names),
            group.group_id,
            *(written(group.params.get(key, "")) for key in keys),
        ]
        for group in thinned(front, MAX_ROWS)
    ]
    text = "These are the best trade-offs: no other fully trained group beats one of them in one "
    text += "objective without losing in another."
    text += f" Listed: {len(rows)} of {len(front):,}." * (len(rows) < len(front))
    if experiment.federated and experiment.status == "finished":
        text += f" Each one's config and model are in {layout.FRONT}/<group>."
    header = [*map(title_of, names), "group", *keys.values()]
    return [Remark(text), Table(header, rows, starred=front[0] is experiment.winner)]


def _constraints(experiment: Experiment) -> list[Remark | Table]:
    objectives, winner = experiment.ledger.objectives, experiment.winner
    if not objectives.constraints:
        return []
    finalists, group = objectives.finalists(experiment.groups), winner or facts.nearest(experiment)
    rows = []
    for each in objectives.constraints:
        keeping = sum(not each.violation(finalist.values[each.name]) for finalist in finalists)
        value = value_in_words(each.name, group.values.get(each.name)) if group else ""
        kept = f"{keeping:,} of {len(finalists):,} finalists"
        rows.append([title_of(each.name), facts.bounds_in_words(each), value, kept])
    header = ["constraint", "bound", "winner" if winner else "nearest", "kept by"]
    untrained = facts.ruled_out_in_words(experiment)
    return [Table(header, rows), *[Remark(f"{untrained}.")] * bool(untrained)]


def _pair(
    experiment: Experiment, front: list[Group], y: str, x: str, small: bool
) -> Picture | None:
    """The finalists in two metrics. A cost goes along the bottom."""
    objectives, winner = experiment.ledger.objectives, experiment.winner
    if is_cost(y) and not is_cost(x):
        x, y = y, x
    finalists = objectives.finalists(experiment.groups)
    groups = [g for g in finalists if math.isfinite(g.values[x]) and math.isfinite(g.values[y])]
    if not groups:
        return None

    def trace(name: str, some: list[Group], **style: object) -> Spec:
        points = [
            (
                g.values[x],
                g.values[y],
                label(f"{g.group_id}: {facts.values_in_words(g.values)}", 200),
            )
            for g in thinned(some, MAX_POINTS)
        ]
        return dots(name, points, **style)

    members = [group for group in front if group in groups]
    others = [group for group in groups if group not in members]
    style: dict[str, object] = {"marker": {"color": BLUE, "size": 9}}
    if {x, y} == set(objectives.aims):  # the edge of what the front dominates
        members.sort(key=lambda group: group.values[x], reverse=objectives.aims[x] == "max")
        style |= {"mode": "lines+markers", "line": {"color": BLUE, "shape": "hv", "width": 1.5}}
    cross = {"color": GREY, "symbol": "x", "size": 8}
    traces = [
        trace("breaks a constraint", [g for g in others if g.violation], marker=cross),
        trace(
            "dominated" if front else "keeps them",
            [group for group in others if not group.violation],
            marker={"color": GREY if front else BLUE, "size": 7},
        ),
        trace("front", members, **style),
        trace("winner", [group for group in groups if group is winner], marker=STAR),
    ]
    lines = [
        {"type": "line", f"{own}0": end, f"{own}1": end, f"{other}0": 0, f"{other}1": 1}
        | {f"{other}ref": "paper", "line": {"color": WINNER, "dash": "dash", "width": 1}}
        for own, other, name in (("x", "y", x), ("y", "x", y))
        for constraint in objectives.constraints
        for end in (constraint.low, constraint.high)
        if constraint.name == name and _is_near(end, [group.values[name] for group in groups])
    ]
    across, up = (_axis(name, [group.values[name] for group in groups]) for name in (x, y))
    note = "Only fully trained groups." + " A dashed line is a bound." * bool(lines)
    plot = figure(traces, across, up, 320 if small else 400, shapes=lines)
    return Picture(f"{title_of(y)} against {title_of(x)}", plot, note, small)


def _is_near(bound: float, values: list[float]) -> bool:
    """Whether an axis can reach `bound` without crowding `values` together."""
    low, high = min(values), max(values)
    return (bound > 0 or low <= 0) and 2 * low - high <= bound <= 2 * high - low


def _axis(name: str, values: list[float]) -> Spec:
    settings: Spec = {}
    if min(values) > 0 and max(values) > 10 * min(values):
        decades = math.log10(max(values)) - math.log10(min(values))
        settings = {"type": "log"} | ({"dtick": 1 if decades > 2 else "D2"} if decades <= 8 else {})
        settings |= {"tickformat": ".3~g"} if decades <= 2 else {}
    if name in (BYTES_UP, BYTES_DOWN):
        settings |= {"tickformat": "~s", "ticksuffix": "B"}
    return axis(title_of(name), **settings)
