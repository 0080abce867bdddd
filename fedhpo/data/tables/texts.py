"""Columns of free text become a transformer's tokens, or else hashed word counts."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.partition import Partition
from fedhpo.data.readers import NewInputs
from fedhpo.data.settings import DataSettings
from fedhpo.data.source import handles_of
from fedhpo.data.tables.cells import folded
from fedhpo.data.tables.encoding import Column, Stored, encode
from fedhpo.data.tables.new_rows import NewRows, as_table
from fedhpo.data.tokens import length_limit, tokenize, vocabulary_digest
from fedhpo.data.words import SparseRows, word_counts
from fedhpo.errors import ConfigError

_DENSE_CELLS = 2**26  # 256 MB. Up to here word counts are one array, which every engine takes.


def encode_columns(
    columns: Sequence[Column], dealt: Partition, settings: DataSettings, understood: Sequence[str]
) -> FederatedData:
    """The data of columns of any type. A transformer takes only text, and one or two columns."""
    texts = [column for column in columns if column.is_text]
    others = [column for column in columns if not column.is_text]
    if settings.pretrained:
        settings.without_effect(["text_features"], "the transformer's tokenizer reads the text")
        return _tokenized(texts, dealt, settings, understood)
    if others:
        marks = settings.missing == "mark"
        data = encode(others, dealt, settings.standardize, understood, marks)
    else:
        data = dealt.fill(lambda rows: np.empty((len(rows), 0), np.float32), understood)
    if not texts:
        settings.without_effect(["max_length", "text_features"], "no column has the type text")
        return data
    return _with_words(data, texts, dealt, settings)


def _texts_of(column: Column, rows: np.ndarray) -> np.ndarray:
    """A missing cell is an empty text."""
    return np.array([*(column.categories or ()), ""], object)[column.values[rows]]


def _handles(data: FederatedData) -> dict[str, Any]:
    """The splits, for a source that holds their rows one split after the other."""
    ends = np.cumsum([len(split.y) for split in data.splits.values()])
    return {
        name: replace(split, x=handles_of(np.arange(end - len(split.y), end)))
        for (name, split), end in zip(data.splits.items(), ends, strict=True)
    }


def _tokenized(
    texts: Sequence[Column], dealt: Partition, settings: DataSettings, understood: Sequence[str]
) -> FederatedData:
    name, rows = settings.pretrained, np.concatenate(list(dealt.rows.values()))
    limit = length_limit(name, settings.max_length, is_pair=len(texts) > 1)
    tokens = tokenize(name, [_texts_of(column, rows).tolist() for column in texts], limit)
    lengths = tokens.lengths
    line = (
        f"free text, as the transformer's tokens: {' paired with '.join(c.name for c in texts)} "
        f"({lengths.mean():.0f} a row on average; {(lengths == limit).sum():,} rows reach "
        f"the limit of {limit:,})"
    )
    data = dealt.fill(handles_of, [*understood, line])
    tokenizer = {"name": name, "max_length": limit, "vocabulary": vocabulary_digest(name)}
    return replace(
        data,
        splits=_handles(data),
        source=tokens,
        columns=tuple({"name": column.name, "text": "tokens"} for column in texts),
        preparation={"reader": "text", "tokenizer": tokenizer},
    )


def _joined(others: np.ndarray, texts: Sequence[np.ndarray], stored: Sequence[Stored]) -> Any:
    """Sparse [rows, inputs]: the other columns' inputs, then each text's counts."""
    from scipy import sparse

    counts = [
        word_counts(own.tolist(), each["features"], each["max_length"])
        for own, each in zip(texts, stored, strict=True)
    ]
    return sparse.hstack([sparse.csr_matrix(others), *counts], "csr", np.float32)


def _with_words(
    data: FederatedData, texts: Sequence[Column], dealt: Partition, settings: DataSettings
) -> FederatedData:
    rows, width = np.concatenate(list(dealt.rows.values())), settings.text_features
    hashing = {"text": "words", "features": width, "max_length": settings.max_length}
    stored = [{"name": column.name} | hashing for column in texts]
    others = np.concatenate([split.x for split in data.splits.values()])
    matrix = _joined(others, [_texts_of(column, rows) for column in texts], stored)
    splits, source = _handles(data), SparseRows(matrix)
    is_dense = len(rows) * matrix.shape[1] <= _DENSE_CELLS
    line = f"free text, as hashed word counts: {listing([f'{c.name} ({width:,})' for c in texts])}"
    if is_dense:
        splits = {name: replace(s, x=matrix[s.x[:, 0]].toarray()) for name, s in splits.items()}
    else:
        line += "; held sparse, for the loop engine. Fewer data.text_features may be faster."
    return replace(
        data,
        splits=splits,
        source=None if is_dense else source,
        understood=(*data.understood, line),
        columns=(*data.columns, *stored),
        preparation={"reader": "words"},
    )


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """A table, or a list of texts or of rows, as the model's inputs."""
    stored = [each for each in about["columns"] if "text" in each]
    names = [each["name"] for each in about["columns"]]
    if isinstance(rows, Path) and len(names) == 1:
        rows = _bare_lines(rows, names[0]) or rows
    table = NewRows(as_table(rows, names), about)
    others, every = table.inputs(), np.arange(table.cells.rows)
    texts = [_texts_of(table.free_text(each["name"]), every) for each in stored]
    if not (tokenizer := about.get("tokenizer")):
        return NewInputs(handles_of(every), SparseRows(_joined(others, texts, stored)), table)
    if vocabulary_digest(name := tokenizer["name"]) != tokenizer["vocabulary"]:
        raise ConfigError(
            f"The tokenizer of {name} is not the one that the model was trained with. Put it back."
        )
    tokens = tokenize(name, [own.tolist() for own in texts], tokenizer["max_length"])
    return NewInputs(handles_of(every), tokens, table)


def _bare_lines(path: Path, column: str) -> list[str]:
    """The texts in a .txt file with one on each line, which has neither tabs nor a header."""
    if path.suffix.lower() == ".txt":
        with suppress(OSError, UnicodeError):  # which reading it as a table reports
            text = path.read_text("utf-8-sig").strip("\n")
            header = re.split("[,;|]", text.partition("\n")[0].replace('"', ""))
            if text and "\t" not in text and folded(column) not in map(folded, header):
                return text.split("\n")
    return []
