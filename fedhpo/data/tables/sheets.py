"""The sheets of an xlsx file, as CSV text."""

import csv
import fnmatch
import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fedhpo import limits
from fedhpo.data.dataset import listing
from fedhpo.data.tables.cells import folded
from fedhpo.errors import DataError, did_you_mean, logger

EACH = "each"


def is_workbook(path: Path) -> bool:
    """Whether the file is an xlsx file, by its content."""
    with (
        suppress(OSError, zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        return "xl/workbook.xml" in archive.namelist()
    return False


def has_several_sheets(path: Path) -> bool:
    """Whether the file is an xlsx file with more than one sheet."""
    if not is_workbook(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return len(fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml")) > 1


def sheets_as_csv(path: Path, wanted: str) -> dict[str, str]:
    """By name: the sheet `wanted`, or `each` visible one that has cells, or else the first such."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            found = dict(_chosen(path, book.worksheets, wanted))
        except DataError:
            raise
        except Exception as error:  # openpyxl raises whatever its parsing trips over
            raise DataError(f"{path} is damaged ({error}). Copy or save it again.") from None
    return {title: _as_csv(rows) for title, rows in found.items()} or {wanted: ""}


def _chosen(path: Path, every: list, wanted: str) -> Iterator[tuple[str, dict[int, list[str]]]]:
    sheets = [sheet for sheet in every if sheet.sheet_state == "visible"]
    if wanted and folded(wanted) != EACH:
        sheets = [sheet for sheet in every if folded(sheet.title) == folded(wanted)]
        if not sheets:
            titles = [sheet.title for sheet in every]
            raise DataError(
                f"{path} has no sheet '{wanted}' (data.sheet).{did_you_mean(wanted, titles)} "
                f"Its sheets: {listing(titles)}."
            )
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        if rows := _filled_rows(path, sheet.values):
            yield sheet.title, rows
            if not wanted:
                if len(sheets) > 1:
                    logger.info(
                        "%s: only the sheet '%s' is read. Set data.sheet to another, or to each "
                        "for a client a sheet.",
                        *(path, sheet.title),
                    )
                return


def _as_csv(rows: dict[int, list[str]]) -> str:
    """A line for each row of the sheet."""
    width = max(map(len, rows.values()), default=0)
    margin = min((next(i for i, c in enumerate(row) if c) for row in rows.values()), default=0)
    text = io.StringIO()
    every = (rows.get(number, []) for number in range(1, max(rows, default=0) + 1))
    padded = ([*row, *[""] * (width - len(row))][margin:] for row in every)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return text.getvalue()


def _filled_rows(path: Path, values: Iterable[Sequence[object]]) -> dict[int, list[str]]:
    """The rows that hold anything, by their numbers from 1, each up to its last such cell."""
    from openpyxl.utils import get_column_letter

    rows: dict[int, list[str]] = {}
    filled = empty = width = 0
    for number, row in enumerate(values, 1):
        if number > limits.SHEET_ROWS.most:
            limits.SHEET_ROWS.require(number, str(path), DataError)
        if not row:
            continue
        nothing = row.count(None)
        filled, empty = filled + len(row) - nothing, empty + nothing
        cells = [_sheet_cell(value) for value in row] if nothing < len(row) else []
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number], width = cells, max(width, len(cells))
        place = f"{path}, up to row {number} and column {get_column_letter(max(width, 1))}"
        # Cells that hold only a format are read too, though they are not kept.
        limits.PADDING.require(
            max(number * width - filled if cells else 0, empty), place, DataError
        )
    return rows


def _sheet_cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).splitlines())
