"""Columns that a model should not learn from: identifiers, and copies of the label."""

import re

import numpy as np

from fedhpo.data.labels import Labels
from fedhpo.data.tables.encoding import Column

_LEAST_IDENTIFIERS = 50
_LEAST_ROWS = 20
_JUDGED_ROWS = 5000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|number)\.?$|^id[\W_])|[a-z]I[dD]$")


def is_unique_text(column: Column) -> bool:
    """Whether most rows have a text of their own, which one-hot encoding cannot use."""
    return len(column.categories or ()) > max(_LEAST_IDENTIFIERS, len(column.values) // 2)


def looks_like_id(column: Column) -> bool:
    """Whether the column counts the rows, or has a value for each and an identifier's name."""
    values = column.values[:_JUDGED_ROWS]
    if is_unique_text(column):
        return True
    if len(values) < _LEAST_ROWS or (values % 1 != 0).any():
        return False
    distinct = len(np.unique(values))
    if column.categories is not None:
        return distinct == len(values)
    steps = np.diff(values.astype(np.float64))
    if distinct >= _LEAST_ROWS / 2 and max((steps == 1).mean(), (steps == -1).mean()) > 0.9:
        return True
    if _ID_NAME.search(column.name):
        return distinct > 0.9 * len(values)
    span = float(column.values.max()) - float(column.values.min())
    return distinct == len(values) and span == len(column.values) - 1


def leaks_label(column: Column, labels: Labels) -> bool:
    """Whether the column alone gives every label, judged on rows from all over the table."""
    count = len(column.values)
    rows = np.linspace(0, count - 1, min(count, _JUDGED_ROWS)).astype(np.int64)
    sample = Column(column.name, column.values[rows], column.categories)
    known = ~sample.missing
    values, y = sample.values[known].astype(np.float64), labels.y[rows][known].reshape(-1)
    if len(y) < _LEAST_ROWS or len(y) - np.unique(y, return_counts=True)[1].max() < 5:
        return False
    order = np.argsort(values, kind="stable")
    new_value, new_label = np.diff(values[order]) != 0, np.diff(y[order]) != 0
    if not (new_label & ~new_value).any():
        # Values that never recur give the label only if a few thresholds part the classes.
        if 5 * (new_value.sum() + 1) <= len(y):
            return True
        if labels.classes and column.categories is None:
            return bool(new_label.sum() < len(np.unique(y)) <= len(y) / 5)
    if labels.classes or column.categories is not None or not new_value.any():
        return False
    return bool(abs(np.corrcoef(values, y)[0, 1]) > 0.9999)
