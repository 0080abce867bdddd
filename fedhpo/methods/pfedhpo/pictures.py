"""pFedHPO's search: the gains of its trials, and the clients as its policy sees them."""

import statistics
from collections.abc import Iterator
from typing import Any

from fedhpo.analysis.decisions import step
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, axis, dots, figure, label, thinned
from fedhpo.analysis.wording import shown
from fedhpo.methods import untuned
from fedhpo.trajectories import Trajectory
from fedhpo.trials.group import as_score

MAX_DOTS, STRETCHES = 500, 15


def pictures(experiment: Experiment) -> list[Picture]:
    """The gains, then a map of the clients for each param."""
    if not experiment.records("pfedhpo"):
        return []
    found = experiment.records("pfedhpo")[-1]
    keys = dict.fromkeys(key for params in found["per_client"].values() for key in params)
    maps = [_clients(experiment, found, key) for key in keys]
    return [*_gains(found["gains"]), *maps, *untuned.pictures(experiment)]


def trajectories(experiment: Experiment) -> Iterator[Trajectory]:
    """Each of the search's trials, as a single step."""
    for number, tried in enumerate(next(iter(experiment.records("pfedhpo trials")), ())):
        before = {"round": tried["start"], "score": as_score(tried["anchor"])}
        after = {
            "round": tried["start"] + tried.get("rounds", 1),
            "score": as_score(tried["score"]),
        }
        gain = (after["score"] - before["score"]) * (1 if experiment.larger_better else -1)
        trajectory = Trajectory()
        trajectory.info = {"kind": "probe", "number": number}
        action = {"clients": tried["clients"], "params": tried["params"]}
        trajectory.append(step(before, action, gain, after, True))
        yield trajectory


def _gains(gains: list[float | None]) -> list[Picture]:
    points = [(n, g, f"trial {n}: {shown(g)}") for n, g in enumerate(gains, 1) if g is not None]
    if not points:
        return []
    size = max(len(points) // STRETCHES, 1)
    stretches = [points[start : start + size] for start in range(0, len(points) - size + 1, size)]
    medians = [(some[size // 2][0], statistics.median(p[1] for p in some)) for some in stretches]
    line = [(trial, gain, shown(gain)) for trial, gain in medians]
    traces = [
        dots("a trial", thinned(points, MAX_DOTS), marker={"color": GREY, "size": 5}),
        dots("median", line, mode="lines", line={"color": WINNER}),
    ]
    ordered = sorted(point[1] for point in points)
    low, high = ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]
    margin = (high - low) / 4
    y = axis("gain in a trial", **({"range": [low - margin, high + margin]} if margin else {}))
    note = "Against the anchor's score where the trial began; higher is better. Outliers are cut."
    if lost := len(gains) - len(points):
        note += f" Not drawn: {lost:,} trials that diverged."
    return [Picture("What pFedHPO's trials gained", figure(traces, axis("trial"), y, 300), note)]


def _clients(experiment: Experiment, found: dict[str, Any], key: str) -> Picture:
    pairs = zip(found["per_client"].items(), found["places"], strict=True)
    clients = thinned([(name, own[key], at) for (name, own), at in pairs if key in own], MAX_DOTS)
    values = [value for _, value, _ in clients]
    _, places = drawing.param_axis(experiment, key, values)
    # Ranks as colours suit any scale, and choices too.
    order = sorted(dict(zip(places, values, strict=True)).items())
    ranks = {place: rank for rank, (place, _) in enumerate(order)}
    ticks = thinned(range(len(order)), 5)
    bar = {"tickvals": ticks, "ticktext": [label(order[t][1], 12) for t in ticks], "thickness": 10}
    marker = {"color": [ranks[place] for place in places], "colorscale": "Viridis", "size": 10}
    marker |= {"colorbar": bar, "cmin": -0.25, "cmax": len(order) - 0.75}
    points = [(x, y, f"{label(name)}: {label(value)}") for name, value, (x, y) in clients]
    trace = dots("clients", points, marker=marker, showlegend=False)
    plot = figure([trace], axis("first component"), axis("second component"), 300)
    note = "A dot is a client. Near dots have like data."
    return Picture(f"{key} by the clients' encodings", plot, note)
