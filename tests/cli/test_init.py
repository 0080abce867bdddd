from pathlib import Path

import numpy as np
import pytest

import fedhpo
from tests.commands import cli, cli_json

QUICK = ["federate.total_round_num=9", "hpo.budget=54", "hpo.repeat=1"]
ACCURACY = "client_summarized_weighted_avg.test_acc"


def rows(count=240):
    rng = np.random.default_rng(0)
    x = rng.normal(size=count) * 10
    return [
        (k + 1, f"H{k % 3}", "yes" if v + rng.normal() * 3 > 0 else "no", f"{v:.2f}")
        for k, v in enumerate(x)
    ]


def test_the_config_for_a_spreadsheet_runs_as_it_is_from_another_folder():
    lines = [";".join(map(str, row)).replace(".", ",") for row in rows()]
    Path("my: sites.csv").write_text(
        "\r\n".join(["Patient ID;Hospital;Outcome;Age #", *lines]), "utf-16"
    )
    Path("project").mkdir()
    printed = cli("init", "my: sites.csv", "-o", "project/tune.yaml").stdout
    assert "data.client_column: Hospital (by its name; 3 clients)" in printed
    data = fedhpo.load_config("project/tune.yaml").data
    assert (data.label_column, data.drop_columns) == ("Outcome", ["Patient ID"])
    cli("tune", "project/tune.yaml", *QUICK)
    assert cli_json("show", "hpo")["best"]["test"][ACCURACY] > 0.75


@pytest.mark.parametrize("parts", [("train", "val", "test"), ("train", "train", "test")])
def test_shares_are_written_only_where_they_have_an_effect(parts):
    lines = [f"{parts[k % 3]},{label},{x}" for k, _, label, x in rows()]
    Path("t.csv").write_text("\n".join(["split,label,x", *lines]))
    assert "no effect" not in cli("init", "t.csv").stderr
    assert ("splits:" in Path("tune.yaml").read_text()) == ("val" not in parts)
    assert "scheduler: auto" in Path("tune.yaml").read_text()


def test_without_a_file_the_config_is_for_the_digits_and_is_never_replaced():
    cli("init")
    assert cli_json("check", "tune.yaml")["samples"] == 1797
    Path("tune.yaml").write_text("mine")
    assert "exists" in cli("init", status=2).stderr
    assert Path("tune.yaml").read_text() == "mine"


@pytest.mark.parametrize("content", [None, ""])
def test_a_file_that_cannot_be_read_leaves_no_config(content):
    if content is not None:
        Path("t.csv").write_text(content)
    assert "t.csv" in cli("init", "t.csv", status=2).stderr
    assert not Path("tune.yaml").exists()


@pytest.mark.parametrize(
    ("name", "clients"),
    [
        ("heart-disease/heart.csv", 4),
        ("heart-disease/processed.*.data", 4),
        ("landmine/landmine.csv", 29),
        ("school/school.csv", 139),
        ("tabular/credit.g.arff", 10),
        ("tabular/transfusion.data", 10),
        ("femnist", 5),
        ("femnist_105_writers.npz", 105),
    ],
)
def test_real_files_get_a_config_that_passes_its_check(fixtures, name, clients):
    cli("init", fixtures / "data" / name)
    assert cli_json("check", "tune.yaml")["clients"] == clients
