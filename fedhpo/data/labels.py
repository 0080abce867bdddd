"""Whether labels are classes or regression targets, and their encoding as either."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedhpo import limits
from fedhpo.data.arrays import Place, finite_floats, sorted_codes
from fedhpo.data.settings import DataSettings
from fedhpo.errors import DataError, logger
from fedhpo.metrics.registry import needs_classes
from fedhpo.metrics.targets import AS_GIVEN, Targets

MOST_GUESSED_CLASSES = 20
_MOST_CLASSES_BY_METRIC = 100
_LARGEST_SPARSE_INDEX = 255
_SMALL_LABEL, _LARGE_LABEL = 0.03, 50
_OVERRULE = "set criterion.type to {} if that is wrong"


@dataclass(frozen=True, eq=False)
class Labels:
    """Every row's label."""

    y: np.ndarray  # classes: int64 [rows]; else float32 [rows, outputs]
    classes: tuple[str, ...] | None
    understood: str
    characters: str = ""  # of a text: the one that each class stands for
    targets: Targets = AS_GIVEN
    exact: np.ndarray | None = None  # regression targets as given, which float32 may round


def character_labels(y: np.ndarray, points: np.ndarray) -> Labels:
    """Labels that index these code points. The classes are quoted, so that a space shows."""
    characters = "".join(map(chr, points))
    classes = tuple(map(repr, characters))
    return Labels(y.astype(np.int64), classes, "labels: the next character", characters)


def array_labels(values: np.ndarray, source: str, place: Place, settings: DataSettings) -> Labels:
    """Labels from an array, whose type says what they are unless the config does."""
    integers = values.dtype.kind in "iub"

    def guess(distinct: np.ndarray) -> tuple[bool, str]:
        return integers, f"they are stored as {'integers' if integers else 'floats'}"

    labels = _encode(values, source, place, settings, guess)
    are_flags = labels.y.shape[1:] > (1,) and bool(np.isin(labels.y, (0, 1)).all())
    if are_flags and any(map(needs_classes, settings.metrics)):
        return _multi_label(labels.y, [("0", "1")] * labels.y.shape[1])
    if labels.classes is None or values.dtype.kind not in "iuf":
        return labels
    # The user's model and metrics may rely on the indices, so those of absent classes are kept.
    top = int(values.max())
    plausible = max(_LARGEST_SPARSE_INDEX, 10 * len(labels.classes), settings.out_channels - 1)
    binary = settings.criterion.lower() in ("bcewithlogitsloss", "bceloss")
    if values.min() < 0 or top > (1 if binary else plausible):
        return labels
    classes = tuple(map(str, range(max(top + 1, 2))))
    return Labels(values.reshape(-1).astype(np.int64), classes, labels.understood)


def column_labels(values: np.ndarray, source: str, place: Place, settings: DataSettings) -> Labels:
    """Labels from a table's column, where whole numbers may be either."""

    def guess(distinct: np.ndarray) -> tuple[bool, str]:
        few = len(distinct) <= max(2, min(MOST_GUESSED_CLASSES, len(values) // 2))
        hint = _OVERRULE.format("MSELoss" if few else "CrossEntropyLoss")
        return few, f"a guess from {len(distinct):,} distinct whole numbers; {hint}"

    labels = _encode(values, source, place, settings, guess)
    if labels.classes and len(labels.classes) == 1:
        raise DataError(
            f"{source}: every row has the label '{labels.classes[0]}', so there is nothing to "
            "learn. Check data.label_column."
        )
    return labels


def several_labels(
    columns: dict[str, np.ndarray], source: str, place: Place, settings: DataSettings
) -> Labels:
    """Labels from several columns: yes or no for each if all have two values, else numbers."""
    coded = {name: sorted_codes(values, place, "label") for name, values in columns.items()}
    wanted, why = settings.wants_classes()
    wider = [name for name, (texts, _) in coded.items() if len(texts) != 2]
    if not wider and wanted is not False:
        y = np.column_stack([codes for _, codes in coded.values()])
        return _multi_label(y, [texts for texts, _ in coded.values()])
    worded = [name for name, values in columns.items() if values.dtype.kind in "US"]
    if wanted or worded:
        name = (wider or worded)[0]
        problem = f"has {len(coded[name][0]):,} values" if wider else f"is text, against {why}"
        raise DataError(
            f"{source}, column '{name}' {problem}. Several label columns must all have two values, "
            "such as yes and no, or all be numbers for regression."
        )
    return _encode(np.column_stack([*columns.values()]), source, place, settings, _never_guessed)


def _never_guessed(distinct: np.ndarray) -> tuple[bool, str]:
    return False, "a row has several"


def _multi_label(y: np.ndarray, pairs: Sequence[tuple[str, ...]]) -> Labels:
    understood = "labels: several for a row, each of two values"
    return Labels(y.astype(np.float32), None, understood, targets=Targets(pairs=tuple(pairs)))


def scaled_labels(labels: Labels, train: np.ndarray, settings: DataSettings) -> Labels:
    """`labels` as `data.standardize_label` asks, by the statistics of the rows `train`."""
    if labels.classes or labels.targets.pairs:
        settings.without_effect(["standardize_label"], "the labels are classes")
        return labels
    y = (labels.y if labels.exact is None else labels.exact).astype(np.float64)
    mean, std = y[train].mean(0), y[train].std(0)
    if settings.standardize_label:
        scale = np.where(std > 0, std, 1.0)
        targets = replace(labels.targets, shift=tuple(mean.tolist()), scale=tuple(scale.tolist()))
        understood = f"{labels.understood}, standardised for training"
        return Labels(((y - mean) / scale).astype(np.float32), None, understood, targets=targets)
    is_far = (np.hypot(mean, std) > _LARGE_LABEL) | ((std > 0) & (std < _SMALL_LABEL))
    if is_far.any():
        logger.warning(
            "The label has the mean %.3g and the deviation %.3g. A model learns slowly or not at "
            "all on such a scale. Set data.standardize_label to true.",
            *(mean[is_far][0], std[is_far][0]),
        )
    return labels


def _encode(
    values: np.ndarray,
    source: str,
    place: Place,
    settings: DataSettings,
    guess: Callable[[np.ndarray], tuple[bool, str]],
) -> Labels:
    if values.ndim > 2 or values.dtype.kind not in "iubfUS" or values.size == 0:
        raise DataError(
            f"{source}: the labels are {values.dtype} of shape {values.shape}. "
            "Give each row one class, or a vector of regression targets."
        )
    values = values.reshape(len(values), -1)  # [rows, outputs]
    wanted, why = settings.wants_classes()
    if values.dtype.kind in "US":
        if values.shape[1] > 1 or (wanted is False and why.startswith("criterion")):
            problem = "several to a row" if values.shape[1] > 1 else f"{why} needs numbers"
            raise DataError(f"{source}: the labels are text, but {problem}. Give a row one class.")
        classes, y = sorted_codes(values[:, 0], place, "label")
        limits.CLASSES.require(len(classes), source, DataError)
        return Labels(y, classes, "labels: classes (they are text)")

    targets = finite_floats(values, place, "label")
    fractional = np.flatnonzero((values % 1 != 0).any(1))
    if values.shape[1] > 1 or len(fractional):
        if settings.criterion.lower() in ("crossentropyloss", "nllloss"):
            row = int(fractional[0]) if len(fractional) else 0
            raise DataError(
                f"{place(row)}: the label {values[row].squeeze()} is not one whole number, which "
                f"{why} needs. Give class indices, or use MSELoss."
            )
        why = "a row has several" if values.shape[1] > 1 else "they are not all whole numbers"
        return Labels(targets, None, f"labels: regression targets ({why})", exact=values)
    distinct, y = np.unique(values[:, 0], return_inverse=True)
    if wanted is None:
        wanted, why = guess(distinct)
    else:
        if wanted and not why.startswith("criterion") and not guess(distinct)[0]:
            _question_classes(source, len(distinct), why)
        why = f"as {why} asks"
    if not wanted:
        return Labels(targets, None, f"labels: regression targets ({why})", exact=values)
    limits.CLASSES.require(len(distinct), source, DataError)
    classes = tuple(str(int(value)) for value in distinct)
    return Labels(y.astype(np.int64), classes, f"labels: classes ({why})")


def _question_classes(source: str, count: int, metric: str) -> None:
    """A metric is weak evidence that numbers which look like measurements are classes."""
    message = (
        f"{source}: {metric} needs classes, but the label has {count:,} different values. For "
        "regression use a metric such as rmse; if they are classes, set criterion.type to "
        "CrossEntropyLoss."
    )
    if count > _MOST_CLASSES_BY_METRIC:
        raise DataError(message)
    if count > MOST_GUESSED_CLASSES:
        logger.warning("%s They are taken as classes.", message)
