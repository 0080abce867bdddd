"""Columns that a model should not take as they are: identifiers, copies of the label, tails."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from fedhpo.data.labels import Labels
from fedhpo.data.tables.encoding import Column

_LEAST_IDENTIFIERS = 50
_LEAST_ROWS = 20
_JUDGED_ROWS = 5000
_JUDGED_TEXTS, _LEAST_WORDS = 500, 4
# Names have capitals and codes have digits. In scripts without spaces, two characters count.
_SPOKEN_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|(?<!\S)[^\W\dA-Z_]+(?![\w@/])")
_MEASURE = re.compile(r"[-+]?[0-9][0-9.,]*\s?((?:[^\W\d_]|°)[^\s\d]{0,9}[23]?)")
_MOST_LEVELS = 10  # up to here, '5 mg' and '10 mg' serve as categories
_SKEW = 3
_LONGEST_CYCLE = 60  # hours, weeks and minutes count up too
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|number)\.?$|^id[\W_])|[a-z]I[dD]$")
_THING_NAME = re.compile(
    r"(?i:(^|[\W_])id$|^id[\W_]|^(mrn|(patient|subject|person|participant|customer|member|household)"
    r"[\W_]?(id|no|nr|number|code|key)?)\.?$)|[a-z]I[dD]$"
)


def has_id_name(name: str) -> bool:
    """Whether a column of that name tells which patient, customer or the like a row is of."""
    return _THING_NAME.search(name) is not None


def names_recurring_things(column: Column) -> bool:
    """Whether it is such a column, with too many values for a category, of which some recur."""
    if not has_id_name(column.name):
        return False
    known = column.values[~column.missing]
    return max(_LEAST_ROWS, len(known) / 100) <= len(np.unique(known)) < len(known)


def is_tick_box(column: Column) -> bool:
    """Whether it has blanks and just one other value."""
    missing = column.missing
    return bool(missing.any() and not missing.all() and np.ptp(column.values[~missing]) == 0)


def has_long_tail(column: Column) -> bool:
    """Whether a few large numbers would squeeze all others together once it is standardised."""
    known = column.values[~column.missing].astype(np.float64)
    if column.categories is not None or len(np.unique(known)) < _LEAST_ROWS or known.min() < 0:
        return False
    return bool(np.mean(((known - known.mean()) / known.std()) ** 3) > _SKEW)


def is_unique_text(column: Column) -> bool:
    """Whether most rows have a text of their own, which one-hot encoding cannot use."""
    return len(column.categories or ()) > max(_LEAST_IDENTIFIERS, len(column.values) // 2)


def unit_of(column: Column) -> str:
    """The unit of a column whose texts are mostly like '80 kg'; empty for any other."""
    texts = (column.categories or ())[:_JUDGED_ROWS]
    units = Counter(found[1] for text in texts if (found := _MEASURE.fullmatch(text)))
    if len(texts) <= _MOST_LEVELS or units.total() < 0.9 * len(texts) or len(units) > 3:
        return ""
    return units.most_common(1)[0][0]


def is_free_text(column: Column) -> bool:
    """Whether it holds many different sentences, rather than names, addresses or codes."""
    texts = column.categories or ()
    if len(texts) < max(_LEAST_ROWS, (~column.missing).sum() / 4):
        return False
    judged = texts[:: len(texts) // _JUDGED_TEXTS + 1]
    return bool(np.mean([len(_SPOKEN_WORD.findall(text)) for text in judged]) >= _LEAST_WORDS)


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
    is_cycle = distinct <= min(_LONGEST_CYCLE, len(values) / 2) and not _ID_NAME.search(column.name)
    if (
        not is_cycle
        and distinct >= _LEAST_ROWS / 2
        and max((steps == 1).mean(), (steps == -1).mean()) > 0.9
    ):
        return True
    if _ID_NAME.search(column.name):
        return distinct > 0.9 * len(values)
    span = float(column.values.max()) - float(column.values.min())
    return distinct == len(values) and span == len(column.values) - 1


def leaks_label(column: Column, labels: Labels) -> bool:
    """Whether the column alone gives every label, judged on rows from all over the table."""
    if labels.y.shape[1:] > (1,):
        return any(leaks_label(column, replace(labels, y=y)) for y in labels.y.T)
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
