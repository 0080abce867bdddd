"""FederatedScope's example files, unedited. Those of FedEx are in schedulers/test_fedex.py."""

import json
import math
from pathlib import Path

import pytest

import fedhpo
from tests.commands import cli, cli_json

FOLDER = "scripts/example_configs"
BENCH = "benchmark/FedHPOBench/scripts"
SHORT = ["federate.total_round_num=2", "hpo.init_cand_num=2", "hpo.sha.budgets=[1,1]"]
SMALLER = {
    "femnist/sha": SHORT,
    "femnist/sha_wrap_fedex": SHORT,
    "femnist/avg/bohb": ["hpo.sha.budgets=[1,3]", "hpo.sha.iter=1"],
    "femnist/avg/rs_wrap": ["hpo.sha.budgets=[2,2]", "hpo.sha.iter=2", "hpo.table.num=3"],
    "pfedhpo/cifar/pfedhpo": [
        "federate.total_round_num=2",
        "hpo.pfedhpo.target_fl_total_round=2",
        "hpo.init_cand_num=1",
        "data.subsample=0.03",
    ],
}


@pytest.fixture(autouse=True)
def writable_copy(fixtures, in_scratch_folder):
    for source in (fixtures / "compat").rglob("*.yaml"):
        copy = source.relative_to(fixtures / "compat")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())


@pytest.mark.parametrize(("name", "trials"), [("toy_rs", 3), ("toy_sha", 5)])
def test_the_toy_searches_run(name, trials):
    cli("tune", f"{FOLDER}/{name}.yaml")
    summary = cli_json("show", "hpo")
    assert (summary["status"], summary["spent"]["trials"]) == ("finished", trials)
    assert summary["best"]["rounds"] == 10


@pytest.mark.parametrize(
    ("name", "plan"),
    [
        # 5% of 5 writers is one. SHA's winner goes on from round 44 to 500.
        ("femnist/sha", {"clients": 1, "trials": 27, "rounds": 27 * 12 + 9 * 13 + 3 * 19 + 456}),
        ("femnist/sha_wrap_fedex", {"clients": 1, "trials": 81}),
        ("femnist/avg/bohb", {"clients": 1, "trials": 4 * (9 + 5 + 3)}),
        ("femnist/avg/rs_wrap", {"clients": 1, "trials": 50, "rounds": 50 * 50}),
        ("pfedhpo/cifar/pfedhpo", {"clients": 10, "samples": 5000}),
    ],
)
def test_the_image_searches_pass_the_check(fixtures, name, plan):
    found = cli_json("check", f"{FOLDER}/{name}.yaml", "data.root", fixtures / "data")
    assert {key: found[key] for key in plan} == plan


@pytest.mark.parametrize("name", SMALLER)
def test_the_image_searches_run_with_smaller_budgets(fixtures, name):
    words = ["data.root", fixtures / "data", "model.hidden=32", "hpo.working_folder=out"]
    cli("tune", f"{FOLDER}/{name}.yaml", *words, *SMALLER[name])
    summary = cli_json("show", "out")
    assert (summary["status"], summary["failed"]) == ("finished", 0)
    assert math.isfinite(summary["best"]["performance"])
    assert Path("out/best_model.safetensors").is_file()


def test_the_graph_search_loads_and_runs_on_citeseer(fixtures):
    assert fedhpo.load_config(f"{FOLDER}/cora/sha.yaml").data.type == "cora"
    words = ["data.root", fixtures / "data", "data.type", "citeseer", "model.out_channels", 6]
    cli("tune", f"{FOLDER}/cora/sha.yaml", *words, *SHORT)
    summary = cli_json("show", "hpo")
    assert (summary["status"], summary["failed"]) == ("finished", 0)
    assert summary["best"]["performance"] < math.log(6)


def trained(path, root, **more):
    changes = {"data.root": str(root), "federate.total_round_num": 1, **more}
    return fedhpo.train(fedhpo.load_config(path, changes))


@pytest.mark.parametrize(
    ("path", "rate", "more"),
    [
        (f"{FOLDER}/femnist_global_train.yaml", 0.01, {"model.hidden": 32}),
        (f"{BENCH}/cnn/femnist.yaml", 0.01, {"model.hidden": 32}),
        (f"{BENCH}/gcn/citeseer.yaml", 0.25, {}),
        (f"{BENCH}/lr/31@openml.yaml", 0.0001, {}),
        (f"{BENCH}/lr/31@openml.yaml", 0.0001, {"data.type": "10101@openml"}),
        (f"{BENCH}/mlp/53@openml.yaml", 0.0001, {}),
        (f"{BENCH}/mlp/53@openml.yaml", 0.0001, {"data.type": "146821@openml"}),
    ],
)
def test_the_single_courses_run(fixtures, monkeypatch, path, rate, more):
    monkeypatch.setattr("fedhpo.data.sets.openml._fetch", lambda *_: pytest.fail("a download"))
    assert fedhpo.load_config(path).train.optimizer.lr == rate
    scores = trained(path, fixtures / "data", **more)
    assert math.isfinite(scores["client_summarized_weighted_avg.test_avg_loss"])


def test_the_tweets_run_on_a_file_in_leafs_form():
    tweets = [["1", "today", "NO_QUERY", "me", text, "training"] for text in ("so sad", "so glad")]
    users = {f"user{n}": {"x": tweets * 5, "y": [0, 1] * 5} for n in range(600)}
    Path("data/twitter").mkdir(parents=True)
    Path("data/twitter/all_data.json").write_text(json.dumps({"user_data": users}))
    scores = trained(f"{BENCH}/cross_device/twitter.yaml", "data")
    assert scores["server_global_eval.test_total"] == 3  # a tenth of the rows of 0.5% of the users
