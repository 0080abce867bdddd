"""Workers on a Ray cluster."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
from ray import exceptions

from fedhpo.errors import InputError, RunError, is_disk_fault, logger
from fedhpo.execution.executor import Assignment
from fedhpo.execution.pool import Done, WorkerLostError
from fedhpo.execution.ray.bundle import Bundle
from fedhpo.execution.ray.task_files import Entries, TaskFiles, deliver
from fedhpo.execution.worker import run_task
from fedhpo.trials.work import Runner

_POLL_SECONDS = 0.1
_LOSSES = (
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.TaskCancelledError,
)
_runners: dict[str, Runner] = {}  # in a worker: that of the latest search, by its bundle's id


def _run(boxed: list[Any], task_files: TaskFiles) -> Iterator[tuple[Done, list[Entries]] | None]:
    """Yield once as the work begins, and then its result.

    The bundle's reference comes in a list, or Ray would load the data for every task.
    """
    (bundle,) = boxed
    if bundle.hex() not in _runners:
        _runners.clear()
        _runners[bundle.hex()] = ray.get(bundle).unpack()
    with tempfile.TemporaryDirectory(prefix="fedhpo-", ignore_cleanup_errors=True) as root:
        task = task_files.unpack(Path(root))
        yield None
        result = run_task(_runners[bundle.hex()], task), task_files.written(Path(root))
    yield result


def _translated(error: exceptions.RayError) -> Exception:
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    if isinstance(cause, _LOSSES):
        return WorkerLostError(f"Ray reports {type(cause).__name__}.")
    if isinstance(cause, InputError | RunError):
        return cause
    if is_disk_fault(cause):
        return RunError(f"A Ray worker cannot write: {cause}. Make room on its node, and resume.")
    return RunError(f"A Ray worker failed. Every node needs the same packages as this.\n{error}")


class _Call:
    """One Ray task, and the thread that waits for it."""

    def __init__(self, task: Assignment, stream: Any) -> None:
        self.future = Future[Done]()
        self.started = False
        self._task, self._stream, self._killed = task, stream, False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        try:
            while not self._killed:
                # With a timeout, because Ray must not be shut down under a waiting thread.
                if not ray.wait([self._stream], timeout=_POLL_SECONDS)[0]:
                    continue
                if (result := ray.get(next(self._stream))) is None:
                    self.started = True
                    continue
                done, written = result
                deliver(self._task, written)
                self.future.set_result(done)
                return
        except exceptions.RayError as error:
            self.future.set_exception(_translated(error))
        except Exception as error:
            self.future.set_exception(error)

    def kill(self) -> None:
        self._killed = True
        if not self.future.done():
            ray.cancel(self._stream, force=True)

    def join(self) -> None:
        self._thread.join()


class RayWorkers:
    """Up to `size` Ray tasks at once; for 0, as many as the cluster has CPUs."""

    def __init__(self, bundle: Bundle, size: int, use_gpu: bool) -> None:
        resources = ray.cluster_resources()
        if not resources.get("CPU"):
            logger.warning("The Ray cluster has no CPUs. The search waits for a node to join.")
        self.size = size or max(int(resources.get("CPU", 0)), 1)
        self._bundle = ray.put(bundle)
        gpus = int(use_gpu and resources.get("GPU", 0) >= 1)
        # The pool does the retrying. Without max_calls, Ray ends a GPU's worker after each task.
        self._remote: Any = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0, max_calls=0)(_run)
        self._calls: dict[Future[Done], _Call] = {}

    def submit(self, task: Assignment) -> Future[Done]:
        """Send the task off with its checkpoints."""
        call = _Call(task, self._remote.remote([self._bundle], TaskFiles.pack(task)))
        self._calls = {future: each for future, each in self._calls.items() if not future.done()}
        self._calls[call.future] = call
        return call.future

    def started(self, future: Future[Done]) -> bool:
        """Whether the task has a worker, which has loaded the plugins and the data."""
        return future in self._calls and self._calls[future].started

    def kill(self, future: Future[Done]) -> None:
        """End the task and its worker. Nothing more of it is written afterwards."""
        if call := self._calls.pop(future, None):
            call.kill()
            call.join()

    def close(self) -> None:
        """End all tasks at once. What they have not sent back is trained again on a resume."""
        calls, self._calls = self._calls.values(), {}
        for call in calls:
            call.kill()
        for call in calls:
            call.join()
