"""Live progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import progress as rich_progress

from fedhpo.cli.terminal import console, printable, say
from fedhpo.config import CN
from fedhpo.register import get_scheduler
from fedhpo.study.progress import Progress
from fedhpo.trials.ledger import Ledger

if TYPE_CHECKING:
    from fedhpo.api.search import Search


class Display(Progress):
    """Counts rounds, and hands (done, total, a line of text) to `show` every `interval` seconds."""

    def __init__(self, metric: str, show: Callable[[int, int, str], None], interval: float) -> None:
        self._metric, self._show, self._interval = metric.rpartition(".")[2], show, interval
        self._ledger: Ledger | None = None
        self._total = self._done = 0
        self._first: tuple[float, int] | None = None  # time and count of the first rounds trained
        self._shown_at = -interval

    def planned(self, rounds: int) -> None:
        self._total = rounds

    def advancing(self, ledger: Ledger, rounds: int) -> None:
        self.journalled(ledger)
        self._total = max(self._total, self._done + rounds)

    def journalled(self, ledger: Ledger) -> None:
        self._ledger, self._done = ledger, ledger.rounds

    def trained(self, rounds: int) -> None:
        self._done += rounds
        self._first = self._first or (time.monotonic(), self._done)
        if time.monotonic() - self._shown_at >= self._interval:
            self.show()

    def show(self, *, last: bool = False) -> None:
        """Show the present state, if anything was trained."""
        if self._first is None:
            return
        now, (start, before) = time.monotonic(), self._first
        total = max(self._total, self._done)
        parts = [f"{self._done:,}/{total:,} rounds"]
        if not last and self._done > before:
            left = (total - self._done) * (now - start) / (self._done - before)
            parts.append(f"{timedelta(seconds=round(left))} left")
        if self._ledger and (best := self._ledger.winner()):
            parts.append(f"best {printable(self._metric)} {best.score:.4g}")
        self._show(self._done, total, ", ".join(parts))
        self._shown_at = now


@contextmanager
def search_display(search: "Search", title: str = "") -> Iterator[Progress]:
    """`progress_display`, sized for a search."""
    with progress_display(search.cfg, title) as progress:
        if get_scheduler(search.cfg.hpo.scheduler).dry_run_first:
            progress.planned(search.cost().rounds)
        yield progress


@contextmanager
def progress_display(cfg: CN, title: str = "") -> Iterator[Progress]:
    """The display that suits standard error and `verbose`. Each line starts with `title`."""
    if cfg.verbose < 1:
        yield Progress()
    elif sys.stderr.isatty():
        columns = (
            rich_progress.BarColumn(),
            rich_progress.TextColumn("{task.description}", markup=False),
        )
        with rich_progress.Progress(
            *columns, console=console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(f"{title}starting", total=None)

            def show(done: int, total: int, text: str) -> None:
                bar.update(task, completed=done, total=total, description=title + text)

            yield Display(cfg.hpo.metric, show, interval=0.2)
    else:
        display = Display(cfg.hpo.metric, lambda done, total, text: say(title + text), interval=5.0)
        yield display
        display.show(last=True)
