"""The registries through which plugins and built-in parts alike are found by name."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from fedhpo.errors import ConfigError, did_you_mean, logger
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
    that listing or checking names never imports torch. A plugin that is older than one of the
    `later` built-in names may have that name, so it takes it over without `override`. A name such
    as '@openml' also stands for all that end in it.
    """

    def __init__(self, kind: str, built_in: dict[str, str], later: Iterable[str] = ()) -> None:
        self.kind, self.built_in = kind, built_in
        self._later = {name.lower() for name in later}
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
        if taken and name.lower() in self._later and isinstance(taken[1], str):
            logger.info("A plugin's %s '%s' takes the place of the built-in one.", self.kind, name)
        elif taken and not override and not same_definition(taken[1], thing):
            raise ConfigError(
                f"The {self.kind} '{name}' is already registered. "
                "Choose another name, or pass override=True."
            )
        self.entries[name.lower()] = (name, thing)
        return thing

    def took_over(self, name: str) -> bool:
        """Whether a plugin has one of the `later` names, and so may mean anything by it."""
        return name.lower() in self._later and not isinstance(self.entries[name.lower()][1], str)

    def names(self) -> list[str]:
        """The registered names, oldest first."""
        return [name for name, _ in self.entries.values()]

    def _key(self, name: str) -> str:
        return name.lower() if name.lower() in self.entries else _family(name)

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self.entries

    def spelling(self, name: str) -> str:
        """`name` as it was registered; an unknown name is an error that lists the known ones."""
        if name not in self:
            known = ", ".join(sorted(self.names())) or "none"
            hint = did_you_mean(name, self.names())
            raise ConfigError(f"unknown {self.kind} '{name}'.{hint} Known: {known}.")
        return self.entries.get(name.lower(), (name,))[0]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        _, thing = self.entries[self._key(self.spelling(name))]
        return _built_in(thing) if isinstance(thing, str) else thing

    def original(self, name: str) -> Any:
        """The built-in thing of that name, even if it has been overridden; None without one."""
        place = self.built_in.get(name) or self.built_in.get(_family(name))
        return _built_in(place) if place else None


def _family(name: str) -> str:
    return f"@{name.rpartition('@')[2].lower()}" if "@" in name else ""


@cache
def _built_in(place: str) -> Any:
    return pkgutil.resolve_name(f"fedhpo.{place}")


# Sections that came after the first release are named `fedhpo.*`, so no plugin has their names.
CONFIGS = Registry(
    "config section",
    {
        "run": "config.sections.course:extend_run",
        "federate": "config.sections.course:extend_federate",
        "data": "config.sections.data:extend_data",
        "model": "config.sections.model:extend_model",
        "fedhpo.lazy": "config.sections.lazy:extend_lazy",
        "fedhpo.text": "config.sections.text:extend_text",
        "train": "config.sections.training:extend_train",
        "algorithms": "algorithms:declare_keys",
        "personalization": "config.sections.training:extend_personalization",
        "eval": "config.sections.course:extend_eval",
        "fedhpo.cost": "config.sections.cost:extend_cost",
        "hpo": "config.sections.hpo:extend_hpo",
        "fedhpo.compare": "config.sections.compare:extend_compare",
        **{
            f"fedhpo.{name}": f"methods.{name}:declare_keys"
            for name in ("halving", "pbt", "cem", "fedex", "fts", "pfedhpo")
        },
    },
)
_PLANETOID, _TU = ("cora", "citeseer", "pubmed"), ("proteins", "mutag", "imdb-binary", "tu")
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
        "imagefolder": "data.sets.image_folder:image_folder",
        "twitter": "data.sets.sentences:twitter",
        "@huggingface_datasets": "data.sets.sentences:glue",
        "@openml": "data.sets.openml:openml",
        **dict.fromkeys(_PLANETOID, "data.graphs.planetoid:planetoid"),
        **dict.fromkeys(_TU, "data.graphs.tu:tu"),
    },
    later=("imagefolder", "twitter", *_PLANETOID, *_TU),
)
SPLITTERS = Registry(
    "splitter",
    {
        "iid": "data.splitters:iid",
        "lda": "data.splitters:lda",
        "shard": "data.splitters:shard",
        "louvain": "data.graphs.splitters:louvain",
        "random": "data.graphs.splitters:random",
        "rand_chunk": "data.splitters:rand_chunk",
    },
    later=("louvain", "random", "rand_chunk"),
)
MODELS = Registry(
    "model",
    {
        "lr": "models.dense:linear",
        "mlp": "models.dense:mlp",
        "convnet2": "models.convnet:convnet2",
        "lstm": "models.lstm:lstm",
        "@transformers": "models.pretrained:pretrained",
        **{name: f"models.graph_networks:{name}" for name in ("gcn", "sage", "gin")},
    },
    later=("gcn", "sage", "gin"),
)
CRITERIA = Registry(
    "criterion",
    {
        "CrossEntropyLoss": "models.criteria:cross_entropy",
        "MSELoss": "models.criteria:squared_error",
        "L1Loss": "models.criteria:absolute_error",
        "BCEWithLogitsLoss": "models.criteria:binary_cross_entropy",
        "NLLLoss": "models.criteria:of_log_probabilities",
        "BCELoss": "models.criteria:of_probabilities",
    },
    later=("NLLLoss", "BCELoss"),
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
        "grid": "methods.random_search:GRID",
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
    "policy", {"fedex": "methods.fedex.policy:FedEx", "fedpop": "methods.pbt.policy:FedPop"}
)
ALGORITHMS = Registry(
    "algorithm",
    {
        "FedAvg": "algorithms.baselines:FedAvg",
        "local": "algorithms.baselines:Alone",
        "global": "algorithms.baselines:Pooled",
        "FedOpt": "algorithms.fedopt:FedOpt",
        "FedProx": "algorithms.fedprox:FedProx",
        "SCAFFOLD": "algorithms.scaffold:Scaffold",
        "FedNova": "algorithms.fednova:FedNova",
        "FedDyn": "algorithms.feddyn:FedDyn",
        "qFedAvg": "algorithms.qfedavg:QFedAvg",
        "local_param": "algorithms.local_params:LocalParams",
        "Ditto": "algorithms.ditto:Ditto",
        "pFedMe": "algorithms.pfedme:PFedMe",
        "use_ss": "algorithms.secret_sharing:SecretSharing",
        "median": "algorithms.median:Median",
        "trimmedmean": "algorithms.median:TrimmedMean",
        "krum": "algorithms.krum:Krum",
        "bulyan": "algorithms.bulyan:Bulyan",
        "normbounding": "algorithms.norm_bounding:NormBounding",
        "faults": "algorithms.faults:Faults",
        "gaussian_noise": "algorithms.faults:GaussianAttack",
        "stochastic": "algorithms.stochastic_quantization:StochasticQuantization",
        "topk": "algorithms.topk:TopK",
        "uniform": "algorithms.uniform_quantization:UniformQuantization",
        "stragglers": "algorithms.stragglers:Stragglers",
        "privacy": "algorithms.privacy:Privacy",
        "NbAFL": "algorithms.nbafl:NbAFL",
        "nbafl_server": "algorithms.nbafl:NbAFLServer",
        "fedex_clip": "methods.fedex.links:Clip",
        "fedex_server_step": "methods.fedex.links:ServerStep",
    },
)


def register_config(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register keys of your own; without `thing`, return a decorator that does.

    Args:
        name: A name for the registration. It does not name the keys. Names that start with
            `fedhpo.` are reserved.
        thing: `fn(cfg)`, which adds keys to `cfg` by assignment or `declare`, and returns nothing.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> @fedhpo.register_config("gain")
        ... def add_gain(cfg):
        ...     cfg.model.gain = 1.0
        >>> fedhpo.load_config({}, ["model.gain=2"]).model.gain
        2.0
    """
    return CONFIGS.register(name, thing, override=override)


def register_data(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a data set; without `thing`, return a decorator that does.

    Args:
        name: Its value of `data.type`.
        thing: `fn(cfg)`, which returns `{client: {"train" / "val" / "test": part}}`. A part is
            `(x, y)`, `{"x": x, "y": y}` or a torch `Dataset`. Nothing is scaled.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> @fedhpo.register_data("two_sites")
        ... def two_sites(cfg):
        ...     part = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
        ...     return {site: {"train": part, "val": part, "test": part} for site in ("a", "b")}
        >>> scores = fedhpo.train({"data.type": "two_sites", "federate.total_round_num": 2})
        >>> scores["client_summarized_weighted_avg.val_total"]
        8.0
    """
    return DATA.register(name, thing, override=override)


def register_splitter(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a way to divide rows among clients; without `thing`, return a decorator that does.

    Args:
        name: Its value of `data.splitter`.
        thing: `fn(labels, client_num, rng, **args)`, which returns an array of row indices for each
            client, with no row twice. `args` is `data.splitter_args`.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> import numpy as np
        >>> @fedhpo.register_splitter("by_label")
        ... def by_label(labels, client_num, rng):
        ...     return np.array_split(np.argsort(labels, kind="stable"), client_num)
        >>> data = {"type": "wine", "splitter": "by_label"}
        >>> scores = fedhpo.train({"data": data, "federate.total_round_num": 2})
    """
    return SPLITTERS.register(name, thing, override=override)


def register_model(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a model; without `thing`, return a decorator that does.

    Args:
        name: Its value of `model.type`.
        thing: `fn(model_cfg, input_shape)`, which returns a `torch.nn.Module`. It is given the
            section `model`, with `out_channels` filled in from the data, and the shape of one row.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> import torch
        >>> @fedhpo.register_model("no_bias")
        ... def no_bias(model_cfg, input_shape):
        ...     return torch.nn.Linear(input_shape[0], model_cfg.out_channels, bias=False)
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 2}
        >>> scores = fedhpo.train(cfg | {"model.type": "no_bias"})
    """
    return MODELS.register(name, thing, override=override)


def register_criterion(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a loss function; without `thing`, return a decorator that does.

    Args:
        name: Its value of `criterion.type`.
        thing: `fn(output, target)`, which returns one loss for each row. `output` is
            [rows, outputs]. `target` is int64 [rows] for classes, or else float32 [rows, outputs].
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> from torch.nn.functional import cross_entropy
        >>> @fedhpo.register_criterion("smoothed")
        ... def smoothed(output, target):
        ...     return cross_entropy(output, target, reduction="none", label_smoothing=0.1)
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 2}
        >>> scores = fedhpo.train(cfg | {"criterion.type": "smoothed"})
    """
    return CRITERIA.register(name, thing, override=override)


def register_searcher(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a searcher; without `thing`, return a decorator that does.

    Args:
        name: Its value of `hpo.searcher`, and of `search_alg` in `run`.
        thing: `fn(space, seed)`, which returns a `Searcher` of that `Space`. A class will do.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> @fedhpo.register_searcher("in_order")
        ... class InOrder(fedhpo.Searcher):
        ...     def __init__(self, space, seed):
        ...         self.points = iter(space.grid())
        ...     def suggest(self, trial_id):
        ...         return next(self.points, None)
        >>> config = {"x": fedhpo.randint(0, 9)}
        >>> analysis = fedhpo.run(lambda config: 0.0, config, num_samples=3, search_alg="in_order")
        >>> [trial.config["x"] for trial in analysis.trials]
        [0, 1, 2]
    """
    return SEARCHERS.register(name, thing, override=override)


def register_scheduler(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a search method; without `thing`, return a decorator that does.

    Args:
        name: Its value of `hpo.scheduler`, and of `scheduler` in `run`.
        thing: A `Method`, or `fn(study)`, which tells the `Study` what to train and returns
            nothing. A resume calls it again, so it must draw only from `study.rng`.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> @fedhpo.register_scheduler("three_short")
        ... def three_short(study):
        ...     study.advance([study.add(params) for params in study.sample(3)], to_round=2)
        >>> hpo = {"scheduler": "three_short", "ss": {"train.optimizer.lr": [0.01, 0.1, 1.0]}}
        >>> fedhpo.tune({"data.type": "wine", "hpo": hpo}).stats()["rounds"]
        6
    """
    return SCHEDULERS.register(name, thing, override=override)


def register_policy(name: str, thing: Any = None, *, override: bool = False) -> Any:
    """Register a policy; without `thing`, return a decorator that does.

    Args:
        name: Its value of `train.policy`.
        thing: `fn(cfg, client_names)`, which returns a `Policy` for one course. A class will do.
        override: Whether a taken name is replaced. Otherwise that is a `ConfigError`.

    Examples:
        >>> class Jitter(fedhpo.Policy):
        ...     def choose(self, round, clients, rng):
        ...         return [{"train.optimizer.lr": rng.uniform(0.05, 0.1)} for _ in clients]
        >>> _ = fedhpo.register_policy("jitter", lambda cfg, client_names: Jitter())
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 2}
        >>> scores = fedhpo.train(cfg | {"train.policy": "jitter"})
    """
    return POLICIES.register(name, thing, override=override)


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

    Examples:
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
    base = SCHEDULERS.original(name.lower()) or Method(thing)
    return replace(base, run=thing, check=None, needs_space=False, dry_run_first=False)


def find_scheduler(name: str) -> Method | None:
    """The method that a folder names; None if it is a plugin's, and that is not loaded."""
    try:
        return get_scheduler(name)
    except ConfigError:
        return None
