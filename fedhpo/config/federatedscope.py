"""FederatedScope's keys that fedhpo lacks: each is accepted with a notice, or refused by name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedhpo.config.kinds import Arguments, plain
from fedhpo.errors import ConfigError, logger

ALIASES = {
    "data.batch_size": "dataloader.batch_size",
    "data.shuffle": "dataloader.shuffle",
    "data.drop_last": "dataloader.drop_last",
    "federate.local_update_steps": "train.local_update_steps",
    "federate.batch_or_epoch": "train.batch_or_epoch",
}
# Older names, which a plugin or a trainable may have taken for keys of its own.
_OLDER = {
    "optimizer.grad_clip": "grad.grad_clip",
    "fedopt.lr_server": "fedopt.optimizer.lr",
    "fedopt.momentum_server": "fedopt.optimizer.momentum",
    "fedopt.type_optimizer": "fedopt.optimizer.type",
}


@dataclass(frozen=True)
class _Lacks:
    """Any value but the `harmless` ones asks for `feature`."""

    feature: str
    harmless: tuple[Any, ...] = ()
    advice: str = "Remove the key."


_SHARE_BUFFERS = "personalization.share_non_trainable_para"
_SAMPLING = "sampling within a graph"
_NOTHING: tuple[Any, ...] = ("", [], {}, None, False)
_TRAINERS = (
    "general",
    "cvtrainer",
    "nlptrainer",
    "nodefullbatch_trainer",
    "graphminibatch_trainer",
)

# None: no value can change a result. A name that ends in a dot covers the keys below it.
_TABLE: dict[str, _Lacks | None] = {
    **dict.fromkeys(
        [
            *(f"federate.{name}" for name in ("share_local_model", "online_aggr", "process_num")),
            *(f"federate.{name}" for name in ("master_addr", "master_port", "join_in_info")),
            *("federate.resource_info_file", "eval.best_res_update_round_wise_key"),
            *(f"eval.{name}" for name in ("count_flops", "report", "monitoring", "save_data")),
            *("data.num_workers", "data.save_data", "model.in_channels", "model.input_shape"),
            *("dataloader.num_workers", "dataloader.pin_memory", "hpo.log_scale"),
            *("hpo.use", "hpo.plot_interval", "early_stop.the_smaller_the_better"),
            *("expname", "expname_tag", "print_decimal_digits", "cfg_file"),
            *("distribute.", "attack.", "sgdmf.", "asyn.", "wandb.", "vertical."),
            "nbafl.",  # beside those that the algorithm declares
        ]
    ),
    "backend": _Lacks("a backend other than torch", ("torch",)),
    "federate.mode": _Lacks("distributed deployment", ("standalone",), "Use 'standalone'."),
    "federate.sampler": _Lacks("client sampling that is not uniform", ("uniform",)),
    "federate.data_weighted_aggr": _Lacks("this weighting", (False,), "See ignore_weight."),
    "trainer.type": _Lacks("this trainer", _TRAINERS, f"These work: {', '.join(_TRAINERS)}."),
    "data.args": _Lacks(
        "arguments for a data set's loader",
        ([], *([{"download": download}] for download in (True, False))),
        "Only max_len and download are read.",
    ),
    "data.target_transform": _Lacks("label transforms", _NOTHING),
    "data.pre_transform": _Lacks("pre-transforms", _NOTHING, "See data.transform."),
    "data.server_holds_all": _Lacks("data held by the server", (False,)),
    "data.consistent_label_distribution": None,
    "data.loader": _Lacks(_SAMPLING, _NOTHING),
    "data.graphsaint.": _Lacks(_SAMPLING),
    "dataloader.type": _Lacks("this kind of loader", ("base", "pyg"), "Use base or pyg."),
    "model.model_num_per_trainer": _Lacks("several models on a client", (1,)),
    "grad.grad_accum_count": _Lacks("gradient accumulation", (1,), "Raise the batch size."),
    "train.scheduler.": _Lacks(
        "torch's rate schedulers", ("", 0), "Use train.lr_decay or train.schedule."
    ),
    "finetune.freeze_param": _Lacks("frozen parameters in fine-tuning", _NOTHING),
    "fedopt.annealing": _Lacks("annealing on the server", (False,), "Use train.schedule."),
    "regularizer.": _Lacks("regularizers", ("", 0), "Use fedprox or weight_decay."),
    _SHARE_BUFFERS: _Lacks("this kind of sharing", (True, False), "Write true or false."),
    "aggregator.": _Lacks("aggregation in groups", (0, 1, [])),
    # With its switch off, the rest of such a section is harmless.
    "distribute.use": _Lacks("distributed deployment", (False,)),
    "sgdmf.use": _Lacks("private matrix factorisation", (False,)),
    "asyn.use": _Lacks("asynchronous training", (False,)),
    "wandb.use": _Lacks("logging to Weights & Biases", (False,)),
    "vertical.use": _Lacks("vertical federated learning", (False,)),
    "fedsageplus.": _Lacks("FedSage+"),
    "gcflplus.": _Lacks("GCFL+"),
    "flitplus.": _Lacks("FLIT+"),
    "llm.": _Lacks("FederatedScope-LLM", (), "See model.lora and model.freeze."),
}
_MOLECULES = "hiv|esol|freesolv|lipo|pcba|muv|bace|bbbp|tox21|toxcast|sider|clintox"
_OTHER_TU = "bzr|cox2|dhfr|ptc_mr|aids|nci1|enzymes|dd|collab|imdb-multi|reddit-binary"
_LACKED = ", which is not supported"
# Values of keys that fedhpo has, as patterns, and what each is in FederatedScope.
_VALUES = {
    "data.type": {
        _MOLECULES: f"a set of MoleculeNet{_LACKED}",
        "graph_multi_domain.*|mini-graph-dc|cikmcup": f"a different set on each client{_LACKED}",
        _OTHER_TU: "a set of TUDataset. Write tu, and name its folder in data.file_path",
        "dblp_conf|dblp_org|csbm.*": f"a graph that FederatedScope builds{_LACKED}",
        "epinions|ciao|fb15k-237|fb15k|wn18": f"a set for link prediction{_LACKED}",
    },
    "data.splitter": {
        "scaffold|scaffold_lda": f"a split of molecules by their scaffolds{_LACKED}",
        "graph_type": "the older name of lda",
        "rel_type": f"a split for link prediction{_LACKED}",
    },
    "model.type": {"gat|gpr|mpnn": f"a graph network other than gcn, sage and gin{_LACKED}"},
}
_FEDOPT = "write federate.method: FedOpt, set the server's rate in fedopt.optimizer.lr, and set"
# Methods of the literature that are settings here.
_METHODS = {
    "fedadam": f"{_FEDOPT} fedopt.optimizer.type: Adam and fedopt.optimizer.bias_correction: false",
    "fedyogi": f"{_FEDOPT} fedopt.optimizer.type: Yogi",
    "fedadagrad": f"{_FEDOPT} fedopt.optimizer.type: Adagrad",
    "fedavgm": "write federate.method: FedOpt, fedopt.optimizer.lr: 1.0 and "
    "fedopt.optimizer.momentum, such as 0.9",
    "fedbn": "write federate.method: FedAvg, and name the batch norm layers in "
    "personalization.local_param, such as [bn] for convnet2",
}


def _has(cfg: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(cfg, Mapping) or name not in cfg:
            return False
        cfg = cfg[name]
    return True


def moved_to(key: str) -> str:
    """Where FederatedScope has moved a key or a section; empty if it has not."""
    return _OLDER.get(key) or (f"train.{key}" if key.partition(".")[0] == "optimizer" else "")


def newer_name(cfg: Any, key: str) -> str:
    """What an older key is called now; any other key, or one that `cfg` has, stays as it is."""
    moved = moved_to(key)
    if not moved or not _has(cfg, "train.optimizer"):  # which a section alone lacks
        return key
    return key if _has(cfg, "optimizer" if key.startswith("optimizer") else key) else moved


def spelled_out(cfg: Any, key: str, value: Any) -> dict[str, Any]:
    """The keys that one stands for: itself, but for a loader's `max_len` in `data.args`."""
    if key != "data.args" or _has(cfg, key) or not _has(cfg, "data.max_length"):
        return {key: value}
    arguments = Arguments().convert(value)
    if "max_len" not in arguments:
        return {key: value}
    length = {"data.max_length": arguments.pop("max_len")}
    return length | ({key: [arguments]} if arguments else {})


def accepts(key: str, value: Any) -> bool:
    """Whether `key` is FederatedScope's and harmless. One that asks for what we lack raises."""
    parts = key.split(".")
    names = [key, *(".".join(parts[:end]) + "." for end in range(len(parts) - 1, 0, -1))]
    name = next((name for name in names if name in _TABLE), None)
    if name is None:
        return False
    lacks, value = _TABLE[name], plain(value)
    if lacks and (value.lower() if isinstance(value, str) else value) not in lacks.harmless:
        raise ConfigError(
            f"'{key}: {value}' asks for {lacks.feature}, which is not supported. {lacks.advice}"
        )
    if key == _SHARE_BUFFERS and not value:
        logger.info(
            "%s is false, but buffers such as BatchNorm's statistics are shared here. To keep "
            "them on the clients, name them in personalization.local_param.",
            key,
        )
    return True


def is_idle_switch(key: str, value: Any) -> bool:
    """Whether this is a server's switch, turned off, which a client's file may repeat."""
    return key == "nbafl.use" and plain(value) in (False,)


def is_section(key: str) -> bool:
    """Whether FederatedScope has keys below `key` that the table names."""
    return any(name.startswith(f"{key}.") for name in _TABLE)


def method_advice(key: str, value: Any) -> str:
    """The keys to set, if a refused `value` names a method that is a setting of another."""
    keys = _METHODS.get(re.sub(r"[-_ ]", "", str(value).lower()))
    if not keys or key != "federate.method":
        return ""
    return f"'{value}' is no method of its own here. For it, {keys}."


def value_hint(key: str, value: Any) -> str:
    """A sentence, with a leading space, if FederatedScope knows a refused `value`."""
    for pattern, feature in _VALUES.get(key, {}).items():
        if re.fullmatch(pattern, str(value).lower()):
            return f" In FederatedScope '{value}' is {feature}."
    return ""
