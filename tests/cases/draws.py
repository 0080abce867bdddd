"""Searches drawn from tables of schedulers, metrics and features. Draw n depends on n alone.

Every draw is a valid search, so a refusal is a failure. A feature's `fits` leaves out only what the
manual says is refused or has no effect.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import fedhpo
from fedhpo.register import SCHEDULERS
from tests.cases.kinds import KINDS, Kind, register_kinds

LR, STEPS = "train.optimizer.lr", "train.local_update_steps"
FOLDER = "hpo"
WRAPPED = ("rs", "grid", "sha", "hb", "bohb", "bo_kde", "bo_gp", "bo_rf", "pbt", "auto")
NAMES = [*sorted(SCHEDULERS.names()), *(f"wrap_{name}" for name in WRAPPED)]
PER_CLIENT = ("flora", "fts", "pfedhpo")
WITH_FEDEX = ("fedex", "wrap_")
WITH_POLICIES = ("fedpop", *WITH_FEDEX)
SAMPLING = ("rs", "sha", "hb", "bohb", "bo_", "auto", "pbt", "fedpop")  # candidates from a searcher
BASE = {
    "data.splits": [0.6, 0.2, 0.2],
    "federate.client_num": 3,
    "dataloader.batch_size": 16,
    "model.hidden": 6,
    "eval.freq": 2,
    "eval.split": ["val"],
    "hpo.init_cand_num": 3,
    "hpo.working_folder": FOLDER,
}
CHOICES = {LR: [0.01, 0.03, 0.1], STEPS: [1, 2]}
RANGES = {LR: {"type": "float", "lower": 0.01, "upper": 0.2, "log": True}, STEPS: [1, 2]}
# By the start of a scheduler's name, with or without 'wrap_'. A tuple is a choice.
OWN_KEYS = {
    "wrap_": {
        "hpo.table.num": 3,
        "hpo.table.lr_decades": (0.0, 0.3),
        "hpo.fedex.diff": (False, True),
    },
    "grid": {"hpo.ss": {LR: [0.03, 0.1], STEPS: [1, 2]}},
    "sha": {"hpo.sha.elim_rate": (2, 3)},
    "fedex": {
        "hpo.ss": "",
        "hpo.fedex.ss": CHOICES,
        "hpo.fedex.flatten_ss": (False, True),
        "hpo.fedex.sched": ("auto", "adaptive", "aggressive", "constant", "scale"),
        "hpo.fedex.gamma": (0.0, 0.5),
        "hpo.fedex.psn": (False, False, True),
    },
    "pbt": {"hpo.pbt.max_stage": 2},
    "cem": {"hpo.cem.interval": 2, "hpo.cem.generations": 2},
    "pfedhpo": {"hpo.pfedhpo.target_fl_total_round": 3, "hpo.pfedhpo.discrete": (False, True)},
    "fts": {
        "hpo.fts.local_bo_max_iter": 1,
        "hpo.fts.fed_bo_max_iter": 1,
        "hpo.fts.local_bo_epochs": 2,
        "hpo.fts.M": 10,
        "hpo.fts.M_target": 10,
        "hpo.fts.diff": (False, True),
        "hpo.fts.dp.use": (False, False, True),
    },
}
# Each metric, and whether larger is better.
LOSSES = {
    "client_summarized_weighted_avg.val_loss": False,
    "client_summarized_avg.val_avg_loss": False,
    "client_summarized_fairness.val_avg_loss_max": False,
    "server_global_eval.val_avg_loss": False,
}
OF_CLASSES = {
    "client_summarized_weighted_avg.val_acc": True,
    "client_summarized_avg.val_f1": True,
    "client_summarized_fairness.val_acc_bottom_decile": True,
    "server_global_eval.val_balanced_acc": True,
}
OF_NUMBERS = {"client_summarized_weighted_avg.val_rmse": False, "server_global_eval.val_r2": True}
METRICS = LOSSES | OF_CLASSES | OF_NUMBERS


@dataclass
class Draw:
    kind: Kind
    keys: dict = field(default_factory=dict)
    features: list = field(default_factory=list)
    other_engine: str = "loop"

    def __str__(self):
        return f"{self.features}\n{self.keys}"

    def has(self, *features):
        return any(feature in self.features for feature in features)

    def under(self, *schedulers):
        return self.keys["hpo.scheduler"].startswith(schedulers)

    @property
    def config(self):
        """The keys, but for those of the searches that come before."""
        return {key: value for key, value in self.keys.items() if key != "earlier"}

    @property
    def arguments(self):
        return self.kind.arguments(self.keys)

    def searches(self, folder):
        """The folder of each search that `run` leaves."""
        return [Path(folder, name) for name in self.keys.get("compare.methods", [""])]

    def provide(self):
        """Write its inputs to the current folder."""
        self.kind.write(self.keys)
        if self.has("starting weights"):
            kept = ("seed", "data.", "model.", "criterion.type", "federate.client_num")
            course = {key: value for key, value in self.keys.items() if key.startswith(kept)}
            course |= {"federate.total_round_num": 1, "federate.save_to": "start.safetensors"}
            fedhpo.train(course, **self.arguments)
        if self.has("warm start"):
            hpo = {"ss": {LR: [0.03, 0.5]}, "scheduler": "grid", "working_folder": "warm"}
            fedhpo.tune({"data.type": "wine", "federate.total_round_num": 1, "hpo": hpo})

    def run_earlier(self, **more):
        """Carry out the search that it extends, if any."""
        if self.has("extension"):
            self.run(**{"hpo.budget": 0} | self.keys["earlier"] | more)

    def run(self, **more):
        call = fedhpo.compare if self.has("comparison") else fedhpo.tune
        # The noise of FTS's private mode is the system's secret. Here every run gets the same.
        with mock.patch("random.SystemRandom", lambda: random.Random(0)):
            call(self.config | more, extend=self.has("extension"), **self.arguments)


class Drift(fedhpo.Algorithm):
    """A plugin's algorithm, with draws and with state on the server and the clients."""

    def local(self, round):
        return fedhpo.Local(shift=self.strength * (round.server["mean"] - round.states["last"]))

    def upload(self, round, deltas):
        round.states["last"] = deltas
        return deltas * (0.5 + round.draws(1))

    def apply(self, round, update):
        round.server["mean"] = update
        return update


def register_plugins():
    register_kinds()
    fedhpo.register_algorithm("drift", strength=1.0)(Drift)


@dataclass(frozen=True)
class Feature:
    share: float  # of the draws that it fits
    keys: dict | Callable  # a tuple is a choice; a function gets the draw so far and a generator
    fits: Callable = lambda drawn: True


def without(*features):
    return lambda drawn: not drawn.has(*features)


def with_trait(trait):
    return lambda drawn: trait in drawn.kind.traits


def one_setting(drawn):
    """Whether the search is for one setting for all clients."""
    return not drawn.under(*PER_CLIENT)


def samples(drawn):
    return drawn.keys["hpo.scheduler"].removeprefix("wrap_").startswith(SAMPLING)


def clients_train(drawn):
    return drawn.keys.get("federate.method") != "global"


def can_be_private(drawn):
    return not drawn.under(*PER_CLIENT, *WITH_POLICIES) and "buffers" not in drawn.kind.traits


def can_combine(drawn):
    """Only one link may, and privacy is one."""
    has_own = drawn.keys.get("federate.method") in ("FedNova", "FedDyn", "qFedAvg")
    return not (has_own or drawn.has("privacy", "robust rule", "Krum or Bulyan"))


def drawn_method(drawn, rng):
    methods = ["Ditto", "pFedMe", "drift"]
    if not drawn.has("privacy"):
        methods += ["FedDyn", "qFedAvg", "local"] + ["global"] * (
            not drawn.under(*PER_CLIENT, *WITH_POLICIES)
        )
        if not drawn.has("other optimiser"):
            methods += ["FedNova"] + ["SCAFFOLD"] * 2 * (not drawn.has("momentum"))
    method = rng.choice(methods)
    own = {"pFedMe": {"personalization.K": 2}, "FedDyn": {"feddyn.alpha": 0.1}}
    return {"federate.method": method} | own.get(method, {})


def drawn_krum(drawn, rng):
    rule, clients = rng.choice([("krum", 5), ("krum", 5), ("bulyan", 7)])
    keys = {"aggregator.robust_rule": rule, "aggregator.byzantine_node_num": 1}
    return keys | {"federate.client_num": clients}


def drawn_class_weights(drawn, rng):
    is_private = drawn.has("privacy") or drawn.keys.get("hpo.fts.dp.use")
    return {"criterion.class_weight": ([1.0, 2.0, 0.5], *["balanced"] * (not is_private))}


def drawn_space(drawn, rng):
    """A further key, which holds for a client, a round or a whole course."""
    only_if = {"type": "equal", "child": "grad.grad_clip", "parent": STEPS, "value": 2}
    further = [{"dataloader.batch_size": [8, 16]}]
    if not drawn.under(*PER_CLIENT, *WITH_POLICIES, "cem"):
        further += [{"grad.grad_clip": [0.3, 3.0], "condition1": only_if}]
        if drawn.keys.get("model.type") == "mlp" and not drawn.has("starting weights"):
            further += [{"model.hidden": [4, 6]}] * 2
        if not drawn.has("method", "privacy", "robust rule", "Krum or Bulyan", "secret sharing"):
            further += [{"federate.method": ["FedAvg", "FedDyn", "Ditto"]}]
    return {"hpo.ss": drawn.keys["hpo.ss"] | rng.choice(further)}


def drawn_objectives(drawn, rng):
    costs = ["cost.local_steps", "cost.seconds"] + ["cost.epsilon"] * drawn.has("privacy")
    names = [drawn.keys["hpo.metric"], *rng.sample(costs, rng.randint(1, 2))]
    return {"hpo.objectives": names[:: rng.choice([1, 1, -1])]}


def drawn_constraints(drawn, rng):
    """Bounds that some candidates break, and at times all."""
    steps = 1.5 * drawn.keys["federate.client_num"] * drawn.keys["federate.total_round_num"]
    return {
        "hpo.constraints": ({"cost.local_steps": {"max": steps}}, {"val_avg_loss": {"max": 1.15}})
    }


def drawn_earlier(drawn, rng):
    """How the search that is extended differed."""
    changes = [{"federate.total_round_num": 2}, {"hpo.repeat": 3 - drawn.keys.get("hpo.repeat", 1)}]
    if not drawn.has("objectives"):
        changes += [{"hpo.metric": "client_summarized_weighted_avg.val_avg_loss"}]
    if samples(drawn):
        changes += [{"hpo.init_cand_num": 2}, {"hpo.scheduler": "rs", "hpo.ss": {LR: [0.03, 0.1]}}]
    if drawn.has("personalising"):
        changes += [{"hpo.personalize": False}]
    return {"earlier": rng.choice(changes)}


def drawn_budget(drawn, rng):
    """At least what the scheduler needs to begin, and often less than it would spend."""
    keys = drawn.keys
    rounds, repeats = keys["federate.total_round_num"], keys.get("hpo.repeat", 1)
    courses = {"flora": 2 + 2 * keys["federate.client_num"], "fts": 6, "pfedhpo": 3}
    least = courses.get(keys["hpo.scheduler"], 1) * repeats + keys.get("hpo.final_repeats", 0)
    least += keys.get("compare.test_repeats", 0)
    return {"hpo.budget": rounds * least + rng.randrange(2 * rounds * repeats)}


# A feature sees those above it. Each has its own stream, so a new one leaves the others' draws.
# The engines differ by rounding, so no setting magnifies that: levels are fine, and eps is large.
FEATURES = {
    "privacy": Feature(
        0.3,
        {"privacy.use": True, "privacy.epsilon": 30, "privacy.clip": 0.2, "privacy.rounds": 8}
        | {"privacy.adaptive_quantile": (0.0, 0.5)},
        can_be_private,
    ),
    "momentum": Feature(
        0.2, {"train.optimizer.momentum": 0.5, "train.optimizer.weight_decay": 0.01}
    ),
    "other optimiser": Feature(
        0.12,
        {"train.optimizer.type": ("Adam", "AdamW", "Adagrad"), "train.optimizer.eps": 0.1},
        lambda drawn: not (drawn.has("momentum") or drawn.under(*WITH_FEDEX)),
    ),
    "method": Feature(0.45, drawn_method),
    "add-on": Feature(
        0.06,
        {"federate.add_ons": ["drift"]},
        lambda drawn: drawn.keys.get("federate.method") != "drift",
    ),
    "server SGD": Feature(
        0.2,
        {"fedopt.use": True, "fedopt.optimizer.lr": 0.8, "fedopt.optimizer.momentum": (0.0, 0.5)},
    ),
    "adaptive server": Feature(
        0.12,
        {"fedopt.use": True, "fedopt.optimizer.type": ("Adam", "Adagrad", "Yogi")}
        | {"fedopt.optimizer.lr": 0.05, "fedopt.optimizer.eps": 0.05},
        without("server SGD"),
    ),
    "FedProx": Feature(0.15, {"fedprox.use": True, "fedprox.mu": 0.1}),
    "clipping": Feature(0.15, {"grad.grad_clip": 0.5}),
    "decay": Feature(0.15, {"train.lr_decay": 0.9}),
    "epochs": Feature(0.05, {"train.batch_or_epoch": "epoch", "dataloader.batch_size": 32}),
    "batch order": Feature(
        0.1, {"dataloader.shuffle": (False, True), "dataloader.drop_last": (False, True)}
    ),
    "schedule": Feature(
        0.1, {"train.schedule": [{"round": 2, "params": {"train.optimizer.weight_decay": 0.1}}]}
    ),
    "a client's settings": Feature(
        0.1, {"clients": {"client_2": {"dataloader.batch_size": 5}}}, clients_train
    ),
    "equal weights": Feature(0.1, {"federate.ignore_weight": True}),
    "losses before and after": Feature(
        0.05,
        {"federate.use_diff": True},
        lambda drawn: clients_train(drawn) and not drawn.has("privacy"),
    ),
    "Krum or Bulyan": Feature(0.07, drawn_krum, can_combine),
    "robust rule": Feature(
        0.15,
        {"aggregator.robust_rule": ("median", "trimmedmean", "normbounding")}
        | {"aggregator.BFT_args.trimmedmean_excluded_ratio": 0.4}
        | {"aggregator.BFT_args.normbounding_norm_bound": 0.05},
        can_combine,
    ),
    "secret sharing": Feature(
        0.06,
        {"federate.use_ss": True},
        lambda drawn: can_combine(drawn) and not drawn.under(*WITH_POLICIES),
    ),
    "client sampling": Feature(0.25, {"federate.sample_client_num": 2}, without("Krum or Bulyan")),
    "sampling rate": Feature(
        0.08, {"federate.sample_client_rate": 0.7}, without("Krum or Bulyan", "client sampling")
    ),
    "stragglers": Feature(
        0.15,
        lambda drawn, rng: {
            "stragglers.share": 0.4,
            "stragglers.work": "partial" if drawn.has("Krum or Bulyan") else ("partial", "drop"),
        },
    ),
    "compression": Feature(
        0.12,
        {"compression.method": ("topk", "stochastic"), "compression.share": 0.5}
        | {"compression.bits": 16},
    ),
    "quantisation": Feature(
        0.12,
        {"quantization.method": "uniform", "quantization.nbits": 16},
        lambda drawn: drawn.keys.get("model.type") == "lr" and not drawn.has("compression"),
    ),
    "faults": Feature(
        0.1, {"faults.kind": ("noise", "negate", "scale", "labels"), "faults.share": 0.3}
    ),
    "NbAFL": Feature(
        0.05, {"nbafl.use": True, "nbafl.constant": 0.1, "nbafl.w_clip": 5}, without("privacy")
    ),
    "FedEx's links": Feature(
        0.4,
        {"hpo.fedex.clip": (1.5, 3), "hpo.fedex.server_step": (False, True)},
        lambda drawn: drawn.under(*WITH_FEDEX),
    ),
    "local params": Feature(0.2, {"personalization.local_param": ["bias"]}),
    "fine-tuning": Feature(0.1, {"finetune.before_eval": True, "finetune.batch_or_epoch": "batch"}),
    "unseen clients": Feature(
        0.1,
        lambda drawn, rng: {
            "federate.client_num": drawn.keys["federate.client_num"] + 1,
            "federate.unseen_clients_rate": 1.2 / (drawn.keys["federate.client_num"] + 1),
        },
    ),
    "uneven clients": Feature(
        0.3,
        {"data.splitter": "lda", "data.splitter_args": {"alpha": 2.0}},
        lambda drawn: {"dealt", "classes"} <= set(drawn.kind.traits),
    ),
    "shards": Feature(
        0.08,
        {"data.splitter": "shard", "data.independent_splits": True, "data.seed": 7},
        lambda drawn: (
            {"dealt", "classes"} <= set(drawn.kind.traits) and not drawn.has("uneven clients")
        ),
    ),
    "class weights": Feature(0.2, drawn_class_weights, with_trait("classes")),
    "starting weights": Feature(0.06, {"federate.restore_from": "start.safetensors"}),
    "sampled evaluation": Feature(0.1, {"eval.sample_client_num": 2}),
    "pooled evaluation": Feature(0.08, {"federate.make_global_eval": True}),
    "test scores": Feature(0.2, {"eval.split": (["val", "test"], ["train", "val", "test"])}),
    "early stopping": Feature(
        0.1,
        {"early_stop.patience": 1, "early_stop.delta": 0.02, "eval.freq": 1}
        | {"early_stop.improve_indicator_mode": ("best", "mean")},
    ),
    "keeping the best": Feature(0.15, {"early_stop.keep_best": True}),
    "a mean score": Feature(0.15, {"hpo.score_rounds": (2, 3)}),
    "the clock": Feature(0.2, {"cost.rows_per_c": 8, "cost.cross_device": (False, True)}),
    "a wider space": Feature(0.2, drawn_space, lambda drawn: not drawn.under("fedex")),
    "a diverging rate": Feature(
        0.5,
        {"hpo.ss": {LR: [0.03, 0.1, 1e30]}, "hpo.first_candidates": [{LR: 0.03}, {LR: 1e30}]},
        lambda drawn: samples(drawn) and drawn.keys.get("criterion.type") == "MSELoss",
    ),
    "searcher": Feature(
        0.3,
        {"hpo.searcher": ("sobol", "tpe", "gp", "rf")},
        lambda drawn: (
            drawn.keys["hpo.scheduler"].removeprefix("wrap_") in ("rs", "sha", "hb", "pbt")
        ),
    ),
    "a drawn count": Feature(
        0.2, {"hpo.trial_count": "logarithmic"}, lambda drawn: drawn.under("rs")
    ),
    "first candidates": Feature(
        0.2,
        {"hpo.first_candidates": ([{LR: 0.03}], [{}])},
        lambda drawn: samples(drawn) and not drawn.has("a diverging rate"),
    ),
    "warm start": Feature(0.08, {"hpo.warm_start": ["warm"]}, samples),
    "repeats": Feature(0.12, {"hpo.repeat": 2}),
    "cohorts": Feature(0.3, {"hpo.cohort_size": (1, 2)}),
    "checkpoints": Feature(0.3, {"hpo.keep_checkpoints": ("best", "all")}),
    "personalising": Feature(0.1, {"hpo.personalize": True, "dataloader.batch_size": 32}),
    "objectives": Feature(0.25, drawn_objectives, one_setting),
    "constraints": Feature(0.2, drawn_constraints, one_setting),
    "comparison": Feature(
        0.04,
        {"compare.methods": {"first": {}, "second": {"fedprox.use": True, "fedprox.mu": 0.5}}}
        | {"compare.test_repeats": 2},
    ),
    "final repeats": Feature(0.25, {"hpo.final_repeats": (1, 2)}, without("comparison")),
    "saving": Feature(
        0.1, {"federate.save_to": f"{FOLDER}/saved.safetensors"}, without("comparison")
    ),
    "extension": Feature(0.1, drawn_earlier),
    "budget": Feature(0.4, drawn_budget),
    # These set no key. They take seconds, so they are rare.
    "workers": Feature(0.008, {}),
    "explain": Feature(0.015, {}),
    "export": Feature(0.02, {}, with_trait("array")),
}


def stream(number, name):
    return random.Random(f"{number} {name}")


def chosen(keys, rng):
    return {key: rng.choice(v) if isinstance(v, tuple) else v for key, v in keys.items()}


def draw(number):
    name, rng = NAMES[number % len(NAMES)], stream(number, "kind")
    [kind_name] = rng.choices(list(KINDS), [kind.weight for kind in KINDS.values()])
    kind = KINDS[kind_name]
    keys = BASE | chosen(kind.keys, rng)
    rng = stream(number, "search")
    fitting = OF_NUMBERS if "regression" in kind.traits else OF_CLASSES
    metric = rng.choice([*LOSSES, *([] if "labels" in kind.traits else fitting)])
    # The first runs several times, so it is seldom the slow one.
    engines = [rng.choice(kind.engines), "loop"][:: rng.choice([1] * 7 + [-1])]
    keys |= {
        "seed": number,
        "federate.total_round_num": rng.choice([3] * 5 + [4]),
        "federate.engine": engines[0],
        "eval.metrics": [short for short in ("acc", "f1") if f"val_{short}" in metric],
        "hpo.scheduler": name,
        "hpo.metric": metric,
        "hpo.ss": rng.choice([CHOICES, RANGES]),
    }
    for start, own in OWN_KEYS.items():
        if name.startswith((start, f"wrap_{start}")):
            keys |= chosen(own, rng)
    drawn = Draw(kind, keys, [kind_name], engines[1])
    for name, feature in FEATURES.items():
        if (rng := stream(number, name)).random() < feature.share and feature.fits(drawn):
            keys |= chosen(
                feature.keys(drawn, rng) if callable(feature.keys) else feature.keys, rng
            )
            drawn.features.append(name)
    return drawn


def numbers(text):
    """'1000' is the first 1,000, and '500:1000' a range."""
    first, _, end = text.rpartition(":")
    return range(int(first or 0), int(end))
