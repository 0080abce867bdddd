"""A saved model gives the reported scores, and takes rows as people have them."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics

import fedhpo
from tests.commands import ROOT, cli, files_in
from tests.tables.made import amounts, patients, searched, trained, with_splits

WEIGHTED = "client_summarized_weighted_avg."
LOCAL = {"personalization.local_param": ["bias"]}
TUNED = {"finetune": {"before_eval": True, "optimizer.lr": 0.3}}
KINDS = {
    "linear": {},
    "mlp": {"model": {"type": "mlp", "hidden": 8, "layer": 3, "dropout": 0.3}},
    "one logit": {"criterion.type": "BCEWithLogitsLoss"},
    "local params": LOCAL,
    "Ditto": {"federate.method": "Ditto"},
    "pFedMe": {"federate.method": "pFedMe"},
    "alone": {"federate.method": "local"},
    "fine-tuned": TUNED,
    "local and fine-tuned": LOCAL | TUNED,
    "pooled": {"federate.method": "global"},
}


def messy():
    table, rng = with_splits(patients()), np.random.default_rng(5)
    table["ward"] = rng.choice(["A", "b c", "", "007"], 300)
    table["day"] = pd.date_range("2024-01-01", periods=300).strftime("%d/%m/%Y")
    table["marker"] = table.marker.mask(rng.random(300) < 0.1)
    table.loc[table.site == "east", "label"] = table.label.map({"yes": "no", "no": "yes"})
    return table


MESSY = {"data.missing": "mark", "data.column_types": {"day": "date", "age": "log"}}


def log_loss(model, rows, **given):
    return metrics.log_loss(rows.label, model.predict_proba(rows, **given), labels=model.classes_)


def scored(*words):
    return list(csv.reader(io.StringIO(cli("predict", *words).stdout)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_test_rows_give_the_reported_score(kind):
    table = messy()
    result = searched(table, MESSY | KINDS[kind] | {"eval.metrics": ["acc"]}).best_result
    Path("t.csv").unlink()
    shutil.move("hpo", "moved")
    rows, model = table[table.split == "test"], fedhpo.load_model("moved")
    assert log_loss(model, rows) == approx(result[WEIGHTED + "test_avg_loss"], rel=1e-5)
    rows.iloc[:, ::-1].to_csv("new.csv", index=False)
    cli("predict", "moved/best_model.safetensors", "new.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert (out.prediction == out.label).mean() == approx(result[WEIGHTED + "test_acc"])
    assert out.columns[-3:].tolist() == ["prediction", "probability_no", "probability_yes"]


def test_a_regression_predicts_in_the_labels_unit():
    table = with_splits(amounts(patients(), 1e7))
    keys = {"data.standardize_label": True, "eval.metrics": ["mae"]}
    reported = searched(table, keys).best_result[WEIGHTED + "test_mae"]
    cli("predict", "hpo", "t.csv", "-o", "out.csv")
    out, model = pd.read_csv("out.csv").query("split == 'test'"), fedhpo.load_model("hpo")
    assert (out.prediction - out.label).abs().mean() == approx(reported, rel=1e-5)
    assert model.classes_ is None and model.predict(out) == approx(out.prediction.to_numpy())
    with pytest.raises(fedhpo.ConfigError, match="no probability"):
        model.predict_proba(out)


OLD = sorted(p.parent.name for p in ROOT.glob("tests/released/0.1.0/*/sites.csv"))


@pytest.mark.parametrize("case", OLD)
def test_a_folder_of_the_first_release_predicts_its_score(case):
    shutil.copytree(ROOT / "tests/released/0.1.0" / case, ".", dirs_exist_ok=True)
    before, model = files_in("finished"), fedhpo.load_model("finished")
    rows = pd.read_csv("sites.csv").query("split == 'val'")
    reported = fedhpo.ExperimentAnalysis("finished").best_result[WEIGHTED + "val_avg_loss"]
    if model.classes_ is None:
        assert ((model.predict(rows) - rows.dose) ** 2).mean() == approx(reported, rel=1e-4)
    else:
        assert log_loss(model, rows) == approx(reported, rel=1e-4)
    assert files_in("finished") == before


def test_clients_own_models_are_picked_by_column_or_by_name(caplog):
    table = messy()
    searched(table, MESSY | LOCAL)
    model, east = fedhpo.load_model("hpo"), table[table.site == "east"]
    own, nameless = model.predict_proba(east), east.drop(columns="site")
    assert (model.predict_proba(nameless, client="east") == own).all()
    assert (model.predict_proba(nameless, client=east.site) == own).all()
    assert (model.predict_proba(east, client="north") != own).all()
    with pytest.raises(fedhpo.DataError, match="Add the column 'site'"):
        model.predict(nameless)
    with pytest.raises(fedhpo.DataError, match="'west' has no model"):
        model.predict(east, client="west")
    model.predict(east.assign(site="west"))
    assert f"{len(east)} rows are of clients without a model of their own" in caplog.text
    Path("hpo/best_model.clients.safetensors").unlink()
    assert "beside it" in cli("predict", "hpo", "t.csv", status=2).stderr


def test_arrays_and_a_model_that_was_passed():
    def net(cfg, shape):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))

    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(60, 4, 4), dtype=np.uint8), np.resize([5, 7, 900], 60)
    data = {"a": {"train": (x[:40], y[:40]), "val": (x[40:], y[40:])}}
    found = fedhpo.train({"federate.total_round_num": 2}, data, net)
    with pytest.raises(fedhpo.ConfigError, match="model="):
        fedhpo.load_model("exp/train_1")
    model = fedhpo.load_model("exp/train_1", model=net)
    loss = metrics.log_loss(y[40:], model.predict_proba(x[40:]))
    assert loss == approx(found[WEIGHTED + "val_avg_loss"], rel=1e-5)
    assert model.classes_.tolist() == [5, 7, 900]
    with pytest.raises(fedhpo.DataError, match=r"\(rows, 1, 4, 4\)"):
        model.predict(x[:, :3])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    table = patients().assign(ward=np.resize(["=A", "B"], 300))
    trained(table.replace({"label": {"yes": "=1+1"}}), {"outdir": str(path)})
    return path / "train_1"


def test_columns_go_by_name_and_unseen_categories_are_counted(folder, caplog):
    model, rows = fedhpo.load_model(folder), patients(5).assign(ward=["B", "C", "C", "=A", "D"])
    other = rows.iloc[:, ::-1].rename(columns={"age": " AGE "}).assign(extra=[[1]] * 5)
    assert (model.predict_proba(other) == model.predict_proba(rows)).all()
    assert "3 rows have a category that training never saw" in caplog.text
    with pytest.raises(fedhpo.DataError, match="no column 'marker'"):
        model.predict(rows.drop(columns="marker"))
    with pytest.raises(fedhpo.DataError, match="column 'age': 'old' is not a number"):
        model.predict(rows.assign(age="old"))


def test_cells_keep_their_spelling_and_formulas_stay_text(folder):
    Path("new.csv").write_text(
        'id,age,marker,ward,@note\n007,50,9.50,=A,"=cmd(1,2)"\n1e3,60,-1,B,"two\nlines"\n'
    )
    header, first, second = scored(folder, "new.csv")
    assert header[4:] == ["'@note", "prediction", "probability_=1+1", "probability_no"]
    assert first[:6] == ["007", "50", "9.50", "'=A", "'=cmd(1,2)", "'=1+1"]
    assert second[:6] == ["1e3", "60", "-1", "B", "two\nlines", "no"]


NOTES = st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(' ",;'), max_size=6
)


@given(st.lists(NOTES.map(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_note_comes_back_as_text(folder, notes, separator):
    rows = patients(len(notes)).round(2).assign(ward="B", note=[f"{note}x" for note in notes])
    rows.to_csv("new.csv", index=False, sep=separator)
    found = [row[5] for row in scored(folder, "new.csv")[1:]]
    assert found == ["'" * note.startswith(tuple("=+-@")) + note for note in rows.note]


def test_the_output_replaces_no_input(folder):
    patients(5).assign(ward="B").to_csv("new.csv", index=False)
    before = Path("new.csv").read_bytes()
    assert "is an input" in cli("predict", folder, "new.csv", "-o", "./new.csv", status=2).stderr
    assert Path("new.csv").read_bytes() == before
    cli("predict", folder, "new.csv", "-o", "once.csv")
    header = scored(folder, "once.csv")[0]
    assert len(set(header)) == len(header) == 11


@pytest.mark.parametrize(("name", "cause"), [("none", "no such"), ("new.csv", "no model file")])
def test_what_is_no_model_is_refused(name, cause):
    patients(5).to_csv("new.csv", index=False)
    assert cause in cli("predict", name, "new.csv", status=2).stderr


def test_the_onnx_file_gives_the_modules_outputs():
    runtime = pytest.importorskip("onnxruntime")
    table = messy()
    searched(table, MESSY | KINDS["mlp"] | LOCAL)
    cli("export", "hpo", "-o", "m.onnx", "--client", "east")
    session, model = runtime.InferenceSession("m.onnx"), fedhpo.load_model("hpo")
    (outputs,) = session.run(None, {"inputs": model.encode(table).numpy()})
    chances = torch.tensor(outputs).softmax(1).numpy()
    np.testing.assert_allclose(chances, model.predict_proba(table, client="east"), atol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["fedhpo"])["classes"][1] == "yes"
    assert str(ROOT).encode() not in Path("m.onnx").read_bytes()


class AnyInputs(torch.nn.Linear):
    """Its forward pass names no input, like that of a client's mix of two models."""

    def forward(self, *inputs):
        return super().forward(*inputs)


def test_a_model_that_takes_any_inputs_is_exported():
    runtime = pytest.importorskip("onnxruntime")
    fedhpo.register_model("any_inputs", lambda cfg, shape: AnyInputs(shape[0], cfg.out_channels))
    fedhpo.train({"data.type": "wine", "federate.total_round_num": 1, "model.type": "any_inputs"})
    cli("export", "exp/train_1")
    x = np.ones((3, 13), np.float32)
    (outputs,) = runtime.InferenceSession("model.onnx").run(None, {"inputs": x})
    expected = fedhpo.load_model("exp/train_1").module(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["convnet2", "lstm"])
def test_the_other_built_in_models_are_exported_for_any_number_of_rows(kind):
    runtime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(9, 5)) if kind == "lstm" else rng.normal(size=(9, 1, 8, 8))
    part = x, np.arange(9) % 4
    cfg = {"federate.total_round_num": 1, "model": {"type": kind, "hidden": 4}}
    fedhpo.train(cfg, {"a": {"train": part, "val": part}})
    cli("export", "exp/train_1")
    model = fedhpo.load_model("exp/train_1")
    (outputs,) = runtime.InferenceSession("model.onnx").run(
        None, {"inputs": model.encode(x).numpy()}
    )
    np.testing.assert_allclose(torch.tensor(outputs).softmax(1), model.predict_proba(x), atol=1e-5)


def test_a_model_that_fixes_its_rows_is_not_exported():
    pytest.importorskip("onnxscript")

    class Counting(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.reshape(len(x), -1))

    fedhpo.register_model("counting", lambda cfg, shape: Counting(2, 2))
    trained(patients(), {"model.type": "counting"})
    assert "x.shape[0]" in cli("export", "exp/train_1", status=1).stderr
    assert not Path("model.onnx").exists()


def test_labels_keep_their_leading_zeros():
    table = patients().replace({"label": {"no": "01", "yes": "10"}})
    searched(table)
    assert fedhpo.load_model("hpo").classes_.tolist() == ["01", "10"]
    header, *rows = scored("hpo", "t.csv")
    assert header[-2] == "probability_01" and np.mean([row[3] == row[4] for row in rows]) > 0.9


def test_a_column_that_was_renamed_by_position_goes_by_name():
    table = patients()
    searched(table, {"data.rename": {"1": "years"}})
    model, shifted = fedhpo.load_model("hpo"), table.assign(z=0).iloc[:, [0, 4, 1, 2]]
    assert (model.predict_proba(shifted) == model.predict_proba(table)).all()


def test_a_few_rows_have_the_decimal_mark_of_training():
    table = patients()
    table.to_csv("comma.csv", index=False, sep=";", decimal=",")
    searched(table, {"data.file_path": "comma.csv"})
    model = fedhpo.load_model("hpo")
    Path("new.csv").write_text("age;marker\n50;5,125\n")
    expected = model.encode(pd.DataFrame({"age": [50], "marker": [5.125]}))
    assert torch.equal(model.encode("new.csv"), expected)
    Path("new.csv").write_text('age,marker\n50,"5,125"\n')
    assert "ambiguous" in cli("predict", "hpo", "new.csv", status=2).stderr


@pytest.mark.parametrize("sheet", ["each", "east"])
def test_a_plain_workbook_serves_a_model_of_named_sheets(sheet, caplog):
    table = patients().rename(columns={"site": "client"})
    with pd.ExcelWriter("t.xlsx") as book:
        for site, rows in table.groupby("client"):
            rows.drop(columns="client").to_excel(book, sheet_name=site, index=False)
    keys = {"data.file_path": "t.xlsx", "data.sheet": sheet, "data.client_column": ""}
    searched(table, keys | (LOCAL if sheet == "each" else {}))
    table.to_excel("new.xlsx", index=False)
    model = fedhpo.load_model("hpo")
    assert (model.predict_proba("new.xlsx") == model.predict_proba(table)).all()
    assert "without a model" not in caplog.text


def test_rows_that_may_have_been_lost_or_changed_are_named(caplog):
    searched(patients().assign(roof=np.resize(["None", "tile"], 300)))
    model = fedhpo.load_model("hpo")
    Path("new.csv").write_text("age,marker,roof\n50,5,None\n,,\n60,4,tile\n,,\n")
    assert len(model.predict("new.csv")) == 2 and "1 empty rows" in caplog.text
    model.predict(pd.read_csv("new.csv"))
    assert "keep_default_na=False" in caplog.text


def test_a_model_in_bfloat16_is_exported_so_that_it_loads():
    runtime = pytest.importorskip("onnxruntime")
    fedhpo.register_model("narrow", lambda cfg, shape: torch.nn.Linear(2, 2).bfloat16())
    trained(patients(), {"model.type": "narrow", "federate.total_round_num": 1})
    assert "exported in float32" in cli("export", "exp/train_1").stderr
    model = fedhpo.load_model("exp/train_1")
    x = model.encode(patients())
    (outputs,) = runtime.InferenceSession("model.onnx").run(None, {"inputs": x.numpy()})
    np.testing.assert_allclose(outputs, model.module.float()(x).detach(), atol=1e-6)
