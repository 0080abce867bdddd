"""A model file's encoding, applied as the folder format describes it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file

import fedhpo
from fedhpo.data import load_data

TABLE = {"type": "csv", "file_path": "rows.csv"}
AWKWARD = """\
id, age ,flat,late,town,doors,flag,gone,client,split,label
1,30,7,,Zürich ,2,TRUE,,a,train,10
2,,7,,None,5more,FALSE,,a,train,9
3,?,7,, Zürich,4,TRUE,,a,train,10
4,60,,,NA,5more,,,a,train,9
5,1e2,8,3,Oslo,2,FALSE,x,a,val,10
6,NA,7,,,,,,b,val,9
7,-4.5,7,5,None,3,TRUE,y,b,test,2
"""


def encode(text, encoding):
    rows, inputs = pd.read_csv(io.StringIO(text), dtype=str, na_filter=False), []
    for column in encoding["columns"]:
        texts = column.get("categories", [])
        cells = rows.rename(columns=str.strip)[column["name"]].str.strip()
        cells = cells.mask(cells.isin(set(encoding["missing"]) - set(texts)), str(column["fill"]))
        if "scale" in column:
            inputs.append((cells.astype(float) - column["shift"]) / column["scale"])
        elif set(texts) <= {"True", "False"}:  # also written TRUE or true
            inputs += [cells.str.capitalize() == text for text in texts]
        else:
            inputs += [cells == text for text in texts]
    return torch.tensor(pd.concat(inputs, axis=1).to_numpy("float32"))


def encoding_in(path):
    with safe_open(path, "pt") as file:
        assert list(file.metadata()) == ["fedhpo"]
        return json.loads(file.metadata()["fedhpo"])


def trained(data, given=None, **more):
    """The encoding in the file that `train` writes, and the data that it trained on."""
    cfg = fedhpo.load_config({"data": data, "federate.total_round_num": 1}, more)
    fedhpo.train(cfg, given)
    return encoding_in("exp/train_1/model.safetensors"), load_data(cfg, given)


def all_inputs(data):
    return np.concatenate([split.x for split in data.splits.values()])


@pytest.mark.parametrize("standardize", [True, False])
def test_an_awkward_table_is_encoded_as_in_training(standardize):
    Path("rows.csv").write_text(AWKWARD, encoding="utf-8")
    keys = TABLE | {"drop_columns": ["id"], "standardize": standardize}
    encoding, data = trained(keys, **{"criterion.type": "CrossEntropyLoss"})
    np.testing.assert_array_equal(encode(AWKWARD, encoding), all_inputs(data))
    model = fedhpo.load_model("exp/train_1")
    np.testing.assert_array_equal(model.encode("rows.csv"), all_inputs(data))
    # The train rows' ages are 30, 45, 45 and 60 once they are filled.
    shift, scale = (45, pytest.approx(112.5**0.5)) if standardize else (0, 1)
    assert encoding["columns"][0] == {"name": "age", "fill": 45, "shift": shift, "scale": scale}
    town = {"name": "town", "fill": "Zürich", "categories": ["None", "Zürich"]}
    assert encoding["columns"][3] == town
    assert (encoding["classes"], encoding["input_shape"]) == (["2", "9", "10"], [10])


CELLS = st.tuples(
    st.floats(-1e6, 1e6).map("{:.4f}".format) | st.sampled_from(["", "?", "null"]),
    st.sampled_from(["red", " red", "Red", "é", "None", "", "N/A"]),
)


@given(st.lists(CELLS, min_size=8, max_size=20))
def test_rows_that_were_split_at_random_are_encoded_as_in_training(cells):
    lines = [f"{row},{size},{colour},{'ab'[row % 2]}" for row, (size, colour) in enumerate(cells)]
    text = "\n".join(["row,size,colour,label", *lines])
    Path("rows.csv").write_text(text, encoding="utf-8")
    data = load_data(fedhpo.load_config({"data": TABLE, "federate.client_num": 2}))
    inputs = all_inputs(data)
    found = encode(text, json.loads(json.dumps(data.encoding())))
    np.testing.assert_allclose(found, inputs[inputs[:, 0].argsort()], rtol=1e-6, atol=1e-6)


def test_a_declared_category_is_not_taken_for_a_missing_cell():
    header = "@relation r\n@attribute area {EU,NA}\n@attribute class {a,b}\n@data\n"
    Path("rows.arff").write_text(header + "EU,a\nEU,b\nEU,a\nNA,b\n" * 10)
    encoding, _ = trained({"type": "table", "file_path": "rows.arff"})
    assert encode("area\nNA\n?\nAsia", encoding).tolist() == [[0, 1], [1, 0], [0, 0]]


def test_the_winners_file_has_the_encoding_of_its_own_data_keys():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(5, 2, 40).round(2), "split": ["train", "val"] * 20})
    table["label"] = table.x / 3
    text = table.to_csv(index=False)
    Path("rows.csv").write_text(text)
    analysis = fedhpo.tune(
        {
            "data": TABLE,
            "federate": {"total_round_num": 2, "client_num": 2, "save_to": "copy.safetensors"},
            "train.optimizer.lr": 0.01,
            "hpo": {"scheduler": "grid", "ss": {"data.standardize": [False]}},
        }
    )
    encoding, weights = encoding_in("copy.safetensors"), load_file("hpo/best_model.safetensors")
    assert (encoding["classes"], encoding["columns"][0]["scale"]) == (None, 1)
    predicted = encode(text, encoding) @ weights["fc.weight"].T + weights["fc.bias"]
    loss = ((predicted[:, 0].numpy() - table.label)[table.split == "val"] ** 2).mean()
    score = analysis.best_result["client_summarized_weighted_avg.val_avg_loss"]
    assert loss == pytest.approx(score, rel=1e-4)
    assert Path("copy.safetensors").read_bytes() == Path("hpo/best_model.safetensors").read_bytes()
    fedhpo.train("hpo/best_config.yaml")
    assert encoding_in("exp/train_1/model.safetensors") == encoding


def test_arrays_have_their_shape_and_classes_and_no_columns():
    part = np.zeros((4, 2, 3), np.float32), np.array(["dog", "cat", "dog", "cat"])
    encoding, _ = trained({}, {"a": {"train": part, "val": part}})
    assert encoding.pop("model")["config"]["type"] == "lr"
    assert encoding == {"input_shape": [2, 3], "classes": ["cat", "dog"]}


@pytest.mark.parametrize("kind", ["shakespeare", "leaf"])
def test_the_classes_of_a_text_are_its_characters(kind):
    Path("texts/train").mkdir(parents=True)
    Path("texts/all.csv").write_text("client,text\na," + "b'a " * 20)
    rows = {"x": ["b'", "'a", "a ", " \n"] * 5, "y": ["a", " ", "\n", "b"] * 5}
    Path("texts/train/all.json").write_text(json.dumps({"user_data": {"a": rows}}))
    encoding, _ = trained({"type": kind, "file_path": "texts"})
    assert encoding["classes"] == ["\n", " ", "'", "a", "b"]
