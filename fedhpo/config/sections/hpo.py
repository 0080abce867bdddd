"""The keys of the search."""

import re

from fedhpo.config.defaults import declarer
from fedhpo.config.kinds import (
    ListOf,
    Number,
    OneOf,
    PathOrMapping,
    Registered,
    Text,
    Whole,
    refusal,
)
from fedhpo.config.node import CN
from fedhpo.config.sections.hpo_checks import check_fedpop, check_methods, check_metric
from fedhpo.errors import ConfigError
from fedhpo.register import SCHEDULERS, unwrapped

SPACE = PathOrMapping()
POSITIVE = Number(0, open_low=True)
SHARE = Number(0, 1, open_low=True)
_UNWRAPPABLE = ("cem", "fedex", "flora", "fts", "pfedhpo")


class _Scheduler(Text):
    def check(self, value: str) -> str:
        if unwrapped(value) == value:
            return SCHEDULERS.spelling(value)
        inner = SCHEDULERS.spelling(unwrapped(value))
        if inner in _UNWRAPPABLE:
            raise ConfigError(f"wrap_ takes a scheduler that searches across trials, not {inner}.")
        return f"wrap_{inner}"


class _Folder(Text):
    def check(self, value: str) -> str:
        if not value.strip():
            raise refusal(value, "a folder's path")
        return value


class _Trainable(Text):
    def check(self, value: str) -> str:
        if value and not re.fullmatch(r".+:[\w.]+", value):
            raise refusal(value, "of the form module:name")
        return value


def extend_hpo(cfg: CN) -> None:
    key = declarer(cfg, "hpo")
    key("scheduler", "rs", "A registered scheduler; wrap_<name> adds FedEx.", _Scheduler())
    key("searcher", "random", "A registered searcher.", Registered("SEARCHERS"))
    key("ss", "", "The search space: a mapping, or the path of its file.", SPACE)
    key("metric", "client_summarized_weighted_avg.val_loss", "What is optimised.")
    key("larger_better", False, "The metric's direction; set from the metric.")
    key("init_cand_num", 16, "Number of candidates, or the population's size.", Whole(1))
    key("repeat", 1, "Trials for each candidate; they are ranked by their mean.", Whole(1))
    key("final_repeats", 0, "Fresh repeats of the winner, for its test score.", Whole(0))
    key("trial_index", 0, "Repeat index: selects the random streams, not the split.", Whole(0))
    key("budget", 0, "Rounds of all trials: a limit, which auto fills; 0 is none.", Whole(0))
    key("time_budget", 0.0, "Limit on the search's seconds; 0 is none.", Number(0))
    key("trial_timeout", 0.0, "Limit on a trial's seconds; 0 is none.", Number(0))
    key("trainable", "", "module:name of your own training code, to tune it.", _Trainable())
    key("working_folder", "hpo", "The experiment folder.", _Folder())
    kept = OneOf("needed", "best", "all")
    key("keep_checkpoints", "needed", "Checkpoints that stay: needed, best or all.", kept)
    key("tensorboard", False, "Also write TensorBoard logs into the trials' folders.")
    key("num_workers", 0, "Worker processes; 0 runs in this process.", Whole(0))
    key("cohort_size", 0, "Trials that advance together; 0 is automatic.", Whole(0))
    key("executor", "auto", "What runs the workers: auto or ray.", OneOf("auto", "ray"))
    key("ray.address", "", "Address of a Ray cluster; '' starts a local one.")

    key("sha.elim_rate", 3, "One in this many candidates survives a stage.", Whole(2))
    key("sha.budgets", [], "Rounds that each stage adds; two are a range.", ListOf(Whole(1)))
    key("sha.iter", 0, "Brackets of hb and bohb, or candidates of rs; 0 is unset.", Whole(0))
    key("pbt.max_stage", 5, "Number of generations.", Whole(1))
    key("pbt.perf_threshold", 0.1, "Score that ends the search; 0.1 applies to losses only.")
    key("cem.interval", 5, "Rounds between two decisions of the policy.", Whole(1))
    key("cem.generations", 5, "Number of generations.", Whole(1))
    key("cem.elite", 0.25, "Share of the episodes that the policy is refitted to.", SHARE)
    _declare_fedex(cfg)
    _declare_fts(cfg)
    _declare_pfedhpo(cfg)
    cfg.register_cfg_check_fun(check_metric)
    cfg.register_cfg_check_fun(check_methods)
    cfg.register_cfg_check_fun(check_fedpop)


def _declare_fedex(cfg: CN) -> None:
    key = declarer(cfg, "hpo.fedex")
    steps = OneOf("adaptive", "aggressive", "auto", "constant", "scale")
    key("use", False, "Tune client keys inside each course with FedEx.")
    key("ss", "", "The arms: arm0, arm1, ... or a list of values for each key.", SPACE)
    key("flatten_ss", True, "Make one arm of each combination of the lists.")
    key("eta0", -1.0, "Base step size; 0 or less is sqrt(2 ln k).")
    key("sched", "auto", "Step rule: adaptive, aggressive, auto, constant or scale.", steps)
    key("cutoff", 0.0, "Entropy below which the likeliest arms are played.", Number(0))
    key("gamma", 0.0, "Discount on earlier rounds in the baseline.", Number(0, 1))
    key("diff", False, "Score an arm by the change of the validation loss.")
    key("psn", False, "Learn probabilities for each client.")
    key("pi_lr", 0.01, "Learning rate of the psn network.", Number(0))

    key = declarer(cfg, "hpo.table")
    key("eps", 0.1, "Spread of a candidate's arms or slots, as a share of the range.", Number(0, 1))
    key("num", 27, "Arms that wrap_<name> builds for each candidate.", Whole(1))
    key("idx", 0, "The candidate's number, which keys its policy's draws.", Whole(0))


def _declare_fts(cfg: CN) -> None:
    key = declarer(cfg, "hpo.fts")
    key("use", False, "Search with federated Thompson sampling.")
    key("ss", "", "The space of FTS; '' is hpo.ss.", SPACE)
    key("target_clients", [], "Clients to tune, from 1; [] is all.", ListOf(Whole(1)))
    key("diff", False, "Score the gain over the untrained model.")
    key("local_bo_max_iter", 50, "Steps that each client takes alone.", Whole(0))
    key("local_bo_epochs", 50, "An evaluation trains this many times the local steps.", Whole(1))
    key("fed_bo_max_iter", 50, "Federated steps of each target.", Whole(0))
    key("ls", 1.0, "Length scale of the kernel.", POSITIVE)
    key("var", 0.1, "First signal variance of a client's GP.", POSITIVE)
    key("g_var", 1e-6, "First noise variance of a client's GP.", POSITIVE)
    key("v_kernel", 1.0, "Signal variance of the shared features.", POSITIVE)
    key("obs_noise", 1e-6, "Noise variance of the draws that clients send.", POSITIVE)
    key("M", 100, "Number of shared random features.", Whole(1))
    key("M_target", 200, "Number of private random features.", Whole(1))
    key("gp_opt_schedule", 1, "Refit a client's GP every this many steps.", Whole(1))
    key("allow_load_existing_info", True, "Reuse the draws that the folder holds, if they fit.")
    key("schedule", "square", "How fast borrowing fades: square or sqrt.", OneOf("square", "sqrt"))
    key("dp.use", False, "Make the server's broadcasts differentially private.")
    key("dp.sample_rate", 0.35, "Probability that the server keeps a client's draw.", SHARE)
    key("dp.clip", 22.0, "Bound on a draw's norm.", POSITIVE)
    key("dp.noise_multiplier", 1.0, "Noise, as a multiple of the sensitivity.", Number(0))
    key("dp.regions", 4, "Boxes that the space is cut into.", Whole(1))
    key("dp.delta", 1e-5, "The delta at which epsilon is reported.", Number(0, 1, True, True))


def _declare_pfedhpo(cfg: CN) -> None:
    key = declarer(cfg, "hpo.pfedhpo")
    key("use", False, "Learn params for each client with pFedHPO.")
    key("ss", "", "The space of pFedHPO; '' is hpo.ss.", SPACE)
    key("discrete", False, "Choose among listed values, with ranges cut into 10.")
    key("train_fl", False, "Run only the final course; with train_anchor, only the anchor.")
    key("train_anchor", False, "With train_fl, run only the anchor course.")
    key("target_fl_total_round", 1000, "Rounds of the anchor and of the final course.", Whole(1))
