"""The executor that a config asks for."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from fedhpo.config import CN
from fedhpo.execution.executor import Executor, InlineExecutor
from fedhpo.trials.work import Runner


@contextmanager
def open_executor(cfg: CN, runner: Runner) -> Iterator[Executor]:
    """No worker outlives the block."""
    hpo = cfg.hpo
    if hpo.ray.address and hpo.executor != "ray":
        logging.getLogger("fedhpo").warning(
            "hpo.ray.address has no effect: hpo.executor is not ray."
        )
    if hpo.executor == "ray":
        with _on_ray(cfg, runner) as executor:
            yield executor
        return
    # Only a process of its own can be ended where it hangs.
    if not hpo.num_workers and not hpo.trial_timeout:
        yield InlineExecutor(runner)
        return
    from fedhpo.execution.pool import PoolExecutor
    from fedhpo.execution.processes import Processes
    from fedhpo.execution.worker import WorkerSetup

    with closing(Processes(WorkerSetup.pack(cfg, runner), max(hpo.num_workers, 1))) as workers:
        yield PoolExecutor(workers, hpo.trial_timeout)


@contextmanager
def _on_ray(cfg: CN, runner: Runner) -> Iterator[Executor]:
    from fedhpo.execution.pool import PoolExecutor
    from fedhpo.execution.ray.bundle import Bundle
    from fedhpo.execution.ray.cluster import connected

    hpo, bundle = cfg.hpo, Bundle.pack(cfg, runner)
    with connected(hpo.ray.address, hpo.num_workers):
        from fedhpo.execution.ray.workers import RayWorkers

        with closing(RayWorkers(bundle, hpo.num_workers, cfg.use_gpu)) as workers:
            yield PoolExecutor(workers, hpo.trial_timeout)
