"""Standard output and error that can be lost, as to a closed pipe or a full disk, without harm."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class Losable:
    """A stream whose failed writes are dropped. `lost` is the first error."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.lost: OSError | None = None

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self._attempt("writelines", lines)

    def flush(self) -> None:
        self._attempt("flush")

    def _attempt(self, name: str, *arguments: Any) -> None:
        try:
            if self.stream is not None:  # None: the process began with it closed
                getattr(self.stream, name)(*arguments)
        except OSError as error:
            self.lost = self.lost or error

    def isatty(self) -> bool:
        return self.stream is not None and self.stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def losable_output() -> Iterator[tuple[Losable, Losable]]:
    """Within this, nothing that prints can fail: not a progress line, and not a trial's `print`."""
    out, err = Losable(sys.stdout), Losable(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        yield out, err
