import csv
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from fedhpo.cli.main import DEMO
from tests.baseline import constant_score
from tests.commands import ROOT, cli, cli_json, files_in, in_memory, python, started, write_config

ACCURACY = "client_summarized_weighted_avg.test_acc"
COMPARISONS = sorted(ROOT.glob("configs/*compare*.yaml"))
SEARCHES = sorted(set(ROOT.glob("configs/*.yaml")) - set(COMPARISONS))


def test_the_demo_needs_no_network_and_its_winner_retrains_to_its_score(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("the demo must not use the network")

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, refuse)
    for name in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, refuse)
    assert len(cli("demo").stdout.splitlines()) <= 24
    summary = cli_json("show", "runs/digits_sha")
    assert summary["best"]["test"][ACCURACY] >= 0.93
    again = [
        cli_json("train", "runs/digits_sha/best_config.yaml", "hpo.trial_index", repeat)
        for repeat in range(summary["best"]["repeats"])
    ]
    mean = sum(result[summary["metric"]] for result in again) / len(again)
    assert mean == pytest.approx(summary["best"]["performance"], rel=1e-4)


def test_the_demo_is_the_shipped_config():
    assert DEMO.read_text() == (ROOT / "configs" / "digits_sha.yaml").read_text()


@pytest.mark.parametrize("config", SEARCHES, ids=lambda path: path.stem)
def test_every_shipped_config_runs_within_its_plan(config):
    plan = cli_json("check", config)
    cli("tune", "--cfg", config, "hpo.working_folder=out")
    summary = cli_json("show", "out")
    assert summary["best"]["performance"] is not None
    assert 0 < summary["spent"]["rounds"] <= plan["rounds"]
    # A model that ignores its input errs at least as often as the commonest label does. Half of
    # that is 2.5 standard errors away on the smallest test set, wine's 16 rows, and far more on
    # the others. The winners make under a quarter, which leaves room for another CPU's winner.
    assert 1 - summary["best"]["test"][ACCURACY] < (1 - constant_score(config, "acc")) / 2


@pytest.mark.parametrize("config", COMPARISONS, ids=lambda path: path.stem)
def test_every_shipped_comparison_runs_within_its_plan(config):
    small = ["hpo.init_cand_num=4", "hpo.repeat=1", "compare.test_repeats=2", "eval.freq=15"]
    plans, constant = cli_json("check", config, *small)["methods"], constant_score(config, "acc")
    for label, found in cli_json("compare", config, *small)["methods"].items():
        assert 0 < found["spent"]["rounds"] <= plans[label]["rounds"]
        assert 1 - found["test"][ACCURACY] < (1 - constant) / 2


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["hpo.scheduler=rs", "hpo.repeat=2", "hpo.final_repeats=2"],
        ["hpo.budget=11", "federate.sample_client_num=3"],
        ["hpo.sha.budgets", "[1, 2, 3]", "grad.grad_clip", "-1"],
    ],
)
def test_check_predicts_exactly_what_is_spent_and_writes_nothing(overrides):
    plan = cli_json("check", write_config(), *overrides)
    assert not Path("hpo").exists()
    cli("tune", "tune.yaml", *overrides)
    spent = cli_json("show", "hpo")["spent"]
    del spent["local_steps"]
    assert plan == spent | {"clients": 4, "samples": 178}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["tune", "missing.yaml"], "missing.yaml"),
        (["tune"], "Name a config file"),
        (["tune", "tune.yaml", "--overwite"], "no option --overwite"),
        (["tune", "tune.yaml", "hpo.init_cand_nun=3"], "hpo.init_cand_num"),
        (["tune", "tune.yaml", "hpo.ss={}"], "hpo.ss is empty"),
        (["tune", "tune.yaml", "hpo.scheduler=grid"], "train.optimizer.lr"),
        (["tune", "tune.yaml", "data.type=csv", "data.file_path=absent.csv"], "absent.csv"),
        (["tune", "tune.yaml", "hpo.working_folder=tune.yaml"], "not a folder"),
        (["train", "tune.yaml", "federate.client_num=1000"], "1,?000"),
        (["show", "hpo"], "does not exist"),
        (["options", "hpp"], "No key starts"),
    ],
)
def test_a_mistake_exits_with_2_and_its_cause_before_anything_is_written(words, cause):
    write_config()
    result = cli(*words, status=2)
    assert re.search(cause, result.stderr)
    assert "Traceback" not in result.stderr
    assert [path.name for path in Path().iterdir()] == ["tune.yaml"]


def test_changed_data_is_refused_until_overwrite():
    rows = [f"{k % 2},{k},{k % 3}" for k in range(60)]
    Path("t.csv").write_text("\n".join(["site,x,y", *rows]))
    words = ["tune", write_config(), "data.type=csv", "data.file_path=t.csv"]
    words += ["data.client_column=site", "data.label_column=y", "federate.client_num=0"]
    cli(*words)
    before = files_in("hpo")
    Path("t.csv").write_text("\n".join(["site,x,y", *rows[1:]]))
    assert "the data" in cli(*words, status=2).stderr
    assert files_in("hpo") == before
    cli(*words, "--overwrite")


def test_a_search_in_which_all_diverge_has_no_winner_and_exits_with_1():
    words = ["data.type=toy", "eval.metrics=[]", "hpo.ss={train.optimizer.lr: [1e6, 1e7]}"]
    words += ["hpo.scheduler=grid"]
    assert "no trial has a finite score" in cli("tune", write_config(), *words, status=1).stdout
    assert cli_json("show", "hpo")["best"] is None
    assert not Path("hpo/best_config.yaml").exists()


def test_results_csv_has_a_row_for_each_group_with_the_winner_first():
    cli("tune", write_config(), "hpo.repeat=2")
    rows = list(csv.DictReader(Path("hpo/results.csv").read_text().splitlines()))
    assert ",".join(rows[0]) == (
        "train.optimizer.lr,performance,performance_std,repeats,failed,rounds,group_id"
    )
    assert [row["rounds"] for row in rows] == ["9", "3", "1", "1", "1", "1"]
    assert float(rows[0]["performance"]) == cli_json("show", "hpo")["best"]["performance"]


def test_help_options_and_show_do_not_import_torch():
    cli("tune", write_config())
    code = """
import sys
from fedhpo.cli.main import app
for words in (["--help"], ["options"], ["show", "hpo"]):
    app(words, standalone_mode=False)
print("torch" in sys.modules)
"""
    printed = python(code)
    assert "hpo.sha.elim_rate = 3" in printed
    assert printed.endswith("False\n")


def results_in(journal):
    return journal.read_bytes().count(b'"results"') if journal.exists() else 0


@in_memory()
def test_a_search_stopped_by_ctrl_c_and_then_killed_resumes_to_the_unbroken_results():
    words = ["tune", write_config(), "hpo.cohort_size=2", "hpo.repeat=3", "hpo.init_cand_num=18"]
    words += ["federate.total_round_num=270", "fedopt.use=true", "fedopt.optimizer.momentum=0.5"]
    cli(*words, "hpo.working_folder=whole")
    journal = Path("hpo/journal.jsonl")
    for stop, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        enough = results_in(journal) + 4
        with started(*words, stderr=subprocess.PIPE) as process:
            while results_in(journal) < enough:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            process.send_signal(stop)
            assert process.wait() == status
        assert cli_json("show", "hpo")["status"] == "interrupted"
    cli(*words)
    for name in ("results.csv", "best_model.safetensors"):
        assert Path("hpo", name).read_bytes() == Path("whole", name).read_bytes()
