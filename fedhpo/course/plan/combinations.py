"""A space whose keys can meet in a way that an algorithm refuses is refused as a whole."""

from collections.abc import Callable

import numpy as np

from fedhpo.config import CN
from fedhpo.config.loading import searched_space
from fedhpo.errors import ConfigError
from fedhpo.search.space import exact_space
from fedhpo.trials.work import Params

_POINTS = 96


def require_sensible_space(cfg: CN, check: Callable[[CN], object]) -> None:
    """Try `check` on spread-out points, of which two thirds have each whole number at a bound."""
    space = exact_space(searched_space(cfg))
    if not len(space):
        return
    units = np.random.default_rng(0).random((_POINTS, len(space)))
    is_whole = np.array([dimension.kind == "int" for dimension in space.dimensions.values()])
    units[_POINTS // 3 :, is_whole] = units[_POINTS // 3 :, is_whole].round()
    points: dict[str, Params] = {}
    for params in map(space.from_unit, units):
        # No algorithm's check needs another model or other data, which are costly to make.
        params = {k: v for k, v in params.items() if cfg.role_of(k).affects in ("step", "scores")}
        points.setdefault(repr({k: v for k, v in params.items() if type(v) is not float}), params)
    for params in points.values():
        try:
            variant = cfg.with_params(params)
        except ConfigError:  # reported if a scheduler proposes it
            continue
        try:
            check(variant)
        except ConfigError as error:
            at = ", ".join(f"{key} {value}" for key, value in params.items())
            raise ConfigError(
                f"hpo.ss, at {at}: {error} To keep keys apart, give the space a condition, or "
                "list the combination under 'forbidden'."
            ) from None
