"""Telling labels for each token from several targets for a row, and checking them."""

from collections.abc import Mapping

import numpy as np

from fedhpo import limits
from fedhpo.data.arrays import Place
from fedhpo.data.labels import Labels
from fedhpo.data.settings import DataSettings
from fedhpo.errors import DataError, logger
from fedhpo.metrics.targets import Targets
from fedhpo.metrics.tokens import IGNORED

Inputs = np.ndarray | Mapping[str, np.ndarray]


def token_labels(
    y: np.ndarray, x: Inputs, source: str, place: Place, settings: DataSettings
) -> Labels | None:
    """`y` as a class for each token of the inputs `x`; None if it is something else."""
    if not (why := _evidence(y, x, settings)):
        return None
    if (wrong := (y < 0) & (y != IGNORED)).any():
        row, position = np.argwhere(wrong)[0].tolist()
        raise DataError(
            f"{place(row)}: the label at position {position} is {y[row, position]}. Give each "
            f"token a class from 0 up, or {IGNORED} to leave it out."
        )
    y = y.astype(np.int64)
    if not (labelled := y != IGNORED).any():
        raise DataError(f"{source}: every label is {IGNORED}, so there is nothing to learn.")
    count = max(int(y.max()) + 1, 2)
    limits.VOCABULARY.require(count, source, DataError)
    tokens = x.get("input_ids") if isinstance(x, Mapping) else x
    if tokens is not None and tokens.shape == y.shape and (tokens == y)[labelled].all():
        logger.warning(
            "%s: every label is the token at its own position. To predict the next token, shift "
            "the labels left by one: fedhpo does not.",
            source,
        )
    understood = f"labels: a class for each token, {labelled.sum():,} of {y.size:,} ({why})"
    classes = tuple(map(str, range(count)))
    return Labels(y, classes, understood, targets=Targets(positions=y.shape[1]))


def _evidence(y: np.ndarray, x: Inputs, settings: DataSettings) -> str:
    """Why the labels are per token. Without such a reason, whole numbers are several targets."""
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "iu":
        return ""
    is_mapping = isinstance(x, Mapping)
    sequences = [
        array
        for array in (x.values() if isinstance(x, Mapping) else [x])
        if array.shape[1:2] == y.shape[1:] and (array.ndim > 2 or array.dtype.kind in "iu")
    ]
    wanted, why = settings.wants_classes()
    criterion = settings.criterion.lower()
    if wanted is False or criterion in ("bcewithlogitsloss", "bceloss"):
        return ""
    if criterion and wanted is None and not is_mapping:  # the user's own, which gets whole rows
        return ""
    if (is_mapping or sequences) and (y == IGNORED).any() and not (y < IGNORED).any():
        return f"the others are {IGNORED}"
    if not sequences:
        return ""
    if criterion in ("crossentropyloss", "nllloss") or (wanted and y.max() > 1):
        return f"as {why} asks"
    return "they have the inputs' length" if is_mapping else ""
