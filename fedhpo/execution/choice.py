"""The executor that a config asks for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fedhpo.config import CN
from fedhpo.errors import logger
from fedhpo.execution.executor import Executor, InlineExecutor
from fedhpo.execution.pool import PoolExecutor
from fedhpo.execution.ray.cluster import connected
from fedhpo.trials.work import Runner


@contextmanager
def open_executor(cfg: CN, runner: Runner) -> Iterator[Executor]:
    """No worker outlives the block."""
    hpo = cfg.hpo
    if hpo.ray.address and hpo.executor != "ray":
        logger.warning("hpo.ray.address has no effect: hpo.executor is not ray.")
    with ExitStack() as stack:
        workers: Any = None
        if hpo.executor == "ray":
            from fedhpo.execution.ray.bundle import Bundle

            bundle = Bundle.pack(cfg, runner)
            stack.enter_context(connected(hpo.ray.address, hpo.num_workers))
            from fedhpo.execution.ray.workers import RayWorkers

            workers = RayWorkers(bundle, hpo.num_workers, cfg.use_gpu)
        elif hpo.num_workers or hpo.trial_timeout:  # only a process can be ended where it hangs
            from fedhpo.execution.processes import Processes
            from fedhpo.execution.worker import WorkerSetup

            workers = Processes(WorkerSetup.pack(cfg, runner), max(hpo.num_workers, 1))
        if workers:
            stack.callback(workers.close)
        yield PoolExecutor(workers, hpo.trial_timeout) if workers else InlineExecutor(runner)
