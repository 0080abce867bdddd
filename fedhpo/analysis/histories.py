"""A trial's results as flat rows, which are the same whichever file they are read from."""

import csv
import math
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from fedhpo.analysis.experiment import Experiment
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import PROGRESS, Row
from fedhpo.trials.group import TrialState

FILETYPES = ("csv", "json")
_WORDS = {"True": True, "False": False} | dict.fromkeys(("", "nan", "inf", "-inf"))


def with_nan(row: Row) -> Row:
    """A copy of a stored result, with NaN in place of null."""
    return {name: _with_nan(value) for name, value in row.items()}


def _with_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return with_nan(value)
    if isinstance(value, list):
        return [_with_nan(item) for item in value]
    return math.nan if value is None else value


def read_history(experiment: Experiment, trial: TrialState, filetype: str) -> list[Row]:
    """The results that the journal counted when the experiment was opened."""
    if not trial.curve:
        return []
    experiment.locate()  # a run that has overwritten this one has the same trial ids
    rows = None
    if filetype == "csv":
        rows = _from_csv(experiment.root / trial.trial_id / PROGRESS, trial)
    if rows is None:
        rows = [flattened(row) for row in experiment.history(trial)]
    return [with_nan(row) | {"trial_id": trial.trial_id} for row in rows]


def _from_csv(path: Path, trial: TrialState) -> list[Row] | None:
    """The rows of `progress.csv`, or None where it cannot say for sure what was reported.

    CSV has no types: 3 and '3' read the same. A column has the type of the journal's last result.
    """
    last = flattened(trial.last_result)
    try:
        with path.open(newline="", encoding="utf-8") as file:
            names, *lines = islice(csv.reader(file), len(trial.curve) + 1)
        if len(lines) < len(trial.curve):
            return None
        return [
            {name: _cell(text, last[name]) for name, text in zip(names, line, strict=True)}
            for line in lines
        ]
    except (OSError, csv.Error, KeyError, ValueError):
        return None


def _cell(text: str, last: Any) -> Any:
    try:
        value = _WORDS[text] if text in _WORDS else orjson.loads(text)
    except orjson.JSONDecodeError:
        value = text
    if isinstance(last, str):
        if value == text and not text.startswith(("'", "(", "[")):
            return text
    elif value is None or (isinstance(last, int | float) and isinstance(value, int | float)):
        return value
    raise ValueError(text)
