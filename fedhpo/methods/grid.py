"""Grid search."""

from fedhpo.methods.common import over_a_space
from fedhpo.study.study import Study


def grid(study: Study) -> None:
    """Train every combination of a finite space for R rounds."""
    groups = [study.add(params) for params in study.space.grid()]
    study.advance(groups, to_round=study.cfg.federate.total_round_num)


GRID = over_a_space(grid)
