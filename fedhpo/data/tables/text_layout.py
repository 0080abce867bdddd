"""How a text table is laid out: its separator, title lines, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from fedhpo.data.tables.cells import LABEL_NAMES, MISSING, MISSING_NUMBER, column_names, folded
from fedhpo.data.tables.number_forms import decimal_mark, has_leading_zero, is_ambiguous, is_numeral
from fedhpo.errors import DataError, logger

SAVE_AS = "Save the table as CSV in UTF-8, with commas and a header line."
# A tie goes to the earlier one: commas also occur inside numbers and sentences.
_SEPARATORS = "\t;|,"
_JUDGED_ROWS = 200


@dataclass(frozen=True)
class Record:
    """One row of the file, which quoted cells may spread over several lines."""

    index: int
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    """What the first lines tell of the whole file."""

    separator: str
    skipped: int  # lines above the first row of data
    names: list[str]
    has_header: bool
    decimal: str  # empty if it may be either
    doubtful: frozenset[str]  # columns with codes like 01, or 1.234 while `decimal` is empty


def records(
    source: str,
    lines: Iterable[str],
    separator: str,
    skipped: int = 0,
    only: Container[int] | None = None,
) -> Iterator[Record]:
    """The rows, blank ones too, or `only` those with these indices; cells are trimmed."""
    rest = map(str.strip, lines) if separator == " " else iter(lines)
    last = skipped
    for index, text in enumerate(rest):
        line = last = last + 1
        if '"' in text:
            # Only a cell whose quote is never closed makes the reader go on to the null.
            more = chain([text], rest, ["\0"])
            reader = csv.reader(more, delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:
                cells = ["\0"]
            if cells[-1].endswith("\0"):
                raise DataError(f'{source}, row {line}: a quote (") is never closed. Correct it.')
            last += reader.line_num - 1
        elif only is None or index in only:
            cells = text.split(None if separator == " " else separator)
        else:
            continue
        if only is None or index in only:
            yield Record(index, line, last, [cell.strip() for cell in cells])


def find_layout(source: str, head: list[str], named: Collection[str], separator: str) -> Layout:
    """The layout of a file that starts with the lines `head`; the config mentions `named`."""
    if any("\0" in line for line in head):
        raise DataError(f"{source} is not a text table, a Parquet or an xlsx file. {SAVE_AS}")
    skipped = 0
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[;,\t ]*\n?', head[0], re.IGNORECASE)):
        separator, skipped = declared[1], 1
    # The rows to predict for a model of one input need no separator.
    is_single = bool(head) and folded(head[0].strip().strip('"')) in map(folded, named)
    separator = separator or ("," if is_single else _separator(source, head))
    rows = _filled_rows(source, head[skipped:], separator, skipped)
    titles = _title_count(rows)
    if titles:
        logger.info("%s: the title above row %d is passed over.", source, rows[titles].line)
    rows = rows[titles:]
    if len(rows) < 2 and not any(is_numeral(cell) for row in rows for cell in row.cells):
        raise DataError(f"{source} has no rows under a header line. {SAVE_AS}")
    first, *below = rows
    # Separators that trail every row make no column.
    used = max(max(i for i, cell in enumerate(row.cells, 1) if cell) for row in rows)
    if _has_row_names(first, below, used):
        logger.info("%s: the header is a cell short, so the first column names the rows.", source)
        first = replace(first, cells=["", *first.cells])
    width = min(len(first.cells), used)
    if width < 2 and not is_single:
        raise DataError(
            f"{source}, row {first.line}: no commas, semicolons or tabs part "
            f"{first.cells[0][:60]!r} into columns. {SAVE_AS}"
        )
    has_header = _is_header(source, first, below, named)
    if has_header:
        names = column_names(f"{source}, row {first.line}", first.cells[:width])
    else:
        names, below = [f"column_{index}" for index in range(width)], rows
    decimal = decimal_mark(cell for row in below for cell in row.cells)
    # Semicolons are the custom where points part thousands.
    decimal = decimal or ("" if separator == ";" else ".")
    doubtful = frozenset(
        name
        for row in ([] if decimal else below)
        for name, cell in zip(names, row.cells, strict=False)
        if is_ambiguous(cell)
    )
    by_column = zip(names, zip(*(row.cells for row in below), strict=False), strict=False)
    doubtful |= {
        name
        for name, cells in by_column
        if any(map(has_leading_zero, cells)) and 2 * len(set(cells)) <= len(cells)
    }
    skipped = first.last_line if has_header else first.line - 1
    return Layout(separator, skipped, names, has_header, decimal, doubtful)


def _has_row_names(first: Record, below: list[Record], used: int) -> bool:
    """As R's write.table saves them: all different, and without a cell in the header."""
    are_longer = {len(row.cells) for row in below} == {used} and used == len(first.cells) + 1
    names = {row.cells[0] for row in below}
    return are_longer and len(names) == len(below) > 2 and not any(map(is_numeral, first.cells))


def _filled_rows(source: str, head: list[str], separator: str, skipped: int = 0) -> list[Record]:
    rows: list[Record] = []
    try:
        rows.extend(row for row in records(source, head, separator, skipped) if row.filled)
    except DataError:
        # The head may end inside a quoted cell; reading the whole file tells.
        if len(rows) < 2:
            raise
    return rows


def _separator(source: str, head: list[str]) -> str:
    """The one that cuts most lines into the same number of cells."""
    agreeing = dict.fromkeys(_SEPARATORS, 0)
    for separator in _SEPARATORS:
        with suppress(DataError):
            rows = _filled_rows(source, head[:_JUDGED_ROWS], separator)
            widths = Counter(len(row.cells) for row in rows if row.filled > 1)
            if 2 * widths.total() >= len(rows) or widths.total() > 2:
                agreeing[separator] = max(widths.values(), default=0) + widths.total()
    best = max(agreeing, key=agreeing.__getitem__)
    return best if agreeing[best] or any(best in line for line in head[:1]) else _no_separator(head)


def _no_separator(head: list[str]) -> str:
    """Spaces, unless the few lines there are show a separator."""
    return next((mark for mark in _SEPARATORS if all(mark in line for line in head)), " ")


def _columns(rows: list[Record], width: int) -> list[list[str]]:
    judged = rows[:_JUDGED_ROWS]
    return [
        [cell for row in judged for cell in row.cells[index : index + 1] if cell not in MISSING]
        for index in range(width)
    ]


def _words_over_numbers(cells: list[str], columns: list[list[str]]) -> list[str]:
    return [
        cell
        for cell, column in zip(cells, columns, strict=True)
        if not (is_numeral(cell) or cell in MISSING or cell.lower() in MISSING_NUMBER)
        and cell not in column
        and 2 * sum(map(is_numeral, column[:20])) > len(column[:20])
    ]


def _title_count(rows: list[Record]) -> int:
    """How many of the first rows are titles and comments."""
    if not rows:
        return 0
    usual = Counter(row.filled for row in rows if row.filled > 1).most_common(1)
    width = usual[0][0] if usual else 1
    count = 0
    for index, row in enumerate(rows[:-1]):
        lone = row.filled == 1 and bool(row.cells[0]) and not is_numeral(row.cells[0])
        comment = row.cells[0].startswith("#") and len(row.cells) != len(rows[-1].cells)
        if count == index and width > 1 and (lone or comment):
            count += 1
        elif row.filled >= width:
            # A line of a few cells may be a faulty header, unless a sound one follows it.
            columns = _columns(rows[index + 1 :], len(row.cells)) if index > count else None
            if columns and not any(map(is_numeral, row.cells)):
                return index if _words_over_numbers(row.cells, columns) else count
            break
    return count


def _is_header(source: str, first: Record, below: list[Record], named: Collection[str]) -> bool:
    cells = first.cells
    columns = _columns([row for row in below if row.cells != cells], len(cells))
    recurring = [cell for cell, column in zip(cells, columns, strict=True) if cell in column]
    known = {*LABEL_NAMES, "client", "split", *(name.strip().casefold() for name in named)}
    if any(c.casefold() in known and not is_numeral(c) and c not in recurring for c in cells):
        return True
    numbers = [cell for cell in cells if is_numeral(cell)]
    words = _words_over_numbers(cells, columns)
    if words and len(words) >= len(numbers):
        return True
    if words or _numbers_name_columns(cells, columns, len(recurring)):
        raise DataError(
            f"{source}, row {first.line} may be a header or data, as it has the number "
            f"'{numbers[0]}'{f' and the word {words[0]!r}' if words else ''}. If it is a header, "
            "call the column to predict 'label'; if it is data, put a header line above it."
        )
    return not numbers and 2 * len(recurring) < first.filled


def _numbers_name_columns(cells: list[str], columns: list[list[str]], recurring: int) -> bool:
    """Whether the cells rise like 0, 1, 2, years or wavelengths, unlike the rows below."""

    def value(word: str) -> float | None:
        with suppress(ValueError):
            return float(word.replace(",", ".")) if is_numeral(word) else None
        return None

    numbers = {i: number for i, cell in enumerate(cells) if (number := value(cell)) is not None}
    steps = {later - earlier for earlier, later in pairwise(numbers.values())}
    if not steps or min(steps) <= 0:
        return False
    if len(steps) == 1 and (recurring < len(numbers) if len(numbers) > 2 else steps == {1}):
        return len(numbers) > 2 or not recurring

    def foreign(index: int) -> bool:
        seen = [number for number in map(value, columns[index]) if number is not None]
        if len(seen) < 5:
            return False
        span = max(seen) - min(seen)
        return not min(seen) - span <= numbers[index] <= max(seen) + span

    return 2 * sum(map(foreign, numbers)) > len(numbers)
