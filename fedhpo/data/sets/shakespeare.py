"""A table of texts by client, cut into windows for next-character prediction."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.data.arrays import sorted_codes, split_codes
from fedhpo.data.dataset import SPLITS, FederatedData, listing
from fedhpo.data.holdout import TEST, TRAIN, VAL
from fedhpo.data.labels import character_labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import DEFAULT_SPLITS, PARTITION_KEYS, DataSettings, count_arg
from fedhpo.errors import DataError

_DEFAULT_WINDOWS = 50_000  # about the most that the default stride gives
_BREAK = "\n"  # joins a client's texts, and fills a window before the start of a stretch


def shakespeare(cfg: Any) -> FederatedData:
    """The data of `data.type: shakespeare`."""
    settings = DataSettings.read(cfg)
    source = "file_path" if settings.file_path else "root"
    settings.reads_only(source, "client_column", "split_column", *PARTITION_KEYS)
    path = _file(settings)
    names, texts = _read(path, settings)
    stretches = _stretches(texts, settings)
    characters = sum(len(text) for own in stretches for text in own)

    def sizes(window: int = 80, stride: int | None = None) -> tuple[int, int]:
        stride = max(1, math.ceil(characters / _DEFAULT_WINDOWS)) if stride is None else stride
        return count_arg("window", window), count_arg("stride", stride)

    window, stride = settings.call_with_args(sizes, "shakespeare")
    numbers = window * (characters // stride + sum(map(len, stretches)))
    limits.GENERATED_NUMBERS.require(numbers, "data.splitter_args: the windows")
    # With a window's length of filling before each stretch, no window reaches the one before.
    flat = [text for own in stretches for text in own]
    joined = "".join(_BREAK * window + text for text in flat)
    points, tokens = np.unique(
        np.frombuffer(joined.encode("utf-32-le"), "<u4"), return_inverse=True
    )
    ends = np.cumsum([window + len(text) for text in flat])
    targets = [
        np.arange(end - 1, end - len(text), -stride)[::-1]
        for end, text in zip(ends, flat, strict=True)
    ]
    positions = np.concatenate(targets)  # [rows]: where each label is in `tokens`
    stretch = np.repeat(np.arange(len(flat)), [len(some) for some in targets])
    owners, splits = np.divmod(stretch, len(SPLITS))
    for split in (TRAIN, VAL):
        if settings.splits[split] > 0 and not (splits == split).any():
            raise DataError(
                f"{path}: its {characters:,} characters leave no client a window for "
                f"{SPLITS[split]}. Give more text, or change data.splits."
            )

    labels = character_labels(tokens[positions], points)
    # The shares and the arguments are spent, so the partition must neither use nor report them.
    shares = DEFAULT_SPLITS if (splits == VAL).any() else (1.0, 0.0, 0.0)
    rest = replace(settings, splits=shares, splitter_args={})
    windows = np.lib.stride_tricks.sliding_window_view(tokens.astype(np.int64), window)
    return partition(labels, (names, owners), splits, rest).fill(
        lambda rows: windows[positions[rows] - window],
        [f"inputs: windows of {window} characters, {stride} apart"],
    )


def _file(settings: DataSettings) -> Path:
    named = Path(settings.file_path or Path(settings.root, "shakespeare"))
    if settings.file_path and not named.is_dir():
        return settings.file()
    tables = sorted(named.glob("*.csv"))
    if len(tables) != 1:
        raise DataError(
            f"'{named}' has {len(tables) or 'no'} .csv files. Name one with the columns client "
            "and text in data.file_path; for LEAF's JSON files, use data.type leaf."
        )
    return tables[0]


def _read(path: Path, settings: DataSettings) -> tuple[tuple[str, ...], list[list[str]]]:
    """The clients' names, and each one's text for each split; unmarked text counts as train."""
    import pandas as pd

    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    try:
        with warnings.catch_warnings():
            # pandas would only warn of a first row that is too long, and cut it.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(path, sep=separator, dtype=str, na_filter=False, index_col=False)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        raise DataError(
            f"{path} cannot be read: {str(error).strip()} Save it as UTF-8 CSV, with quotes "
            "around texts."
        ) from None
    columns = {name.strip().lower(): table[name].tolist() for name in table.columns}
    client = settings.client_column.strip().lower() or "client"
    split = settings.split_column.strip().lower()
    for name in filter(None, (client, "text", split)):
        if name not in columns:
            raise DataError(
                f"{path} has no column '{name}', only {listing(list(columns))}. It needs 'text', "
                "and 'client' or the one that data.client_column names."
            )
    if table.empty:
        raise DataError(f"{path} has no rows. Give a row for each text.")

    def place(row: int) -> str:
        return f"{path}, text {row + 1}"

    names, owners = sorted_codes(np.array(columns[client]), place, "client")
    marks = columns.get(split or "split")
    splits = split_codes(np.array(marks), place) if marks else np.full(len(owners), TRAIN)
    pieces: list[list[list[str]]] = [[[] for _ in SPLITS] for _ in names]
    for owner, code, text in zip(owners, splits, columns["text"], strict=True):
        if text:
            pieces[owner][code].append(text)
    return names, [[_BREAK.join(some) for some in own] for own in pieces]


def _stretches(texts: list[list[str]], settings: DataSettings) -> list[list[str]]:
    """Each client's train, val and test text. What the file lacks is cut from the end of train."""
    if any(own[VAL] for own in texts):
        settings.without_effect(["splits"], "the data has its own splits")
        return texts
    train, val, test = settings.splits
    if any(own[TEST] for own in texts):
        test = 0.0
    stretches = []
    for text, _, held_out in texts:
        first, second = (round(len(text) * s / (train + val + test)) for s in (train, train + val))
        stretches.append([text[:first], text[first:second], text[second:] + held_out])
    return stretches
