"""What FTS and pFedHPO have in common: files that runs share, and refusals that harm none."""

from pathlib import Path

import numpy as np
import pytest

import fedhpo
from fedhpo.methods import manifests
from fedhpo.methods.fts import cache
from tests.commands import SMALL, cli, files_in, write_config

FTS = {"hpo.scheduler": "fts", "hpo.fts.local_bo_max_iter": 0, "hpo.fts.fed_bo_max_iter": 0}
FTS |= {"hpo.fts.local_bo_epochs": 1}
PFEDHPO = {"hpo.scheduler": "pfedhpo", "hpo.pfedhpo.target_fl_total_round": 2}
ANCHOR = {"hpo.pfedhpo.train_fl": True, "hpo.pfedhpo.train_anchor": True}


def cache_fits(then, now):
    cache.save(Path(), dict.fromkeys(("omegas", "points", "scores"), np.zeros(1)), then)
    return cache.load(Path(), now) is not None


def phase_fits(then, now):
    return not manifests.changed({"depends_on": then}, now)


@pytest.mark.parametrize("fits", [cache_fits, phase_fits])
@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        ({}, {"train.lr_decay": 1.0}, True),
        ({}, {"train.lr_decay": 0.5}, False),
        ({"train.optimizer.nesterov": True}, {}, False),
        ({"compression.bits": 8}, {}, True),
        ({"clients": {"a": {"train.optimizer.lr": 1.0}}}, {"clients": {}}, False),
    ],
)
def test_a_key_that_the_files_lack_counts_as_its_default(fits, then, now, expected):
    both = {"train.optimizer.lr": 0.1}
    assert fits(both | then, both | now) == expected


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        (FTS, {"hpo.fts.target_clients": [7]}, "no client 7"),
        (PFEDHPO | ANCHOR, {"hpo.pfedhpo.train_anchor": False}, "holds no policy"),
        (
            PFEDHPO | ANCHOR,
            dict.fromkeys(ANCHOR, False) | {"hpo.pfedhpo.target_fl_total_round": 1},
            "at least 2",
        ),
    ],
)
def test_a_refused_run_leaves_the_folders_run_in_place(first, change, message):
    cfg = fedhpo.load_config(SMALL, first | {"federate.total_round_num": 2})
    fedhpo.tune(cfg)
    before = files_in(Path("hpo"))
    with pytest.raises(ValueError, match=message):
        fedhpo.tune(cfg.with_params(change))
    assert files_in(Path("hpo")) == before


def test_the_final_phase_does_not_overwrite_the_policy_that_it_needs():
    words = ["tune", write_config(), *(f"{key}={value}" for key, value in PFEDHPO.items())]
    cli(*words)
    before = files_in(Path("hpo"))
    refused = cli(*words, "hpo.pfedhpo.train_fl=true", "--overwrite", status=2)
    assert "would delete the policy" in " ".join(refused.stderr.split())
    assert files_in(Path("hpo")) == before
