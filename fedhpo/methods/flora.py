"""FLoRA (Zhou et al. 2023): single-shot tuning, with the averaged loss surface (its APLM).

Each client's forest is fitted to the ranks of its scores, where the paper takes the scores. So a
diverged candidate, or a client with large losses, cannot decide the mean alone.
"""

import math

import numpy as np

from fedhpo.errors import ConfigError, RunError
from fedhpo.methods import per_client as personalised
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

TREES, TRIED = 32, 2000


def flora(study: Study) -> None:
    """Clients score n candidates alone; one federated course takes the best of their mean."""
    personalised.require_client_space(study)
    cfg, clients = study.cfg, study._runner.tunable_clients
    rounds, count = cfg.federate.total_round_num, cfg.hpo.init_cand_num
    each = rounds * len(clients) * cfg.hpo.repeat
    count = min(count, study._rounds_left(closing=2 * rounds * cfg.hpo.repeat) // each)
    if count < 1:
        raise ConfigError(
            f"hpo.budget is too small for flora: one candidate on all clients takes {each} rounds, "
            f"and the tuned and the untuned course {2 * rounds * cfg.hpo.repeat}."
        )
    candidates = study.sample(count)
    scores = np.array(
        study._probe(
            [personalised.alone(study, c, params, rounds) for params in candidates for c in clients]
        )
    ).reshape(len(candidates), len(clients))
    losses = -scores if cfg.hpo.larger_better else scores
    best = study._once(
        "flora", lambda: best_of_surfaces(study.space, candidates, losses, cfg.seed), candidates[0]
    )
    study.record("flora", {"candidates": candidates, "clients": clients, "scores": scores})
    tuned, untuned = study.add(best), study.add(personalised.untuned_params(study))
    study.advance([tuned, untuned], to_round=rounds)
    personalised.finish_beside_untuned(study, tuned, untuned, None)


def best_of_surfaces(
    space: Space, candidates: list[Params], losses: np.ndarray, seed: int
) -> Params:
    """The params that minimise the mean of a forest for each column of `losses`."""
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor

    finite = np.isfinite(losses)  # [candidates, clients]
    if not finite.any():
        raise RunError("flora: no client has a finite score for any candidate.")
    ranks = rankdata(np.where(finite, losses, math.inf), axis=0)
    rng = np.random.default_rng(seed)
    # The candidates come first: where a forest is flat, a point that was really tried wins.
    points = [*candidates, *(space.sample(rng) for _ in range(TRIED))]
    units = np.array([space.to_unit(params) for params in points])
    surface = sum(
        RandomForestRegressor(TREES, random_state=seed % 2**32)
        .fit(units[: len(candidates)], ranks[:, client])
        .predict(units)
        for client in np.flatnonzero(finite.any(axis=0))
    )
    return points[int(np.argmin(surface))]
