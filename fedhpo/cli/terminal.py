"""The two output streams, and how errors become messages and exit statuses."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from fedhpo.analysis.wording import STEERING, printable
from fedhpo.errors import InputError, RunError, logger
from fedhpo.output import losable_output


def write_any_text() -> None:
    """Let a file or a pipe get UTF-8 in any locale, and a terminal escapes for what it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that users' text stays text."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_lines(lines: Iterable[Any]) -> None:
    """Print each as one line to standard output."""
    print("\n".join(map(printable, lines)))


def json_escaped(line: str) -> str:
    """An equal line of JSON, without the steering characters that JSON itself allows."""
    return STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def print_json(value: Any) -> None:
    """Print JSON to standard output."""
    from fedhpo.store.encoding import to_json

    lines = to_json(value, indent=True).decode().split("\n")
    print("\n".join(map(json_escaped, lines)))


def say(message: Any) -> None:
    """Print a line to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def _say_error(error: Exception) -> None:
    """One line. A traceback from the user's code keeps its lines, each marked as quoted."""
    has_traceback = isinstance(error, RunError) or error.__cause__ is not None
    first, *quoted = str(error).split("\n") if has_traceback else [str(error)]
    for line in [f"error: {first}", *(f"  | {line}" for line in quoted)]:
        say(line)


def set_verbosity(verbose: int) -> None:
    """0: warnings only; 1: notices and progress; 2: details too."""
    logger.setLevel([logging.WARNING, logging.INFO, logging.DEBUG][min(max(verbose, 0), 2)])


class _Notices(logging.Handler):
    """Prints each message once: a dry run and the search itself raise the same notices."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._seen:
            self._seen.add(message)
            say(f"{'warning' if record.levelno >= logging.WARNING else 'note'}: {message}")


@contextmanager
def guarded(*, resumable: bool = False) -> Iterator[None]:
    """Show notices, and end with status 2 on the user's mistake, 1 on failure, 130 on Ctrl-C."""
    handler, level = _Notices(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    go_on = " Run the same command again to resume." if resumable else ""
    with losable_output() as (out, err):
        try:
            yield
            out.flush()
            # A search's results are in its folder, and a reader that has left wants no more.
            if out.lost and not resumable and not isinstance(out.lost, BrokenPipeError):
                raise RunError(f"Cannot write to standard output: {out.lost.strerror}.")
        except (InputError, RunError) as error:
            _say_error(error)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
        except KeyboardInterrupt:
            say(f"Interrupted.{go_on}")
            raise typer.Exit(130) from None
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            for stream in (out, err):
                stream.flush()
                if stream.lost:  # else Python would try its buffer again, and exit with 120
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
