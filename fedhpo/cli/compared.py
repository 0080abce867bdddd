"""The `compare` command, and a comparison's summary."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from rich.table import Table

from fedhpo.analysis.compared import tables
from fedhpo.analysis.compared.index import OUTPUTS
from fedhpo.analysis.compared.results import Comparison
from fedhpo.cli import collector
from fedhpo.cli.summary import near
from fedhpo.cli.terminal import console, print_json, printable
from fedhpo.config import CN
from fedhpo.metrics.costs import COSTS, PARAMETERS
from fedhpo.store.folder import Start

if TYPE_CHECKING:
    from fedhpo.api.search import Search
    from fedhpo.study.progress import Progress

_TITLE_WIDTH, _LABEL_WIDTH = 24, 60  # characters


def run_comparison(cfg: CN, start: Start, as_json: bool) -> Comparison:
    """Carry the comparison out, and print its table."""
    from fedhpo.api.compare import plan_comparison
    from fedhpo.cli.progress import search_display

    labels = list(cfg.compare.methods)

    def watch(label: str, search: "Search") -> "AbstractContextManager[Progress]":
        collector.started()
        place = f"{labels.index(label) + 1}/{len(labels)}"
        return search_display(search, f"{place} {printable(label)[:_TITLE_WIDTH]}: ")

    comparison = plan_comparison(cfg).run(start, watch)
    print_comparison(comparison, as_json)
    return comparison


def print_comparison(comparison: Comparison, as_json: bool) -> None:
    """The main score, the costs, the params, and what a reader must know of them."""
    if as_json:
        print_json(comparison.summary())
        return
    out, rows = console(), comparison.rows
    counts = [f"{len(rows)} method{'s' * (len(rows) > 1)}"]
    counts.append(f"{sum(row.spent.trials for row in rows):,} trials")
    counts.append(f"{sum(row.spent.rounds for row in rows):,} {tables.unit(comparison)}s")
    out.print(f"comparison {comparison.status}: {', '.join(counts)}", style="bold")
    if comparison.baseline:
        out.print(printable(tables.how_to_read(comparison)), soft_wrap=True)
    name, title = next(iter(tables.metrics(comparison).items()), ("", "score"))
    out.print("", _table(tables.score_grid(comparison, name, title)), sep="\n")
    # The model's size is the report's, unless the methods differ in it.
    sizes = {row.costs.get(PARAMETERS) for row in comparison.scored}
    costs = tables.cost_grid(
        comparison, tuple(c for c in COSTS if c != PARAMETERS or len(sizes) > 1)
    )
    if costs[0][1:]:
        out.print("", _table([row for row in costs if any(row[1:])]), sep="\n")
    out.print("", _table(tables.tuning_grid(comparison), ends_in_text=True), "", sep="\n")
    files = [name for name in OUTPUTS if (comparison.path / name).exists()]
    listed = ", ".join([*files, "a subfolder for each method"])
    lines = [*tables.cautions(comparison), ("Folder", f"{near(comparison.path)}: {listed}")]
    if comparison.status == "interrupted":
        lines.append(("Resume", "run the same command again"))
    for label, text in lines:
        out.print(printable(f"{label:<8} {text}"), soft_wrap=True)


def _table(grid: tables.Grid, ends_in_text: bool = False) -> Table:
    table, (first, *titles) = Table(box=None, pad_edge=False), grid[0]
    table.add_column(first, overflow="fold", max_width=_LABEL_WIDTH)
    for title in titles:
        is_text = title == titles[-1] and ends_in_text
        table.add_column(printable(title), justify="left" if is_text else "right", overflow="fold")
    for row in grid[1:]:
        table.add_row(*map(printable, row))
    return table
