"""Worker processes on this machine."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import loky
from loky.process_executor import TerminatedWorkerError

from fedhpo.errors import RunError
from fedhpo.execution.executor import Assignment
from fedhpo.execution.pool import Done, WorkerLostError
from fedhpo.execution.worker import WorkerSetup, run_task
from fedhpo.output import losable_output
from fedhpo.trials.work import Runner

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_runner: Runner  # in a worker


def _bind_to(parent: int) -> None:
    """Leave Ctrl-C to the parent, and die with it, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _prepare(setup: WorkerSetup) -> None:
    global _runner
    _runner = setup.unpack()


def _run(task: Assignment) -> Done:
    try:
        return run_task(_runner, task)
    finally:
        with losable_output():
            sys.stdout.flush()  # a worker ends by being killed


class _Worker:
    """One process in a pool of its own, so that its death touches no other's task."""

    def __init__(self, setup: WorkerSetup, threads: int) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
        self.pool: Any = loky.ProcessPoolExecutor(
            1, initializer=_bind_to, initargs=(os.getpid(),), env=limits
        )
        self.ready = self.pool.submit(_prepare, setup)
        self.future: Future[Done] | None = None
        self.dead = False

    def submit(self, task: Assignment) -> Future[Done]:
        self.future = future = Future[Done]()

        def relay(inner: Future[Done]) -> None:
            error = inner.exception()
            if isinstance(error, TerminatedWorkerError):
                self.dead, error = True, WorkerLostError("the process ended without a result.")
            elif error and (cause := self.ready.exception()):
                error = RunError(f"A worker could not start: {cause!r}\n{cause.__cause__ or ''}")
            if error:
                future.set_exception(error)
            else:
                future.set_result(inner.result())

        try:
            self.pool.submit(_run, task).add_done_callback(relay)
        except TerminatedWorkerError as error:  # it died while it was idle
            failed = Future[Done]()
            failed.set_exception(error)
            relay(failed)
        return future

    def kill(self) -> None:
        self.dead = True
        for process in list((self.pool._processes or {}).values()):  # noqa: SLF001
            with suppress(OSError):
                os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.pool.shutdown(wait=True)


class Processes:
    """Up to `size` workers, each started when it is first needed. They share the threads."""

    def __init__(self, setup: WorkerSetup, size: int) -> None:
        self._setup, self.size = setup, size
        allowed = os.environ.get("OMP_NUM_THREADS", "")
        self._threads = max((int(allowed) if allowed.isdigit() else loky.cpu_count()) // size, 1)
        self._workers: list[_Worker] = []

    def submit(self, task: Assignment) -> Future[Done]:
        """Give the task to an idle worker, or to a new one."""
        for dead in [worker for worker in self._workers if worker.dead]:
            self._retire(dead)
        idle = (w for w in self._workers if not w.dead and (w.future is None or w.future.done()))
        if (worker := next(idle, None)) is None:
            self._workers.append(worker := _Worker(self._setup, self._threads))
        return worker.submit(task)

    def started(self, future: Future[Done]) -> bool:
        """Whether the task's worker has loaded the plugins and the data."""
        return any(worker.future is future and worker.ready.done() for worker in self._workers)

    def kill(self, future: Future[Done]) -> None:
        """End the worker that runs this task."""
        for worker in [worker for worker in self._workers if worker.future is future]:
            self._retire(worker)

    def close(self) -> None:
        """End all workers at once. What they have not sent back is trained again on a resume."""
        for worker in list(self._workers):
            self._retire(worker)

    def _retire(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.kill()
