"""Numbers and names as people read them, alike in the terminal and the report."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from fedhpo.metrics.names import GLOBAL, UNSEEN

_MAIN = "client_summarized_weighted_avg."
_COUNTS = ("total", "correct")
_MEANINGS = {
    "acc": "The share of rows that are predicted right.",
    "balanced_acc": "The share of rows that are predicted right, with every class counting alike.",
    "roc_auc": "How well rows are ranked by their class: 0.5 is guessing, and 1 is perfect.",
    "recall": "The share of a class's rows that are found; of two classes, the second's.",
    "precision": "The share of right ones among the rows given a class; of two, the second.",
    "f1": "Recall and precision in one: 1 is perfect.",
    "rmse": "The typical error, in the label's unit, with large ones counting more.",
    "mae": "The mean error, in the label's unit.",
    "r2": "The share of the label's variation that is explained: 0 is none, and 1 is all.",
    "avg_loss": "The error that training lowers: smaller is better.",
}
# Controls, Unicode's line breaks, marks that reverse the text after them, and bytes of a path
# that is not UTF-8.
STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FOLDERS = re.compile(r"(?<![\w.:/<])(?:/|[A-Za-z]:\\)(?:[^\s/\\'\"<>]+[/\\])+")


def without_folders(message: str) -> str:
    """For a file that is passed on, and should not tell where its author keeps files."""
    return _FOLDERS.sub("…/", message)


def printable(value: Any) -> str:
    """`value` as one line of text, in which no character can steer the display."""

    def escaped(found: re.Match[str]) -> str:
        code = ord(found[0])
        return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"

    return STEERING.sub(escaped, str(value))


def is_number(value: Any) -> bool:
    """Whether a value lies on an axis: finite, and not a flag."""
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def shown(value: Any, digits: int = 4) -> str:
    """A value with few digits; a missing number is 'nan'."""
    if value is None:
        return "nan"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def written(param: Any, digits: int = 4) -> str:
    """A param with few digits. Here None is a value, and not a missing number."""
    return "None" if param is None else shown(param, digits)


def counted(count: int, noun: str) -> str:
    """'1 trial', '1,200 trials'."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def with_spread(mean: float | None, std: float | None, count: int) -> str:
    """'mean ± deviation', or only the mean where a single repeat says nothing about the spread."""
    if count < 2 or std is None or not math.isfinite(std):
        return shown(mean)
    return f"{shown(mean)} ± {shown(std, digits=2)}"


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Each dotted key's last part, or the whole key where two would be the same."""
    last = {key: key.rpartition(".")[2] for key in keys}
    counts = Counter(last.values())
    return {key: part if counts[part] == 1 else key for key, part in last.items()}


def meaning_of(metric: str, larger_better: bool) -> str:
    """What a bare metric tells a reader who does not know it."""
    return _MEANINGS.get(metric, f"{'Larger' if larger_better else 'Smaller'} is better.")


def are_pooled(names: Iterable[str]) -> bool:
    """Whether `headline_scores` are those of all clients' rows together."""
    return any(name.startswith(f"{GLOBAL}.") for name in names)


def headline_scores(names: Iterable[str]) -> dict[str, str]:
    """The few metrics worth a first look, by full name, with their short names.

    These are the scores of all rows pooled, if there are any, or else the row-weighted means. Left
    out are the counts and `loss`, which is a sum over rows.
    """
    names = list(names)
    main, word = (f"{GLOBAL}.", "pooled ") if are_pooled(names) else (_MAIN, "")
    short = {name: word + name.removeprefix(main) for name in names if name.startswith(main)}
    if not short:  # a user's own training code
        return {name: name for name in names}
    short |= {n: f"unseen {n.partition('.')[2]}" for n in names if n.startswith(f"{UNSEEN}.")}
    return {
        name: text
        for name, text in short.items()
        if text.partition("_")[2] not in (*_COUNTS, "loss")
    }
