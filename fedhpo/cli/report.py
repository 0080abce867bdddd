"""The `report` command."""

import os
from pathlib import Path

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
    experiments = [Experiment.open(folder) for folder in folders]
    for sentence in mismatches(experiments):
        logger.warning("%s", sentence)
    name = layout.REPORT if len(experiments) == 1 else COMPARISON
    beside = experiments[0].path if len(experiments) == 1 else Path()
    path = Path(os.path.expanduser(output)) if output else beside
    if path.is_dir():
        path /= name
    if path.name in set(layout.RUN_FILES) - {layout.REPORT}:
        raise InputError(f"{path}: that name belongs to an experiment's own file. Choose another.")
    write_output(path, render(experiments))
    print(printable(path))
