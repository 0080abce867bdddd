"""Each real data set is tuned from YAML alone, and beats the best constant prediction."""

import pytest

from tests.baseline import constant_score
from tests.commands import cli, cli_json, write_config

MAIN = "client_summarized_weighted_avg"
# FEMNIST's pixels are nearly all white. Left at that mean, they make training erratic.
CENTRED = [["Normalize", {"mean": [0.96], "std": [0.16]}]]


def search(rounds, steps, rates, candidates, repeat=1):
    space = {"train.optimizer.lr": dict(zip(("lower", "upper"), rates, strict=True))}
    space["train.optimizer.lr"] |= {"type": "float", "log": True}
    return {
        "federate.total_round_num": rounds,
        "eval.freq": rounds,
        "train.local_update_steps": steps,
        "hpo": {"scheduler": "rs", "init_cand_num": candidates, "repeat": repeat, "ss": space},
    }


def gain(config, metric="acc"):
    """By how much the winner's test score is better than the constant's."""
    path = write_config(config | {"hpo.metric": f"{MAIN}.val_{metric}"})
    cli("tune", path)
    best = cli_json("show", "hpo")["best"]
    assert (best["repeats"], best["failed"]) == (config["hpo"]["repeat"], 0)
    score, constant = best["test"][f"{MAIN}.test_{metric}"], constant_score(path, metric)
    print(f"test {metric}: {score:.3f}, constant: {constant:.3f}")
    return constant - score if metric == "rmse" else score - constant


@pytest.mark.parametrize(
    ("table", "label", "metric", "margin"),
    [
        ("heart-disease/heart.csv", "num", "acc", 0.05),
        ("heart-disease/processed.*.data", "column_13", "acc", 0.05),
        ("landmine/landmine.csv", "label", "roc_auc", 0.2),
        ("school/school.csv", "score", "rmse", 1.2),
        ("tabular/car.arff", "class", "acc", 0.1),
        ("tabular/vehicle.arff", "class", "acc", 0.3),
        ("tabular/credit.g.arff", "class", "roc_auc", 0.15),
        ("tabular/transfusion.data", "target", "roc_auc", 0.15),
    ],
)
def test_tables_are_learnt(fixtures, table, label, metric, margin):
    data = {"type": "csv", "file_path": str(fixtures / "data" / table), "label_column": label}
    assert gain({"data": data} | search(27, 5, (1e-3, 0.3), 16, repeat=3), metric) > margin


def test_mnist_is_learnt(fixtures):
    data = {"type": "MNIST@torchvision", "root": str(fixtures / "data"), "splitter": "lda"}
    assert gain({"data": data} | search(10, 5, (0.03, 0.5), 3)) > 0.6


def test_cifar_is_learnt(fixtures):
    data = {"type": "CIFAR10@torchvision", "root": str(fixtures / "data")}
    data["transform"] = [["ToTensor"], ["Normalize", {"mean": [0.5], "std": [0.25]}]]
    assert gain({"data": data} | search(10, 3, (0.002, 0.02), 2)) > 0.15


def test_femnist_is_learnt_from_leafs_files_by_the_convolutional_network(fixtures):
    config = {"data": {"type": "femnist", "root": str(fixtures / "data"), "transform": CENTRED}}
    config["model"] = {"type": "convnet2", "hidden": 64, "dropout": 0.0}
    config["dataloader.batch_size"] = 16
    assert gain(config | search(12, 4, (0.01, 0.03), 2)) > 0.05


def test_femnist_is_learnt_from_an_archive(fixtures):
    data = {"type": "npz", "file_path": str(fixtures / "data/femnist_105_writers.npz")}
    data["transform"] = CENTRED
    config = {"data": data, "federate.sample_client_num": 10}
    assert gain(config | search(20, 3, (0.01, 0.1), 3)) > 0.25


def test_shakespeare_is_learnt(fixtures):
    data = {"type": "shakespeare", "root": str(fixtures / "data"), "splitter_args": {"window": 8}}
    config = {"data": data, "federate.sample_client_num": 5}
    config["model"] = {"type": "lstm", "hidden": 32, "layer": 1, "dropout": 0.0}
    assert gain(config | search(20, 8, (2, 6), 2)) > 0.03
