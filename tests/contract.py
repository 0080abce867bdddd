"""A small search for every registered scheduler, and what it means for two to agree."""

import csv
from pathlib import Path

import pytest

from fedhpo.register import SCHEDULERS
from tests.commands import write_config
from tests.scripted import LR

NAMES = [*SCHEDULERS.names(), "wrap_rs", "wrap_sha", "wrap_pbt", "wrap_bohb"]
DIVERGES = 1e30
SPACE = {LR: [0.003, 0.01, 0.03, 0.1, DIVERGES], "train.local_update_steps": [1, 2]}
OWN_KEYS = {
    "fts": {"fts": {"local_bo_max_iter": 2, "fed_bo_max_iter": 3, "local_bo_epochs": 3}},
    "pfedhpo": {"pfedhpo": {"discrete": True, "target_fl_total_round": 5}},
    "fedex": {"ss": "", "fedex": {"ss": SPACE}},
}


def config(name, folder):
    hpo = {"scheduler": name, "ss": SPACE, "init_cand_num": 7, "repeat": 2, "cohort_size": 6}
    hpo |= {"working_folder": folder, "metric": "val_avg_loss", **OWN_KEYS.get(name, {})}
    return write_config(
        {
            "data": {"type": "diabetes", "splits": [0.6, 0.2, 0.2]},
            "federate": {"client_num": 4, "total_round_num": 9},
            "dataloader": {"batch_size": 16},
            "train": {"lr_decay": 0.95},
            "eval": {"freq": 4},
            "hpo": hpo,
        },
        f"{folder}.yaml",
    )


def results(folder):
    return list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))


def assert_alike(folder, reference):
    """The same trials in the same order, so the same winner, with scores within 1e-4."""
    for row, expected in zip(results(folder), results(reference), strict=True):
        scores = [float(each.pop("performance")) for each in (row, expected)]
        assert scores[0] == pytest.approx(scores[1], rel=1e-4, nan_ok=True)
        assert row | {"performance_std": ""} == expected | {"performance_std": ""}
