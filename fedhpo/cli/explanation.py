"""The command `explain`."""

from typing import Any

from rich.table import Table

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.explanation import (
    LISTED_SITES,
    WAYS,
    key_effects,
    metric_word,
    overall_meaning,
)
from fedhpo.analysis.wording import is_number, meaning_of, shown
from fedhpo.api.explain import explain_telling
from fedhpo.cli.summary import near
from fedhpo.cli.terminal import console, print_json, printable, say
from fedhpo.store import layout


def print_explanation(folder: str, as_json: bool) -> None:
    """Explain the folder, and print the table, the findings and the keys' effects."""
    found = explain_telling(folder, None, None, say)
    if as_json:
        print_json(found)
        return
    out, experiment = console(), Experiment.open(folder)
    metric = metric_word(found["metric"])
    title = f"{metric} on the test rows, ± half its 95% interval"
    out.print(printable(title), style="bold", soft_wrap=True)
    out.print(printable(meaning_of(metric, found["larger_better"])), soft_wrap=True)
    out.print(overall_meaning(found), soft_wrap=True)
    out.print("", _table(found), "", sep="\n")
    lines = [f"{way:<10} {WAYS[way]}" for way in found["overall"]]
    lines += ["", *found["findings"]]
    if effects := key_effects(found, experiment.larger_better):
        width, tuned = max(map(len, effects)), found["sensitivity_metric"].rpartition(".")[2]
        lines += ["", f"{tuned} as one key moves and the others stay at the winner's values:"]
        lines += [f"  {key:<{width}}  {text}" for key, text in effects.items()]
    for line in [*lines, "", f"Pictures: {near(experiment.path / layout.REPORT)}"]:
        out.print(printable(line), soft_wrap=True)


def _table(found: dict[str, Any]) -> Table:
    """A column for each site while those fit a narrow terminal, else a row."""
    sites, intervals = list(found["clients"])[:LISTED_SITES], found["intervals"]
    parts = [("all sites", found["overall"], intervals["overall"])]
    parts += [(site, found["clients"][site], intervals["clients"][site]) for site in sites]
    ways = list(found["overall"])
    grid = [["", *ways]]
    grid += [
        [name, *(_cell(values[way], ends[way]) for way in ways)] for name, values, ends in parts
    ]
    if len(parts) <= 5:
        grid = [list(column) for column in zip(*grid, strict=True)]
    table = Table(box=None, pad_edge=False)
    for title in grid[0]:
        table.add_column(printable(title), overflow="fold")
    for row in grid[1:]:
        table.add_row(*map(printable, row))
    if more := len(found["clients"]) - len(sites):
        table.add_row(f"and {more:,} more")
    return table


def _cell(value: Any, ends: list[Any]) -> str:
    if not is_number(value):
        return "-"
    has_margin = all(map(is_number, ends))
    margin = float(f"{(ends[1] - ends[0]) / 2:.2g}") if has_margin else 0
    return shown(value, 3 if abs(value) < 10 else 4) + (f" ±{margin:g}" if has_margin else "")
