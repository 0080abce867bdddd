"""What FTS shows: whose each step was, what each target found alone, and its privacy."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, GREY, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, shown
from fedhpo.methods import untuned

BORROWED = ("peer", "peers", "broadcast")
MAX_CLIENTS, MAX_ROWS = 500, 40
COLOURS = {"random": GREY, "own": BLUE} | dict(zip(BORROWED, drawing.COLOURS[1:], strict=False))


def summary(experiment: Experiment) -> dict[str, Any]:
    """The summary's entries `fts` and `privacy`, where the search has them."""
    if not experiment.records("fts"):
        return {}
    record = experiment.records("fts")[-1]
    targets = record["targets"].items()
    found = {
        "diff": record["diff"],
        "local_scores": {name: target["score"] for name, target in targets},
        "borrowed_steps": {
            name: sum(step["by"] in BORROWED for step in target["steps"])
            for name, target in targets
        },
    }
    privacy = {"privacy": _privacy(experiment, record)} if record["privacy"] else {}
    return untuned.summary(experiment) | {"fts": found} | privacy


def _privacy(experiment: Experiment, record: dict[str, Any]) -> dict[str, Any]:
    """0.1.0, whose folders have no revision, drew the noise from the config's seed."""
    return record["privacy"] | ({} if experiment.header.get("revision") else {"void": True})


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The clients' scores, and the privacy."""
    privacy = [("Privacy", privacy_in_words(summary["privacy"]))] if "privacy" in summary else []
    return untuned.lines(summary) + privacy


def privacy_in_words(privacy: dict[str, Any]) -> str:
    """Epsilon and delta, and what they cover."""
    if privacy["epsilon"] is None:
        return "no guarantee: the broadcasts have no noise, so epsilon is infinite"
    if privacy.get("void"):
        return "no guarantee: fedhpo 0.1.0 drew this search's noise from the config's seed"
    return (
        f"epsilon {shown(privacy['epsilon'])} at delta {shown(privacy['delta'])}, for this "
        f"run's {privacy['broadcasts']} broadcasts only (not the folder or the closing courses)"
    )


def pictures(experiment: Experiment) -> list[Picture]:
    """The steps, the local scores, and the comparison with the untuned course."""
    last = experiment.records("fts")[-1:]
    own = [draw(experiment, record) for record in last for draw in (_steps, _local_scores)]
    return [*own, *untuned.pictures(experiment)]


def _steps(experiment: Experiment, record: dict[str, Any]) -> Picture:
    targets = dict(thinned(list(record["targets"].items()), MAX_ROWS))
    points: dict[str, list[tuple[int, int, str]]] = {by: [] for by in COLOURS}
    best = []
    for row, (name, target) in enumerate(targets.items()):
        for number, step in enumerate(target["steps"], 1):
            source = f"from {label(step['peer'])}" if "peer" in step else step["by"]
            hover = f"{label(name)}, {source}: {shown(step['score'])}"
            points[step["by"]].append((number, row, hover))
        if is_number(target["score"]):
            number = [step["score"] for step in target["steps"]].index(target["score"]) + 1
            best.append((number, row, f"{label(name)}, best: {shown(target['score'])}"))
    names = {"peer": "one peer", "peers": "all peers", "broadcast": "the server"}
    traces = [
        dots(names.get(by, by), points[by], marker={"color": COLOURS[by], "size": 7})
        for by in points
    ]
    traces.append(
        dots("best", best, marker={"symbol": "circle-open", "size": 14, "color": "black"})
    )
    y = drawing.named_axis("client", list(targets))
    plot = figure(traces, drawing.axis("evaluation"), y, 170 + 18 * len(targets))
    note = "A row is a client that was tuned. The ring marks the evaluation whose params it keeps."
    if len(targets) < len(record["targets"]):
        note += f" Drawn: {len(targets)} of {len(record['targets']):,} targets."
    if record["privacy"]:
        note += f" Privacy: {privacy_in_words(_privacy(experiment, record))}."
    return Picture("Where each evaluated setting came from", plot, note)


def _local_scores(experiment: Experiment, record: dict[str, Any]) -> Picture:
    targets = dict(thinned(list(record["targets"].items()), MAX_CLIENTS))
    points = [
        (place, target["score"], f"{label(name)}: {shown(target['score'])}")
        for place, (name, target) in enumerate(targets.items())
        if is_number(target["score"])
    ]
    y = drawing.axis("gain over the untrained model")
    if not record["diff"]:
        scores = [point[1] for point in points]
        y = drawing.score_axis(experiment, scores)
    trace = dots("", points, marker={"color": BLUE, "size": 9}, showlegend=False)
    plot = figure([trace], drawing.named_axis("", list(targets)), y, 280)
    note = "What suits training alone may not suit the federation: compare the scores there."
    return Picture("Each target's best score, training alone", plot, note)
