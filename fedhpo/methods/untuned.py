"""Each client's score under a method that tunes client by client, beside shared settings."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, short_names, shown, written

MAX_CLIENTS, CLIENTS = 500, 4


def summary(experiment: Experiment) -> dict[str, Any]:
    """The tuned course's scores, overall and by client, beside the untuned and the best shared."""
    found = {}
    for other in ("untuned", "shared"):
        if recorded := experiment.records(other):
            found[f"beside_{other}"] = _compared(experiment, recorded[-1], other)
    return found


def _compared(experiment: Experiment, record: dict[str, Any], other: str) -> dict[str, Any]:
    groups = {role: experiment.groups[record[role]] for role in ("tuned", other)}
    scores = {role: group.client_scores for role, group in groups.items()}
    clients = {
        client: {role: scores[role].get(client) for role in groups}
        for client in scores["tuned"] | scores[other]
    }
    params = {"params": groups[other].params} if other == "shared" else {}
    return record | {role: g.score for role, g in groups.items()} | params | {"clients": clients}


def _rival(summary: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """What the tuned course is set beside: the best shared setting, where one was searched."""
    other = "shared" if "beside_shared" in summary else "untuned"
    return other, summary.get(f"beside_{other}", {})


def _outcome(compared: dict[str, Any]) -> str:
    if compared["fell_back"]:
        return "params for each client did not validate better, so the search fell back to it"
    return "params for each client validated better"


def _in_words(params: dict[str, Any]) -> list[str]:
    return [f"{name} {written(params[key])}" for key, name in short_names(params).items()]


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Which won, then the first few clients' scores in both courses, and their params."""
    other, compared = _rival(summary)
    if not compared:
        return []
    found = compared.get("per_client", summary.get("per_client", {}))
    tuned_first = sorted(compared["clients"].items(), key=lambda row: row[0] not in found)
    rows = [("all", compared), *tuned_first]
    lines: list[tuple[str, str]] = []
    for client, scores in rows[: CLIENTS + 1]:
        own = {} if scores is compared else found.get(client, {})
        text = f"{client}: {shown(scores['tuned'])} ({other} {shown(scores[other])})"
        lines.append(("" if lines else "Clients", ", ".join([text, *_in_words(own)])))
    if len(rows) > len(lines):
        lines.append(("", f"and {len(rows) - len(lines):,} more: see the report, or show --json"))
    if other == "shared":
        setting = ", ".join(_in_words(compared["params"])) or "the config's own values"
        lines.insert(0, ("Shared", f"best with {setting}; {_outcome(compared)}"))
    return lines


def pictures(experiment: Experiment) -> list[Picture]:
    """Both scores of each client."""
    other, compared = _rival(summary(experiment))
    if not compared:
        return []
    clients = dict(thinned(list(compared["clients"].items()), MAX_CLIENTS))
    points = {
        role: [
            (place, scores[role], f"{label(client)}, {role}: {shown(scores[role])}")
            for place, (client, scores) in enumerate(clients.items())
            if is_number(scores[role])
        ]
        for role in (other, "tuned")
    }
    traces = [
        dots(other, points[other], marker={"color": GREY, "size": 10}),
        dots("tuned", points["tuned"], marker={"color": WINNER, "size": 7}),
    ]
    y = drawing.score_axis(experiment, [point[1] for line in points.values() for point in line])
    note = f"Over all clients: {shown(compared['tuned'])} tuned, {shown(compared[other])} {other}."
    if other == "shared":
        note += f" That is the best shared setting; {_outcome(compared)}."
    plot = figure(traces, drawing.named_axis("", list(clients)), y, 320)
    return [Picture(f"Each client's score in the federation, tuned and {other}", plot, note)]
