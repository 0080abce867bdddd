"""The registries through which plugins and built-in parts alike are found by name."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.method import Method


def same_definition(old: Any, new: Any) -> bool:
    """Whether `new` is `old` defined once more, as when a notebook cell is run again."""
    old, new = (thing.run if isinstance(thing, Method) else thing for thing in (old, new))
    if old is new:
        return True
    name = getattr(old, "__qualname__", None)
    if name is None or name != getattr(new, "__qualname__", None):
        return False
    if getattr(old, "__module__", None) != getattr(new, "__module__", None):
        return False
    # All lambdas have one name, so for them only the same code counts.
    return not name.endswith("<lambda>") or old.__code__ == new.__code__


class Registry:
    """Things of one kind, by a name in any letter case.

    Built-in things are given as 'module:attribute' under `fedhpo` and imported on first use, so
    that listing or checking names never imports torch.
    """

    def __init__(self, kind: str, built_in: dict[str, str]) -> None:
        self.kind, self.built_in = kind, built_in
        self.entries: dict[str, tuple[str, Any]] = {
            name.lower(): (name, place) for name, place in built_in.items()
        }

    def register(self, name: str, thing: Any = None, *, override: bool = False) -> Any:
        """Register `thing` under `name`; without a thing, return a decorator that does."""
        if not isinstance(name, str) or not name:
            raise ConfigError(f"A {self.kind} is registered under a name, not under {name!r}.")
        if thing is None:
            return lambda decorated: self.register(name, decorated, override=override)
        if not callable(thing):
            raise ConfigError(f"The {self.kind} '{name}' must be callable, and {thing!r} is not.")
        taken = self.entries.get(name.lower())
        if taken and not override and not same_definition(taken[1], thing):
            raise ConfigError(
                f"The {self.kind} '{name}' is already registered. "
                "Choose another name, or pass override=True."
            )
        self.entries[name.lower()] = (name, thing)
        return thing

    def names(self) -> list[str]:
        """The registered names, oldest first."""
        return [name for name, _ in self.entries.values()]

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.entries

    def spelling(self, name: str) -> str:
        """`name` as it was registered; an unknown name is an error that lists the known ones."""
        if name not in self:
            known = ", ".join(sorted(self.names())) or "none"
            hint = did_you_mean(name, self.names())
            raise ConfigError(f"unknown {self.kind} '{name}'.{hint} Known: {known}.")
        return self.entries[name.lower()][0]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        _, thing = self.entries[self.spelling(name).lower()]
        return _built_in(thing) if isinstance(thing, str) else thing


@cache
def _built_in(place: str) -> Any:
    return pkgutil.resolve_name(f"fedhpo.{place}")


CONFIGS = Registry(
    "config section",
    {
        "run": "config.sections.course:extend_run",
        "federate": "config.sections.course:extend_federate",
        "data": "config.sections.data:extend_data",
        "model": "config.sections.course:extend_model",
        "train": "config.sections.training:extend_train",
        "algorithms": "config.sections.training:extend_algorithms",
        "personalization": "config.sections.training:extend_personalization",
        "eval": "config.sections.course:extend_eval",
        "hpo": "config.sections.hpo:extend_hpo",
        **{
            f"hpo.{name}": f"methods.{name}:declare_keys"
            for name in ("halving", "pbt", "cem", "fedex", "fts", "pfedhpo")
        },
    },
)
DATA = Registry(
    "data type",
    {
        "digits": "data.sets.bundled:digits",
        "breast_cancer": "data.sets.bundled:breast_cancer",
        "wine": "data.sets.bundled:wine",
        "diabetes": "data.sets.bundled:diabetes",
        "toy": "data.sets.generated:toy",
        "synthetic": "data.sets.generated:synthetic",
        "csv": "data.tables.table:table",
        "table": "data.tables.table:table",
        "npz": "data.sets.npz:npz",
        "leaf": "data.sets.leaf:leaf",
        "femnist": "data.sets.leaf:femnist",
        "shakespeare": "data.sets.shakespeare:shakespeare",
        "MNIST@torchvision": "data.sets.image_sets:mnist",
        "FashionMNIST@torchvision": "data.sets.image_sets:fashion_mnist",
        "CIFAR10@torchvision": "data.sets.image_sets:cifar10",
    },
)
SPLITTERS = Registry(
    "splitter",
    {
        "iid": "data.splitters:iid",
        "lda": "data.splitters:lda",
        "shard": "data.splitters:shard",
    },
)
MODELS = Registry(
    "model",
    {
        "lr": "models.dense:linear",
        "mlp": "models.dense:mlp",
        "convnet2": "models.convnet:convnet2",
        "lstm": "models.lstm:lstm",
    },
)
CRITERIA = Registry(
    "criterion",
    {
        "CrossEntropyLoss": "models.criteria:cross_entropy",
        "MSELoss": "models.criteria:squared_error",
        "L1Loss": "models.criteria:absolute_error",
        "BCEWithLogitsLoss": "models.criteria:binary_cross_entropy",
    },
)
SEARCHERS = Registry(
    "searcher",
    {
        "random": "search.sampling:RandomSearcher",
        "sobol": "search.sampling:SobolSearcher",
        "tpe": "search.tpe:TpeSearcher",
        "gp": "search.improvement:GpSearcher",
        "rf": "search.improvement:ForestSearcher",
    },
)
SCHEDULERS = Registry(
    "scheduler",
    {
        "auto": "methods.auto.scheduler:AUTO",
        "rs": "methods.random_search:RS",
        "grid": "methods.grid:GRID",
        "sha": "methods.halving.sha:SHA",
        "fedex": "methods.fedex.scheduler:FEDEX",
        "hb": "methods.halving.hyperband:HB",
        "bohb": "methods.bayesian:BOHB",
        "bo_kde": "methods.bayesian:BO_KDE",
        "bo_gp": "methods.bayesian:BO_GP",
        "bo_rf": "methods.bayesian:BO_RF",
        "flora": "methods.flora:FLORA",
        "pfedhpo": "methods.pfedhpo.scheduler:PFEDHPO",
        "fts": "methods.fts.scheduler:FTS",
        "cem": "methods.cem.scheduler:CEM",
        "pbt": "methods.pbt.scheduler:PBT",
        "fedpop": "methods.pbt.scheduler:FEDPOP",
    },
)
POLICIES = Registry(
    "policy",
    {
        "fedex": "methods.fedex.policy:FedEx",
        "fedpop": "methods.pbt.policy:FedPop",
    },
)

register_config = CONFIGS.register
register_data = DATA.register
register_splitter = SPLITTERS.register
register_model = MODELS.register
register_criterion = CRITERIA.register
register_searcher = SEARCHERS.register
register_scheduler = SCHEDULERS.register
register_policy = POLICIES.register


_WRAP, _WRAPPED = "wrap_", "methods.fedex.wrap:wrapped"


def scheduler_spelling(name: str) -> str:
    """A scheduler's name as it was registered, after `wrap_` if it has that."""
    if name not in SCHEDULERS and name.lower().startswith(_WRAP):
        return _WRAP + SCHEDULERS.spelling(name[len(_WRAP) :])
    return SCHEDULERS.spelling(name)


def get_scheduler(name: str) -> Method:
    """The `Method` that `hpo.scheduler: name` would run, to reuse or to wrap.

    Args:
        name: A registered scheduler, or `wrap_` and one.

    Example:
        >>> import dataclasses
        >>> even = dataclasses.replace(fedhpo.get_scheduler("sha"), searcher="sobol")
        >>> _ = fedhpo.register_scheduler("sobol_sha", even)
        >>> fedhpo.get_scheduler("sobol_sha").searcher
        'sobol'
    """
    if name not in SCHEDULERS:
        inner = scheduler_spelling(name).removeprefix(_WRAP)
        return _built_in(_WRAPPED)(get_scheduler(inner), inner)
    thing = SCHEDULERS[name]
    if isinstance(thing, Method):
        return thing
    # A function that overrides a built-in name keeps that method's searcher, policy and pictures.
    place = SCHEDULERS.built_in.get(name.lower())
    base = _built_in(place) if place else Method(thing)
    return replace(base, run=thing, check=None, needs_space=False, priced=False)


def find_scheduler(name: str) -> Method | None:
    """The method that a folder names; None if it is a plugin's, and that is not loaded."""
    try:
        return get_scheduler(name)
    except ConfigError:
        return None
