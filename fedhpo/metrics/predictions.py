"""What a cohort predicts for the rows of a split, in the forms that metrics read."""

from functools import cached_property
from typing import Literal

import numpy as np

# What a classifier's outputs are. Several log-probabilities are logits as well. With "ranks",
# a row has two: the predicted class, and the number of classes that are ahead of its own.
Reading = Literal["logits", "negated logits", "probabilities", "log-probabilities", "ranks"]


def _as_logits(outputs: np.ndarray, reading: Reading) -> np.ndarray:
    if reading == "negated logits":
        return -outputs
    wide, tiny = outputs.astype(np.float64), np.finfo(np.float64).tiny
    chances = wide if reading == "probabilities" else np.exp(np.minimum(wide, 0))
    logs = np.log(np.maximum(chances, tiny))
    return logs - np.log(np.maximum(1 - chances, tiny)) if outputs.shape[2] == 1 else logs


class Predictions:
    """Each form is worked out when first asked for, and shared by all metrics."""

    def __init__(
        self,
        outputs: np.ndarray,
        losses: np.ndarray,
        y: np.ndarray,
        offsets: np.ndarray,
        reading: Reading = "logits",
    ) -> None:
        self.classification = y.dtype.kind != "f"
        self.ahead = outputs[..., 1] if reading == "ranks" else None  # [trials, rows]
        if reading == "ranks":
            self.labels = np.nan_to_num(outputs[..., 0]).astype(np.int64)
        elif reading != "logits":
            if outputs.shape[2] == 1 and reading != "negated logits":
                self.scores = outputs.astype(np.float32)  # their order holds beyond 0 and 1 too
            outputs = _as_logits(outputs, reading)
        if self.classification and outputs.shape[2] == 1:
            # A binary logit z has the probabilities of the two logits (0, z).
            outputs = np.stack([np.zeros_like(outputs[..., 0]), outputs[..., 0]], 1).swapaxes(1, 2)
        self.outputs = outputs  # [trials, rows, outputs]
        self.losses = losses  # [trials, rows]
        self.y = y  # classes [rows], or targets [rows, outputs]
        self.offsets = offsets  # [clients + 1]
        self.sizes = np.diff(offsets)  # [clients]
        self.by_label: list[Predictions] = []  # of a multi-label task: each as two classes
        self.is_one_of_several = False

    @classmethod
    def of_several_labels(
        cls,
        outputs: np.ndarray,
        losses: np.ndarray,
        y: np.ndarray,
        offsets: np.ndarray,
        reading: Reading,
    ) -> "Predictions":
        """From an output and a 0 or 1 in `y` for each label."""
        made = cls(outputs, losses, y, offsets)
        for label, column in enumerate(y.T.astype(np.int64)):
            own = cls(outputs[..., label : label + 1], losses, column, offsets, reading)
            own.is_one_of_several = True
            made.by_label.append(own)
        return made

    @classmethod
    def of_client(
        cls, y_true: np.ndarray, y_pred: np.ndarray, y_prob: np.ndarray, classification: bool
    ) -> "Predictions":
        """One trial and one client, from the arguments of a metric's function."""
        rows = len(y_true)
        offsets = np.array([0, rows])
        if not classification:
            targets = np.asarray(y_true, np.float64).reshape(rows, -1)
            outputs = np.asarray(y_pred, np.float64).reshape(1, rows, -1)
            return cls(outputs, np.square(outputs - targets).mean(2), targets, offsets)
        y = np.asarray(y_true, np.int64).reshape(rows)
        if y_prob is None:
            labels = np.asarray(y_pred, np.int64).reshape(rows, 1)
            y_prob = labels == np.arange(max(labels.max(), y.max(), 1) + 1)
        prob = np.asarray(y_prob, np.float64).reshape(rows, -1)
        if prob.shape[1] == 1:
            prob = np.hstack([1 - prob, prob])
        unseen = max(int(y.max()) + 1 - prob.shape[1], 0)
        prob = np.pad(prob, ((0, 0), (0, unseen)))
        logs = np.log(np.maximum(prob, np.finfo(np.float64).tiny))
        made = cls(logs[None], -logs[None, np.arange(rows), y], y, offsets)
        if y_pred is not None:
            made.labels = np.asarray(y_pred, np.int64).reshape(1, rows)
        # Ranks keep apart the probabilities that float32 would make equal.
        ranks = np.unique(prob, return_inverse=True)[1].reshape(1, rows, -1)
        made.scores = (ranks[..., 1:] if prob.shape[1] == 2 else ranks).astype(np.float32)
        return made

    def sum(self, values: np.ndarray) -> np.ndarray:
        """[..., rows] to float64 [..., clients]; NaN for a client without rows."""
        filled = self.sizes > 0
        sums = np.full((*values.shape[:-1], len(filled)), np.nan)
        sums[..., filled] = np.add.reduceat(values, self.offsets[:-1][filled], -1, np.float64)
        return sums

    @cached_property
    def owners(self) -> np.ndarray:
        """The client of each row: [rows]."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def labels(self) -> np.ndarray:
        """The predicted class, the first among equals: [trials, rows]."""
        outputs = self.outputs
        classes = outputs.shape[2]
        if outputs.strides[2] <= outputs.strides[1] or classes > 255:
            return outputs.argmax(2)
        # argmax would copy the classes to the innermost axis; max runs along the rows in place.
        is_top = outputs == outputs.max(2, keepdims=True)
        countdown = np.arange(classes - 1, -1, -1, dtype=np.uint8)
        return classes - 1 - (is_top.view(np.uint8) * countdown).max(2)

    @cached_property
    def correct(self) -> np.ndarray:
        """The number of rows predicted right: [trials, clients]."""
        return self.sum(np.all([p.labels == p.y for p in self.by_label or [self]], 0))

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """float64 [trials, rows, classes]."""
        shifted = self.outputs.astype(np.float64)
        shifted -= shifted.max(2, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(2, keepdims=True))

    @cached_property
    def scores(self) -> np.ndarray:
        """float32 [trials, rows, classes] in the order of the probabilities, without saturating.

        Of two classes, only the second is scored.
        """
        if self.outputs.shape[2] == 2:
            return (self.outputs[..., 1:] - self.outputs[..., :1]).astype(np.float32, copy=False)
        return self.log_probabilities.astype(np.float32)

    @cached_property
    def errors(self) -> np.ndarray:
        """Output less target: float64 [trials, rows, outputs]."""
        return np.subtract(self.outputs, self.y.reshape(len(self.y), -1), dtype=np.float64)
