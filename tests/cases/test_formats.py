"""Text stays text, and each format is read as its makers mean it."""

import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch

import fedhpo
from fedhpo.data import load_data
from tests.commands import SMALL, cli, cli_json, python, write_config

BREAKS = ["\n", "\r", "\r\n", "\x0b", "\x85", "\u2028", "\x1b[2K", "\u202e"]
breaks = pytest.mark.parametrize("mark", BREAKS, ids=ascii)


def assert_not_forged(*results):
    for result in results:
        text = result.stdout + result.stderr
        assert "Forged" in text
        assert text.replace("\n", "").isprintable()
        assert not any(line.lstrip().startswith("Forged") for line in text.splitlines())


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def own_search(choices):
    """A config that searches `word` for a trainable, which reports it back."""
    Path("echo.py").write_text(
        "def train(config):\n"
        "    return {'loss': 1.0, 'said': config['word'], str(config['word']): 2}\n"
    )
    hpo = {"trainable": "echo.py:train", "metric": "loss", "scheduler": "grid"}
    Path("tune.yaml").write_text(json.dumps({"hpo": hpo | {"ss": {"word": choices}}}))
    return "tune.yaml"


@breaks
def test_a_choice_forges_no_line_and_splits_no_row(mark):
    word = f"a{mark}Forged"
    config = own_search([word, "b"])
    assert_not_forged(cli("check", config), cli("tune", config), cli("show", "hpo"))
    assert_not_forged(cli("show", "hpo", "--json"))
    assert cli_json("show", "hpo")["best"]["params"] == {"word": word}
    assert [row["word"] for row in rows_of("hpo/results.csv")] == [word, "b"]
    (row,) = rows_of("hpo/r1_g0000_0/progress.csv")
    assert (row["said"], row[word]) == (word, "2")
    assert word.encode() not in Path("hpo/report.html").read_bytes()


@breaks
def test_a_name_in_a_table_forges_no_line(mark):
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        names = [f"a{mark}Forged", f"A{mark}Forged"]  # which also earn a warning
        rows = [(names[n % 2], n % 7, n // 2 % 2) for n in range(40)]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("client", "x", "label"), *rows])
    assert_not_forged(cli("init", "t.csv"), cli("check", "tune.yaml"))
    assert_not_forged(cli("check", "tune.yaml", f"no{mark}Forged=1", status=2))


def test_a_traceback_keeps_its_lines_and_is_marked_as_quoted():
    Path("broken.py").write_text("raise ValueError('a\\nForged')")
    result = cli("check", write_config(SMALL | {"plugins": ["broken.py"]}), status=2)
    assert "\n  | ValueError: a\n  | Forged\n" in result.stderr


def test_a_text_choice_stays_as_written_through_a_search_and_its_best_config():
    words = ["1e3", "1.0E-2", "007", "true"]
    cli("tune", own_search(words))
    assert [row["word"] for row in rows_of("hpo/results.csv")] == words
    assert fedhpo.load_config("hpo/best_config.yaml").hpo.ss["word"]["choices"] == ["1e3"]


def test_the_key_decides_whether_a_choice_is_text():
    space = {"data.label_column": ["1e3"], "train.optimizer.lr": ["1e-3"]}
    cfg = fedhpo.load_config({"hpo.ss": space | {"train.optimizer.eps": ["1e-8"]}})
    assert fedhpo.Space(fedhpo.load_config(cfg).hpo.ss).grid() == [
        {"data.label_column": "1e3", "train.optimizer.lr": 0.001, "train.optimizer.eps": 1e-8}
    ]


def test_an_unquoted_choice_is_a_number():
    Path("c.yaml").write_text("hpo: {trainable: 'a:b', ss: {x: [1e3, '1e3']}}")
    assert fedhpo.load_config("c.yaml").hpo.ss["x"]["choices"] == [1000.0, "1e3"]


def test_the_defaults_are_whole_at_the_first_access():
    dumped = python("import json, fedhpo; print(json.dumps(fedhpo.global_cfg))")
    assert json.loads(dumped) == fedhpo.global_cfg.to_dict()


def arff(*rows):
    head = "@relation r\n@attribute word string\n@attribute x numeric\n@attribute class {0,1}\n"
    Path("t.arff").write_text(head + "@data\n" + "\n".join(rows * 20))
    keys = {"data.type": "csv", "data.file_path": "t.arff", "federate.client_num": 1}
    return load_data(fedhpo.load_config(keys))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (r"'a\tb'", "a\tb"),
        (r'"a\nb\rc"', "a\nb\rc"),
        (r"'a\\tb'", "a\\tb"),
        (r"'a\'b\%c'", "a'b%c"),
        (r"'a\101'", "aA"),
        ("'a % b'", "a % b"),
        ("'{2}'", "{2}"),
    ],
)
def test_arff_texts_are_read_as_weka_does(written, read):
    data = arff(f"{written},1,0 % a note", "z,2,1")
    assert data.columns[0]["categories"] == sorted([read, "z"])


@pytest.mark.parametrize("row", ["a,1,0,{%s}", "a,1,0 {%s}", "{0 a, 1 1}, {%s}", "{0 a,1 1}{%s}"])
def test_arff_instance_weights_are_named_unless_they_are_one(row):
    assert arff(row % "1.0", "z,2,1").fingerprint() == arff("a,1,0", "z,2,1").fingerprint()
    with pytest.raises(fedhpo.DataError, match=r"row 6 has the instance weight \{0.5\}"):
        arff(row % "0.5", "z,2,1")


def test_flora_is_refused_where_no_client_both_trains_and_validates():
    part = np.ones((8, 2), np.float32), np.arange(8) % 2
    cfg = {"hpo": {"scheduler": "flora", "ss": {"train.optimizer.lr": [0.1, 1.0]}}}
    with pytest.raises(fedhpo.ConfigError, match="a client with training and validation rows"):
        fedhpo.tune(cfg, data={"a": {"train": part}, "b": {"val": part}})


@pytest.mark.parametrize("shared", [True, False])
def test_sharing_buffers_is_accepted_and_not_sharing_them_gets_a_notice(shared, caplog):
    with caplog.at_level(logging.INFO, "fedhpo"):
        fedhpo.load_config({"personalization": {"share_non_trainable_para": shared}})
    assert ("are shared here" in caplog.text) != shared


def test_federatedscopes_older_keys_for_local_training_mean_those_of_train():
    cfg = fedhpo.load_config(
        {"federate": {"local_update_steps": 7, "batch_or_epoch": "epoch"}},
        {"hpo.ss": {"federate.local_update_steps": [1, 2]}},
    )
    assert (cfg.train.local_update_steps, cfg.train.batch_or_epoch) == (7, "epoch")
    assert list(cfg.hpo.ss) == ["train.local_update_steps"]


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return {"x": torch.ones(2), "y": index % 2, "mask": 1}


@pytest.mark.parametrize("part", [{"x": np.ones((8, 2)), "y": np.ones(8), "mask": [1] * 8}, Rows()])
def test_a_key_beside_x_and_y_is_refused(part):
    with pytest.raises(fedhpo.DataError, match=r"client 'a', train.* has 'mask' beside"):
        fedhpo.train({}, data={"a": {"train": part}})


def inputs_seen(x):
    seen = []

    def model(cfg, shape):
        net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(int(np.prod(shape)), 2))
        net.register_forward_pre_hook(lambda _, given: seen.append(given[0]) or given[0].float())
        return net

    cfg = {"federate": {"total_round_num": 1, "engine": "loop"}}
    fedhpo.train(cfg, data={"a": {"train": (x, np.arange(len(x)) % 2)}}, model=model)
    return seen[-1]


@pytest.mark.parametrize(("shape", "channels"), [((5, 6), 1), ((5, 6, 3), 3), ((3, 5, 6), 3)])
def test_uint8_images_in_memory_are_read_as_those_of_an_npz(shape, channels):
    x = inputs_seen(torch.full((20, *shape), 51, dtype=torch.uint8))
    assert x.shape[1:] == (channels, 5, 6)
    assert x.dtype == torch.float32 and x.unique().tolist() == [pytest.approx(0.2)]


@pytest.mark.parametrize(("shape", "kind"), [((5,), np.uint8), ((5,), np.int32), ((2, 5), int)])
def test_integer_tokens_stay_tokens(shape, kind):
    x = inputs_seen(np.full((20, *shape), 51, kind))
    assert (x.dtype, x.shape[1:], x.unique().tolist()) == (torch.int64, shape, [51])
