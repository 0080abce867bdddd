"""The table of metrics, built-in and registered alike."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fedhpo.errors import ConfigError, did_you_mean, logger
from fedhpo.metrics import built_in, ranking
from fedhpo.metrics.built_in import BuiltIn
from fedhpo.registry import same_definition

Metric = tuple[Callable[..., float], bool]  # the function, and whether larger is better


def _hits(k: int) -> Metric:
    return BuiltIn(partial(built_in.hits, k=k), True), True


SUPPORT_METRICS: dict[str, Metric] = {
    "loss": (BuiltIn(built_in.loss, None), False),
    "avg_loss": (BuiltIn(built_in.avg_loss, None), False),
    "total": (BuiltIn(built_in.total, None), False),
    "correct": (BuiltIn(built_in.correct, True), True),
    "acc": (BuiltIn(built_in.acc, True), True),
    "f1": (BuiltIn(built_in.f1, True), True),
    "ap": (BuiltIn(ranking.ap, True), True),
    "roc_auc": (BuiltIn(ranking.roc_auc, True), True),
    "rmse": (BuiltIn(built_in.rmse, False), False),
    "mse": (BuiltIn(built_in.mse, False), False),
    "mae": (BuiltIn(built_in.mae, False), False),
    **{f"hits@{k}": _hits(k) for k in (1, 5, 10)},
}
# A plugin that is older than these may have one of their names, and takes it over.
_LATER: dict[str, Metric] = {
    "recall": (BuiltIn(built_in.recall, True), True),
    "precision": (BuiltIn(built_in.precision, True), True),
    "balanced_acc": (BuiltIn(built_in.balanced_acc, True), True),
    "r2": (BuiltIn(built_in.r2, False), True),
}
SUPPORT_METRICS |= _LATER


def register_metric(
    name: str,
    fn: Callable[..., float] | None = None,
    *,
    larger_better: bool,
    override: bool = False,
) -> Any:
    """Register a metric; without `fn`, return a decorator that does.

    Args:
        name: Its name in `eval.metrics`, and in `hpo.metric` after a split such as `val_`.
        fn: `fn(y_true, y_pred, y_prob)`, which sees one client's NumPy arrays and returns a float,
            or NaN where the metric is undefined. With classes, `y_true` and `y_pred` are class
            indices and `y_prob` is (rows, classes). In regression, `y_pred` and `y_prob` are both
            the model's outputs, shaped like `y_true`: (rows,) for one target. With several
            yes-or-no labels, all three are (rows, labels).
        larger_better: Whether a larger value is the better one.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Returns:
        `fn`, or the decorator.

    Examples:
        >>> @fedhpo.register_metric("confidence", larger_better=True)
        ... def confidence(y_true, y_pred, y_prob):
        ...     return float(y_prob.max(1).mean())
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 2}
        >>> scores = fedhpo.train(cfg | {"eval.metrics": ["confidence"]})
        >>> 1 / 3 < scores["client_summarized_weighted_avg.val_confidence"] < 1
        True
    """
    if not isinstance(name, str) or not name:
        raise ConfigError(f"A metric is registered under a name, not under {name!r}.")
    if larger_better not in (True, False):
        raise ConfigError(
            f"larger_better of the metric '{name}' must be True or False, not {larger_better!r}."
        )
    if fn is None:
        return partial(register_metric, name, larger_better=larger_better, override=override)
    if not callable(fn):
        raise ConfigError(f"The metric '{name}' must be callable, and {fn!r} is not.")
    taken = find_metric(name)
    if taken and taken is _LATER.get(name):
        logger.info("A plugin's metric '%s' takes the place of the built-in one.", name)
    elif taken and not override and not same_definition(taken[0], fn):
        raise ConfigError(
            f"The metric '{name}' is already registered. "
            "Choose another name, or pass override=True."
        )
    SUPPORT_METRICS[name] = (fn, bool(larger_better))
    return fn


def find_metric(name: str) -> Metric | None:
    """The metric of this name, if there is one."""
    if name in SUPPORT_METRICS:
        return SUPPORT_METRICS[name]
    match = re.fullmatch(r"hits@([1-9][0-9]{0,8})", name)
    return _hits(int(match[1])) if match else None


def lookup_metric(name: str) -> Metric:
    """The metric of this name; an unknown name is an error that lists the known ones."""
    metric = find_metric(name)
    if metric is None:
        raise ConfigError(
            f"unknown metric '{name}'.{did_you_mean(name.lower(), SUPPORT_METRICS)} "
            f"Known: {', '.join(sorted(SUPPORT_METRICS))}, and hits@k for any other whole k."
        )
    return metric


def is_built_in(name: str) -> bool:
    """Whether the metric is computed for all trials and clients at once, unlike a plugin's."""
    return isinstance(lookup_metric(name)[0], BuiltIn)


def needs_classes(name: str) -> bool | None:
    """True for a metric of classes, False for one of regression, None if it does not tell."""
    fn, _ = lookup_metric(name)
    return fn.classification if isinstance(fn, BuiltIn) else None


def takes(fn: Callable[..., Any], count: int) -> bool:
    """Whether a plugin's function can be called with so many arguments, as far as it tells."""
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):  # as for some that are written in C
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def check_metrics(names: Iterable[str], classification: bool, several: bool = False) -> None:
    """Refuse metrics that are unknown, or that do not fit the kind of labels."""
    for name in names:
        if not takes(lookup_metric(name)[0], 3):
            raise ConfigError(
                f"The function of the metric '{name}' must take (y_true, y_pred, y_prob)."
            )
        if several and name.startswith("hits@") and needs_classes(name):
            raise ConfigError(
                f"The metric '{name}' needs one class for a row, but there are several labels. "
                "Use acc, f1, ap or roc_auc instead."
            )
        if needs_classes(name) in (None, classification):
            continue
        wanted, found, others = (
            ("regression", "classes", "acc, f1, roc_auc")
            if classification
            else ("classes", "regression targets", "rmse, mae, r2")
        )
        raise ConfigError(
            f"The metric '{name}' is for {wanted}, but the labels are {found}. "
            f"In hpo.metric and eval.metrics, use {others} or avg_loss instead."
        )
