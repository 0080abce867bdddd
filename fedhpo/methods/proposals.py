"""Whether a searcher that learns proposed better candidates as it went on."""

import math
from itertools import accumulate

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import (
    BLUE,
    GREY,
    STAR,
    Picture,
    axis,
    dots,
    figure,
    label,
    score_axis,
    thinned,
)

MAX_CANDIDATES = 2000


def if_learning(experiment: Experiment) -> list[Picture]:
    """`pictures`, unless `hpo.searcher` ignores the results."""
    return [] if experiment.hpo["searcher"] in ("random", "sobol") else pictures(experiment)


def pictures(experiment: Experiment) -> list[Picture]:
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
    y = score_axis(experiment, scores)
    note = "A searcher that learns proposes better candidates towards the right."
    if failed := sum(bool(group.failed) and group not in points for group in experiment.groups):
        note += f" Not drawn: {failed:,} without a finite score."
    return [Picture("Score by order of proposal", figure(traces, axis("candidate"), y), note)]
