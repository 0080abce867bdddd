"""Function trainables, and the calls through which they report."""

import inspect
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.store.checkpoints import checkpoint_name
from fedhpo.trainables.session import DEFAULT_METRIC, Session, write_notes


class _Enough(BaseException):
    """Unwinds a function from its `report`. Its own `except Exception` does not catch this."""


@dataclass
class _Call:
    session: Session
    waiting: Path | None = None  # a checkpoint that belongs to the next report
    unwound: bool = False

    def unwind_if_over(self) -> None:
        if self.session.over:
            self.unwound = True
            raise _Enough

    def attach(self) -> None:
        if self.waiting is not None:
            write_notes(self.waiting, self.session.iteration)
            self.session.saved(self.waiting)
            self.waiting = None


# Not a context variable: the function may report from a thread of its own.
_calls: list[_Call] = []


def _current(what: str) -> _Call:
    if not _calls:
        raise RuntimeError(f"fedhpo.{what} works only in a function that a search is running.")
    return _calls[-1]


def report(metrics: Mapping[str, Any] | float | None = None, /, **more: Any) -> None:
    """Record the metrics of one iteration. It does not return if the trial is to pause or end.

    Args:
        metrics: Values by name, or one number, which is recorded as `_metric`.
        **more: More values by name. `done=True` ends the trial.

    Examples:
        >>> def halve(config):
        ...     for step in range(100):
        ...         fedhpo.report(loss=0.5**step)
        >>> fedhpo.run(halve, stop={"training_iteration": 3}).trials[0].last_result["loss"]
        0.25
    """
    call = _current("report")
    call.unwind_if_over()
    if not isinstance(metrics, Mapping):
        metrics = {} if metrics is None else {DEFAULT_METRIC: metrics}
    call.session.record({**metrics, **more})
    call.attach()
    call.unwind_if_over()


@contextmanager
def checkpoint_dir(step: int) -> Iterator[str]:
    """A folder, numbered `step`, to save the state in. The checkpoint belongs to the next report.

    A function with an argument `checkpoint_dir` is given its latest checkpoint there, or None.

    Examples:
        >>> from pathlib import Path
        >>> def count(config, checkpoint_dir=None):
        ...     done = int(Path(checkpoint_dir, "step").read_text()) if checkpoint_dir else 0
        ...     for step in range(done + 1, 4):
        ...         with fedhpo.checkpoint_dir(step) as folder:
        ...             Path(folder, "step").write_text(str(step))
        ...         fedhpo.report(loss=1 / step)
        >>> Path(fedhpo.run(count).get_last_checkpoint(), "step").read_text()
        '3'
    """
    call = _current("checkpoint_dir")
    path = call.session.logdir / checkpoint_name(int(step))
    existed = path.exists()
    path.mkdir(exist_ok=True)
    try:
        yield str(path)
    except BaseException as error:
        if not existed and not isinstance(error, _Enough):
            shutil.rmtree(path, ignore_errors=True)
        raise
    call.waiting = path


def resumes(function: Callable[..., Any]) -> bool:
    """Whether the function takes a checkpoint to go on from."""
    return "checkpoint_dir" in inspect.signature(function).parameters


def run_function(function: Callable[..., Any], session: Session) -> None:
    """Call the function until it returns or has reported enough."""
    start = session.checkpoint and str(session.checkpoint)
    call = _Call(session)
    _calls.append(call)
    try:
        returned = function(
            session.config, **{"checkpoint_dir": start} if resumes(function) else {}
        )
    except _Enough:
        return
    finally:
        _calls.pop()
    if call.unwound:
        return  # a thread's end or a bare `except` took `_Enough`: the trial has only paused
    if returned is not None and not session.over:
        session.record(returned)
    call.attach()
    session.outcome.status = "stopped"
