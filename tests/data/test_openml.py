"""`<task id>@openml`, against local files and a mock of scikit-learn's `fetch_openml`."""

from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import pandas as pd
import pytest

import fedhpo
from fedhpo.errors import InputError
from tests.commands import cli, write_config

ROWS = [(row * 7 % 11, "uv"[row % 3 > 0], ["bus", "van"][row % 2]) for row in range(40)]
ARFF = "@relation r\n@attribute a numeric\n@attribute b {u,v}\n@attribute kind {bus,van}\n@data\n"
ARFF += "".join(f"{a},{b},{kind}\n" for a, b, kind in ROWS)


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """The ids that were asked for. Only the data set 54 is there."""
    asked = []

    def fetch_openml(*, data_id, as_frame, **options):
        asked.append(data_id)
        if data_id != 54:
            raise URLError("no network")
        frame = pd.DataFrame(ROWS, columns=["a", "b", "kind"])[["kind", "a", "b"]]
        frame = frame.astype({"kind": "category", "b": "category"})
        return SimpleNamespace(frame=frame, target_names=["kind"])

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch_openml)
    return asked


def config(name):
    return {"data.type": name, "federate.client_num": 2, "federate.total_round_num": 2}


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("53@openml", "53.arff"),
        ("53@OpenML", "tables/Vehicle.arff"),
        ("31@openml", "dataset_31_credit-g.arff"),
        ("31@openml", "tables/credit.g.arff"),
        ("999@openml", "999@openml.arff"),
    ],
)
def test_a_local_file_is_read_as_its_table_and_nothing_is_fetched(name, file, fetched):
    path = Path("data", file)
    path.parent.mkdir(parents=True)
    path.write_text(ARFF)
    as_table = fedhpo.train(config("csv") | {"data.file_path": str(path)})
    assert fedhpo.train(config(name)) == as_table and not fetched


@pytest.mark.parametrize("name", ["53@openml", "d54@openml"])
def test_without_a_file_the_tasks_data_set_is_fetched_with_its_target(name, fetched):
    Path("data/sites").mkdir(parents=True)
    Path("data/sites/53.csv").write_text("another,table\n")
    said = cli("check", write_config(config(name) | {"hpo.ss": {"seed": [0, 1]}})).stdout
    assert set(fetched) == {54} and "classes: 2 (bus, van)" in said and "rows: 40 " in said


@pytest.mark.parametrize(
    ("name", "message", "asked"),
    [
        ("10101@openml", r"cannot be fetched .*no network.*/d/1464.*10101\.arff", [1464]),
        ("54@openml", r"task 54\. .*/t/54\. Then write d<data id>@openml, or .*54\.arff", []),
        ("credit-g@openml", "names no OpenML task", []),
    ],
)
def test_a_table_that_cannot_be_had_names_the_way_out(name, message, asked, fetched):
    with pytest.raises(InputError, match=message):
        fedhpo.train(config(name))
    assert fetched == asked
