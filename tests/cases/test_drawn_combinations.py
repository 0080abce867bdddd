"""Drawn combinations of scheduler, model, engine, metric, features and interruption.

Draw n depends on n alone. FEDHPO_COMBINATIONS=1000 runs the first 1,000, and 500:1000 a range.
Every draw is a valid search, so a refusal is a failure.
"""

import itertools
import math
import os
import random
import re
import statistics
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import fedhpo
from fedhpo.data import load_data
from fedhpo.register import SCHEDULERS
from fedhpo.store import layout
from fedhpo.store.journal import Journal
from tests.cases.kinds import KINDS, provide_kinds
from tests.commands import cli, cli_json, in_memory
from tests.contract import results
from tests.crashing import kept

LR, STEPS = "train.optimizer.lr", "train.local_update_steps"
ROUNDING = {"rel": 1e-4, "abs": 1e-5, "nan_ok": True}
CLIENTS = 3
WRAPPED = ("rs", "grid", "sha", "hb", "bohb", "bo_kde", "bo_gp", "bo_rf", "pbt", "auto")
NAMES = [*sorted(SCHEDULERS.names()), *(f"wrap_{name}" for name in WRAPPED)]
BASE = {
    "data.splits": [0.6, 0.2, 0.2],
    "federate.client_num": CLIENTS,
    "dataloader.batch_size": 8,
    "model.hidden": 6,
    "eval.freq": 2,
    "eval.split": ["val"],
    "hpo.init_cand_num": 3,
}
CHOICES = {LR: [0.01, 0.03, 0.1], STEPS: [1, 2]}
RANGES = {LR: {"type": "float", "lower": 0.01, "upper": 0.2, "log": True}, STEPS: [1, 2]}
# By the start of a scheduler's name, with or without 'wrap_'.
OWN_KEYS = {
    "wrap_": {"hpo.table.num": 3},
    "grid": {"hpo.ss": {LR: [0.03, 0.1], STEPS: [1, 2]}},
    "fedex": {"hpo.ss": "", "hpo.fedex.ss": CHOICES},
    "pbt": {"hpo.pbt.max_stage": 2},
    "cem": {"hpo.cem.interval": 2, "hpo.cem.generations": 2},
    "pfedhpo": {"hpo.pfedhpo.target_fl_total_round": 3},
    "fts": {
        "hpo.fts.local_bo_max_iter": 1,
        "hpo.fts.fed_bo_max_iter": 1,
        "hpo.fts.local_bo_epochs": 2,
        "hpo.fts.M": 10,
        "hpo.fts.M_target": 10,
    },
}
MODELS = {
    "lr": {"model.type": "lr"},
    "mlp": {"model.type": "mlp", "model.dropout": 0.2},
    "gated": {"model.type": "gated"},
    "small_conv": {"model.type": "small_conv"},
}
# Each metric, and whether larger is better.
METRICS = {
    "client_summarized_weighted_avg.val_loss": False,
    "client_summarized_weighted_avg.val_acc": True,
    "client_summarized_avg.val_avg_loss": False,
    "client_summarized_avg.val_f1": True,
    "client_summarized_fairness.val_avg_loss_max": False,
    "client_summarized_fairness.val_acc_bottom_decile": True,
    "server_global_eval.val_avg_loss": False,
}
# name: (share of the draws, keys). A tuple is a choice; a function gets the keys so far.
# Each line draws from a stream of its own, so a new one leaves the others' draws as they are.
FEATURES = {
    "fedopt": (
        0.3,
        {"fedopt.use": True, "fedopt.optimizer.lr": 0.8, "fedopt.optimizer.momentum": (0.0, 0.5)},
    ),
    "fedprox": (0.15, {"fedprox.use": True, "fedprox.mu": 0.1}),
    "momentum": (0.2, {"train.optimizer.momentum": 0.5, "train.optimizer.weight_decay": 0.01}),
    "clipping": (0.15, {"grad.grad_clip": 0.5}),
    "decay": (0.15, {"train.lr_decay": 0.9}),
    "client sampling": (0.3, {"federate.sample_client_num": 2}),
    "sampled evaluation": (0.1, {"eval.sample_client_num": 2}),
    "local params": (0.25, {"personalization.local_param": ["bias"]}),
    "fine-tuning": (0.1, {"finetune.before_eval": True, "finetune.batch_or_epoch": "batch"}),
    "early stopping": (0.1, {"early_stop.patience": 1, "early_stop.delta": 0.02, "eval.freq": 1}),
    "uneven clients": (0.3, {"data.splitter": "lda", "data.splitter_args": {"alpha": 2.0}}),
    "test scores": (0.2, {"eval.split": ["val", "test"]}),
    "repeats": (0.2, {"hpo.repeat": 2}),
    "final repeats": (0.3, {"hpo.final_repeats": (1, 2)}),
    "cohorts": (0.3, {"hpo.cohort_size": (1, 2)}),
    "checkpoints": (0.3, {"hpo.keep_checkpoints": ("best", "all")}),
    "method": (0.4, {"federate.method": lambda keys, rng: drawn_method(keys, rng)}),
    "robust rule": (0.15, {"aggregator.robust_rule": lambda keys, rng: drawn_rule(keys, rng)}),
    "compression": (0.1, {"compression.method": "topk", "compression.share": 1.0}),
    "faults": (0.1, {"faults.kind": ("noise", "negate", "scale", "labels"), "faults.share": 0.3}),
    "stragglers": (0.15, {"stragglers.share": 0.4, "stragglers.work": ("partial", "drop")}),
    "unseen": (0.1, {"federate.client_num": CLIENTS + 1, "federate.unseen_clients_rate": 0.3}),
    "class weights": (0.2, {"criterion.class_weight": ("balanced", [1.0, 2.0, 0.5])}),
    "keeping the best": (0.15, {"early_stop.keep_best": True}),
    "FedEx's links": (0.25, {"hpo.fedex.clip": (1.5, 3), "hpo.fedex.server_step": (False, True)}),
    "a first candidate": (0.2, {"hpo.first_candidates": lambda keys, rng: drawn_first(keys)}),
    "personalising": (0.2, {"hpo.personalize": True}),
    "a mean score": (0.15, {"hpo.score_rounds": (2, 3)}),
    "the clock": (0.2, {"cost.rows_per_c": 8}),
    "NbAFL": (0.05, {"nbafl.use": True, "nbafl.constant": 0.1, "nbafl.w_clip": 5}),
    "objectives": (0.3, {"hpo.objectives": lambda keys, rng: drawn_objectives(keys, rng)}),
    "constraints": (0.25, {"hpo.constraints": lambda keys, rng: drawn_constraints(keys, rng)}),
    "privacy": (
        0.35,
        {
            "privacy.use": True,
            "privacy.epsilon": 30,
            "privacy.clip": 0.2,
            "privacy.rounds": 8,
            "privacy.adaptive_quantile": (0.0, 0.5),
        },
    ),
    "budget": (0.35, {"hpo.budget": lambda keys, rng: drawn_budget(keys, rng)}),
}
PER_CLIENT = ("flora", "fts", "pfedhpo")
WITH_POLICIES = ("fedex", "fedpop", "wrap_")
# What a private draw gives up, as it would void the guarantee.
LEAKING = ("aggregator.", "nbafl.", "criterion.class_weight", "hpo.fedex.")
# Ctrl-C at a write of the journal, of an output or of another file, or a power cut.
INTERRUPTIONS = [
    *([kind] for kind in ("journal", "output", "file", "cut")),
    *([kind, "journal"] for kind in ("journal", "file", "cut")),
    ["journal", "output"],
]


class Gated(torch.nn.Module):
    def __init__(self, model_cfg, input_shape):
        super().__init__()
        self.inner = torch.nn.Linear(input_shape[0], 2 * model_cfg.hidden)
        self.outer = torch.nn.Linear(model_cfg.hidden, model_cfg.out_channels)

    def forward(self, x):
        value, gate = self.inner(x).chunk(2, dim=-1)
        return self.outer(value.tanh() * gate.sigmoid())


def small_conv(model_cfg, input_shape):
    return torch.nn.Sequential(
        torch.nn.Unflatten(1, (1, 1, input_shape[0])),
        torch.nn.Conv2d(1, 2, (1, 3)),
        torch.nn.Tanh(),
        torch.nn.Flatten(),
        torch.nn.Linear(2 * (input_shape[0] - 2), model_cfg.out_channels),
    )


def drawn_method(keys, rng):
    methods = ["FedNova", "FedDyn", "qFedAvg", "Ditto", "pFedMe", "local"]
    if "train.optimizer.momentum" not in keys:
        methods += ["SCAFFOLD"] * 2
    if keys["hpo.scheduler"] in ("rs", "grid", "sha", "hb", "bohb", "auto", "pbt", "cem"):
        methods += ["global"]
    return rng.choice(methods)


def drawn_rule(keys, rng):
    combines = keys.get("federate.method") in ("FedNova", "FedDyn", "qFedAvg")
    return "fedavg" if combines else rng.choice(["median", "trimmedmean", "normbounding"])


def drawn_objectives(keys, rng):
    if keys["hpo.scheduler"] in PER_CLIENT:
        return []
    names = [
        keys["hpo.metric"],
        *rng.sample(["cost.local_steps", "cost.seconds"], rng.randint(1, 2)),
    ]
    return names[:: rng.choice([1, 1, -1])]


def drawn_constraints(keys, rng):
    """Bounds that some candidates break, and at times all."""
    if keys["hpo.scheduler"] in PER_CLIENT:
        return {}
    steps = 1.5 * CLIENTS * keys["federate.total_round_num"]
    return rng.choice([{"cost.local_steps": {"max": steps}}, {"val_avg_loss": {"max": 1.15}}])


def made_private(keys):
    name = keys["hpo.scheduler"]
    unfit = ("privacy.",) if name.startswith((*PER_CLIENT, *WITH_POLICIES)) else LEAKING
    if unfit is LEAKING and keys.get("federate.method") not in ("Ditto", "pFedMe"):
        unfit += ("federate.method",)
    return {key: value for key, value in keys.items() if not key.startswith(unfit)}


def drawn_first(keys):
    return [{LR: 0.03}] if keys["hpo.ss"] else []


def drawn_budget(keys, rng):
    """At least what the scheduler needs to begin, and often less than it would spend."""
    rounds, repeats = keys["federate.total_round_num"], keys.get("hpo.repeat", 1)
    courses = {"flora": 2 + 2 * CLIENTS, "fts": 6, "pfedhpo": 3}.get(keys["hpo.scheduler"], 1)
    least = rounds * (courses * repeats + keys.get("hpo.final_repeats", 0))
    return least + rng.randrange(2 * rounds * repeats)


@dataclass(frozen=True)
class Draw:
    keys: dict
    other_engine: str
    interruptions: list  # (kind, how far into the writes or bytes, from 0 to 1)

    def tune(self, folder, **more):
        return fedhpo.tune(self.keys | {"hpo.working_folder": folder} | more)


def draw(number):
    def stream(name):
        return random.Random(f"{number} {name}")

    name, rng = NAMES[number % len(NAMES)], stream("search")
    metric = rng.choice(list(METRICS))
    engines = rng.sample(["loop", rng.choice(["fused", "auto", "auto"])], 2)
    keys = BASE | MODELS[stream("model").choice(list(MODELS))]
    keys |= {
        "seed": number,
        "data.type": "wine",
        "federate.total_round_num": rng.choice([3, 3, 4]),
        "federate.engine": engines[0],
        "eval.metrics": [short for short in ("acc", "f1") if f"val_{short}" in metric],
        "hpo.scheduler": name,
        "hpo.metric": metric,
        "hpo.ss": rng.choice([CHOICES, RANGES]),
    }
    for start, own in OWN_KEYS.items():
        if name.startswith((start, f"wrap_{start}")):
            keys |= own
    for feature, (share, own) in FEATURES.items():
        if (rng := stream(feature)).random() < share:
            for key, value in own.items():
                value = value(keys, rng) if callable(value) else value
                keys[key] = rng.choice(value) if isinstance(value, tuple) else value
    if (rng := stream("kind")).random() < 0.35:
        engines = ["auto" if engine == "fused" else engine for engine in engines]
        keys |= KINDS[rng.choice(list(KINDS))] | {"federate.engine": engines[0]}
    if "privacy.use" in keys:
        keys = made_private(keys)
    rng = stream("interruptions")
    kinds = rng.choice(INTERRUPTIONS)
    return Draw(keys, engines[1], [(kind, rng.random()) for kind in kinds])


def numbers():
    first, _, end = os.environ.get("FEDHPO_COMBINATIONS", str(len(NAMES))).rpartition(":")
    return range(int(first or 0), int(end))


class Writes:
    """Counts a search's writes by kind, and interrupts it before or after one of them."""

    def __init__(self, monkeypatch):
        self.watch()
        append, replace = Journal.append, os.replace

        def appending(journal, event, **options):
            self.around("journal", lambda: append(journal, event, **options))

        def replacing(source, target):
            kind = "output" if Path(target).name in layout.OUTPUTS else "file"
            self.around(kind, lambda: replace(source, target))

        monkeypatch.setattr(Journal, "append", appending)
        monkeypatch.setattr(os, "replace", replacing)

    def watch(self, stop=None):
        self.moments, self.stop = defaultdict(int), stop

    def around(self, kind, write):
        self.moment(kind)
        write()
        self.moment(kind)

    def moment(self, kind):
        if self.stop == (kind, self.moments[kind]):
            self.stop = None
            raise KeyboardInterrupt
        self.moments[kind] += 1


def events(folder):
    read = Journal.read(Path(folder, layout.JOURNAL)).events
    return [{key: e[key] for key in e if key not in ("crc", "time")} for e in read]


def entries(folder):
    return [entry for event in events(folder) for entry in event.get("trials", ())]


def as_number(score):
    return math.nan if score is None else score


def alike(one, other):
    """Whether two pieces of JSON differ by no more than rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return one == pytest.approx(other, **ROUNDING)
    return one == other


def course_of(folder):
    """A search's decisions in order, each with the scores that came in since the one before."""
    steps, scores = [], {}
    for event in events(folder):
        if event["event"] == "results":
            for entry in event["trials"]:
                scores |= {(entry["trial"], at): score for at, score in entry.get("curve", ())}
        elif event["event"] == "probes":
            scores |= {
                (f"probe{len(scores)}.{k}_0", 0): s for k, s in enumerate(event["value"]["scores"])
            }
        elif event["event"] not in ("record", "once"):
            steps.append((scores, event))
            scores = {}
    return steps


def has_flipped_tie(scores, others):
    """Whether the engines order two groups differently at one round, though their scores agree."""
    groups = defaultdict(list)
    for (trial, at), score in scores.items():
        groups[at, trial.rpartition("_")[0]].append(
            (as_number(score), as_number(others[trial, at]))
        )
    means = [
        (at, *map(statistics.fmean, zip(*pairs, strict=True))) for (at, _), pairs in groups.items()
    ]
    return any(
        at == also_at and (a < b, a > b) != (c < d, c > d)
        for (at, a, c), (also_at, b, d) in itertools.combinations(means, 2)
    )


def check_engines_agree(drawn):
    """Every score agrees. So does every decision, until rounding has turned the order of a tie."""
    drawn.tune("other", **{"federate.engine": drawn.other_engine})
    seen, others_seen = {}, {}
    steps = zip(course_of("whole"), course_of("other"), strict=True)
    for (scores, decision), (other_scores, other_decision) in steps:
        assert alike(scores, other_scores), f"the engines differ: {scores} and {other_scores}"
        seen, others_seen = seen | scores, others_seen | other_scores
        if not alike(decision, other_decision):
            assert has_flipped_tie(seen, others_seen), f"{decision} and {other_decision}"
            return
    ranked = [[row["group_id"] for row in results(folder)] for folder in ("whole", "other")]
    assert ranked[0] == ranked[1] or has_flipped_tie(seen, others_seen)


def cut_the_power(journal, share):
    """Lose some of what follows the last line that was synced."""
    content = journal.read_bytes() if journal.exists() else b""
    synced = [line.end() for line in re.finditer(rb'.*"event":"(results|end)".*\n', content)]
    if lost := len(content) - max(synced, default=0):
        os.truncate(journal, len(content) - math.ceil(share * lost))


def check_resume(drawn, writes, moments):
    for count, (kind, share) in enumerate(drawn.interruptions):
        where = "journal" if kind == "cut" else kind
        left = moments[where]
        if where == "journal" and Path("broken", layout.JOURNAL).exists():
            left -= 2 * len(events("broken"))
        writes.watch((where, int(share * left)))
        if count:  # the first may have left too little to do
            with suppress(KeyboardInterrupt):
                drawn.tune("broken")
        else:
            with pytest.raises(KeyboardInterrupt):
                drawn.tune("broken")
        if kind == "cut":
            cut_the_power(Path("broken", layout.JOURNAL), share)
    writes.watch()
    drawn.tune("broken")
    ended, expected = kept("broken"), kept("whole")
    assert not [name for name in ended | expected if ended.get(name) != expected.get(name)]
    paths = [Path(name, layout.BEST_CONFIG) for name in ("broken", "whole")]
    configs = [path.read_text() if path.exists() else "" for path in paths]  # maybe no winner
    assert configs[0].replace("broken", "whole") == configs[1]


def check_retraining(drawn, analysis):
    """best_config.yaml gives the best trial's score, and its repeats together give the winner's."""
    metric, repeats = drawn.keys["hpo.metric"], drawn.keys.get("hpo.repeat", 1)
    path = Path("whole", layout.BEST_CONFIG)
    ended = [fedhpo.train(path)]
    for name in (metric, *(name for name in ended[0] if name.startswith("cost."))):
        assert ended[0][name] == pytest.approx(analysis.best_result[name], **ROUNDING)
    for index in range(1, repeats):
        ended.append(fedhpo.train(fedhpo.load_config(path, {"hpo.trial_index": index})))
    scores = [result.get("performance", result[metric]) for result in ended]
    assert statistics.fmean(scores) == pytest.approx(analysis.best_group["mean"], **ROUNDING)


def check_budget(drawn, folder, summary):
    probes = sum(e["value"]["rounds"] for e in events(folder) if e["event"] == "probes")
    spent = probes + sum(entry["rounds"] for entry in entries(folder))
    assert 0 < spent == summary["spent"]["rounds"] <= drawn.keys.get("hpo.budget", math.inf)
    assert summary.get("final", {}).get("repeats", 0) == drawn.keys.get("hpo.final_repeats", 0)


def check_front(drawn, folder, summary):
    """No member beats another, the winner is one, and each retrains to its values."""
    front, modes = summary["front"], summary["objectives"]
    assert front[0]["group_id"] == summary["best"]["group_id"]
    signs = np.array([1 if mode == "min" else -1 for mode in modes.values()])
    losses = [signs * [member["values"][name] for name in modes] for member in front]
    assert not any((a <= b).all() and (a < b).any() for a, b in itertools.permutations(losses, 2))
    assert {path.name for path in Path(folder, "front").iterdir()} == {m["group_id"] for m in front}
    if "hpo.repeat" not in drawn.keys:
        result = fedhpo.train(Path(folder, "front", front[-1]["group_id"], "config.yaml"))
        result[drawn.keys["hpo.metric"]] = result.get(
            "performance", result[drawn.keys["hpo.metric"]]
        )
        assert {name: result[name] for name in modes} == pytest.approx(
            front[-1]["values"], **ROUNDING
        )


def check_constraints(summary):
    """The winner keeps them. Without one, the nearest is named."""
    if summary["best"] is None:
        assert summary["nearest"]["violated"] and not summary.get("front")
        return
    for name, bounds in summary["constraints"].items():
        assert summary["best"]["values"][name] <= bounds["max"]


def check_privacy(drawn, summary):
    found = summary["privacy"]
    assert 0 < found["epsilon"] <= drawn.keys["privacy.epsilon"]
    assert found["search_epsilon"] >= found["epsilon"]
    assert found["search_rounds"] == summary["spent"]["rounds"]


def check_one_winner(drawn, folder, summary):
    winner, score = summary["best"]["group_id"], summary["best"]["performance"]
    larger_better = METRICS[drawn.keys["hpo.metric"]]
    assert summary["larger_better"] == larger_better
    analysis = fedhpo.ExperimentAnalysis(folder)
    assert (analysis.best_group["group_id"], analysis.best_group["mean"]) == (winner, score)
    assert analysis.best_trial.trial_id.startswith(f"{winner}_")
    assert analysis.best_config == summary["best"]["params"]
    first = results(folder)[0]
    assert (first["group_id"], float(first["performance"])) == (winner, score)
    leader = re.search(r"^ ?1 .*", cli("show", folder).stdout, re.MULTILINE)[0].split()
    assert leader[-1] == winner and f"{score:.4g}" in leader
    page = Path(folder, layout.REPORT).read_text(encoding="utf-8")
    values, named = re.search(r'class="headline"><strong>(.*?)</strong> Group (\S+)', page).groups()
    assert named == winner and f"{score:.4g}" in re.split("[ ,]", values)


def check_predictions(drawn, folder, analysis, summary):
    """The saved models give each client the loss that was reported for it."""
    if "criterion.class_weight" in drawn.keys or drawn.keys["data.type"] != "wine":
        return
    data, model = load_data(fedhpo.load_config(drawn.keys)), fedhpo.load_model(folder)
    shift, scale = (np.array([c[name] for c in data.columns]) for name in ("shift", "scale"))
    val, reported = data.splits["val"], analysis.client_dataframe().reset_index()
    personal = summary["personalized"]["per_client"] if "hpo.personalize" in drawn.keys else {}
    for client, loss in zip(reported["client"], reported["val_avg_loss"], strict=True):
        loss = personal.get(client, {}).get("val", {}).get("val_avg_loss", loss)
        rows = slice(*val.offsets[data.names.index(client) :][:2])
        chances = model.predict_proba(val.x[rows] * scale + shift, client)
        found = -np.log(np.take_along_axis(chances, val.y[rows, None], 1)).mean()
        assert found == pytest.approx(loss, **ROUNDING)


@pytest.mark.parametrize("number", numbers())
def test_a_drawn_combination_keeps_the_invariants(number, monkeypatch):
    fedhpo.register_model("gated", Gated)
    fedhpo.register_model("small_conv", small_conv)
    monkeypatch.setenv("COLUMNS", "200")
    drawn, writes = draw(number), Writes(monkeypatch)
    print(drawn)
    with in_memory():
        provide_kinds()
        analysis = drawn.tune("whole")
        moments = dict(writes.moments)
        check_engines_agree(drawn)
        check_resume(drawn, writes, moments)
        summary = cli_json("show", "broken")
        assert summary == cli_json("show", "whole")
        assert (summary["status"], summary["failed"]) == ("finished", 0)
        if drawn.keys.get("hpo.constraints"):
            check_constraints(summary)
            if summary["best"] is None:
                return
        if drawn.keys.get("hpo.objectives"):
            check_front(drawn, "broken", summary)
        if "privacy.use" in drawn.keys:
            check_privacy(drawn, summary)
        check_retraining(drawn, analysis)
        assert summary["constant"].keys() >= {drawn.keys["hpo.metric"], *summary["best"]["test"]}
        assert summary["intervals"]
        check_budget(drawn, "broken", summary)
        check_one_winner(drawn, "broken", summary)
        check_predictions(drawn, "broken", analysis, summary)
