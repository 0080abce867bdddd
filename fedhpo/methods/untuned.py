"""Each client's score under a method that tunes client by client, beside its score untuned."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, short_names, shown, written

MAX_CLIENTS, CLIENTS = 500, 4


def summary(experiment: Experiment) -> dict[str, Any]:
    """The tuned and the untuned course's scores, overall and by client."""
    if not (recorded := experiment.records("untuned")):
        return {}
    groups = {role: experiment.groups[recorded[-1][role]] for role in ("tuned", "untuned")}
    scores = {role: group.client_scores for role, group in groups.items()}
    clients = {
        client: {role: scores[role].get(client) for role in groups}
        for client in scores["tuned"] | scores["untuned"]
    }
    return {"beside_untuned": {role: g.score for role, g in groups.items()} | {"clients": clients}}


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The first few clients' scores beside those that they get untuned, and their params."""
    if not (compared := summary.get("beside_untuned")):
        return []
    rows = [("all", compared), *compared["clients"].items()]
    lines: list[tuple[str, str]] = []
    for client, scores in rows[: CLIENTS + 1]:
        own = {} if scores is compared else summary.get("per_client", {}).get(client, {})
        params = "".join(f", {name} {written(own[key])}" for key, name in short_names(own).items())
        text = f"{client}: {shown(scores['tuned'])} (untuned {shown(scores['untuned'])}){params}"
        lines.append(("" if lines else "Clients", text))
    if len(rows) > len(lines):
        lines.append(("", f"and {len(rows) - len(lines):,} more: see the report, or show --json"))
    return lines


def pictures(experiment: Experiment) -> list[Picture]:
    """Both scores of each client."""
    if not (compared := summary(experiment).get("beside_untuned")):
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
