"""Columns of text as word counts, files of sentences, and the sets Sent140, SST-2 and CoLA."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

import fedhpo
from fedhpo.data import load_data, tables
from fedhpo.data.tables.file import read_file
from fedhpo.errors import InputError
from tests.commands import cli

TEXT = {"data.column_types": {"review": "text"}, "data.text_features": 64}
SHORT = {"federate.total_round_num": 3, "train.optimizer.lr": 0.5, "eval.metrics": ["acc"]}
ACCURACY = "client_summarized_weighted_avg.test_acc"


def reviews(count=120):
    rng = np.random.default_rng(0)
    moods = rng.choice(["good", "bad"], count)
    words = ["the", "film", "was", "food", "and", "very", "a", "phone"]
    texts = [" ".join([*rng.choice(words, 6), mood]) for mood in moods]
    sites = np.resize(["north", "south"], count)
    return pd.DataFrame({"client": sites, "review": texts, "label": moods})


def counts(words, width=64):
    return np.bincount([abs(murmurhash3_32(word)) % width for word in words], minlength=width)


def loaded(cfg, data=None):
    return load_data(fedhpo.load_config(cfg), data)


def test_words_are_counted_beside_the_other_columns():
    rows = reviews().assign(age=np.resize([1.0, 3.0], 120))
    cfg = TEXT | SHORT | {"data.max_length": 7, "federate.save_to": "m.safetensors"}
    assert fedhpo.train(cfg | {"federate.total_round_num": 30}, data=rows)[ACCURACY] == 1
    model = fedhpo.load_model("m.safetensors")
    texts = {
        "Good, GOOD food!": ["good", ",", "good", "food", "!"],
        "NA": ["na"],
        "": [],
        "1 2 3 4 5 6 7 8": list("1234567"),
        "很好 अच्छा": ["很", "好", "अच्छा"],
    }
    inputs = model.encode(pd.DataFrame({"review": list(texts), "age": 3.0}))
    np.testing.assert_allclose(inputs, [[1, *counts(words)] for words in texts.values()])


def test_a_file_of_bare_sentences_is_predicted_line_by_line():
    cfg = {"federate.total_round_num": 30, "federate.save_to": "m.safetensors"}
    fedhpo.train(TEXT | SHORT | cfg | {"data.text_features": 4096}, data=reviews())
    Path("new.txt").write_text('the film, "was" good\n"bad food, very bad\n')
    rows = list(csv.reader(cli("predict", "m.safetensors", "new.txt").stdout.splitlines()))
    assert [row[:2] for row in rows[1:]] == [
        ['the film, "was" good', "good"],
        ['"bad food, very bad', "bad"],
    ]


def test_many_rows_are_held_sparse_and_train_alike(monkeypatch):
    rows = reviews().assign(kind=np.resize(list("abc"), 120))
    dense = fedhpo.train(TEXT | SHORT, data=rows)
    monkeypatch.setattr(tables.texts, "_DENSE_CELLS", 100)
    assert loaded(TEXT, rows).splits["train"].x.shape[1] == 1
    sparse = fedhpo.train(TEXT | SHORT | {"federate.save_to": "m.safetensors"}, data=rows)
    assert sparse == pytest.approx(dense, rel=1e-4)
    assert fedhpo.load_model("m.safetensors").predict(rows).shape == (120,)


def test_free_text_is_noticed_and_names_are_not(caplog):
    names = [f"Smith, Mrs. Anna Maria {number} (Miller)" for number in range(120)]
    reviews().assign(name=names).to_csv("rows.csv", index=False)
    loaded({"data.type": "csv", "data.file_path": "rows.csv"}, reviews().assign(name=names, a=1))
    assert "'review' holds free text" in caplog.text
    assert "'name' is left out: it looks like an id" in caplog.text
    cli("init", "rows.csv")
    cfg = fedhpo.load_config("tune.yaml")
    assert (cfg.data.column_types, cfg.data.drop_columns) == ({"review": "text"}, ["name"])


def test_keys_without_effect_are_reported(caplog):
    caplog.set_level("INFO")
    cfg = {"data.max_length": 9, "model.lora.rank": 2, "federate.total_round_num": 1}
    fedhpo.train(cfg, data=reviews().assign(review=1.0))
    assert "data.max_length has no effect" in caplog.text
    assert "model.lora.rank (it is for a model" in caplog.text


SENTENCES = st.lists(
    st.text('ab ",;\x85\u2028', max_size=8).map(lambda text: f"{text}z"), min_size=2, max_size=6
)


@given(SENTENCES, st.booleans())
def test_sentences_with_quotes_are_read_as_they_were_written(texts, as_csv):
    texts = [*texts, '"never closed']
    with open("rows.txt", "w", encoding="utf-8", newline="") as file:
        if as_csv:
            csv.writer(file, delimiter="\t").writerows([text, 1] for text in texts)
        else:
            file.writelines(f"{text}\t1\n" for text in texts)
    cells = read_file(Path("rows.txt"), ["0"])[""]
    assert [text.strip() for text in cells.columns["column_0"]] == [t.strip() for t in texts]


def test_the_three_sites_reach_the_accuracy_of_word_counts(fixtures):
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    folder = str(fixtures / "data/sentiment-sentences")
    data = loaded({"data": {"type": "csv", "file_path": folder, "column_types": {0: "text"}}})
    assert np.diff(sum(split.offsets for split in data.splits.values())).tolist() == [1000] * 3
    x = sparse.vstack([sparse.csr_matrix(split.x) for split in data.splits.values()])
    y = np.concatenate([split.y for split in data.splits.values()])
    order = np.random.default_rng(0).permutation(3000)
    assert cross_val_score(LogisticRegression(), x[order], y[order]).mean() > 0.81


def write_tweets(path, users):
    data = {
        user: {"x": [["1", "Mon", "NO_QUERY", user, text, "training"] for text in texts]}
        | {"y": [int("good" in text) for text in texts]}
        for user, texts in users.items()
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"users": list(users), "user_data": data}))


def test_twitter_has_a_client_for_each_user():
    write_tweets("data/sent140/train/a.json", {"ann": ["good", "bad"] * 3, "bo": ["so \ud83d"]})
    write_tweets("data/sent140/test/a.json", {"ann": ["good day!", "x " * 200]})
    data = loaded({"data.type": "twitter", "data.text_features": 64})
    assert data.names == ("ann", "bo")
    test = data.splits["test"]
    np.testing.assert_array_equal(test.x, [counts(["good", "day", "!"]), counts(["x"] * 140)])
    assert test.y.tolist() == [1, 0]


def test_data_root_may_be_the_folder_of_the_tweets_itself():
    write_tweets("mine/all_data.json", {"ann": ["good", "bad"] * 3})
    assert loaded({"data.type": "twitter", "data.root": "mine"}).names == ("ann",)


ROWS = [('"a good film', 1), ("a bad one", 0)] * 6
FORMS = {
    "sst2/": ("", "{0}\t{1}\n"),
    "SST-2/": ("sentence\tlabel\n", "{0} \t{1}\n"),
    "glue/CoLA/": ("", "gj04\t{1}\t\t{0}\n"),
}


@pytest.mark.parametrize("folder", FORMS)
def test_glue_is_read_in_each_form(folder):
    (home := Path("data", folder)).mkdir(parents=True)
    header, line = FORMS[folder]
    for name in ("train.tsv", "dev.tsv", "test.tsv"):
        (home / name).write_text(header + "".join(line.format(*row) for row in ROWS))
    if folder != "sst2/":
        (home / "test.tsv").write_text("index\tsentence\n0\tno label\n")
    name = "cola" if "CoLA" in folder else "sst2"
    cfg = {"data.type": f"{name}@huggingface_datasets", "federate.client_num": 2}
    data = loaded(cfg | {"data.text_features": 64})
    sizes = [len(split.y) for split in data.splits.values()]
    assert sizes == ([12, 12, 12] if folder == "sst2/" else [12, 6, 6])
    train = data.splits["train"]
    np.testing.assert_array_equal(train.x[train.y == 1], [counts(['"', "a", "good", "film"])] * 6)


@pytest.mark.parametrize(
    ("kind", "file", "content", "message"),
    [
        ("twitter", "other", "", "github.com/TalwalkarLab/leaf"),
        ("twitter", "twitter/a.json", "[", "cannot be read as JSON"),
        ("twitter", "twitter/a.json", '{"user_data": {"u": {"x": [[1]], "y": [0]}}}', "no text"),
        ("cola@huggingface_datasets", "other", "", "gluebenchmark.com"),
        ("mnli@huggingface_datasets", "other", "", "only sst2 and cola"),
        ("sst2@huggingface_datasets", "sst2/train.tsv", "a\t1\nb\n", "row 2 has 1 cells"),
        ("sst2@huggingface_datasets", "sst2/train.tsv", "a\t1\nb\t4\n", "row 2: the label is '4'"),
    ],
)
def test_a_fault_of_a_set_is_named(kind, file, content, message):
    Path("data", file).parent.mkdir(parents=True)
    Path("data", file).write_text(content)
    with pytest.raises(InputError, match=message):
        loaded({"data.type": kind})
