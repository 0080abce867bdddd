"""`benchmarks/quality.py` runs, resumes, measures the real product and adds up as it says."""

import importlib
import json
import math
import subprocess
import sys
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pandas as pd
import pytest

import fedhpo
from tests.commands import ROOT, cli_json
from tests.contract import NAMES


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: importlib.import_module(f"quality_parts.{name}")


@pytest.fixture
def script(monkeypatch):
    """`quality.py` in this process, which spares its imports. A thread replaces its workers."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr("multiprocessing.Pool", lambda workers, start: ThreadPool(1))
    return importlib.import_module("quality")


def test_the_quick_mode_reports_every_shared_model_scheduler_and_resumes(script, capsys):
    options = ["--quick", "--seeds=1", "--workers=1"]
    command = [sys.executable, ROOT / "benchmarks/quality.py", *options]
    whole = subprocess.run(command, capture_output=True, text=True, check=True)
    plain = [name for name in NAMES if not name.startswith("wrap_")]
    every = whole.stdout.partition("## Every method")[2].partition("##")[0]
    for name in {*plain, "optuna", "wrap_sha"} - {"fts", "pfedhpo"}:
        assert every.count(f"\n| `{name}` |") == 1
    for plot in ("regret", "ranks"):
        assert Path(f"runs/quality/quality_{plot}.png").read_bytes().startswith(b"\x89PNG")
    results = Path("runs/quality/results.jsonl")
    lines = results.read_text().splitlines(keepends=True)
    assert all(r["losses"][-1] < r["constant"] for r in map(json.loads, lines))
    assert all(4 < r["spent"][-1] < 5.1 for r in map(json.loads, lines) if r["method"] == "auto")
    results.write_text("".join(lines[:-1]) + lines[-1][:30])
    script.main(options)
    resumed = capsys.readouterr()
    assert "1 of 1 run" in resumed.err
    assert resumed.out == whole.stdout


def test_each_seed_is_searched_on_its_own_data(script):
    searches = [(seed, "digits", "all", "rs") for seed in range(2)]
    first, second = script.complete(Path("results.jsonl"), searches, 3, workers=1)
    assert first["constant"] != second["constant"]
    assert first["losses"] != second["losses"]


@pytest.mark.parametrize("method", ["auto", "pbt", "wrap_sha", "hb"])
def test_a_search_in_memory_has_the_winner_and_the_cost_of_tune(part, method):
    task, measured = part("tasks").TASKS["digits"], part("budgets").measured
    data, known = task.data(1), {}
    measured("digits", data, 1, "free", "sha", [3], known)  # some of whose courses are reused
    (loss,) = measured("digits", data, 1, "free", method, [3], known)["losses"]
    config = part("methods").search_config(task, data, 1, "free", method, 3)
    fedhpo.tune(fedhpo.load_config(config, {"eval.split": ["val", "test"]}))
    shown = cli_json("show", "hpo")
    test = shown["best"]["test"]["client_summarized_weighted_avg.test_avg_loss"]
    assert loss == pytest.approx(test, rel=1e-3)
    study, memory = part("memory").open_study(config, data, known)
    study.carry_out()
    assert memory.ledger.spent.client_updates == shown["spent"]["client_updates"] <= 3 * 27 * 10


def test_a_course_is_its_rounds_and_one_evaluation_and_further_ones_are_charged(part):
    data = part("tasks").TASKS["digits"].data(1)

    def spent(setting, method):
        return part("budgets").measured("digits", data, 1, setting, method, [3], {})["spent"][0]

    assert spent("all", "rs") == pytest.approx(3)
    assert spent("free", "fedex") == 1
    # Its ten clients of a round evaluate about 180 rows seven times, beside 1,440 for training.
    assert spent("all", "fedex") == pytest.approx(1 + 7 * 180 / 1440, rel=0.1)
    assert part("budgets").planned_courses("digits", "all", "auto", 6) < 6
    assert spent("all", "auto") <= 3.01


def test_no_task_both_develops_and_judges(part):
    files = [
        {task.section.get("file_path", task.section["type"]) for task in tasks.values()}
        for tasks in (part("tasks").DEVELOPED_ON, part("tasks").JUDGED_ON)
    ]
    assert not files[0] & files[1]


def test_regret_runs_from_the_best_loss_to_the_constants_and_equal_losses_tie(part):
    cell = {"task": "t", "seed": 0, "setting": "all", "constant": 3.0}
    cell |= {"budgets": [1, 2], "spent": [1, 2]}
    losses = {"a": [2.0, 1.0], "b": [9.0, 1.5], "c": [math.nan, 1.5000001]}
    table = part("scores").scored(
        [cell | {"method": m, "losses": own} for m, own in losses.items()]
    )
    assert table.regret.tolist() == pytest.approx([50, 0, 100, 25, 100, 25], abs=1e-3)
    assert table["rank"].tolist() == [1, 1, 2.5, 2.5, 2.5, 2.5]


def test_an_interval_is_students_over_the_seeds_means(part):
    index = pd.MultiIndex.from_product([["a", "b"], range(3)], names=["task", "seed"])
    found = part("scores").with_interval(pd.Series([0, 1, 2, 2, 3, 4], index))
    assert found == pytest.approx((2, 4.303 / math.sqrt(3)), rel=1e-3)


@pytest.mark.parametrize(("target", "budget"), [(9, 2), (6, 4), (4, 8), (1, math.inf)])
def test_the_matching_budget_is_interpolated_on_a_log_scale(part, target, budget):
    curve = pd.Series([8.0, 4.0, 5.0], [2, 8, 32])
    assert part("scores").budget_to_match(curve, target) == pytest.approx(budget)
