"""The report's sections on what `explain` has found."""

from typing import Any

from fedhpo.analysis.assessment import span
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.explanation import (
    LISTED_SITES,
    WAYS,
    key_effects,
    metric_word,
    overall_findings,
    overall_meaning,
    site_findings,
    stored_explanation,
)
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.blocks import Remark, Section, Table
from fedhpo.analysis.report.drawing import BLUE, GREY, WINNER, Picture, axis, dots, figure, label
from fedhpo.analysis.wording import is_number, meaning_of, shown

_MOST_SITES = 300
_IN_PLAIN_WORDS = {
    "train.optimizer.lr": "How far a site moves the model in one step. ",
    "train.optimizer.weight_decay": "How strongly the model is kept simple. ",
    "train.local_update_steps": "How long a site trains before the models are merged. ",
    "dataloader.batch_size": "How many rows one step learns from. ",
    "model.hidden": "How large the model is. ",
    "model.dropout": "How much of the model rests in a step, so that it does not memorise. ",
    "fedopt.optimizer.momentum": "How much of the last merge's direction the next one keeps. ",
}


def sections(experiment: Experiment) -> list[Section]:
    """None until the experiment has been explained."""
    found = stored_explanation(experiment)
    if not found:
        return []
    metric = metric_word(found["metric"])
    rows = [
        [way, shown(value), span(found["intervals"]["overall"][way])]
        for way, value in found["overall"].items()
    ]
    notes = [f"{WAYS[way].capitalize()}." for way in found["overall"]]
    blocks: list[Remark | Table] = [Remark(text, "finding") for text in overall_findings(found)]
    blocks += [Table(["way of training", metric, "95% interval"], rows, notes=notes)]
    blocks += [Remark(f"{overall_meaning(found)} {meaning_of(metric, found['larger_better'])}")]
    blocks += [Remark(text, "finding") for text in site_findings(found)]
    tuned = found["sensitivity_metric"].rpartition(".")[2]
    note = (
        f"Each picture changes one setting and keeps the others as the winner (the star) has them. "
        f"{'Higher' if experiment.larger_better else 'Lower'} {tuned} is better. A flat line means "
        "that the setting hardly matters. Those that matter most come first."
    )
    keys = _keys(experiment, found)
    return [
        Section("joining", "Who gains by joining", blocks, [*_gains(found), *_by_site(found)]),
        Section("settings", "What each setting does", [Remark(note)] if keys else [], keys),
    ]


def _with_intervals(
    points: list[tuple[Any, int, str]], ends: list[list[Any]], colours: list[str]
) -> drawing.Spec:
    """Dots at (score, row), each with a horizontal line through it."""
    pairs = [
        (x, own if all(map(is_number, own)) else (x, x))
        for (x, _, _), own in zip(points, ends, strict=True)
    ]
    bars = {
        "array": [high - x for x, (_, high) in pairs],
        "arrayminus": [x - low for x, (low, _) in pairs],
        "color": GREY,
        "width": 0,
    }
    return dots("", points, error_x=bars, marker={"color": colours, "size": 10}, showlegend=False)


def _rows_axis(names: list[str]) -> drawing.Spec:
    return drawing.named_axis("", names, range=[len(names) - 0.4, -0.6], showgrid=False)


def _gains(found: dict[str, Any]) -> list[Picture]:
    sign, metric = 1 if found["larger_better"] else -1, metric_word(found["metric"])
    gains = {
        site: sign * (own["federated"] - own["alone"])
        for site, own in found["clients"].items()
        if is_number(own["federated"]) and is_number(own.get("alone"))
    }
    sites = drawing.thinned(sorted(gains, key=gains.__getitem__, reverse=True), _MOST_SITES)
    if not sites:
        return []
    ends = [
        [
            -end if is_number(end) else None
            for end in found["lead_intervals"]["clients"][site]["alone"][::-1]
        ]
        for site in sites
    ]
    colours = [
        "#009e73" if (low or 0) > 0 else WINNER if (high or 0) < 0 else "#6b7682"
        for low, high in ends
    ]
    points = [(gains[s], row, f"{label(s)}: {shown(gains[s], 2)}") for row, s in enumerate(sites)]
    x = axis(
        f"gain in {metric} by joining", zeroline=True, zerolinecolor="#39424e", rangemode="tozero"
    )
    height = min(90 + 30 * len(sites), 760)
    note = (
        "Right of zero, a site does better with the federated model than alone. The line is the "
        "95% interval: a clear gain is green, a clear loss orange, and a grey one could be chance."
    )
    drawn = figure([_with_intervals(points, ends, colours)], x, _rows_axis(sites), height)
    return [Picture("What each site gains or loses", drawn, note)]


def _by_site(found: dict[str, Any]) -> list[Picture]:
    parts = [("All sites", found["overall"], found["intervals"]["overall"])]
    if 1 < len(found["clients"]) <= LISTED_SITES:
        each = found["intervals"]["clients"]
        parts += [(site, own, each[site]) for site, own in found["clients"].items()]
    better = "right" if found["larger_better"] else "left"
    title, pictures = f"{metric_word(found['metric'])} ({better} is better)", []
    for name, values, ends in parts:
        ways = [way for way, value in values.items() if is_number(value) and way != "constant"]
        points = [
            (values[way], row, f"{way}: {shown(values[way])}") for row, way in enumerate(ways)
        ]
        colours = [WINNER if way == "federated" else BLUE for way in ways]
        trace = _with_intervals(points, [ends[way] for way in ways], colours)
        if ways:
            pictures.append(
                Picture(name, figure([trace], axis(title), _rows_axis(ways), 220), small=True)
            )
    return pictures


def _keys(experiment: Experiment, found: dict[str, Any]) -> list[Picture]:
    curves, winner = found["sensitivity"], experiment.winner
    scores = [score for points in curves.values() for _, score in points if is_number(score)]
    if not (winner and scores):
        return []
    y = drawing.shared_score_axis(experiment, scores)
    pictures = []
    for key, effect in key_effects(found, experiment.larger_better).items():
        values = [value for value, _ in curves[key]]
        x, places = drawing.param_axis(experiment, key, values)
        pairs = sorted(zip(places, curves[key], strict=True), key=lambda pair: pair[0])
        points = [(at, score, f"{label(value)}: {shown(score)}") for at, (value, score) in pairs]
        own = [
            p
            for p, (_, (value, _)) in zip(points, pairs, strict=True)
            if value == winner.params[key]
        ]
        mode = "lines+markers" if all(map(is_number, values)) else "markers"
        traces = [
            dots("", points, mode=mode, marker={"color": BLUE}),
            dots("winner", own, marker=drawing.STAR),
        ]
        note = f"{_IN_PLAIN_WORDS.get(key, '')}{effect[0].upper()}{effect[1:]}."
        pictures.append(Picture(key, figure(traces, x, y, 240, showlegend=False), note, small=True))
    return pictures
