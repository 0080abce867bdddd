"""The constant, the intervals and `explain`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

import fedhpo
from tests.commands import ROOT, cli, cli_json, files_in
from tests.tables.made import COURSE, POOLED, amounts, patients, risk, searched, with_splits

ACC, LR = {"eval.metrics": ["acc"]}, "train.optimizer.lr"
WAYS = {"alone", "federated", "finetuned", "pooled", "unseen", "untuned", "constant"}


def noisy(rows):
    table = with_splits(patients(rows))
    score = risk(table) + np.random.default_rng(3).normal(size=rows)
    return table.assign(label=np.where(score > 0.5, "yes", "no"))


def test_the_constant_knows_only_the_training_labels():
    table = noisy(1000)
    searched(table, {"eval.metrics": ["acc", "roc_auc"]})
    summary, sick = cli_json("show", "hpo"), table.label == "yes"
    share, test = sick[table.split == "train"].mean(), sick[table.split == "test"]
    expected = {"acc": 1 - test.mean(), "roc_auc": 0.5}
    expected["avg_loss"] = -np.log(np.where(test, share, 1 - share)).mean()
    assert {n: summary["constant"][POOLED + n] for n in expected} == approx(expected, rel=1e-5)
    assert summary["constant"].keys() >= summary["best"]["test"].keys()
    assert summary["warnings"] == []


def test_the_constant_of_a_regression_is_the_mean_in_the_labels_unit():
    table = with_splits(amounts(patients(), 1e5))
    searched(table, {"eval.metrics": ["rmse"], "data.standardize_label": True})
    errors = table.label[table.split == "test"] - table.label[table.split == "train"].mean()
    found = cli_json("show", "hpo")["constant"][POOLED + "rmse"]
    assert found == approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.parametrize(("rows", "copies"), [(2000, 1), (50_000, 1), (2000, 9)])
def test_an_interval_is_as_wide_as_the_binomials_over_independent_rows(rows, copies):
    table = noisy(rows).assign(person=range(rows))
    searched(table.loc[table.index.repeat(copies)], ACC | {"data.group_column": "person"})
    summary = cli_json("show", "hpo")
    score, (low, high) = (
        summary["best"]["test"][POOLED + "acc"],
        summary["intervals"][POOLED + "acc"],
    )
    assert low < score < high
    assert high - low == approx(2 * 1.96 * np.sqrt(score * (1 - score) / (rows / 5)), rel=0.2)


def test_a_winner_that_finds_no_rare_row_is_called_useless():
    table = with_splits(patients(1000)).assign(label=np.resize(["<b>ill"] + ["well"] * 20, 1000))
    searched(table, ACC)
    printed, page = " ".join(cli("show", "hpo").stdout.split()), Path("hpo/report.html").read_text()
    assert "never predicts the class '<b>ill' (9 test rows)" in printed
    assert "no better than a constant" in printed and "no better than a constant" in page
    assert "<b>ill" not in page and "&lt;b&gt;ill" in page


def test_a_damaged_assessment_costs_no_result():
    searched(patients(), ACC)
    best = cli_json("show", "hpo")["best"]
    Path("hpo/assessment.json").write_text("[1")
    assert cli_json("show", "hpo")["best"] == best
    assert "damaged" in cli("report", "hpo").stderr


def unlike_sites():
    """`tiny` has too few rows to learn the large sites' rule, and `contrary` has the opposite."""
    rng, parts = np.random.default_rng(0), []
    for site, train in {"large": 400, "larger": 500, "tiny": 6, "contrary": 150}.items():
        rows = pd.DataFrame(rng.normal(size=(train + 260, 10))).add_prefix("x")
        rows["label"] = (rows.sum(axis=1) > 0) != (site == "contrary")
        parts.append(
            rows.assign(site=site, split=["train"] * train + ["val"] * 60 + ["test"] * 200)
        )
    return pd.concat(parts)


def test_explain_says_who_gains_and_who_loses():
    table = unlike_sites()
    keys = ACC | {"federate.total_round_num": 18, "train.optimizer.lr": 1e-4}
    analysis = searched(table, keys, rates=(1e-4, 0.03, 0.3))
    before = files_in("hpo")
    found = cli_json("explain", "hpo")
    overall, sites = found["overall"], found["clients"]
    assert overall.keys() == WAYS and all(own.keys() == WAYS for own in sites.values())
    assert overall["federated"] == approx(analysis.best_result[found["metric"]])
    assert overall["untuned"] < overall["federated"] - 0.1
    for site, rows in table.groupby("site"):
        train, test = (rows[rows.split == part] for part in ("train", "test"))
        own = LogisticRegression().fit(train.iloc[:, :10], train.label)
        assert sites[site]["alone"] > own.score(test.iloc[:, :10], test.label) - 0.05
    assert sites["contrary"]["finetuned"] > 0.85 and sites["contrary"]["unseen"] < 0.1
    assert sites["tiny"]["pooled"] > 0.85
    words = " ".join(cli("explain", "hpo").stdout.split())
    page = Path("hpo/report.html").read_text(encoding="utf-8")
    for claim in ("tiny gains", "contrary loses", "The search paid off"):
        assert claim in words and claim in page
    tried = analysis.groups_df.set_index(f"config/{LR}")["mean"].to_dict()
    assert dict(found["sensitivity"][LR]) == approx(tried, rel=1e-4)
    after = files_in("hpo")
    assert {n for n in after if after[n] != before.get(n)} == {"explanation.json", "report.html"}
    assert fedhpo.explain("hpo") == found


@pytest.mark.parametrize(
    "keys",
    [
        {"hpo.repeat": 2, "early_stop.patience": 1, "eval.freq": 1},
        {"hpo.scheduler": "wrap_sha", "hpo.init_cand_num": 2, "hpo.table.num": 2},
        {"hpo.scheduler": "pbt", "hpo.init_cand_num": 2, "hpo.pbt.max_stage": 2},
        {"federate.method": "SCAFFOLD", "federate.sample_client_num": 2},
        {"federate.method": "Ditto", "aggregator.robust_rule": "median"},
        {"personalization.local_param": ["bias"], "finetune.before_eval": True},
        {"faults.kind": "scale", "faults.clients": ["client_2"], "faults.strength": 2},
        {"hpo.metric": "client_summarized_fairness.val_acc_min", "eval.split": ["val"]},
    ],
    ids=str,
)
def test_other_searches_are_explained(keys):
    searched(with_splits(patients()), ACC | keys, rates=(0.1, 0.3))
    found = fedhpo.explain("hpo")
    assert (found["left_out"], found["overall"].keys()) == ({}, WAYS)
    assert min(found["overall"][way] for way in ("alone", "federated", "finetuned", "pooled")) > 0.8


def test_a_folder_without_an_assessment_gets_one():
    searched(patients(), ACC)
    whole = cli_json("show", "hpo")
    Path("hpo/assessment.json").unlink()
    assert not cli_json("show", "hpo").get("constant")
    fedhpo.explain("hpo")
    assert cli_json("show", "hpo") == whole


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("federated/finished", "no test rows"),
        ("federated/interrupted", "its search is interrupted"),
        ("generic/finished", "training code of your own"),
    ],
)
def test_what_cannot_be_explained_stays_as_it_is(folder, cause):
    shutil.copytree(ROOT / "tests/released/0.1.0" / Path(folder).parent, ".", dirs_exist_ok=True)
    before = files_in(".")
    assert cause in cli("explain", Path(folder).name, status=2).stderr
    assert files_in(".") == before


def test_other_data_than_the_searchs_is_refused():
    table = amounts(patients())
    hpo = {"scheduler": "grid", "ss": {LR: [0.1]}}
    fedhpo.tune(COURSE | {"hpo": hpo, "eval.metrics": ["r2"]}, data=table)
    assert "data=..." in cli("explain", "hpo", status=2).stderr
    with pytest.raises(ValueError, match="not what this search ran on"):
        fedhpo.explain("hpo", data=table[1:])
    assert fedhpo.explain("hpo", data=table)["overall"]["pooled"] > 0.95


@pytest.mark.parametrize(("ahead", "is_clear"), [(1, False), (4, False), (9, True)])
def test_a_lead_of_a_few_rows_is_not_clear(ahead, is_clear):
    x = np.r_[np.resize([-1, -1, 1], 150), [1] * ahead, [-1] * 60]
    split = ["train"] * 120 + ["val"] * 30 + ["test"] * (ahead + 60)
    searched(pd.DataFrame({"site": "a", "x": x, "label": x > 0, "split": split}), ACC, rates=[1.0])
    found = fedhpo.explain("hpo")
    assert found["overall"]["federated"] - found["overall"]["constant"] == approx(
        ahead / (ahead + 60)
    )
    assert (found["lead_intervals"]["overall"]["constant"][1] < 0) == is_clear


def test_a_perfect_score_on_few_rows_has_a_wide_interval():
    table = with_splits(patients(100)).assign(label=lambda t: t.index % 20 > 14)
    searched(table.assign(marker=table.label * 9), {"eval.metrics": ["recall", "acc"]}, rates=[1.0])
    intervals = cli_json("show", "hpo")["intervals"]
    assert intervals[POOLED + "recall"] == approx([0.025 ** (1 / 5), 1])
    assert intervals[POOLED + "acc"] == approx([0.025 ** (1 / 20), 1])


def test_guessing_does_not_count_as_better_than_a_constant():
    table = with_splits(patients(150))
    table = table.loc[table.index.repeat(10)].assign(label=np.arange(1500) % 10 == 0)
    keys = {"eval.metrics": ["roc_auc", "recall", "precision", "f1"]}
    searched(table, keys | {"criterion.class_weight": "balanced"})
    summary = cli_json("show", "hpo")
    assert summary["best"]["test"][POOLED + "recall"] > 0.2
    assert "no better than a constant" in summary["warnings"][0]
