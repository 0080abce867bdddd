import csv
import json
import os
import shutil
import statistics
from pathlib import Path

import pandas
import pytest
import torch
from scipy import stats

import fedhpo
from fedhpo.analysis.report import page
from fedhpo.errors import FolderError
from tests.commands import SMALL, cli, cli_json, files_in, python, write_config

LR, MU = "train.optimizer.lr", "fedprox.mu"
LOSS = "client_summarized_weighted_avg.test_avg_loss"
PROX = {"fedprox.use": True, "hpo.ss": {MU: [0.1, 1.0]}}
SCAFFOLD = {"federate.method": "SCAFFOLD"}
BASE = SMALL | {
    "federate": {"client_num": 4, "total_round_num": 4},
    "eval": {"freq": 2, "metrics": ["acc"], "split": ["val"]},
    "hpo": {"scheduler": "grid", "metric": "val_avg_loss", "ss": {LR: [0.001, 0.01, 0.1]}},
}


@pytest.fixture(autouse=True)
def without_plotly(monkeypatch):
    """Each method's folder would get its 5 MB."""
    monkeypatch.setattr(page, "_plotly_js", lambda: b"")


def config(methods, **more):
    return write_config(BASE | {"compare": {"methods": methods, "test_repeats": 3}} | more)


def compared(methods, *words):
    return cli_json("compare", config(methods), *words)["methods"]


def journals():
    return {p.parent.name: p.stat().st_mtime_ns for p in Path("hpo").glob("*/journal.jsonl")}


def test_the_table_is_a_paired_t_test_of_the_winners_retrained_on_fresh_repeats():
    found = compared({"FedAvg": {}, "Twin": {}, "SCAFFOLD": SCAFFOLD})
    runs = {
        label: [
            fedhpo.train(
                fedhpo.load_config(f"hpo/{label}/best_config.yaml", {"hpo.trial_index": k})
            )
            for k in (1, 2, 3)  # the search has used 0
        ]
        for label in ("FedAvg", "SCAFFOLD")
    }
    base, own = ([result[LOSS] for result in runs[label]] for label in runs)
    row, twin = found["SCAFFOLD"], found["Twin"]
    assert row["test"][LOSS] == pytest.approx(statistics.mean(own), rel=1e-5)
    assert row["test_std"][LOSS] == pytest.approx(statistics.stdev(own), rel=1e-3)
    gap = statistics.mean(own) - statistics.mean(base)
    assert row["difference"][LOSS] == pytest.approx(gap, abs=1e-6)
    expected = tuple(stats.ttest_rel(own, base).confidence_interval())
    assert row["interval"][LOSS] == pytest.approx(expected, abs=1e-6)
    assert (row["params"], row["at_edge"]) == ({LR: 0.1}, {LR: "upper"})
    assert row["spent"]["rounds"] == (3 + 3) * 4
    assert twin["costs"]["cost.bytes_up"] == 4 * 4 * (13 * 3 + 3) * 4
    assert set(twin["difference"].values()) == {0}
    assert all(ends == [0, 0] for ends in twin["interval"].values())

    frame = fedhpo.compare("tune.yaml")
    stored = pandas.read_csv("hpo/comparison.csv", index_col="method")
    assert list(frame.index) == list(stored.index) == list(found)
    assert list(frame.columns) == list(stored.columns)
    for table in (frame, stored):
        assert table.loc["SCAFFOLD", f"ci_high/{LOSS}"] == pytest.approx(expected[1], abs=1e-6)
    shown = cli("show", "hpo").stdout
    assert shown == cli("compare", "tune.yaml").stdout
    assert "lr 0.1†" in shown and "upper end for FedAvg, Twin, SCAFFOLD" in shown


def test_only_a_new_method_trains_and_no_other_change_of_the_list_loses_anything():
    first = compared({"FedAvg": {}, "FedProx": PROX})
    before = journals()
    later = compared({"SCAFFOLD": SCAFFOLD, "FedAvg": PROX})  # the label has moved
    assert later["FedAvg"]["test"] == first["FedProx"]["test"]
    assert later["FedAvg"]["difference"][LOSS] == pytest.approx(
        first["FedProx"]["test"][LOSS] - later["SCAFFOLD"]["test"][LOSS]
    )
    assert compared({"FedAvg": {}, "FedProx": PROX}) == first
    assert journals() == before | {"SCAFFOLD": journals()["SCAFFOLD"]}


def test_changed_settings_are_refused_before_anything_trains():
    first = compared({"A": {}, "B": {"train.local_update_steps": 1}})
    before, changed = (
        files_in("hpo"),
        {"New": SCAFFOLD, "A": {}, "B": {"train.local_update_steps": 5}},
    )
    error = cli("compare", config(changed), status=2).stderr
    assert "B: " in error and "train.local_update_steps: 1 -> 5" in error and "--overwrite" in error
    assert files_in("hpo") == before
    assert compared(changed, "--overwrite")["B"]["test"][LOSS] < first["B"]["test"][LOSS]
    more = "compare.test_repeats=4"
    assert "--extend" in cli("compare", "tune.yaml", more, status=2).stderr
    row = compared(changed, more, "--extend")["A"]
    assert (row["repeats"], row["spent"]["rounds"]) == (4, 4)


def test_a_death_at_any_write_and_a_rerun_give_the_same_table(monkeypatch):
    """Of an overwrite, whose old results must not come back; some writes within each method."""
    short = ["hpo.ss", f"{{{LR}: [0.1]}}", "compare.test_repeats=2"]
    compared({"A": {}, "B": {"train.local_update_steps": 1}}, *short)
    left, writes, replace = [], [], os.replace

    def copy_and_replace(source, target):
        writes.append(target)
        if Path(target).parent.name == "hpo" or len(writes) % 13 == 0:
            left.append(shutil.copytree("hpo", f"left/{len(left)}"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_replace)
        whole = compared({"A": {}, "B": {}}, *short, "--overwrite")
    tables = {name: Path("hpo", name).read_bytes() for name in ("comparison.csv", "comparison.tex")}
    assert len(left) > 6
    for folder in left[1:]:  # before the first, nothing has changed
        shutil.rmtree("hpo")
        os.rename(folder, "hpo")
        assert cli_json("show", "hpo")["methods"]["B"]["test"] in ({}, whole["B"]["test"])
        assert compared({"A": {}, "B": {}}, *short) == whole
        assert {name: Path("hpo", name).read_bytes() for name in tables} == tables


def test_a_method_that_fails_gets_its_row_and_cause_and_can_be_mended():
    @fedhpo.register_algorithm("raises")
    class Raises(fedhpo.Algorithm):
        def upload(self, round, deltas):
            raise KeyError("in /home/someone/secret/file")

    failing = {
        "raises": ({"federate.method": "raises"}, "KeyError"),
        "diverges": ({"hpo.ss": {LR: [1e38, 2e38]}}, "no trial has a finite score (2 diverged)"),
        "cannot": (SCAFFOLD | {"train.optimizer.type": "Adam"}, "must be SGD"),
        "range": ({MU: -1}, "fedprox.mu: must be at least 0"),
    }
    methods = {label: own for label, (own, _) in failing.items()} | {"A": {}, "B": SCAFFOLD}
    summary = cli_json("compare", config(methods))
    assert (summary["status"], summary["baseline"]) == ("finished", "A")
    assert summary["methods"]["B"]["difference"][LOSS]
    terminal = cli("show", "hpo").stdout
    pages = [Path("hpo", name).read_text() for name in ("report.html", "comparison.tex")]
    for label, (_, cause) in failing.items():
        row = summary["methods"][label]
        assert (row["status"], row["test"]) == ("failed", {})
        assert all(cause in text for text in (row["error"], terminal, *pages))
    assert not any("someone" in text for text in pages)
    assert "Method 'cannot'" in cli("check", "tune.yaml", status=2).stderr
    mended = compared(methods | {"raises": {}, "diverges": {}})
    assert mended["raises"]["test"] == mended["diverges"]["test"] == mended["A"]["test"] != {}
    cli("compare", config({"only": failing["diverges"][0]}), "hpo.working_folder=none", status=1)


def test_fresh_repeats_that_fail_are_told_and_leave_the_pairs():
    Path("own.py").write_text(
        """import fedhpo
def trainable(config):
    repeat, shift = config[fedhpo.TRIAL_INDEX], config["shift"]
    assert (shift, repeat) != (1, 2)
    fedhpo.report(error=1.0, test_error=(10.0 + shift) * repeat)
"""
    )
    hpo = {"trainable": "own.py:trainable", "metric": "error", "scheduler": "grid"}
    methods = {name: {"hpo.ss.shift": [shift]} for name, shift in (("A", 0), ("B", 1))}
    cfg = {
        "hpo": hpo,
        "federate.total_round_num": 1,
        "compare": {"methods": methods, "test_repeats": 3},
    }
    row = fedhpo.compare(cfg).loc["B"]
    assert (row["repeats"], row["test/test_error"], row["difference/test_error"]) == (2, 22, 2)
    assert "B: of 3 fresh repeats, 1 failed" in cli("show", "hpo").stdout


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"fedprox.muu": 1}, "unknown key 'fedprox.muu'"),
        ({"hpo.ss": {"fedprox.muu": [1]}}, "method 'B': hpo.ss: unknown key 'fedprox.muu'"),
        ({"hpo.ss": {MU: {"type": "float"}}}, "method 'B': hpo.ss: fedprox.mu: the field 'lower'"),
        ({"seed": 1}, "seed cannot be set for one method"),
        ({"hpo": {"repeat": 2}}, "hpo.repeat cannot be set for one method"),
        ({"hpo.working_folder": "x"}, "hpo.working_folder cannot be set for one method"),
        ("SCAFFOLD", "must be a mapping such as {federate.method: SCAFFOLD}"),
    ],
)
def test_a_mistake_in_a_methods_keys_is_told_before_anything_trains(own, message):
    error = cli("compare", config({"A": {}, "B": own}), status=2).stderr
    assert message in error and "tune.yaml, line" in error
    assert not Path("hpo").exists()


def test_a_fault_that_all_share_is_the_configs():
    error = cli(
        "compare", config({"A": {}, "B": {}}), "data.type=csv", "data.file_path=no.csv", status=2
    )
    assert "no.csv" in error.stderr and not Path("hpo").exists()
    assert "compare.methods is empty" in cli("compare", config({}), status=2).stderr


def test_unequal_terms_are_flagged_by_name_everywhere():
    unequal = {
        "data.splitter": "lda",
        "hpo.metric": "val_acc",
        "hpo.scheduler": "sha",
        "hpo.budget": 20,
        "federate.total_round_num": 5,
        "hpo.ss": {"data.standardize": [False]},
    }
    methods = {"Own": unequal, "A": {"data.type": "wine"}, "FedProx": PROX}
    run = cli("compare", config(methods))
    keys = {*unequal, "data.standardize"} - {"hpo.ss"}
    found = cli_json("show", "hpo")["methods"]
    assert [set(row["unequal_keys"]) for row in found.values()] == [keys, set(), set()]
    files = [Path("hpo", name).read_text() for name in ("report.html", "comparison.csv")]
    latex = Path("hpo/comparison.tex").read_text().replace("\\_", "_")
    assert all(key in text for key in keys for text in (run.stderr, run.stdout, latex, *files))
    assert "FedProx tried 6 candidates, and A only 3" in run.stdout


def test_each_method_searches_the_keys_that_it_uses_and_does_not_fix():
    methods = {
        "FedAvg": {},
        "FedProx": {"fedprox.use": True},
        "Fixed": {LR: 0.05},
        "Own": {"hpo": {"ss": {"train": {"optimizer": {"lr": [0.3]}}}}, "feddyn.alpha": 1},
    }
    name = config(methods, **{"qfedavg.q": 2})
    run = cli("compare", name, f"hpo.ss.{MU}", "[0.1, 1.0]", "--json")
    found = json.loads(run.stdout)["methods"]
    assert [list(row["params"]) for row in found.values()] == [[LR], [LR, MU], [], [LR]]
    assert [row["spent"]["trials"] - 3 for row in found.values()] == [3, 6, 1, 1]
    assert fedhpo.load_config("hpo/Fixed/best_config.yaml").train.optimizer.lr == 0.05
    assert [line for line in run.stderr.splitlines() if "no effect" in line] == [
        "warning: qfedavg.q has no effect on any method: federate.method is not qFedAvg.",
        "warning: Own: feddyn.alpha has no effect: federate.method is not FedDyn.",
    ]


def test_the_rules_of_both_spaces_hold():
    kind, momentum = "train.optimizer.type", "train.optimizer.momentum"
    rule = {"type": "equal", "child": momentum, "parent": kind, "value": "SGD"}
    shared = {kind: ["SGD", "Adam"], momentum: [0.0, 0.5], "rule": rule}
    methods = {
        "Both": {},
        "Adam": {kind: "Adam"},
        "Plain": {kind: "SGD", momentum: 0},
        "Prox": PROX | {"hpo.ss": {MU: [0.1, 1], "rule": rule | {"child": MU, "value": "Adam"}}},
    }
    plans = cli_json("check", config(methods), "hpo.ss", json.dumps(shared))["methods"]
    assert [plan["trials"] - 3 for plan in plans.values()] == [3, 1, 1, 4]
    assert not Path("hpo").exists()


def test_data_and_a_model_from_python_and_privacy():
    rows = torch.randn(12, 20, 3, generator=torch.Generator().manual_seed(0))
    data = {
        f"site{k}": {part: (x, (x[:, 0] > 0).long()) for part in ("train", "val", "test")}
        for k, x in enumerate(rows)
    }
    private = {"privacy": {"use": True, "noise_multiplier": 5, "delta": 1e-5}}
    methods = {"Plain": None, "Private": private, "Twin": private}
    cfg = {
        "federate.total_round_num": 20,
        "eval.freq": 20,
        "compare": {"methods": methods, "test_repeats": 2},
    }
    table = fedhpo.compare(cfg, data, lambda: torch.nn.Linear(3, 2))
    assert list(table["cost.parameters"]) == [8] * 3
    assert table.loc["Private", "cost.epsilon"] == pytest.approx(4.1616, abs=1e-3)
    assert table.loc["Private", f"test/{LOSS}"] == table.loc["Twin", f"test/{LOSS}"]
    assert "anyone who knows the seed" in cli("show", "hpo").stdout


def test_a_method_that_cannot_keep_a_constraint_has_no_winner():
    aims = ["hpo.objectives", "[val_acc, cost.bytes_up]"]
    bound = ["hpo.constraints", "{cost.bytes_up: {max: 3000}}"]  # FedAvg sends 2,688
    found = compared({"SCAFFOLD": SCAFFOLD, "FedAvg": {}}, *aims, *bound)
    assert "at least 5.38 kB, and must be at most 3 kB" in found["SCAFFOLD"]["error"]
    assert found["FedAvg"]["front"][0]["params"] == found["FedAvg"]["params"]
    assert "cost.bytes_up at most 3 kB" in cli("check", "tune.yaml", *aims, *bound).stdout


def test_labels_stay_text_and_steer_no_path():
    labels = [
        "a/b",
        "..",
        "FedAvg",
        "fedavg",
        "=1+1",
        "<img src=x>\x1b[2J",
        "report.html",
        "x" * 300,
    ]
    Path("within").mkdir()
    words = ["hpo.working_folder=within/hpo", "hpo.ss=''", "compare.test_repeats=1"]
    run = cli("compare", config({label: {} for label in labels}), *words)
    assert "\x1b" not in run.output
    assert sorted(os.listdir()) == ["tune.yaml", "within"] and os.listdir("within") == ["hpo"]
    found = cli_json("show", "within/hpo")["methods"]
    assert list(found) == labels
    assert len({row["folder"].lower() for row in found.values()}) == len(labels)
    assert all(row["status"] == "finished" for row in found.values())
    with open("within/hpo/comparison.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == [x.replace("=1", "'=1") for x in labels]
    assert "<img" not in Path("within/hpo/report.html").read_text()


def test_the_other_commands_on_a_comparison():
    plan = cli_json("check", config({"A": {}, "B": PROX}))
    found = cli_json("compare", "tune.yaml")["methods"]
    assert plan["rounds"] == sum(row["spent"]["rounds"] for row in found.values())
    written = Path("hpo/report.html").read_bytes()
    cli("report", "hpo", "-o", "again.html")
    assert Path("again.html").read_bytes() == written
    for title in ("Against rounds", "Against bytes", "Best score against rounds spent"):
        assert title in written.decode()
    assert "holds a comparison" in cli("tune", "tune.yaml", status=2).stderr
    assert "subfolder" in cli("explain", "hpo", status=2).stderr
    tuned = cli("tune", "tune.yaml", "hpo.working_folder=one", f"{MU}=1").stderr
    assert "compare.methods has no effect" in tuned and f"{MU} (fedprox.use is off)" in tuned
    assert (
        "holds a search" in cli("compare", "tune.yaml", "hpo.working_folder=one", status=2).stderr
    )
    cli("report", "hpo", "one")
    assert "3 searches compared" in Path("comparison.html").read_text()
    reads = "[app([command, 'hpo'], standalone_mode=False) for command in ('show', 'report')]"
    printed = python(
        f"import sys; from fedhpo.cli.main import app; {reads}; print('torch' in sys.modules)"
    )
    assert printed.endswith("False\n")


def test_anothers_files_and_a_newer_or_damaged_index_are_left_alone():
    name = config({"A": {}})
    Path("hpo/A").mkdir(parents=True)
    Path("hpo/comparison.csv").write_text("mine")
    with pytest.raises(FolderError, match=r"would replace its comparison\.csv"):
        fedhpo.compare(name)
    Path("hpo/comparison.csv").rename("hpo/A/results.csv")
    assert fedhpo.compare(name).loc["A", "folder"] == "A-2"
    index = Path("hpo/comparison.json")
    text = index.read_text()
    for old, new, message in (
        ('"format_version": 1', '"format_version": 2', "Upgrade fedhpo"),
        ('"A-2"', '"../A"', "not the name of a subfolder"),
        ('"tuned": true', '"tuned": 1', "'tuned' is missing or of the wrong type"),
        ("{", "", "is damaged"),
    ):
        index.write_text(text.replace(old, new, 1))
        before = files_in("hpo")
        for words in (["show", "hpo"], ["compare", name, "--overwrite"]):
            assert message in cli(*words, status=2).stderr
        assert files_in("hpo") == before
