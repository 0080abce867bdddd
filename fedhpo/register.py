"""The built-in names, and the functions by which plugins add theirs."""

from dataclasses import replace
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.method import Method
from fedhpo.registry import Registry, resolve

# The keys of 0.1.0, by section. To assign one of these has always been to change its default.
FIRST_KEYS = {
    section: names.split()
    for section, names in {
        "": "seed use_gpu device outdir verbose plugins clients",
        "federate.": "client_num total_round_num sample_client_num sample_client_rate only_clients "
        "use_diff use_ss make_global_eval ignore_weight save_to restore_from engine",
        "data.": "type seed root file_path label_column client_column split_column drop_columns "
        "standardize splits splitter splitter_args subsample transform",
        "dataloader.": "batch_size shuffle drop_last",
        "model.": "type hidden layer dropout out_channels use_bias embed_size",
        "criterion.": "type",
        "train.": "local_update_steps batch_or_epoch lr_decay schedule policy",
        "train.optimizer.": "type lr momentum weight_decay",
        "grad.": "grad_clip",
        "fedopt.": "use",
        "fedopt.optimizer.": "type lr momentum",
        "fedprox.": "use mu",
        "finetune.": "before_eval local_update_steps batch_or_epoch",
        "finetune.optimizer.": "type lr momentum weight_decay",
        "personalization.": "local_param",
        "eval.": "freq metrics split sample_client_num",
        "early_stop.": "patience delta improve_indicator_mode",
        "hpo.": "scheduler searcher ss metric larger_better init_cand_num repeat final_repeats "
        "trial_index budget time_budget trial_timeout trainable working_folder keep_checkpoints "
        "tensorboard num_workers cohort_size executor",
        "hpo.ray.": "address",
        "hpo.sha.": "elim_rate budgets iter",
        "hpo.pbt.": "max_stage perf_threshold",
        "hpo.cem.": "interval generations elite",
        "hpo.fedex.": "use ss flatten_ss eta0 sched cutoff gamma diff psn pi_lr",
        "hpo.table.": "eps num idx",
        "hpo.fts.": "use ss target_clients diff local_bo_max_iter local_bo_epochs fed_bo_max_iter "
        "ls var g_var v_kernel obs_noise M M_target gp_opt_schedule allow_load_existing_info "
        "schedule",
        "hpo.fts.dp.": "use sample_rate clip noise_multiplier regions delta",
        "hpo.pfedhpo.": "use ss discrete train_fl train_anchor target_fl_total_round",
    }.items()
}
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
            `(x, y)`, `{"x": x, "y": y}` or a torch `Dataset`. Only `uint8` images are scaled.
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
        return resolve(_WRAPPED)(get_scheduler(inner), inner)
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
