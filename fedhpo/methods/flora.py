"""FLoRA (Zhou et al. 2023): single-shot tuning, with the averaged loss surface (its APLM).

Each client's forest is fitted to the ranks of its scores, where the paper takes the scores. So a
diverged candidate, or a client with large losses, cannot decide the mean alone.
"""

import math

import numpy as np

from fedhpo import limits
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, shown
from fedhpo.errors import ConfigError, RunError
from fedhpo.methods import per_client, untuned
from fedhpo.methods.common import over_a_space
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

TREES, TRIED = 32, 2000
MAX_LINES = 30


def _affordable(study: Study) -> int:
    """How many candidates the budget pays for, beside the tuned and the untuned course."""
    per_client.require_client_space(study)
    course = study.cfg.federate.total_round_num * study.cfg.hpo.repeat
    each = course * len(study.federation.tunable)
    if not each:
        raise ConfigError(
            "flora needs a client with training and validation rows. See data.splits."
        )
    if study.rounds_left < each + 2 * course:
        raise ConfigError(
            f"hpo.budget is too small for flora: one candidate on all clients takes {each} rounds, "
            f"and the tuned and the untuned course {2 * course}."
        )
    return (study.rounds_left - 2 * course) // each


def flora(study: Study) -> None:
    """Clients score n candidates alone; one federated course takes the best of their mean."""
    cfg, clients = study.cfg, study.federation.tunable
    rounds, count = cfg.federate.total_round_num, min(cfg.hpo.init_cand_num, _affordable(study))
    keys = "hpo.init_cand_num with the clients and hpo.repeat"
    limits.PROBES.require(count * len(clients) * cfg.hpo.repeat, keys)
    limits.TRIALS.require(count, "hpo.init_cand_num")
    candidates = study.sample(count)
    scores = np.array(
        study.probe(
            [per_client.alone(study, c, params, rounds) for params in candidates for c in clients]
        )
    ).reshape(len(candidates), len(clients))
    losses = -scores if cfg.hpo.larger_better else scores
    best = study.once(
        "flora", lambda: best_of_surfaces(study.space, candidates, losses, cfg.seed), candidates[0]
    )
    study.record("flora", {"candidates": candidates, "clients": clients, "scores": scores})
    tuned, plain = study.add(best), study.add(per_client.untuned_params(study))
    study.advance([tuned, plain], to_round=rounds)
    per_client.finish_beside_untuned(study, tuned, plain, None)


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


def pictures(experiment: Experiment) -> list[Picture]:
    """The comparison with the untuned course, then what the clients found alone."""
    found, drawn = (experiment.records("flora") or [{}])[-1], untuned.pictures(experiment)
    for key in experiment.searched if found and experiment.groups else ():
        chosen = experiment.groups[0].params
        tried = [
            (c[key], row)
            for c, row in zip(found["candidates"], found["scores"], strict=True)
            if key in c
        ]
        if not tried or key not in chosen:
            continue
        x, (choice, *places) = drawing.param_axis(
            experiment, key, [chosen[key], *(v for v, _ in tried)]
        )
        points = [
            (place, row[column], f"{label(client)}: {shown(row[column])}")
            for column, client in thinned(list(enumerate(found["clients"])), MAX_LINES)
            for place, (_, row) in zip(places, tried, strict=True)
            if is_number(row[column])
        ]
        line = {"type": "line", "x0": choice, "x1": choice, "yref": "paper", "y0": 0, "y1": 1}
        trace = dots("", points, marker={"color": GREY, "size": 6}, showlegend=False)
        y = drawing.score_axis(experiment, [point[1] for point in points])
        plot = figure([trace], x, y, 280, shapes=[line | {"line": {"color": WINNER}}])
        note = "A dot is one client alone. The line is FLoRA's choice."
        drawn.append(Picture(f"Local scores against {key}", plot, note, small=True))
    return drawn


FLORA = over_a_space(
    flora, check=_affordable, summary=untuned.summary, lines=untuned.lines, pictures=pictures
)
