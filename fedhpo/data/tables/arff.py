"""Reading Weka's ARFF, with dense or sparse rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from fedhpo import limits
from fedhpo.data.tables.cells import Cells, column_names
from fedhpo.errors import DataError

# Possessive, so that no stretch of a line is read again for each of its characters.
_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"""\s*+((?:[0-9]++\s++)?(?:{_QUOTED})|[^,'"][^,]*+|)\s*+(,|$)""")
# A quote opens a text only at the start of a value.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED}|['\"].*)|[^%]|(?<=[^\s}}])%)*+")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*+([-+.0-9eE]++)\s*+\}$")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_ESCAPED = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True)
class _Attribute:
    name: str
    numeric: bool
    levels: tuple[str, ...] | None


def is_arff(lines: Iterable[str]) -> bool:
    content = (line.strip().lower() for line in lines)
    first = next((line for line in content if line and not line.startswith("%")), "")
    return first.startswith(("@relation", "@attribute"))


def read_arff(source: str, lines: Iterable[str]) -> Cells:
    """Nominal attributes become categories, whatever their values look like."""
    attributes: list[_Attribute] = []
    data: list[str] = []
    numbers: list[int] = []
    in_data = False
    for number, line in enumerate(lines, 1):
        if "%" in line and (content := _BEFORE_COMMENT.match(line)):
            line = content[0]
        line, where = line.strip(), f"{source}, row {number}"
        if not line:
            continue
        if in_data:
            data.append(line)
            numbers.append(number)
        elif line.lower() == "@data":
            in_data = True
        elif not line.lower().startswith("@relation"):
            attributes.append(_attribute(where, line))
    if not data:
        raise DataError(f"{source} has no rows under a line '@data'. Add some.")
    if not attributes:
        raise DataError(f"{source} has no '@attribute' above '@data'. Declare the columns.")
    sparse = sum(line.startswith("{") for line in data)
    limits.SPARSE_CELLS.require(sparse * len(attributes), source, DataError)

    def place(row: int) -> str:
        return f"{source}, row {numbers[row]}"

    rows = [_row(place(row), line, attributes) for row, line in enumerate(data)]
    columns, faults = {}, {}
    names = column_names(source, (attribute.name for attribute in attributes))
    for name, attribute, cells in zip(names, attributes, zip(*rows, strict=True), strict=True):
        written = values = pd.Series(cells, dtype=object)
        if attribute.numeric:
            values = pd.to_numeric(written, errors="coerce")
        elif attribute.levels:
            values = written.where(written.isin(attribute.levels)).astype("category")
        if (lost := (values.isna() & written.notna()).to_numpy()).any():
            row = int(lost.argmax())
            wanted = "a number" if attribute.numeric else "among the attribute's values"
            faults[name] = (
                f"{place(row)}, column '{name}': '{cells[row]}' is not {wanted}. "
                "Correct it, or write ? for a missing cell."
            )
        columns[name] = values
    return Cells(source, columns, place, label_last=True, faults=faults)


def _attribute(where: str, line: str) -> _Attribute:
    if found := _ATTRIBUTE.fullmatch(line):
        name, kind = _unquoted(found[1]), found[2]
        if kind.startswith("{") and kind.endswith("}"):
            return _Attribute(name, False, tuple(map(_unquoted, _values(where, kind[1:-1]))))
        if (word := kind.split()[0].lower()) in (*_NUMERIC, "string", "date"):
            return _Attribute(name, word in _NUMERIC, None)
    raise DataError(
        f"{where}: {line[:60]!r} cannot be read. Above '@data', write '@attribute NAME TYPE' "
        "with the type numeric, string, date or {a, b}."
    )


def _without_weight(where: str, line: str, width: int) -> str:
    """The row, less an instance weight of 1. Any other would change what a model learns."""
    found = _WEIGHT.search(line) if line.endswith("}") else None
    if not found:
        return line
    rest = line[: found.start()].rstrip().removesuffix(",").rstrip()
    if not rest.startswith("{") and len(_values(where, rest)) < width:  # the last cell's own text
        return line
    if pd.to_numeric(found[1], errors="coerce") != 1:
        raise DataError(
            f"{where} has the instance weight {found[0]}, and fedhpo weighs all rows alike. "
            "Remove the weights, or repeat the rows that should count more."
        )
    return rest


def _row(where: str, line: str, attributes: list[_Attribute]) -> list[str | None]:
    line = _without_weight(where, line, len(attributes))
    if line.startswith("{") and line.endswith("}"):
        # A sparse row leaves out zeros, and the first value of a nominal attribute.
        row = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
        given: list[str | None] = [*row]
        for entry in filter(None, _values(where, line[1:-1])):
            found = re.fullmatch(r"([0-9]{1,9})\s++(.+)", entry)
            if not found or int(found[1]) >= len(row):
                raise DataError(
                    f"{where}: {entry!r} is not an index below {len(row)} and a value. Correct it."
                )
            given[int(found[1])] = _cell(found[2])
        return given
    values = _values(where, line)
    if len(values) < len(attributes) or any(values[len(attributes) :]):
        raise DataError(
            f"{where} has {len(values)} cells, and there are {len(attributes)} attributes. "
            "Correct the row; a cell with a comma in it needs quotes."
        )
    return [_cell(value) for value in values[: len(attributes)]]


def _values(where: str, text: str) -> list[str]:
    values, start = [], 0
    while found := _VALUE.match(text, start):
        values.append(found[1].rstrip())
        if not found[2]:
            return values
        start = found.end()
    raise DataError(f"{where}: the quotes in {text[start:][:40]!r} do not match. Correct them.")


def _cell(value: str) -> str | None:
    return None if value in ("?", "") else _unquoted(value)


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return _ESCAPE.sub(_unescaped, value[1:-1]).strip()
    return value


def _unescaped(found: re.Match[str]) -> str:
    """What Java's StreamTokenizer, with which Weka reads, makes of an escape."""
    code = found[1]
    return chr(int(code, 8)) if code[0] in "01234567" else _ESCAPED.get(code, code)
