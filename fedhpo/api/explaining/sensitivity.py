"""The winner's score as one key at a time moves across its range."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedhpo.api.explaining.bench import train_candidates
from fedhpo.config.space_spec import Dimension
from fedhpo.course.runner import FederatedRunner
from fedhpo.search.scales import scale_of
from fedhpo.search.space import Space
from fedhpo.trials.group import Group
from fedhpo.trials.window import Window
from fedhpo.trials.work import Job

POINTS = 7  # of a range; twice as many choices


def sensitivity(
    runner: FederatedRunner,
    space: Space,
    winner: Group,
    jobs: Sequence[Job],
    metric: str,
    score_rounds: int,
) -> dict[str, list[list[Any]]]:
    """[value, score] for each key, by `metric`. The score is None where a course diverges."""
    curves, open_points, candidates = {}, [], []
    for key in (key for key in space.keys if key in winner.params):
        own = winner.params[key]
        curves[key] = [
            [value, winner.score if value == own else None]
            for value in _values(key, space.dimensions[key].under(winner.params), own)
            if value == own
            or not any(space.forbids(s.params | {key: value}) for s in winner.stages)
        ]
        for point in (point for point in curves[key] if point[0] != own):
            moved = [space.active(stage.params | {key: point[0]}) for stage in winner.stages]
            pairs = zip(winner.stages, moved, strict=True)
            candidates.append(tuple(replace(stage, params=params) for stage, params in pairs))
            open_points.append(point)
    fresh = [Job(job.trial_id, job.repeat, ()) for job in jobs]
    for reached in train_candidates(runner, candidates, fresh, [winner.round]):
        window = Window(score_rounds, runner.plan(candidates[reached.index]).shared.freq)
        scores = [window.score_of(outcome, metric) for outcome in reached.outcomes]
        open_points[reached.index][1] = float(np.mean(scores))
    return curves


def _values(key: str, dimension: Dimension, own: Any) -> list[Any]:
    if dimension.kind == "cate":
        choices = dimension.choices
        spread = np.linspace(0, len(choices) - 1, 2 * POINTS).round().astype(int).tolist()
        return [value for place, value in enumerate(choices) if place in spread or value == own]
    scale = scale_of(key, dimension)
    return sorted({own, *map(scale.from_unit, np.linspace(0, 1, POINTS).tolist())})
