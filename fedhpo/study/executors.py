"""The executor that a config asks for."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from fedhpo.config import CN
from fedhpo.search.work import Runner
from fedhpo.study.executor import Executor, InlineExecutor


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
    from fedhpo.study.pool import PoolExecutor
    from fedhpo.study.processes import Processes
    from fedhpo.study.worker import Parcel

    with closing(Processes(Parcel.pack(cfg, runner), max(hpo.num_workers, 1))) as workers:
        yield PoolExecutor(workers, hpo.trial_timeout)


@contextmanager
def _on_ray(cfg: CN, runner: Runner) -> Iterator[Executor]:
    from fedhpo.study.cargo import Cargo
    from fedhpo.study.pool import PoolExecutor
    from fedhpo.study.ray_cluster import connected

    hpo, cargo = cfg.hpo, Cargo.pack(cfg, runner)
    with connected(hpo.ray.address, hpo.num_workers):
        from fedhpo.study.ray_workers import RayWorkers

        with closing(RayWorkers(cargo, hpo.num_workers, cfg.use_gpu)) as workers:
            yield PoolExecutor(workers, hpo.trial_timeout)
