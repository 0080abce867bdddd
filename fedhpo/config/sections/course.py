"""The keys of a course: the run as a whole, the server and evaluation."""

from functools import partial
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declare, declarer
from fedhpo.config.kinds import (
    Count,
    FilePath,
    Flag,
    ListOf,
    Number,
    OneOf,
    OutputPath,
    Registered,
    Text,
    Whole,
    refusal,
)
from fedhpo.config.node import CN
from fedhpo.config.places import at
from fedhpo.config.sections.changes import Clients
from fedhpo.errors import ConfigError

NAMES = ListOf(Text())
COUNT_OR_ALL = Whole(1, off=-1)


class _Verbosity(Whole):
    def convert(self, value: Any) -> int:
        try:
            return int(Flag().convert(value))
        except ConfigError:
            return super().convert(value)


class _Split(OneOf):
    def check(self, value: str) -> str:
        return super().check("val" if value.lower() in ("validation", "valid") else value)


class _MetricName(Text):
    def check(self, value: str) -> str:
        from fedhpo.metrics.registry import lookup_metric

        lookup_metric(value)
        return value


class _Splits(ListOf):
    def check(self, value: list[Any]) -> list[Any]:
        if not value:
            raise refusal(value, "at least one of train, val and test")
        return super().check(value)


def extend_run(cfg: CN) -> None:
    key = partial(declare, cfg, affects="nothing")
    declare(cfg, "seed", 0, "Seed of every random stream.", Whole(0))
    key("use_gpu", False, "Train on a GPU if there is one.")
    key("device", -1, "Index of the GPU; -1 is the first.", Whole(-1))
    key("outdir", "exp", "Output folder of `fedhpo train`.", OutputPath())
    key("verbose", 1, "How much is logged: 0 warnings only, 1 notices too.", _Verbosity(0))
    key("plugins", [], "Modules or .py files to import before the rest is read.", NAMES)
    cfg.tuned_on = CN()
    noted = partial(declare, cfg.tuned_on, affects="nothing")
    noted("data", "", "Set in a written config: the data's fingerprint. A change gets a warning.")
    noted("start", "", "Set in a written config: the same for federate.restore_from.")
    noted("passed_data", "", "Set in a written config: the data.type that `data=` stood in for.")
    noted("passed_model", "", "Set in a written config: the same for `model=`.")
    key = partial(key, affects="step")
    key("clients", {}, "Settings for single clients, by name or as client_N from 1.", Clients())


def extend_federate(cfg: CN) -> None:
    key = declarer(cfg, "federate")
    by_round, scores = partial(key, varies="round"), partial(key, affects="scores")
    rate = Number(0, 1, open_low=True, off=-1)
    engines = OneOf("auto", "loop", "fused", "native")
    key("client_num", 0, "Number of clients; 0 is as the data says.", Count(0, limits.CLIENTS))
    scores("total_round_num", 50, "Rounds of a full course.", Whole(1), varies="never")
    algorithms = Registered("ALGORITHMS")
    scores("method", "FedAvg", "A registered algorithm.", algorithms)
    scores("add_ons", [], "Further registered algorithms, which follow it.", ListOf(algorithms))
    by_round("sample_client_num", -1, "Clients that train in a round; -1 is all.", COUNT_OR_ALL)
    by_round(
        "sample_client_rate", -1.0, "Share of clients in a round; comes before the number.", rate
    )
    by_round("only_clients", [], "Names of the only clients that train and are scored.", NAMES)
    text = "Share of the clients that never train, and are scored apart."
    scores("unseen_clients_rate", 0.0, text, Number(0, 1, open_high=True))
    scores("unseen_clients", [], "Or their names.", NAMES)
    scores("use_diff", False, "Clients report their validation loss before and after training.")
    scores("use_ss", False, "Sum the updates from additive secret shares.")
    scores("make_global_eval", False, "Also evaluate on all clients' rows pooled.")
    for split in ("test", "val"):
        text = f"Score all clients' {split} rows pooled. It switches on make_global_eval."
        key(f"merge_{split}_data", False, text, varies="never", affects="nothing")
    by_round("ignore_weight", False, "Average clients equally, not by their training rows.")
    text = "File for the final model; under `tune`, the winner's."
    key("save_to", "", text, OutputPath(), affects="nothing")
    key("restore_from", "", "File with the weights to start from.", FilePath(), affects="model")
    key(
        "engine",
        "auto",
        "What trains a cohort: auto, loop, fused or native.",
        engines,
        affects="model",
    )
    cfg.register_cfg_check_fun(_check_rounds)


def _check_rounds(cfg: CN) -> None:
    """A trainable may end by itself, so its last iteration can be anything."""
    rounds, key = cfg["federate"]["total_round_num"], "federate.total_round_num"
    if rounds > limits.ROUNDS.most and not cfg["hpo"]["trainable"]:
        with at(cfg.place_of(key)):
            limits.ROUNDS.require(rounds, key)


def extend_eval(cfg: CN) -> None:
    key = declarer(cfg, "eval", affects="scores")
    splits = _Splits(_Split("train", "val", "test"))
    key("freq", 1, "Evaluate every this many rounds, and at the last.", Whole(1))
    key("metrics", [], "Metrics beside loss, avg_loss and total.", ListOf(_MetricName()))
    key("split", ["test", "val"], "The splits that are evaluated.", splits)
    key("sample_client_num", -1, "Clients that are evaluated; -1 is all.", COUNT_OR_ALL)

    key = declarer(cfg, "early_stop", affects="scores", needs="early_stop.patience")
    modes = OneOf("best", "mean")
    key("patience", 0, "Stop after this many evaluations without gain; 0 is never.", Whole(0))
    key("delta", 0.0, "The least change of hpo.metric that counts as a gain.", Number(0))
    key("improve_indicator_mode", "best", "Compare with the best score or the mean.", modes)
    best = "Score and save a trial at its best evaluation, not its last."
    key("keep_best", False, best, varies="never", needs="early_stop.keep_best")
