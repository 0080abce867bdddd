"""The candidates that come before a searcher's: `hpo.first_candidates` and `hpo.warm_start`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.analysis.experiment import Experiment
from fedhpo.config import CN
from fedhpo.config.merging import checked_value, kind_at
from fedhpo.config.places import at
from fedhpo.config.space_spec import Dimension, same
from fedhpo.errors import ConfigError, FolderError, did_you_mean, logger
from fedhpo.search.space import Space
from fedhpo.store import layout
from fedhpo.store.changes import flatten
from fedhpo.store.encoding import as_stored, to_json
from fedhpo.store.shapes import require_header
from fedhpo.trials.work import Params

WARM_CANDIDATES = 3  # from each folder
_DRAWS = 32

WarmStart = dict[str, list[Params]]  # the best of each folder, within the present space


def identity(params: Params) -> bytes:
    """Equal for equal params, in any order of their keys."""
    return to_json(sorted(params.items()))


def _equal(one: Any, other: Any) -> bool:
    if type(one) is float and type(other) in (int, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-15)
    return same(one, other)


def _is_of_kind(dimension: Dimension, value: Any) -> bool:
    if dimension.kind == "cate":
        return any(same(choice, value) for choice in dimension.choices)
    return type(value) in (int, float)


def _snapped(space: Space, params: Params) -> Params:
    """The point of the space that is nearest to `params`; the middle where they say nothing."""
    dimensions = space.dimensions
    known = {k: v for k, v in params.items() if k in dimensions and _is_of_kind(dimensions[k], v)}
    point = space.from_unit(space.to_unit(known))
    for key, value in point.items():
        if type(value) is float and key in known and _equal(value, known[key]):
            point[key] = float(known[key])  # which the way through the unit cube has rounded
    return as_stored(point)


def nearest(space: Space, params: Params, usual: Params) -> Params:
    """Params of the space that are near `params`.

    A key that they lack takes its `usual` value if the space has that, and else its middle.
    """
    first = _snapped(space, usual | params)
    kept = {key: usual[key] for key in first if key in usual and _equal(first[key], usual[key])}
    return _snapped(space, kept | params)


def lies_in(space: Space, params: Params) -> bool:
    """Whether a searcher could propose `params`."""
    point = _snapped(space, params)
    return point.keys() == params.keys() and all(_equal(point[k], params[k]) for k in point)


def usual_values(cfg: CN) -> Params:
    """What a course takes for a key that its params lack. A trainable is not given the config."""
    return {} if cfg.hpo.trainable else cfg.flat()


def first_candidates(cfg: CN, space: Space, warm: WarmStart | None = None) -> list[Params]:
    """Those of `hpo.first_candidates`, and then the folders' best in turn; each once."""
    found = []
    for number, given in enumerate(cfg.hpo.first_candidates, 1):
        with at(
            cfg.place_of("hpo.first_candidates") or "", f"hpo.first_candidates, entry {number}"
        ):
            found.append(_completed(cfg, space, _dotted(given, space)))
    found += [params for row in zip_longest(*(warm or {}).values()) for params in row if params]
    return list({identity(params): params for params in found}.values())


def _dotted(given: Mapping[str, Any], space: Space, prefix: str = "") -> Params:
    params: Params = {}
    for name, value in given.items():
        if prefix + name not in space.keys and isinstance(value, Mapping) and value:
            params |= _dotted(value, space, f"{prefix}{name}.")
        else:
            params[prefix + name] = value
    return params


def _completed(cfg: CN, space: Space, given: Params) -> Params:
    for key, value in given.items():
        if key not in space.keys:
            hint = did_you_mean(key, space.keys) or f" It has {', '.join(space.keys) or 'none'}."
            raise ConfigError(f"'{key}' is not a key of the search space.{hint}")
        if not cfg.hpo.trainable and kind_at(cfg, key):
            given[key] = checked_value(cfg, key, value)
    for key, value in given.items():
        dimension = space.dimensions[key]
        if dimension.kind == "cate":
            inside, values = _is_of_kind(dimension, value), f"one of {list(dimension.choices)}"
        else:
            inside = _is_of_kind(dimension, value) and dimension.lower <= value <= dimension.upper
            values = f"from {dimension.lower} to {dimension.upper}"
        if not inside:
            raise ConfigError(f"{key} is {value!r}, and in the search space it is {values}.")
    usual, rng = usual_values(cfg), np.random.default_rng(0)
    params = nearest(space, given, usual)
    # A usual value may switch a given key off, or be forbidden with it. Then one other is tried.
    drawn = (space.sample(rng) for _ in range(_DRAWS))
    others = ({key: value} for point in drawn for key, value in point.items() if key not in given)
    for other in chain([{}], others):
        point = nearest(space, other | given, usual)
        if all(key in point and _equal(point[key], value) for key, value in given.items()):
            return point
    if off := [key for key in given if key not in params]:
        raise ConfigError(f"a condition of the space switches {off[0]} off in {params}.")
    raise ConfigError(f"the search space does not hold {given}. Near it is {params}.")


def noted_first(cfg: CN, space: Space) -> dict[str, WarmStart]:
    """Check both keys, and give what the folder's header keeps of them."""
    first_candidates(cfg, space)
    return {"warm_start": _read_warm_start(cfg, space)} if cfg.hpo.warm_start else {}


def _read_warm_start(cfg: CN, space: Space) -> WarmStart:
    """The best of each folder. For one that is gone, what the working folder has noted of it."""
    found, usual = WarmStart(), usual_values(cfg)
    for name in cfg.hpo.warm_start:
        try:
            best = _best_of(name, space)
        except FolderError as error:
            if (noted := _noted(cfg, name)) is None:
                raise FolderError(f"hpo.warm_start: {error}") from None
            best = noted
        found[name] = []
        for params in best:
            if (point := nearest(space, params, usual)) not in found[name]:
                found[name].append(point)
            if len(found[name]) == WARM_CANDIDATES:
                break
    return found


def _best_of(name: str, space: Space) -> list[Params]:
    """Its candidates, best first, with its config's value for a key that it did not search."""
    experiment = Experiment.open(name)
    usual = flatten(experiment.config) if experiment.federated else {}
    usual = {key: usual[key] for key in space.keys if key in usual}
    scored = [group for group in experiment.ledger.ranked() if math.isfinite(group.score)]
    best = [usual | group.params for group in scored if group.params.keys() & set(space.keys)]
    if not best:
        cause = "has searched no key of this space" if scored else "has no finite score"
        logger.warning("hpo.warm_start: %s %s, so it gives no candidate.", name, cause)
    return best


def _noted(cfg: CN, name: str) -> list[Params] | None:
    folder = Path(cfg.hpo.working_folder).expanduser()
    for run in (folder, *reversed(layout.previous_runs(folder).values())):
        with suppress(FolderError, KeyError):
            require_header(header := layout.read_header(run), str(run))
            return header["warm_start"][name]
    return None
