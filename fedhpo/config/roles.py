"""What a key may do: change on a resume, differ by client or by round, be searched, take effect."""

from collections.abc import Callable
from typing import Any

# A name that ends in a dot stands for every key below it.
_OPERATIONAL = (
    "hpo.working_folder",
    "hpo.num_workers",
    "hpo.executor",
    "hpo.ray.",
    "hpo.time_budget",
    "hpo.trial_timeout",
    "hpo.keep_checkpoints",
    "hpo.tensorboard",
    "use_gpu",
    "device",
    "verbose",
    "outdir",
    "plugins",
    "federate.save_to",
    # The data's fingerprint covers what these two point to.
    "data.file_path",
    "data.root",
)
CLIENT_KEYS = (
    "train.optimizer.",
    "train.local_update_steps",
    "train.batch_or_epoch",
    "train.lr_decay",
    "dataloader.",
    "model.dropout",
    "grad.grad_clip",
    "fedprox.mu",
    "fedprox.use",
)
ROUND_KEYS = (
    *CLIENT_KEYS,
    "fedopt.",
    "federate.sample_client_num",
    "federate.sample_client_rate",
    "federate.ignore_weight",
    "federate.only_clients",
    "hpo.fedex.",
    "hpo.table.",
    "finetune.",
)


def _among(key: str, names: tuple[str, ...]) -> bool:
    return any(key.startswith(name) if name[-1] == "." else key == name for name in names)


def is_operational(key: str) -> bool:
    """Whether `key` leaves results as they are, and so may change when a run is resumed."""
    return _among(key, _OPERATIONAL)


def is_client_key(key: str) -> bool:
    """Whether `key` can differ by client and by round."""
    return _among(key, CLIENT_KEYS)


def is_round_key(key: str) -> bool:
    """Whether `key` can change between the rounds of a course."""
    return _among(key, ROUND_KEYS)


def why_not_searchable(key: str) -> str | None:
    """The reason that `key` cannot be part of a search space, if there is one."""
    if is_operational(key):
        return "it says where or how a run happens, not what a trial computes"
    if key == "federate.total_round_num":
        return "the scheduler decides how many rounds a trial gets"
    if key.startswith("hpo.") and (key == "hpo.fedex.ss" or not is_round_key(key)):
        return "it belongs to the search as a whole, not to one trial"
    return None


def _ever(cfg: Any, key: str, holds: Callable[[Any], bool] = bool) -> bool:
    """Whether the value of `key` satisfies `holds` for some client in some round."""
    changes = [*cfg.clients.values(), *(entry["params"] for entry in cfg.train.schedule)]
    return holds(cfg.lookup(key)) or any(holds(c[key]) for c in changes if key in c)


_SWITCHES = {
    "fedprox.": "fedprox.use",
    "fedopt.": "fedopt.use",
    "finetune.": "finetune.before_eval",
    "hpo.fedex.": "hpo.fedex.use",
    "hpo.fts.": "hpo.fts.use",
    "hpo.fts.dp.": "hpo.fts.dp.use",
    "hpo.pfedhpo.": "hpo.pfedhpo.use",
    "early_stop.": "early_stop.patience",
}
_MODELS_WITHOUT = {
    "model.hidden": ("lr",),
    "model.layer": ("lr", "convnet2"),
    "model.dropout": ("lr",),
    "model.embed_size": ("lr", "mlp", "convnet2"),
}
_OPTIMISERS_WITH_MOMENTUM = {
    "train.optimizer.momentum": ("SGD", "RMSprop"),
    "finetune.optimizer.momentum": ("SGD", "RMSprop"),
}


def without_effect(cfg: Any, key: str) -> str | None:
    """The reason that the value of `key` cannot change a result of `cfg`, if there is one."""
    for prefix, switch in _SWITCHES.items():
        if key.startswith(prefix) and key != switch and not _ever(cfg, switch):
            return f"{switch} is off"
    if cfg.model.type in _MODELS_WITHOUT.get(key, ()):
        return f"the model '{cfg.model.type}' does not use it"
    if key in ("model.hidden", "model.dropout") and (cfg.model.type, cfg.model.layer) == ("mlp", 1):
        return "an mlp of one layer has no hidden layer"
    if key in _OPTIMISERS_WITH_MOMENTUM:
        type_key = key.replace("momentum", "type")
        if not _ever(cfg, type_key, _OPTIMISERS_WITH_MOMENTUM[key].__contains__):
            return f"{cfg.lookup(type_key)} takes no momentum"
    if key == "federate.sample_client_num" and cfg.federate.sample_client_rate > 0:
        return "federate.sample_client_rate is set"
    if key == "hpo.fedex.pi_lr" and not _ever(cfg, "hpo.fedex.psn"):
        return "hpo.fedex.psn is off"
    return None
