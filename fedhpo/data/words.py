"""Texts as hashed word counts, for models without a tokenizer."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data.source import Source

if TYPE_CHECKING:
    from torch import Tensor

# Part of a model file's format. In scripts without spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
_WORD = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")


def word_counts(texts: Sequence[str], width: int, limit: int) -> Any:
    """The counts of each text's first `limit` words and marks, or of all: sparse [rows, width]."""
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(width, input_type="string", dtype=np.float32, alternate_sign=False)
    return hasher.transform(_WORD.findall(text.lower())[: limit or None] for text in texts)


class SparseRows(Source):
    """Rows that are mostly zeros, and are written out only for a batch."""

    kind = "word counts of many rows"

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.input_shape = matrix, matrix.shape[1:]

    def inputs(self, handles: Tensor, training: bool) -> Tensor:
        import torch

        return torch.from_numpy(self.matrix[handles.numpy(force=True)].toarray()).to(handles.device)

    def fingerprint(self) -> bytes:
        digest = hashlib.sha256(repr(self.input_shape).encode())
        for array in (self.matrix.indptr, self.matrix.indices, self.matrix.data):
            digest.update(array.astype(np.float64).data)
        return digest.digest()
