"""From a config with markers to a space, a template and a searcher."""

import inspect
import itertools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.errors import ConfigError
from fedhpo.search.domains import Computed, Range, Values, grid_search
from fedhpo.search.sampling import BlindSearcher
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import exact_space
from fedhpo.seeding import seeded_globals
from fedhpo.trials.template import PLACE, Template
from fedhpo.trials.work import Params

_NOT_YET = object()


class Variants:
    """The configs that a config with markers stands for. Nested keys are joined by dots."""

    def __init__(self, config: Mapping[str, Any], indexed: bool, all_grids: bool = False) -> None:
        self.markers: dict[str, Range | Values | Computed] = {}
        self.template = Template(self._with_places(dict(config), ""), indexed)
        self.grids: dict[str, list[Any]] = {}
        self.dimensions: dict[str, Any] = {}
        for key, marker in self.markers.items():
            if isinstance(marker, Values):
                labels = [self.template.label(key, value) for value in marker.values]
                if marker.grid or all_grids:
                    self.grids[key] = labels
                else:
                    self.dimensions[key] = {"type": "cate", "choices": labels}
            elif isinstance(marker, Range) and marker.lower == marker.upper:
                self.dimensions[key] = {"type": "cate", "choices": [marker.lower]}
            elif isinstance(marker, Range):
                bounds = {"lower": marker.lower, "upper": marker.upper, "log": marker.log}
                bounds |= {} if marker.step is None else {"step": marker.step}
                self.dimensions[key] = {"type": marker.kind, **bounds}
        self.space = exact_space(self.dimensions)
        self.grid_size = math.prod(map(len, self.grids.values()))
        limits.GRID.require(self.grid_size, "config")

    def _with_places(self, node: Any, key: str) -> Any:
        if type(node) is dict and list(node) == ["grid_search"]:  # as Ray Tune writes a grid
            node = grid_search(node["grid_search"])
        if isinstance(node, Range | Values | Computed):
            if key in self.markers:
                raise ConfigError(f"config: two searched values have the key '{key}'.")
            self.markers[key] = node
            return {PLACE: key}
        prefix = f"{key}." if key else ""
        if type(node) is dict:
            return {name: self._with_places(v, f"{prefix}{name}") for name, v in node.items()}
        if type(node) in (list, tuple):
            return type(node)(self._with_places(v, f"{prefix}{k}") for k, v in enumerate(node))
        return node

    def described(self) -> dict[str, Any]:
        """The space with the grids, as `hpo.ss` holds one."""
        grids = {key: {"type": "cate", "choices": labels} for key, labels in self.grids.items()}
        both = self.dimensions | grids
        return {key: both[key] for key in self.markers if key in both}

    def completed(self, params: Params, seed: tuple[int, int]) -> Params:
        """`params` with the computed values, each of which may read any other value."""
        params = dict(params)
        waiting = {
            key: marker.function
            for key, marker in self.markers.items()
            if isinstance(marker, Computed) and key not in params
        }
        while waiting:
            before = len(waiting)
            for key, function in list(waiting.items()):
                config = self.template.fill(params, 0, missing=_NOT_YET)
                arguments = [SimpleNamespace(config=_Known(config))]
                try:
                    with seeded_globals(*seed, len(params)):
                        value = function(*arguments[: _takes_spec(function)])
                except _NotYetError:
                    continue
                params[key] = self.template.label(key, value)
                del waiting[key]
            if len(waiting) == before:
                raise ConfigError(f"sample_from: {', '.join(waiting)} depend on each other.")
        return params


def _takes_spec(function: Any) -> bool:
    try:
        return bool(inspect.signature(function).parameters)
    except ValueError:  # a built-in such as random.random
        return False


class _NotYetError(Exception):
    """A computed value reads one that is computed later."""


class _Known(dict[str, Any]):
    """The values so far, by key or by attribute."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if value is _NOT_YET:
            raise _NotYetError
        return _Known(value) if type(value) is dict else value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"spec.config has no '{name}'")
        return self[name]


class VariantSearcher(Searcher):
    """Adds the grid's next point, and the computed values, to what another searcher suggests."""

    def __init__(self, variants: Variants, inner: Searcher, seed: int, batch: int) -> None:
        super().__init__(inner.metric, inner.mode)
        self._variants, self._inner, self._seed = variants, inner, seed
        self.suggestions_at_once = batch
        if isinstance(inner, BlindSearcher):
            inner.lanes = variants.grid_size
        self._grid = itertools.cycle(itertools.product(*variants.grids.values()))
        self._count = itertools.count()
        self._rest = np.random.default_rng([seed, 1])

    @property
    def inner(self) -> Searcher:
        """The searcher that learns, for params that come from elsewhere than `suggest`."""
        return self._inner

    def suggest(self, trial_id: str) -> Params | None:
        suggested = self._inner.suggest(trial_id)
        return None if suggested is None else self._filled(suggested)

    def on_trial_replayed(self, trial_id: str, params: Params) -> None:
        # Either way the params are filled again, which gives the template their objects.
        if take := getattr(self._inner, "on_trial_replayed", None):
            suggested = {key: params[key] for key in self._variants.space.keys}
            take(trial_id, suggested)
            self._filled(suggested)
        else:
            self.suggest(trial_id)

    def _filled(self, suggested: Params) -> Params:
        variants = self._variants
        # A user's searcher may leave some of the config's ranges to chance.
        params = variants.space.sample(self._rest)
        params |= dict(zip(variants.grids, next(self._grid), strict=True))
        # One that draws from this space gives labels already.
        if getattr(self._inner, "space", None) is not variants.space:
            suggested = {key: variants.template.label(key, v) for key, v in suggested.items()}
        return variants.completed(params | suggested, (self._seed, next(self._count)))

    def whole_schedule(self, schedule: list[Params]) -> list[Params]:
        """A scheduler's own draws for one trial, with one grid point and the computed values."""
        point = dict(zip(self._variants.grids, next(self._grid), strict=True))
        seed = self._seed, next(self._count)
        return [self._variants.completed(params | point, seed) for params in schedule]

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self._inner.on_trial_complete(trial_id, result=result, **kwargs)
