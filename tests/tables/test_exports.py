"""Tables as spreadsheets export them, and the slips of a first use."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedhpo
from tests.commands import cli
from tests.tables.made import amounts, patients, trained

RELEASED = Path(__file__).parents[1] / "released/0.1.0/hb/finished"
TOTALS = "looks like a row of totals"


def loaded(table, **keys):
    table.to_csv("t.csv", index=False)
    return fedhpo.load_data({"data": {"type": "csv", "file_path": "t.csv"} | keys})


def init(table, *flags):
    table.to_csv("t.csv", index=False)
    return cli("init", "t.csv", *flags).output


@pytest.mark.parametrize(("heading", "summary"), [("Total", "mean"), ("Toplam", "sum")])
def test_a_row_of_totals_is_named(heading, summary, caplog):
    table = amounts(patients())
    loaded(table)
    assert TOTALS not in caplog.text
    loaded(
        pd.DataFrame(
            [*table.to_numpy(), [heading, *table.iloc[:, 1:].agg(summary)]], columns=table.columns
        )
    )
    assert f"t.csv, row 302 {TOTALS}" in caplog.text


def test_a_row_of_totals_is_named_among_nodes(caplog):
    nodes = patients(30).assign(site=[f"n{k}" for k in range(30)]).rename(columns={"site": "id"})
    nodes.loc[30] = ["all", nodes.age.sum(), nodes.marker.sum(), None]
    nodes.to_csv("t.csv", index=False)
    Path("edges.csv").write_text("n0,n1\nn1,n2\n")
    data = {"type": "csv", "file_path": "t.csv", "edges_path": "edges.csv", "splitter": "random"}
    fedhpo.train({"data": data, "federate": {"client_num": 2, "total_round_num": 1}})
    assert f"t.csv, row 32 {TOTALS}" in caplog.text


def test_a_category_called_total_and_a_sum_by_chance_are_rows(caplog):
    table = patients(40).assign(site=["total", "partial"] * 19 + ["partial", "total"])
    loaded(table.assign(visits=[1, 1, 1, *[0] * 36, 3]))
    assert TOTALS not in caplog.text


def test_numbers_with_a_unit_are_named(caplog):
    table = patients().assign(dose=["5 mg", "10 mg"] * 150)
    loaded(table.assign(age=table.age.map("{} years".format)))
    assert "'age' holds numbers with the unit 'years'" in caplog.text and "dose" not in caplog.text
    said = init(table.assign(marker=table.marker.map("{} mg/dl".format)))
    assert "'marker' is left out for its unit 'mg/dl'" in said and "identifiers" not in said


def test_a_label_with_a_currency_is_not_called_missing():
    table = amounts(patients(), 1000)
    said = init(table.assign(label=table.label.map("${:,.2f}".format)))
    assert "Cells of such a form: 300. Save the column as plain numbers" in said
    assert "no label" not in said


def test_the_recode_that_a_warning_suggests_joins_the_spellings(caplog):
    table = patients()
    table.loc[::3, "label"] = table.label.str.upper()
    loaded(table)
    recode = json.loads(re.search(r"set data\.recode to (.*)\.", caplog.text)[1])
    _, y = loaded(table, recode=recode)["client_1"]["train"]
    assert set(y) == {0, 1}


def test_sites_that_differ_by_a_point_are_named(caplog):
    table = patients().assign(site=["St Mary", "St. Mary", "Ward 1.5", "Ward 15"] * 75)
    loaded(table, client_column="site")
    assert "'St Mary' and 'St. Mary' count as different" in caplog.text
    assert "Ward" not in caplog.text


def test_short_names_of_months_are_read_if_may_comes_first():
    days = pd.date_range("2022-05-20", periods=300)
    short, plain = (
        loaded(patients().assign(seen=days.strftime(form)), column_types={"seen": "date"})
        for form in ("%d %b %Y", "%Y-%m-%d")
    )
    np.testing.assert_array_equal(short["client_1"]["train"][0], plain["client_1"]["train"][0])


def test_check_names_the_engine_once():
    init(patients())
    assert cli("check", "tune.yaml", "hpo.budget=100").output.count("Engine:") == 1


def test_output_is_utf8_in_any_locale():
    command = [sys.executable, "-m", "fedhpo", "report", "-o", "Köln.html", str(RELEASED)]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert subprocess.check_output(command, env=env).decode().strip() == "Köln.html"


def test_init_points_to_its_warnings():
    assert "warning" not in init(patients())
    Path("tune.yaml").unlink()
    said = init(patients().assign(ward=["a", "A"] * 150))
    assert "Please check:\n  The warnings above" in said


def test_init_says_that_it_found_no_sites():
    assert "--client COLUMN" in init(patients().rename(columns={"site": "Klinik"}))


def test_a_table_in_the_place_of_a_config_or_a_model_is_named():
    patients().to_csv("t.csv", index=False)
    assert "t.csv is data, not a config" in cli("tune", "t.csv", status=2).stderr
    assert "t.csv is no model file" in cli("predict", "t.csv", "hpo", status=2).stderr


def test_rows_may_be_lists_and_a_mapping_is_named():
    table = patients().assign(ward=["a", "b"] * 150)
    trained(table)
    model, rows = fedhpo.load_model("exp/train_1"), table[["age", "marker", "ward"]]
    np.testing.assert_array_equal(model.encode(rows.to_numpy().tolist()), model.encode(rows))
    with pytest.raises(fedhpo.DataError, match=r"rows is a dict.*Give a DataFrame"):
        model.predict(rows.iloc[0].to_dict())
    with pytest.raises(fedhpo.DataError, match="added with empty cells"):
        model.predict(pd.DataFrame({"age": [40], "ward": ["a"]}))
