"""Files of sentences that tabs part, in which a quote is a character like any other."""

import io
import re
from contextlib import nullcontext
from functools import partial
from itertools import chain

from fedhpo.data.tables.delimited import OpenText

_BLOCK = 2**16  # characters
# A cell that starts with a quote, and that no writer of CSV would have written so.
_STRAY_QUOTE = re.compile(r'(?:^|\t) *"(?!(?:[^"]|"")*+" *(?:\t|$))')


def has_plain_quotes(open_text: OpenText) -> bool:
    """Whether each line is a whole row as it stands, and some quote cannot be CSV's."""
    with open_text() as file:
        start = file.read(_BLOCK)
        blocks = chain([start], iter(partial(file.read, _BLOCK), ""))
        if "\t" not in start or not any('"' in block for block in blocks):
            return False
    tabs, is_stray = 0, False
    with open_text() as file:
        for line in file:
            if line.isspace():
                continue
            tabs = tabs or line.count("\t")
            if not tabs or line.count("\t") != tabs:
                return False
            is_stray = is_stray or ('"' in line and bool(_STRAY_QUOTE.search(line)))
    return is_stray


def requoted(open_text: OpenText) -> OpenText:
    """The same cells, with those that hold a quote quoted as in CSV."""

    def quoted(cell: re.Match[str]) -> str:
        return '"' + cell[0].replace('"', '""') + '"' if '"' in cell[0] else cell[0]

    with open_text() as file:
        text = "".join(re.sub(r"[^\t\n]+", quoted, line) if '"' in line else line for line in file)
    return lambda: nullcontext(io.StringIO(text))
