"""The errors that fedhpo raises on purpose. Each names the place, the cause and the way out."""

import difflib
import errno
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("fedhpo")


class InputError(ValueError):
    """The user's mistake: the command line prints it without a traceback and exits with 2."""


class ConfigError(InputError):
    """A config, an override or a search space is not valid."""


class DataError(InputError):
    """The data cannot be read, or cannot be used as the config asks."""


class FolderError(InputError):
    """An experiment folder is missing, foreign, damaged, busy or of another experiment."""


class RunError(RuntimeError):
    """A run with valid input could not go on: the command line exits with 1."""


class InputChangedError(RunError):
    """A file that a running search reads is no longer what it was."""


def is_disk_fault(error: BaseException) -> bool:
    """Whether a write failed because the disk takes no more, which is no trial's fault."""
    return isinstance(error, OSError) and error.errno in (
        errno.ENOSPC,
        errno.EDQUOT,
        errno.EROFS,
        errno.EFBIG,
    )


def is_trials_fault(error: BaseException) -> bool:
    """Whether an error in a trial fails that trial. Any other only stops the search."""
    return isinstance(error, Exception | SystemExit) and not (
        isinstance(error, InputChangedError) or is_disk_fault(error)
    )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; or nothing."""
    spellings = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""


@contextmanager
def logging_only(
    is_kept: Callable[[logging.LogRecord], bool], source: logging.Logger = logger
) -> Iterator[None]:
    """Hold back the other records of `source`, and leave its level as it is."""
    source.addFilter(is_kept)
    try:
        yield
    finally:
        source.removeFilter(is_kept)
