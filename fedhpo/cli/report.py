"""The `report` command."""

import os
from pathlib import Path

from fedhpo.analysis.compared import index
from fedhpo.analysis.compared.report import report_of
from fedhpo.analysis.compared.results import Comparison
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.comparison import mismatches
from fedhpo.analysis.report.page import render
from fedhpo.cli.output_file import write_output
from fedhpo.cli.terminal import printable
from fedhpo.config.paths import require_path
from fedhpo.errors import InputError, logger
from fedhpo.store import layout

COMPARISON = "comparison.html"


def write_report(folders: list[str], output: str | None) -> None:
    """Write the page, and print its path."""
    require_path(output or "")
    if len(folders) == 1 and (compared := index.comparison_at(folders[0])):
        beside, page = compared, report_of(Comparison.open(compared))
    else:
        experiments = [experiment for folder in folders for experiment in _searches_in(folder)]
        for sentence in mismatches(experiments):
            logger.warning("%s", sentence)
        beside, page = experiments[0].path if len(folders) == 1 else Path(), render(experiments)
    path = Path(os.path.expanduser(output)) if output else beside
    if path.is_dir():
        path /= layout.REPORT if len(folders) == 1 else COMPARISON
    if path.name in {*layout.RUN_FILES, index.INDEX, *index.OUTPUTS} - {layout.REPORT}:
        raise InputError(f"{path}: that name belongs to an experiment's own file. Choose another.")
    write_output(path, page)
    print(printable(path))


def _searches_in(folder: str) -> list[Experiment]:
    """Beside other folders, a comparison stands for its methods' searches."""
    if not (compared := index.comparison_at(folder)):
        return [Experiment.open(folder)]
    if not (found := [row.experiment for row in Comparison.open(compared).rows if row.experiment]):
        raise InputError(f"{compared}: no method of this comparison has begun.")
    return found
