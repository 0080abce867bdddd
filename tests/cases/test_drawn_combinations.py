"""The invariants of drawn combinations of scheduler, data, engine, features and interruption.

FEDHPO_COMBINATIONS=1000 runs the first 1,000 draws, and 500:1000 a range. Such a run ends with how
often each feature ran.
"""

import gc
import itertools
import json
import math
import os
import re
import shutil
import statistics
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fedhpo
from fedhpo.api.predict import InUse
from fedhpo.api.saved_model import open_model
from fedhpo.store import layout
from fedhpo.store.journal import Journal
from tests.cases.draws import FOLDER, METRICS, NAMES, draw, numbers, register_plugins, stream
from tests.commands import cli, cli_json, in_memory
from tests.contract import results
from tests.crashing import contents, differing

ROUNDING = {"rel": 1e-4, "abs": 1e-5, "nan_ok": True}
# Ctrl-C at a write of the journal, of an output or of another file, or a power cut.
INTERRUPTIONS = [
    *([kind] for kind in ("journal", "output", "file", "cut")),
    *([kind, "journal"] for kind in ("journal", "file", "cut")),
    ["journal", "output"],
]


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
    more = {"federate.engine": drawn.other_engine}
    if not drawn.has("extension"):  # whose change that may be
        more["hpo.personalize"] = False  # it takes time, and decides nothing of the search
    drawn.run_earlier(**more)
    drawn.run(**more, **{"hpo.num_workers": 2 * drawn.has("workers")})
    os.rename(FOLDER, "other")
    for folders in zip(drawn.searches("whole"), drawn.searches("other"), strict=True):
        runs = zip(*([*layout.previous_runs(f).values(), f] for f in folders), strict=True)
        all(take_one_course(*pair) for pair in runs)


def take_one_course(*folders):
    """Whether they do so to the end, which only a tie may keep them from."""
    seen, others_seen = {}, {}
    steps = zip(*map(course_of, folders), strict=True)
    for (scores, decision), (other_scores, other_decision) in steps:
        assert alike(scores, other_scores), f"the engines differ: {scores} and {other_scores}"
        seen, others_seen = seen | scores, others_seen | other_scores
        if not alike(decision, other_decision):
            assert has_flipped_tie(seen, others_seen), f"{decision} and {other_decision}"
            return False
    ranked = [[row["group_id"] for row in results(folder)] for folder in folders]
    assert ranked[0] == ranked[1] or has_flipped_tie(seen, others_seen)
    return True


def cut_the_power(journal, share):
    """Lose some of what follows the last line that was synced."""
    content = journal.read_bytes() if journal.exists() else b""
    lines = re.finditer(rb'.*"event":"(results|extend|end)".*\n', content)
    if lost := len(content) - max((line.end() for line in lines), default=0):
        os.truncate(journal, len(content) - math.ceil(share * lost))


def check_resume(drawn, writes, moments, rng):
    """The folder ends as the unbroken one did, file by file."""
    if Path("earlier").exists():
        os.rename("earlier", FOLDER)
    for count, kind in enumerate(rng.choice(INTERRUPTIONS)):
        where, share = "journal" if kind == "cut" else kind, rng.random()
        writes.watch((where, int(share * moments[where])))
        # The first may have left too little to do.
        with suppress(KeyboardInterrupt) if count else pytest.raises(KeyboardInterrupt):
            drawn.run()
        moments["journal"] -= writes.moments["journal"]
        for folder in drawn.searches(FOLDER) if kind == "cut" else ():
            cut_the_power(folder / layout.JOURNAL, share)
    writes.watch()
    drawn.run()
    assert not differing(contents(FOLDER), contents("whole"))


def check_retraining(drawn, folder):
    """best_config.yaml gives the best trial's score, and its repeats together give the winner's."""
    metric, repeats = drawn.keys["hpo.metric"], drawn.keys.get("hpo.repeat", 1)
    path, analysis = folder / layout.BEST_CONFIG, fedhpo.ExperimentAnalysis(folder)
    ended = [fedhpo.train(path, **drawn.arguments)]
    for name in (metric, *(name for name in ended[0] if name.startswith("cost."))):
        assert ended[0][name] == pytest.approx(analysis.best_result[name], **ROUNDING)
    for index in range(1, repeats):
        cfg = fedhpo.load_config(path, {"hpo.trial_index": index})
        ended.append(fedhpo.train(cfg, **drawn.arguments))
    scores = [result.get("performance", result[metric]) for result in ended]
    assert statistics.fmean(scores) == pytest.approx(analysis.best_group["mean"], **ROUNDING)


def rounds_of(folder):
    probes = sum(e["value"]["rounds"] for e in events(folder) if e["event"] == "probes")
    return probes + sum(entry["rounds"] for entry in entries(folder))


def check_budget(drawn, folder, summary):
    spent, reused = rounds_of(folder), summary.get("extension", {}).get("reused_rounds", 0)
    assert spent == summary["spent"]["rounds"] and spent + reused > 0
    assert spent <= drawn.keys.get("hpo.budget", math.inf)
    fresh = drawn.keys.get("hpo.final_repeats", drawn.keys.get("compare.test_repeats", 0))
    assert summary.get("final", {}).get("repeats", 0) == fresh


def check_front(drawn, folder, summary):
    """No member beats another, the winner is one, and each retrains to its values."""
    front, modes = summary["front"], summary["objectives"]
    assert front[0]["group_id"] == summary["best"]["group_id"]
    signs = np.array([1 if mode == "min" else -1 for mode in modes.values()])
    losses = [signs * [member["values"][name] for name in modes] for member in front]
    assert not any((a <= b).all() and (a < b).any() for a, b in itertools.permutations(losses, 2))
    assert {path.name for path in Path(folder, "front").iterdir()} == {m["group_id"] for m in front}
    if not drawn.has("repeats"):
        path, metric = (
            folder / "front" / front[-1]["group_id"] / "config.yaml",
            drawn.keys["hpo.metric"],
        )
        result = fedhpo.train(path, **drawn.arguments)
        score = result.get("performance", result[metric])
        if drawn.has("keeping the best"):  # its costs are those of the whole course
            cfg = fedhpo.load_config(path, {"early_stop.keep_best": False})
            result = fedhpo.train(cfg, **drawn.arguments)
        values = {name: score if name == metric else result[name] for name in modes}
        assert values == pytest.approx(front[-1]["values"], **ROUNDING)


def check_constraints(summary):
    """The winner keeps them. Without one, the nearest is named."""
    if summary["best"] is None:
        assert summary["nearest"]["violated"] and not summary.get("front")
        return
    for name, bounds in summary["constraints"].items():
        assert summary["best"]["values"][name] <= bounds["max"]


def check_privacy(drawn, folder, summary):
    found = summary["privacy"]
    assert 0 < found["epsilon"] <= drawn.keys["privacy.epsilon"]
    assert found["search_epsilon"] >= found["epsilon"]
    runs = [folder, *layout.previous_runs(folder).values()]
    repeated = sum(entry.get("rebuilt", 0) for entry in entries(folder))  # to the same bits
    assert found["search_rounds"] == sum(map(rounds_of, runs)) - repeated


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


def check_predictions(drawn, folder, summary):
    """The saved models give each client the loss that was reported for it."""
    model = fedhpo.load_model(folder, drawn.arguments.get("model"))
    if not drawn.kind.val_rows:
        return
    splits = fedhpo.load_config(folder / layout.BEST_CONFIG).data.independent_splits  # by a method
    val_rows = drawn.kind.val_rows(drawn.config | {"data.independent_splits": splits})
    reported = fedhpo.ExperimentAnalysis(folder).client_dataframe().reset_index()
    personal = summary["personalized"]["per_client"] if drawn.has("personalising") else {}
    for client, loss in zip(reported["client"], reported["val_avg_loss"], strict=True):
        loss = personal.get(client, {}).get("val", {}).get("val_avg_loss", loss)
        rows, classes = val_rows[client]
        chances = np.take_along_axis(model.predict_proba(rows, client), classes[:, None], 1)
        if not drawn.has("class weights"):
            assert -np.log(chances).mean() == pytest.approx(loss, **ROUNDING)


def check_comparison(drawn):
    """The table has each search's winner and fresh repeats, and the differences of their means."""
    methods = cli_json("show", FOLDER)["methods"]
    table = pd.read_csv(Path(FOLDER, "comparison.csv"), index_col="method")
    for (label, method), folder in zip(methods.items(), drawn.searches(FOLDER), strict=True):
        best = cli_json("show", folder)["best"]
        assert method["status"] == table["status"][label] == ("finished" if best else "failed")
        if best:
            assert (method["params"], method["repeats"]) == (best["params"], 2)
    first, second = methods.values()
    if first["status"] == second["status"] == "finished":
        for name, difference in second["difference"].items():
            expected = pytest.approx(second["test"][name] - first["test"][name], **ROUNDING)
            assert difference == expected and table[f"difference/{name}"]["second"] == expected


def check_explanation(drawn, folder, summary):
    """It is about the winner, changes no result, and accounts for every way."""
    before = contents(folder)
    fedhpo.explain(folder, **drawn.arguments)
    assert differing(contents(folder), before) == [layout.EXPLANATION, layout.REPORT]
    found = json.loads((folder / layout.EXPLANATION).read_text())
    assert summary["best"]["group_id"] in found["winner"]
    assert {*found["overall"], *found["left_out"]} >= {"alone", "federated", "pooled", "constant"}


def check_export(folder):
    """The ONNX file computes what a client's network does."""
    reference = pytest.importorskip("onnx.reference")
    client = fedhpo.ExperimentAnalysis(folder).client_dataframe()["client"].iloc[-1]
    cli("export", folder, "--client", client, "-o", "model.onnx")
    network = reference.ReferenceEvaluator("model.onnx")
    shape = [axis.dim_value for axis in network.input_types[0].tensor_type.shape.dim[1:]]
    inputs = torch.rand(5, *shape, generator=torch.Generator().manual_seed(0))
    expected = InUse(open_model(str(folder), None)).module_of(client)(inputs).detach().numpy()
    assert network.run(None, {"inputs": inputs.numpy()})[0] == pytest.approx(expected, **ROUNDING)


def check_search(drawn, folder, summary):
    assert summary["status"] == "finished"
    allowed = {"ok", "stopped", *["diverged"] * drawn.has("a diverging rate")}
    assert {entry["status"] for entry in entries(folder)} <= allowed
    assert summary["failed"] == 0 or drawn.has("a diverging rate")
    if drawn.has("constraints"):
        check_constraints(summary)
        if summary["best"] is None:
            return
    if drawn.has("objectives"):
        check_front(drawn, folder, summary)
    if drawn.has("privacy"):
        check_privacy(drawn, folder, summary)
    check_retraining(drawn, folder)
    assert summary["constant"].keys() >= {drawn.keys["hpo.metric"], *summary["best"]["test"]}
    assert summary["intervals"]
    check_budget(drawn, folder, summary)
    check_one_winner(drawn, folder, summary)
    check_predictions(drawn, folder, summary)
    if drawn.has("explain"):
        check_explanation(drawn, folder, summary)
    if drawn.has("export"):
        check_export(folder)


def what_ran(drawn, folder, summary):
    """The draw's features, the names in the folder's config, and what the folder shows of them."""
    header = layout.read_header(folder)
    cfg, statuses = header["config"], {entry["status"] for entry in entries(folder)}
    names = {
        "scheduler": cfg["hpo"]["scheduler"],
        "method": cfg["federate"]["method"],
        "rule": cfg["aggregator"]["robust_rule"],
        "compression": cfg["compression"]["method"],
        "fault": cfg["faults"]["kind"] or "none",
        "model": cfg["model"]["type"],
        "engine": header["engine"].split()[0].strip(",:"),
    }
    signs = {
        "a winner": summary["best"],
        "no winner within the constraints": not summary["best"],
        "a front of several": len(summary.get("front") or ()) > 1,
        "rounds reused": summary.get("extension", {}).get("reused_rounds"),
        "warm candidates": header.get("warm_start"),
        "clients' own models": (folder / layout.BEST_CLIENTS).exists(),
        "personalised models": (folder / layout.BEST_PERSONALIZED).exists(),
        "features computed once": "computed once" in header["engine"],
        "an explanation": (folder / layout.EXPLANATION).exists(),
        "an ONNX file": Path("model.onnx").exists(),
    }
    return [
        *(("drawn", feature) for feature in drawn.features),
        *names.items(),
        *(("seen", sign) for sign, is_there in signs.items() if is_there),
        *(("a trial's status", status) for status in statuses),
    ]


@pytest.fixture(scope="module", autouse=True)
def collector_passes_over_the_libraries():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("number", numbers(os.environ.get("FEDHPO_COMBINATIONS", str(len(NAMES)))))
def test_a_drawn_combination_keeps_the_invariants(number, monkeypatch, record_property):
    monkeypatch.setenv("COLUMNS", "200")
    drawn, writes = draw(number), Writes(monkeypatch)
    print(drawn)
    register_plugins()
    with in_memory():
        drawn.provide()
        drawn.run_earlier()
        if drawn.has("extension"):
            shutil.copytree(FOLDER, "earlier")
        writes.watch()
        drawn.run()
        moments = writes.moments.copy()
        os.rename(FOLDER, "whole")
        check_engines_agree(drawn)
        check_resume(drawn, writes, moments, stream(number, "interruptions"))
        if drawn.has("comparison"):
            check_comparison(drawn)
        folder = drawn.searches(FOLDER)[-1]
        summary = cli_json("show", folder)
        check_search(drawn, folder, summary)
        record_property("ran", what_ran(drawn, folder, summary))
