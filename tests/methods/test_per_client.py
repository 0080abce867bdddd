"""What FTS and pFedHPO have in common: the fallback, files that runs share, and refusals."""

from pathlib import Path

import numpy as np
import pytest

import fedhpo
from fedhpo.methods import manifests, per_client
from fedhpo.methods.fts import cache
from tests.commands import SMALL, cli, cli_json, files_in, write_config

FTS = {"hpo.scheduler": "fts", "hpo.fts.local_bo_max_iter": 0, "hpo.fts.fed_bo_max_iter": 0}
FTS |= {"hpo.fts.local_bo_epochs": 1}
PFEDHPO = {"hpo.scheduler": "pfedhpo", "hpo.pfedhpo.target_fl_total_round": 2}
ANCHOR = {"hpo.pfedhpo.train_fl": True, "hpo.pfedhpo.train_anchor": True}


@pytest.mark.parametrize("method", [FTS, PFEDHPO])
@pytest.mark.parametrize("rate", [0.001, 1e38, 0.3000001, 0.2999999])  # two tie, up to rounding
def test_params_that_gain_nothing_give_way_to_the_best_shared_setting(method, rate, monkeypatch):
    lr = "train.optimizer.lr"
    with_table = per_client.with_table
    monkeypatch.setattr(
        per_client, "with_table", lambda study, own: with_table(study, {c: {lr: rate} for c in own})
    )
    hpo = SMALL["hpo"] | {"ss": {lr: [0.001, 0.01, 0.3]}}
    config = write_config(SMALL | {"hpo": hpo})
    words = ["federate.total_round_num=2", f"{lr}=0.003"]
    cli("tune", config, *words, "hpo.scheduler=grid", "hpo.working_folder=grid")
    result = cli("tune", config, *words, *(f"{key}={value}" for key, value in method.items()))
    summary, best = cli_json("show", "hpo"), cli_json("show", "grid")["best"]
    assert summary["best"]["params"] == summary["beside_shared"]["params"] == best["params"]
    assert summary["best"]["performance"] == pytest.approx(best["performance"])
    assert list(summary["per_client"].values()) == 4 * [best["params"]] == 4 * [{lr: 0.3}]
    assert summary["beside_shared"]["fell_back"]
    assert "falls back" in " ".join(result.stderr.split())
    assert "fell back" in " ".join(cli("show", "hpo").stdout.split())
    assert b"fell back" in Path("hpo/report.html").read_bytes()
    if method is PFEDHPO:
        assert fedhpo.params_for_client("hpo", np.ones((1, 13)), [0]) == best["params"]


@pytest.mark.parametrize("method", [FTS, PFEDHPO, PFEDHPO | {"hpo.pfedhpo.discrete": True}])
def test_a_search_keeps_to_branches_and_forbidden_combinations(method):
    kind, lr, steps = "train.optimizer.type", "train.optimizer.lr", "train.local_update_steps"
    ranges = {"Adagrad": (0.1, 1.0), "Adam": (0.001, 0.01)}  # the config's own SGD is in neither
    space = {kind: list(ranges), steps: [1, 2], "forbidden": [{kind: "Adam", steps: 2}]}
    space[lr] = [
        {"type": "float", "lower": lower, "upper": upper, "when": {kind: name}}
        for name, (lower, upper) in ranges.items()
    ]
    hpo = {"ss": space, "init_cand_num": 1, "budget": 16 if method is FTS else 5}
    fedhpo.tune(fedhpo.load_config(SMALL | {"hpo": hpo}, method | {"federate.total_round_num": 2}))
    for params in cli_json("show", "hpo")["beside_shared"]["per_client"].values():
        lower, upper = ranges[params[kind]]
        assert lower <= params[lr] <= upper
        assert (params[kind], params[steps]) != ("Adam", 2)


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
