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
    # Only a process of its own can be ended where it hangs.
    if not hpo.num_workers and not hpo.trial_timeout:
        yield InlineExecutor(runner)
        return
    from fedhpo.study.pool import PoolExecutor
    from fedhpo.study.processes import Processes
    from fedhpo.study.worker import Parcel

    with closing(Processes(Parcel.pack(cfg, runner), max(hpo.num_workers, 1))) as workers:
        yield PoolExecutor(workers, hpo.trial_timeout)
