"""The keys that say how a table is read, seen through the inputs and the scores."""

import datetime
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.data import load_data
from tests.commands import cli, write_config
from tests.tables.made import COURSE, POOLED, amounts, patients, trained, with_splits

RAW = {"standardize": False}


def loaded(table, **keys):
    """The data of a DataFrame, or of a CSV text."""
    if isinstance(table, str):
        Path("t.csv").write_text(table, encoding="utf-8")
        table, keys = None, keys | {"type": "csv", "file_path": "t.csv"}
    return load_data(fedhpo.load_config({"data": keys}), table)


def inputs(cells, **keys):
    """Those of one column `v`, whose rows all train."""
    lines = [f'"{cell}",a,train,{row % 2}' for row, cell in enumerate(cells)]
    return loaded("\n".join(["v,client,split,label", *lines, ",a,val,0"]), **keys).splits["train"].x


def assert_same(data, other):
    assert (data.names, data.classes) == (other.names, other.classes)
    assert data.fingerprint() == other.fingerprint()


def test_marked_blanks_are_a_category_or_a_second_input():
    assert inputs(["x", "", "x", ""], missing="mark").tolist() == [[1, 0], [0, 1]] * 2
    assert inputs([1, "", 5], missing="mark", **RAW).tolist() == [[1, 0], [3, 1], [5, 0]]
    assert inputs([1, 2, 5], missing="mark", **RAW).tolist() == [[1], [2], [5]]


def test_a_tick_box_that_would_be_a_constant_names_the_key(caplog):
    assert inputs(["x", "", "x", ""]).tolist() == [[1]] * 4
    assert "Set data.missing to mark" in caplog.text


def test_further_missing_values_and_recoded_ones():
    keys = {"missing_values": [-999, "unknown"], "recode": {"V": {"<0.5": 0.25}}}
    found = inputs([-999.0, "unknown", "<0.5", 3.75], **keys, **RAW)
    assert found.ravel().tolist() == [2, 2, 0.25, 3.75]


def test_column_types():
    assert inputs([10, 2, 10], column_types={"v": "category"}).tolist() == [[1, 0], [0, 1], [1, 0]]
    tail = inputs([-1e6, 0, 1, 1, 1, 1e6], column_types={"v": "log"}, **RAW).ravel()
    np.testing.assert_allclose(tail, [-np.log1p(1e6), 0, *[np.log(2)] * 3, np.log1p(1e6)], 1e-6)
    with pytest.raises(fedhpo.DataError, match="row 3, column 'v': 'b' is not a number"):
        inputs([1, "b", "b"], column_types={"v": "number"})
    with pytest.raises(fedhpo.DataError, match=r"no column 'w' \(data.column_types\)"):
        inputs([1, 2], column_types={"w": "log"})


DAYS = st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1))


@given(
    st.lists(DAYS, min_size=2, max_size=8),
    st.sampled_from(["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%m/%d/%y", "%d-%b-%y", "%d.%m.%y %H:%M"]),
)
def test_a_date_is_the_same_in_any_form_that_has_one_meaning(days, form):
    days = [*days, datetime.date(2000, 1, 25), datetime.date(2000, 2, 1)]
    found = inputs([day.strftime(form) for day in days], column_types={"v": "date"})
    np.testing.assert_array_equal(found, inputs(days, column_types={"v": "date"}))
    numbers = np.array([day.toordinal() for day in days])
    np.testing.assert_allclose(found[:, 0], (numbers - numbers.mean()) / numbers.std(), atol=1e-5)
    np.testing.assert_allclose(found[-1, [1, 3]], found[-2, [1, 3]], atol=1e-5)  # both Tuesdays


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "row 2.*day or its month first"),
        (["2024-01-02", "soon"], "row 3.*'soon' is not read as a date"),
        (["2024-01-02", "today"], "'today' is not read as a date"),
    ],
)
def test_a_doubtful_date_is_refused(cells, cause):
    with pytest.raises(fedhpo.DataError, match=cause):
        inputs(cells, column_types={"v": "date"})


def test_sites_with_their_own_names_and_values_become_the_clean_table(caplog):
    table = patients().assign(sex=np.resize(["male", "female"], 300))
    sites = {name: rows.drop(columns="site") for name, rows in table.groupby("site")}
    clean = loaded(sites)
    own = sites["east"].replace({"sex": {"male": "M", "female": "F"}, "label": {"yes": 1, "no": 0}})
    sites["east"] = own.rename(columns={"sex": "Gender"}).iloc[:, ::-1]
    Path("sites").mkdir()
    for name, rows in sites.items():
        rows.to_csv(f"sites/{name}.csv", index=False)
    recode = {"sex": {"M": "male", "F": "female"}, "label": {1: "yes", 0: "no"}}
    keys = {"rename": {"gender": "sex"}, "recode": recode}
    files = loaded(None, type="csv", file_path="sites", **keys)
    assert_same(loaded(sites, **keys), files)
    assert sorted(map(str, files.columns)) == sorted(map(str, clean.columns))
    assert (files.classes, caplog.messages) == (clean.classes, [])


@given(st.lists(st.integers(0, 12), min_size=12, max_size=60), st.integers(0, 3), st.booleans())
def test_a_group_is_never_in_two_splits(groups, seed, simulated):
    groups = [*range(9), *groups]
    rows = np.arange(len(groups))
    table = pd.DataFrame({"who": groups, "copy": groups, "label": rows % 2})
    table = table if simulated else table.assign(client=rows % 3)
    cfg = {
        "data": {"group_column": "who", **RAW},
        "seed": seed,
        "federate.client_num": simulated * 1,
    }
    data = load_data(fedhpo.load_config(cfg), table)
    parts = [set(split.x.ravel().tolist()) for split in data.splits.values()]
    assert data.input_shape == (1,) and sum(map(len, parts)) == len(set(groups))
    assert sum(len(split.y) for split in data.splits.values()) == len(groups)


@pytest.mark.parametrize("as_dates", [False, True])
def test_each_clients_earliest_rows_train_and_its_latest_test(as_dates):
    order = np.random.default_rng(0).permutation(20)
    when = (pd.Timestamp("2024-01-05") + pd.to_timedelta(order, "D")).strftime("%d.%m.%Y")
    table = pd.DataFrame({"when": when if as_dates else order, "x": order, "client": order % 2})
    data = loaded(table.assign(label=order % 3), time_column="when", splits=[0.6, 0.2, 0.2], **RAW)
    found = [sorted(split.x.ravel().tolist()) for split in data.splits.values()]
    assert found == [[*range(12)], [*range(12, 16)], [*range(16, 20)]]


def test_a_sheet_by_its_name():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        patients().to_excel(book, sheet_name="Rows", index=False)
    assert_same(loaded(None, type="csv", file_path="t.xlsx", sheet="rows"), loaded(patients()))
    with pytest.raises(fedhpo.DataError, match=r"About.*Rows"):
        loaded(None, type="csv", file_path="t.xlsx", sheet="Data")


def test_rows_without_a_label_are_refused_or_counted(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    table = patients()
    gaps = table.assign(label=table.label.mask(table.index % 50 == 3))
    with pytest.raises(fedhpo.DataError, match=r"6 rows have none.*skip_unlabelled"):
        loaded(gaps)
    assert_same(loaded(gaps, skip_unlabelled=True), loaded(gaps.dropna()))
    assert "passed over: 6" in caplog.text


@pytest.mark.parametrize("engine", ["loop", "auto"])
def test_a_standardised_label_keeps_its_unit_in_the_errors(engine, caplog):
    keys = {"data.standardize_label": True, "eval.metrics": ["rmse", "mae", "r2"]}
    small, large = (
        trained(amounts(patients(), unit), keys | {"federate.engine": engine}) for unit in (1, 1e6)
    )
    assert small[POOLED + "r2"] > 0.97
    for metric, factor in {"r2": 1, "rmse": 1e6, "mae": 1e6}.items():
        assert large[POOLED + metric] == pytest.approx(small[POOLED + metric] * factor, rel=1e-4)
    assert "standardize_label" not in caplog.text
    loaded(amounts(patients(), 1e6))
    assert "Set data.standardize_label to true" in caplog.text


def test_a_dataframe_is_the_same_table_as_its_file():
    table = patients().assign(
        flag=np.resize([True, False], 300),
        ward=pd.Categorical(np.resize(["x", "y", None], 300)),
        count=pd.array(np.resize([1, 2, None, 7], 300), "Int64"),
        day=pd.date_range("2024-01-01", periods=300),
    )
    keys = {"client_column": "site", "column_types": {"day": "date"}, "missing": "mark"}
    before = table.copy()
    assert_same(loaded(table, **keys), loaded(table.to_csv(index=False), **keys))
    pd.testing.assert_frame_equal(table, before)


def test_the_columns_of_pairs_align_by_name():
    def sites(order):
        rows = patients()
        parts = {"train": rows[:80], "val": rows[80:100]}
        return {
            name: {split: (own[columns], own.label) for split, own in parts.items()}
            for name, columns in (("a", ["age", "marker"]), ("b", order))
        }

    assert_same(loaded(sites(["marker", "age"])), loaded(sites(["age", "marker"])))
    with pytest.raises(fedhpo.DataError, match="marker"):
        loaded(sites(["age"]))


def test_constants_copies_and_recurring_ids_are_named(caplog):
    table = with_splits(patients()).assign(unit="mg", patient_id=np.arange(300) // 2)
    table.loc[4:100:5, ["site", "age", "marker", "label"]] = (
        table.loc[0:99:5].iloc[:, :4].to_numpy()
    )
    loaded(table, client_column="site", drop_columns=["patient_id"])
    assert "column 'unit': it is constant" in caplog.text
    assert "20 of the 60 test rows repeat a training row" in caplog.text
    assert "column 'patient_id': the id of 60 validation and test rows recurs" in caplog.text


def test_check_has_a_row_for_each_site():
    table = patients()
    table["age"] = table.age.mask((table.site == "east") & (table.index % 2 == 0))
    table.to_csv("t.csv", index=False)
    hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.1]}}
    name = write_config(COURSE | {"data.type": "csv", "data.file_path": "t.csv", "hpo": hpo})
    lines = cli("check", name).stdout.splitlines()
    for site, rows in table.groupby("site"):
        (line,) = [line for line in lines if line.split()[:1] == [site]]
        assert sum(map(int, line.split()[1:4])) == len(rows)
        assert f"yes: {(rows.label == 'yes').mean():.0%}" in line
        assert float(line.split()[4][:-1]) == pytest.approx(50 * rows.age.isna().mean(), abs=0.05)


@pytest.mark.parametrize("later", ["south", "007"])
def test_a_large_file_gives_what_its_packed_copy_gives(later):
    table = patients(9000).assign(note=["n" * 1000] * 9000, code=["07", "8"] * 4500)
    table["marker"] = table.marker.mask(table.age > 80)
    table["client"] = ["north"] * 100 + [later] * 8900
    keys = {"type": "csv", "drop_columns": ["note"], "column_types": {"code": "category"}}
    for name in ("t.csv", "t.csv.gz"):
        table.to_csv(name, index=False, sep=";", decimal=",", lineterminator="\r\n")
    assert Path("t.csv").stat().st_size > 2**23
    assert_same(loaded(None, file_path="t.csv", **keys), loaded(None, file_path="t.csv.gz", **keys))


def test_sites_that_count_their_own_patients_all_keep_held_out_rows(caplog):
    pairs = [(site, k) for site, count in {"a": 100, "b": 16, "c": 8}.items() for k in range(count)]
    table = pd.DataFrame(pairs * 3, columns=["client", "pid"]).assign(x=lambda t: t.index)
    data = loaded(table.assign(label=table.x % 2), group_column="pid")
    assert all(np.diff(split.offsets).min() >= 3 for split in data.splits.values())
    assert "16 groups have rows at several sites" in caplog.text


def test_groups_that_the_datas_own_splits_part_are_counted(caplog):
    loaded(with_splits(patients(100)).assign(pid=np.arange(100) // 5), group_column="pid")
    assert "20 groups have rows in several of the data's own splits" in caplog.text


def test_rows_of_one_time_are_mixed():
    table = patients().assign(year=np.resize([2020, 2021], 300)).sort_values("label")
    data = loaded(table, time_column="year", client_column="site")
    assert 0.3 < data.splits["test"].y.mean() < 0.7
