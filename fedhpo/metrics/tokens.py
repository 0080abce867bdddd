"""Labels for each token: int64 [rows, positions], of which those that are `IGNORED` do not count.

Such a row stays one row until metrics read it. Its outputs are those of all its positions, one
after the other, and its loss is the sum over its labelled tokens.
"""

import numpy as np

IGNORED = -100


def are_per_token(y: np.ndarray) -> bool:
    """Whether a split's `y` is of that kind. Several targets for a row are floats."""
    return y.ndim == 2 and y.dtype.kind == "i"


def counted(y: np.ndarray) -> np.ndarray:
    """The labels that count: one for each row, or for each labelled token."""
    return y[y != IGNORED] if are_per_token(y) else y


def counted_offsets(y: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """`offsets` into the rows of `y`, as offsets into `counted(y)`."""
    if not are_per_token(y):
        return offsets
    return np.concatenate([[0], (y != IGNORED).sum(1).cumsum()])[offsets]


def by_token(
    outputs: np.ndarray, losses: np.ndarray, y: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The same with each labelled token as a row. A row's tokens share its loss evenly."""
    if not are_per_token(y) or not len(y):
        return outputs, losses, y, offsets
    labelled = y != IGNORED
    counts = labelled.sum(1)
    shares = (losses.astype(np.float64) / np.maximum(counts, 1)).repeat(counts, 1)
    outputs = outputs.reshape(len(outputs), *y.shape, -1)[:, labelled]
    return outputs, shares, y[labelled], counted_offsets(y, offsets)
