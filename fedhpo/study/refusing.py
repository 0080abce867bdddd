"""A scheduler's refusal of a search, before the folder is touched.

Opening a folder may move or delete the run that is in it, which a refused search must not do.
"""

from collections.abc import Callable

from fedhpo.config import CN
from fedhpo.register import SCHEDULERS, unwrapped
from fedhpo.search.sampling import RandomSearcher
from fedhpo.search.space import Space
from fedhpo.study.dry_run import scripted_study
from fedhpo.study.study import Study
from fedhpo.trials.work import Runner

Scheduler = Callable[[Study], None]
Check = Callable[[Study, bool], object]  # a study that trains nothing; whether to overwrite


def checked_by(check: Check) -> Callable[[Scheduler], Scheduler]:
    """Give a scheduler a check, which raises an `InputError` for a search that cannot run."""

    def attach(scheduler: Scheduler) -> Scheduler:
        vars(scheduler)["_fedhpo_check"] = check
        return scheduler

    return attach


def check_scheduler(cfg: CN, space: Space, runner: Runner, overwrite: bool = False) -> None:
    """Run the check of the config's scheduler, if it has one."""
    if check := getattr(SCHEDULERS[unwrapped(cfg.hpo.scheduler)], "_fedhpo_check", None):
        check(scripted_study(cfg, space, RandomSearcher(space, cfg.seed), runner), overwrite)
