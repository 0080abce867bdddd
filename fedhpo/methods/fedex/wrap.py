"""`wrap_<name>`: FedEx in each course of another scheduler, with arms around each candidate.

This is the local perturbation of Khodak et al. 2021.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.method import Method
from fedhpo.methods.fedex.scheduler import FEDEX
from fedhpo.register import get_scheduler
from fedhpo.search.perturb import Spread, client_keys, nearby, warn_of_idle_decades
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

_ARM_STREAM = 0xA435
_WITHOUT_CANDIDATES = ("cem", "fedex", "flora", "fts", "pfedhpo")


@lru_cache(maxsize=16)
def wrapped(inner: Method, name: str) -> Method:
    """`inner`, which is registered as `name`, with FedEx beside it."""
    if any(inner.run is get_scheduler(other).run for other in _WITHOUT_CANDIDATES):
        raise ConfigError(f"wrap_ takes a scheduler that searches across trials, not {name}.")

    def check(study: Study) -> None:
        if study.cfg.hpo.fedex.ss:
            raise ConfigError(
                f"hpo.fedex.ss gives arms, and hpo.scheduler: wrap_{name} builds its own. Remove "
                f"hpo.fedex.ss, or keep it with hpo.scheduler: {name} and hpo.fedex.use."
            )
        if not client_keys(study.cfg, study.space):
            raise ConfigError(
                f"hpo.scheduler: wrap_{name} builds arms from the client keys in hpo.ss, and "
                "there is none. Add one, such as train.optimizer.lr."
            )
        warn_of_idle_decades(study.cfg, study.space)
        if inner.check:
            inner.check(study)

    def overrides(study: Study, params: Params) -> Params:
        own = inner.overrides(study, params) if inner.overrides else {}
        return {**own, "hpo.fedex.ss": _arms_around(study, params)}

    implies = {**inner.implies, **FEDEX.implies}
    revision = inner.revision + 1  # 0.1.0 drew narrower arms
    return replace(inner, check=check, implies=implies, overrides=overrides, revision=revision)


def _arms_around(study: Study, params: Params) -> dict[str, Params]:
    """The candidate's own client params, then others near them."""
    cfg, space = study.cfg, study.space
    rng = np.random.default_rng([cfg.seed, _ARM_STREAM, len(study.groups)])
    table = {name: params.get(f"hpo.table.{name}", cfg.hpo.table[name]) for name in cfg.hpo.table}
    keys, spread = client_keys(cfg, space), Spread(table["eps"], table["lr_decades"])
    arms = [params, *(nearby(space, params, keys, rng, spread) for _ in range(table["num"] - 1))]
    return {f"arm{k}": {key: arm[key] for key in keys if key in arm} for k, arm in enumerate(arms)}
