"""Random search (Bergstra and Bengio 2012), and grid search."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, GREY, STAR, Picture, axis, dots, label, thinned
from fedhpo.config import CN
from fedhpo.errors import logger
from fedhpo.methods.common import last_round, over_a_space, require_trials, within_budget
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup

MAX_CANDIDATES = 2000


def _if_learning(experiment: Experiment) -> list[Picture]:
    """`proposals`, unless `hpo.searcher` ignores the results."""
    blind = experiment.config["hpo"]["searcher"] in ("random", "sobol")
    return [] if blind else proposals(experiment)


def proposals(experiment: Experiment) -> list[Picture]:
    """Each candidate's score by its order of proposal, where all are trained equally long."""
    groups = [group for group in experiment.groups if math.isfinite(group.score)]
    if not groups:
        return []
    points = {g: (g.number + 1, g.score, f"{label(g.group_id)}: {label(g.score)}") for g in groups}
    scores = [group.score for group in groups]
    records = accumulate(scores, max if experiment.larger_better else min)
    best = [(g.number + 1, score, label(score)) for g, score in zip(groups, records, strict=True)]
    line = {"color": GREY, "shape": "hv"}
    traces = [
        dots("best so far", thinned(best, MAX_CANDIDATES), mode="lines", line=line),
        dots("candidates", thinned([*points.values()], MAX_CANDIDATES), marker={"color": BLUE}),
    ]
    if winner := experiment.winner:
        traces.append(dots("winner", [points[winner]], marker=STAR))
    y = drawing.score_axis(experiment, scores)
    note = "A searcher that learns proposes better candidates towards the right."
    if failed := sum(bool(group.failed) and group not in points for group in experiment.groups):
        note += f" Not drawn: {failed:,} without a finite score."
    return [
        Picture("Score by order of proposal", drawing.figure(traces, axis("candidate"), y), note)
    ]


def candidates_and_rounds(cfg: CN) -> tuple[int, int]:
    """n and R, which FederatedScope's files give through the `hpo.sha` keys."""
    if cfg.hpo.sha.iter:
        logger.warning("hpo.sha.iter replaces hpo.init_cand_num: %d candidates.", cfg.hpo.sha.iter)
    return cfg.hpo.sha.iter or cfg.hpo.init_cand_num, last_round(cfg)


def logarithmic_count(mean: int, rng: np.random.Generator) -> int:
    """A draw from the logarithmic distribution with this mean (Papernot and Steinke 2022)."""
    if mean == 1:
        return 1
    from scipy.optimize import brentq

    # With p = 1 - exp(-t), the mean is (exp(t) - 1) / t.
    t = brentq(lambda t: math.log(math.expm1(t) / t / mean), 1e-9, 100)
    return int(rng.logseries(min(-math.expm1(-t), math.nextafter(1, 0))))


def _independent(study: Study, count: int) -> list[TrialGroup]:
    """Candidates as the bound on a selection needs them: like ones too have noise of their own."""
    cfg, first = study.cfg, len(study.groups)
    if cfg.hpo.searcher == "random" and not study.first_candidates:
        # The searcher would avoid repeats in a finite space.
        drawn = [study.space.sample(study.rng) for _ in range(count)]
    else:
        drawn = study.sample(count)
    return [
        study.add(params, overrides={"privacy.stream": cfg.privacy.stream + number})
        for number, params in enumerate(drawn, first)
    ]


def random_search(study: Study) -> None:
    """Train n candidates for R rounds each; in small batches if the searcher learns."""
    count, rounds = candidates_and_rounds(study.cfg)
    study.course_rounds = rounds
    is_drawn = study.cfg.hpo.trial_count == "logarithmic"
    if is_drawn:
        count = logarithmic_count(count, study.rng)
    reached = within_budget(study.cfg, count, rounds)
    batch = min(study.suggestions_at_once, reached)
    keys = "hpo.sha.iter" if study.cfg.hpo.sha.iter else "hpo.init_cand_num"
    require_trials(study, reached, keys, at_once=batch == reached)
    for done in range(0, count, batch):
        size = min(batch, count - done)
        if is_drawn and study.cfg.privacy.use:
            groups = _independent(study, size)
        else:
            groups = [study.add(params) for params in study.sample(size)]
        if not groups:
            return
        study.advance(groups, to_round=rounds)


def _with_more_candidates(changed: dict[str, tuple[Any, Any]]) -> str | None:
    had, wanted = changed.get("hpo.init_cand_num", (0, 0))
    return "extend" if len(changed) == 1 and wanted > had else None


RS = over_a_space(random_search, on_config_change=_with_more_candidates, pictures=_if_learning)


def grid(study: Study) -> None:
    """Train every combination of a finite space for R rounds."""
    points, rounds = study.space.grid(), study.cfg.federate.total_round_num
    points = points[: within_budget(study.cfg, len(points), rounds)]
    require_trials(study, len(points), "the grid of hpo.ss")
    study.advance([study.add(params) for params in points], to_round=rounds)


GRID = over_a_space(grid)
