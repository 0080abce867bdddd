"""The arms that `wrap_<name>` gives each candidate (Khodak et al. 2021, local perturbation)."""

import numpy as np

from fedhpo.config import CN
from fedhpo.search.perturb import client_keys, nearby
from fedhpo.search.space import Space
from fedhpo.trials.work import Params

_ARM_STREAM = 0xA435


def arms_around(cfg: CN, space: Space, params: Params, group: int) -> dict[str, Params]:
    """A value for `hpo.fedex.ss`: the candidate's own client params, then others near them."""
    rng, keys = np.random.default_rng([cfg.seed, _ARM_STREAM, group]), client_keys(space)
    eps = params.get("hpo.table.eps", cfg.hpo.table.eps)
    count = params.get("hpo.table.num", cfg.hpo.table.num)
    arms = [params, *(nearby(space, params, keys, rng, eps / 2, eps) for _ in range(count - 1))]
    return {f"arm{k}": {key: arm[key] for key in keys if key in arm} for k, arm in enumerate(arms)}
