"""Small tables with a fault each, through `init` and `tune`."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fedhpo
from tests.commands import cli, cli_json
from tests.tables.made import POOLED, amounts, patients, risk


def through(table, *flags, whole=False, **saving):
    """What the two commands say, the `data` keys that were written, and the pooled test scores.

    Where the search itself is not in question, a smaller budget than the `whole` one serves.
    """
    if isinstance(table, pd.DataFrame):
        table.to_csv("t.csv", **{"index": False} | saving)
        table = "t.csv"
    started = cli("init", table, *flags)
    tuned = cli("tune", "tune.yaml", *([] if whole else ["hpo.budget=300"]))
    summary = cli_json("show", "hpo")
    test = summary["best"]["test"]
    return SimpleNamespace(
        said=" ".join((started.output + tuned.output).split()),
        warned=[line for line in tuned.stderr.splitlines() if line.startswith("warning:")],
        data=fedhpo.load_config("tune.yaml").data,
        summary=summary,
        **{name.removeprefix(POOLED): test[name] for name in test if name.startswith(POOLED)},
    )


def warning(found, *words):
    return [line for line in found.warned if all(word in line for word in words)]


def test_a_clean_table_gets_no_warning():
    found = through(patients(), whole=True)
    assert found.roc_auc > 0.97
    assert (found.warned, found.summary["warnings"]) == ([], [])


@pytest.mark.parametrize("unit", [1, 1e7])
def test_the_unit_of_the_label_does_not_matter(unit):
    found = through(amounts(patients(), unit), whole=unit > 1)
    assert found.r2 > 0.97
    assert 0.07 * unit < found.rmse < 0.17 * unit  # the noise has the deviation 0.1


def test_a_tick_box_is_learned():
    table = patients().assign(smoker=np.random.default_rng(2).choice(["x", ""], 300))
    assert through(table.assign(label=np.where(table.smoker == "x", "yes", "no"))).acc > 0.95


def test_one_dirty_cell_is_named_and_its_column_stays():
    table = patients().astype({"marker": object})
    table.loc[40, "marker"] = "<0.5"
    found = through(table)
    assert "row 42, column 'marker': '<0.5'" in found.said
    assert found.data.drop_columns == [] and found.roc_auc > 0.95


def test_visits_of_one_patient_stay_together_and_a_coin_toss_is_called_one():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(200, 8)).round(2)).add_prefix("x")
    people["patient_id"], people["site"] = 1000 + np.arange(200), rng.choice(["a", "b"], 200)
    people["label"] = rng.choice(["yes", "no"], 200)
    found = through(people.loc[people.index.repeat(5)].assign(pulse=rng.integers(60, 90, 1000)))
    assert found.data.group_column == "patient_id"
    assert 0.25 < found.roc_auc < 0.7
    assert "no better than a constant" in found.said


def test_a_site_that_writes_its_labels_otherwise_is_named():
    table = patients()
    table.loc[table.site == "east", "label"] = table.label.map({"yes": "1", "no": "0"})
    assert warning(through(table), "column 'label'", "'0', '1' at site 'east'", "data.recode")


def test_sites_that_disagree_get_three_warnings():
    table = patients().assign(sex=np.random.default_rng(2).choice(["male", "female"], 300))
    table.loc[table.site == "east", "sex"] = table.sex.str[0].str.upper()
    table.loc[table.site == "south", "marker"] *= 18
    table["age"] = table.age.mask(table.site == "north")
    found = through(table)
    assert warning(found, "column 'sex'", "'F', 'M' at site 'east'")
    assert warning(found, "column 'marker'", "scale at site 'south'")
    assert warning(found, "column 'age'", "empty at site 'north'")
    assert len(found.warned) == 3


def test_each_sheet_is_a_client():
    with pd.ExcelWriter("t.xlsx") as book:
        for site, rows in patients().groupby("site"):
            rows.drop(columns="site").to_excel(book, sheet_name=site, index=False)
    assert through("t.xlsx").roc_auc > 0.97
    plan = cli_json("check", "tune.yaml")
    assert (plan["clients"], plan["samples"]) == (3, 300)
    assert len(cli("predict", "hpo", "t.xlsx").stdout.splitlines()) == 301


def test_dates_are_dates():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) * 37 % 120, "D")
    found = through(patients().assign(admitted=days, label=np.where(days.month > 2, "yes", "no")))
    assert found.data.column_types == {"admitted": "date"} and found.roc_auc > 0.97
    assert fedhpo.load_model("hpo").encode("t.csv").shape == (300, 7)


def test_the_hour_is_no_identifier():
    found = through(patients().assign(hour=np.arange(300) % 24))
    assert (found.data.drop_columns, found.warned) == ([], [])


def test_a_label_that_comes_first_is_asked_for():
    table = patients().rename(columns={"label": "died"})[["died", "site", "age", "marker"]]
    table.to_csv("first.csv", index=False)
    assert "--label" in cli("init", "first.csv", "-o", "guessed.yaml").stdout
    assert fedhpo.load_config("guessed.yaml").data.label_column == "marker"
    assert through("first.csv", "--label", "died").roc_auc > 0.97


@pytest.mark.parametrize(
    "saving",
    [{"index": True, "index_label": False}, {"sep": ";", "decimal": ","}],
    ids=["row names as R writes them", "decimal commas"],
)
def test_another_form_trains_and_predicts_like_the_clean_one(saving):
    table = patients()
    assert through(table, **saving).roc_auc > 0.97
    cli("predict", "hpo", "t.csv", "-o", "scored.csv")
    scored, model = pd.read_csv("scored.csv"), fedhpo.load_model("hpo")
    np.testing.assert_allclose(scored.probability_yes, model.predict_proba(table)[:, 1], 1e-5, 1e-9)
    assert scored.site.tolist() == table.site.tolist()


def test_a_rare_class_is_found():
    table = patients(1500)
    score = risk(table) + np.random.default_rng(2).normal(0, 1.2, 1500)
    found = through(
        table.assign(label=np.where(score > score.quantile(0.96), "yes", "no")), whole=True
    )
    assert fedhpo.load_config("tune.yaml").criterion.class_weight == "balanced"
    assert found.summary["metric"].startswith("server_global_eval") and found.recall > 0.5


def test_a_hospitals_code_names_the_clients():
    found = through(patients().rename(columns={"site": "hospital_code"}))
    assert found.data.client_column == "hospital_code"
    assert cli_json("check", "tune.yaml")["clients"] == 3


def test_a_slip_in_a_label_is_named():
    table = patients()
    table.loc[7, "label"] = "yes."
    assert warning(through(table), "'yes.' has only one row", f"site '{table.site[7]}'")


def test_the_flags_name_the_columns():
    table = patients().rename(columns={"site": "ward"}).assign(bed=np.arange(300) // 2, note="-")
    table.assign(old=table.age > 60).to_csv("t.csv", index=False)
    flags = "--client WARD --group bed --label label --label old --drop note --drop age"
    cli("init", "t.csv", *flags.split())
    data = fedhpo.load_config("tune.yaml").data
    assert (data.client_column, data.group_column) == ("ward", "bed")
    assert (data.label_column, data.drop_columns) == (["label", "old"], ["note", "age"])
    assert "Did you mean" in cli("init", "t.csv", "--label", "lable", "-o", "b", status=2).stderr


def test_a_table_that_does_not_load_still_gets_a_config():
    table = patients()
    table.loc[3, "site"] = ""
    table.to_csv("t.csv", index=False)
    printed = cli("init", "t.csv").stdout
    assert "Left to correct" in printed and "row 5" in printed
    patients().to_csv("t.csv", index=False)
    assert cli_json("check", "tune.yaml")["clients"] == 3 and Path("tune.yaml").exists()


def started(table):
    table.to_csv("t.csv", index=False)
    cli("init", "t.csv")
    return fedhpo.load_config("tune.yaml")


def test_a_blank_id_does_not_cost_the_groups():
    cfg = started(patients().assign(patient_id=[None, *np.arange(299) // 3]))
    assert (cfg.data.group_column, cli_json("check", "tune.yaml")["samples"]) == ("patient_id", 300)


@pytest.mark.parametrize("others", [["well"] * 24, ["mild", "none"] * 12])
def test_a_rare_class_gets_pooled_metrics_that_tell_of_it(others):
    cfg = started(patients().assign(label=np.resize(["died", *others], 300)))
    assert cfg.hpo.metric.startswith("server_global_eval")
    assert "balanced_acc" in cfg.eval.metrics and "recall" not in cfg.eval.metrics


def test_a_blank_label_is_passed_over():
    cfg = started(patients().assign(label=lambda table: table.label.mask(table.index == 3)))
    assert (cfg.data.skip_unlabelled, cli_json("check", "tune.yaml")["samples"]) == (True, 299)
