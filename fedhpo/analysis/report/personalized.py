"""The report's section on `hpo.personalize`."""

from typing import Any

from fedhpo.analysis import personalized as words
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.blocks import Remark, Section, Table
from fedhpo.analysis.report.drawing import BLUE, GREY, Picture, axis, dots, figure, label, thinned
from fedhpo.analysis.report.figures import MAX_POINTS
from fedhpo.analysis.report.task import MOST_SITES
from fedhpo.analysis.wording import is_number, shown
from fedhpo.store import layout

_TITLE = "Each client's own model"


def section(experiment: Experiment, summary: dict[str, Any]) -> Section:
    """Empty for a search without that stage."""
    if (found := summary.get("personalized")) is None:
        missing = [Remark(words.MISSING, "caution")] * words.is_missing(experiment, summary)
        return Section("personalised", _TITLE, missing)
    tone = "caution" if found["fell_back"] else "finding"
    blocks: list[Remark | Table] = [Remark(words.outcome(found), tone, words.gain_in_words(found))]
    if rows := words.compared(found):
        blocks.append(Table(["metric", "personalised", "shared"], rows))
    note = (
        "Each client fine-tuned the winner's saved model, and mixes the two models' outputs: "
        "a mix of 1 is the fine-tuned model alone. Validation rows chose the settings. "
    )
    blocks.append(Remark(note + words.cost_in_words(found)))
    if found["fell_back"]:
        return Section("personalised", _TITLE, blocks)
    split = "test" if found["test"] else "val"
    blocks += _by_site(found["per_client"], split)
    return Section("personalised", _TITLE, blocks, _changes(found["per_client"], split))


def _losses(entry: dict[str, Any], split: str) -> list[Any]:
    """A client's mean loss with its own model, and with the shared one."""
    both = entry, entry.get("shared", {})
    return [scores.get(split, {}).get(f"{split}_avg_loss") for scores in both]


def _by_site(clients: dict[str, Any], split: str) -> list[Remark | Table]:
    rows = []
    for name, entry in list(clients.items())[:MOST_SITES]:
        chosen = [shown(entry["lr"], 2), str(entry["epochs"])] if entry["mix"] else ["", ""]
        losses = [shown(loss) if is_number(loss) else "" for loss in _losses(entry, split)]
        rows.append([name, *losses, shown(entry["mix"]), *chosen])
    header = ["site", f"{split}_avg_loss", "shared model", "mix", "learning rate", "epochs"]
    more = len(clients) - len(rows)
    note = f"The other {more:,} sites are in {layout.PERSONALIZED}." if more else ""
    return [Table(header, rows, boxed=True), Remark(note)]


def _changes(clients: dict[str, Any], split: str) -> list[Picture]:
    points = [
        (shared, own, f"{label(name)}: {shown(shared)} to {shown(own)}")
        for name, entry in clients.items()
        for own, shared in [_losses(entry, split)]
        if is_number(own) and is_number(shared)
    ]
    if not points:
        return []
    ends = [end(value for point in points for value in point[:2]) for end in (min, max)]
    level = dots("no change", [(end, end, "") for end in ends], mode="lines", line={"color": GREY})
    marks = dots("clients", thinned(sorted(points), MAX_POINTS), marker={"color": BLUE, "size": 7})
    better, worse = (sum(a < b for b, a, _ in points), sum(a > b for b, a, _ in points))
    note = f"A client below the line gains by fine-tuning: {better:,} gain, and {worse:,} lose."
    axes = (axis(f"{split}_avg_loss, {model}") for model in ("shared", "personalised"))
    spec = figure([level, marks], next(axes), next(axes))
    return [Picture("Each client's loss with its own model", spec, note)]
