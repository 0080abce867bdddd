"""FLoRA (Zhou et al. 2023): single-shot tuning, with the averaged loss surface (its APLM).

Each client's forest is fitted to the ranks of its scores, where the paper takes the scores. So a
diverged candidate, or a client with large losses, cannot decide the mean alone.
"""

import math
from itertools import chain
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import GREY, WINNER, Picture, dots, figure, label, thinned
from fedhpo.analysis.wording import is_number, shown
from fedhpo.errors import ConfigError, RunError, logger
from fedhpo.methods import per_client, untuned
from fedhpo.methods.common import better_of, over_a_space
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params

TREES, TRIED = 32, 2000
LEAST_CANDIDATES = 8  # for a forest to learn from: a budget takes clients away before these
MAX_LINES = 30


def _planned(study: Study) -> tuple[int, int]:
    """How many clients search, and the candidates of each, beside the two federated courses."""
    per_client.require_client_space(study)
    cfg, federation = study.cfg, study.federation
    if not federation.tunable:
        raise ConfigError(
            "flora needs a client with training and validation rows. See data.splits."
        )
    course = cfg.federate.total_round_num * cfg.hpo.repeat
    if (affordable := study.rounds_left // course - 2) < 1:
        raise ConfigError(
            f"hpo.budget is too small for flora: one candidate on one client takes {course} "
            f"rounds, and the tuned and the untuned course {2 * course}."
        )
    most = min(len(federation.sampled(1, study.repeats[0])), len(federation.tunable))
    clients = max(min(most, affordable // min(cfg.hpo.init_cand_num, LEAST_CANDIDATES)), 1)
    return clients, min(cfg.hpo.init_cand_num, affordable // clients)


def _sampled(study: Study, count: int) -> list[str]:
    """Clients drawn by their training rows, as those weigh them in the federation's average."""
    names = study.federation.tunable
    rows = np.array([len(study.federation.rows(name)[1]) for name in names])
    drawn = study.rng.choice(len(names), count, replace=False, p=rows / rows.sum())
    return [names[index] for index in sorted(drawn)]


def flora(study: Study) -> None:
    """Some clients score n candidates each, alone; one federated course takes the best of all."""
    cfg, (searching, each) = study.cfg, _planned(study)
    rounds, keys = cfg.federate.total_round_num, "hpo.init_cand_num with the clients"
    limits.PROBES.require(searching * each * cfg.hpo.repeat, f"{keys} and hpo.repeat")
    limits.TRIALS.require(each, "hpo.init_cand_num")
    candidates = [study.sample(each) for _ in range(searching)]
    if not candidates[0]:
        return
    # Where the searcher has run out, a client tries those of the first.
    candidates = [own if len(own) == len(candidates[0]) else candidates[0] for own in candidates]
    clients = _sampled(study, searching)
    probes = [
        per_client.alone(study, client, params, rounds)
        for client, own in zip(clients, candidates, strict=True)
        for params in own
    ]
    scores = np.reshape(study.probe(probes), (searching, -1))
    losses = -scores if cfg.hpo.larger_better else scores
    best = study.once(
        "flora",
        lambda: best_of_surfaces(study.space, candidates, losses, cfg.seed),
        candidates[0][0],
    )
    study.record("flora", {"clients": clients, "tried": candidates, "scores": scores})
    tuned, plain = study.add(best), study.add(per_client.untuned_params(study))
    study.advance([tuned, plain], to_round=rounds)
    if not study.dry_run:  # scripted scores are not worth a warning
        _finish(study, tuned, plain)


def _finish(study: Study, tuned: TrialGroup, plain: TrialGroup) -> None:
    """Name `tuned` the winner, and record the untuned course that it is to be compared with."""
    study.record("untuned", {"tuned": tuned.number, "untuned": plain.number})
    if tuned.failed > plain.failed:
        logger.warning("The course with the tuned params diverged, so the untuned one is kept.")
        return
    if better_of(study, tuned, plain) is plain and plain.round == tuned.round:
        logger.warning(
            "The untuned course scored better than the tuned one: %.4g against %.4g.",
            *(plain.score, tuned.score),
        )
    study.finish(tuned)


def best_of_surfaces(
    space: Space, candidates: list[list[Params]], losses: np.ndarray, seed: int
) -> Params:
    """The params that minimise the mean of a forest for each client's candidates and `losses`."""
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor

    finite = np.isfinite(losses)  # [clients, candidates]
    if not finite.any():
        raise RunError("flora: no client has a finite score for any candidate.")
    ranks = rankdata(np.where(finite, losses, math.inf), axis=1)
    rng = np.random.default_rng(seed)
    # The candidates come first: where a forest is flat, a point that was really tried wins.
    points = [*chain(*candidates), *(space.sample(rng) for _ in range(TRIED))]
    units = np.array([space.to_unit(params) for params in points])
    tried = units[: losses.size].reshape(*losses.shape, -1)  # [clients, candidates, keys]
    surface = sum(
        RandomForestRegressor(TREES, random_state=seed % 2**32)
        .fit(tried[client], ranks[client])
        .predict(units)
        for client in np.flatnonzero(finite.any(axis=1))
    )
    return points[int(np.argmin(surface))]


def _local_results(experiment: Experiment) -> dict[str, list[tuple[Params, Any]]]:
    """Each client's candidates, with their scores."""
    if not (records := experiment.records("flora")):
        return {}
    clients, scores = records[-1]["clients"], records[-1]["scores"]
    if (tried := records[-1].get("tried")) is None:  # in 0.1.0, all clients tried the same
        tried, scores = [records[-1]["candidates"]] * len(clients), zip(*scores, strict=True)
    rows = zip(clients, tried, scores, strict=True)
    return {client: list(zip(*own, strict=True)) for client, *own in rows}


def summary(experiment: Experiment) -> dict[str, Any]:
    """The comparison with the untuned course, and the rounds in which anything was sent."""
    found = untuned.summary(experiment)
    if results := _local_results(experiment):
        trials = (trial for _, trial in experiment.ledger.members())
        found["flora"] = {
            "clients": len(results),
            "candidates": sum(map(len, results.values())),
            "communication_rounds": 1 + sum(trial.round for trial in trials),
        }
    return found


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """What was sent, then the clients' scores."""
    if not (own := summary.get("flora")):
        return untuned.lines(summary)
    rounds = own["communication_rounds"]
    text = (
        f"{rounds:,} rounds of communication: 1 to tune, for the scores of {own['candidates']:,} "
        f"local courses on {own['clients']:,} of the clients, and {rounds - 1:,} to train"
    )
    return [("Sent", text), *untuned.lines(summary)]


def pictures(experiment: Experiment) -> list[Picture]:
    """The comparison with the untuned course, then what the clients found alone."""
    results, drawn = _local_results(experiment), untuned.pictures(experiment)
    for key in experiment.searched if results and experiment.groups else ():
        chosen = experiment.groups[0].params
        tried = [
            (params[key], score, f"{label(client)}: {shown(score)}")
            for client, own in thinned(list(results.items()), MAX_LINES)
            for params, score in own
            if key in params and is_number(score)
        ]
        if not tried or key not in chosen:
            continue
        values = [chosen[key], *(point[0] for point in tried)]
        x, (choice, *places) = drawing.param_axis(experiment, key, values)
        points = [(place, *point[1:]) for place, point in zip(places, tried, strict=True)]
        line = {"type": "line", "x0": choice, "x1": choice, "yref": "paper", "y0": 0, "y1": 1}
        trace = dots("", points, marker={"color": GREY, "size": 6}, showlegend=False)
        y = drawing.score_axis(experiment, [point[1] for point in points])
        plot = figure([trace], x, y, 280, shapes=[line | {"line": {"color": WINNER}}])
        note = "A dot is one client alone. The line is FLoRA's choice."
        drawn.append(Picture(f"Local scores against {key}", plot, note, small=True))
    return drawn


FLORA = over_a_space(
    flora,
    check=_planned,
    searcher="sobol",
    allows_other_searcher=True,
    summary=summary,
    summary_lines=lines,
    pictures=pictures,
    revision=1,
)
