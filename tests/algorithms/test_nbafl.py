"""FederatedScope's NbAFL."""

import logging
import math

import numpy as np
import pytest
from torch import nn

import fedhpo
from tests.algorithms.tasks import Course, assert_alike, every_engine, on_blobs, on_q
from tests.commands import SMALL, cli, write_config

LR, WIDTH = "train.optimizer.lr", 20_000
ROWS = (2, 4, 8, 16)
A = 100 * 3 / 1e5  # w_clip * constant / epsilon, with a bound that no weight nears
NOISE = {"nbafl": {"use": True, "w_clip": 100, "constant": 3, "epsilon": 1e5}}
QUIET = {"nbafl__use": True, "nbafl__constant": 0, "nbafl__w_clip": 1e300}


def deviation(settings, rounds=1, rows=ROWS):
    """Of weights that start at 0 and get no gradient, so that they are the sum of all noise."""
    parts = ((np.zeros((n, WIDTH), np.float32), np.full((n, 1), 0.5, np.float32)) for n in rows)
    data = {f"c{i}": dict.fromkeys(("train", "val", "test"), p) for i, p in enumerate(parts)}
    model = nn.Linear(WIDTH, 1, bias=False)
    nn.init.zeros_(model.weight)
    settings = NOISE | settings | {"federate.total_round_num": rounds}
    return Course(settings, data, model).flat.std().item()


def test_a_client_adds_noise_by_the_rounds_over_its_rows():
    of_a_round = math.hypot(*(A * 3 / n for n in ROWS)) / 4
    found = deviation({"federate.ignore_weight": True}, rounds=3)  # 3 < 4 sqrt(4)
    assert found == pytest.approx(math.sqrt(3) * of_a_round, rel=0.02)
    own = {"clients.c3.nbafl.epsilon": 1e3}
    assert deviation(own) == pytest.approx(math.hypot(A, A, A, 100 * A) / 30, rel=0.02)


@pytest.mark.parametrize(("only", "population", "fewest"), [([], 4, 2), (["c2", "c3"], 2, 8)])
def test_the_server_adds_noise_by_the_smallest_client_even_if_it_is_not_sampled(
    only, population, fewest
):
    settings = {"federate.sample_client_num": 1, "federate.only_clients": only}
    settings |= {f"clients.c{i}.nbafl.constant": 0 for i in range(4)}  # the server's alone
    of_a_round = 2 * A * math.sqrt(5**2 - population) / (population * fewest)
    assert deviation(settings, rounds=5) == pytest.approx(math.sqrt(5) * of_a_round, rel=0.02)


@every_engine
def test_without_noise_it_is_fedprox(engine):
    prox = on_blobs(engine, fedprox__use=True, fedprox__mu=0.5)
    assert_alike(on_blobs(engine, nbafl__mu=0.5, **QUIET), prox)


def test_the_server_clamps_after_its_optimiser():
    fast = {"fedopt__use": True, "fedopt__optimizer__lr": 3.0}
    assert on_q("loop", 1, **fast).w > 1
    assert on_q("loop", 1, **fast, **QUIET | {"nbafl__w_clip": 0.25}).w == 0.25


def test_its_name_turns_it_on_and_it_reports_no_epsilon_but_a_notice(caplog):
    named = on_blobs(federate__method="NbAFL")
    assert_alike(named, on_blobs("loop", nbafl__use=True))
    assert (named.flat - on_blobs().flat).abs().max() > 0.01
    assert not any("epsilon" in name for name in named.scores)
    assert "no privacy guarantee" in caplog.text and "privacy.use" in caplog.text


@pytest.mark.parametrize(
    "word",
    ["nbafl.epsilon=0", "nbafl.w_clip=none", "nbafl.mu=-1", "clients.client_2.nbafl.constant=-1"],
)
def test_a_bad_value_is_refused_only_in_use(word):
    cli("check", write_config(), word)
    refused = cli("check", "tune.yaml", word, "nbafl.use=true", status=2).stderr
    assert word[word.index("nbafl") : word.index("=")] in refused


def test_while_it_is_off_any_key_loads_and_is_named(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    off = {"nbafl": {"use": False, "epsilon": 5, "other": 1}}
    fedhpo.load_config(
        off | {"clients": {"a": off}, "train.schedule": [{"round": 2, "params": off}]}
    )
    assert "nbafl.other" in caplog.text and "nbafl.epsilon" in caplog.text


def test_a_plugin_of_that_name_replaces_the_servers_half_too():
    own = type("Own", (fedhpo.Algorithm,), {"apply": lambda self, round, update: update})
    fedhpo.register_algorithm("NbAFL", own)
    assert on_q("loop", 3, federate__method="NbAFL").w == pytest.approx(on_q("loop", 3).w)


def search(*overrides, extend=False):
    own = ["nbafl.use=true", "nbafl.constant=1", "hpo.scheduler=rs", "hpo.init_cand_num=2"]
    return fedhpo.tune(fedhpo.load_config(SMALL, [*own, *overrides]), extend=extend)


def test_a_winner_of_another_length_retrains_to_its_score():
    best = search("hpo.sha.budgets=[4]").best_group
    cfg = fedhpo.load_config("hpo/best_config.yaml")
    assert (cfg.federate.total_round_num, cfg.nbafl.rounds) == (4, 9)
    assert fedhpo.train(cfg)[cfg.hpo.metric] == pytest.approx(best["mean"], rel=1e-5)


@pytest.mark.parametrize(("planned", "trained"), [(0, 2 * 12), (12, 2 * 3)])
def test_a_longer_extension_reuses_only_trials_with_the_same_noise(planned, trained):
    search(f"nbafl.rounds={planned}", "hpo.keep_checkpoints=all")
    longer = f"nbafl.rounds={planned}", "federate.total_round_num=12"
    extended, fresh = search(*longer, extend=True), search(*longer, "hpo.working_folder=fresh")
    assert extended.stats()["rounds"] == trained
    assert list(extended.groups_df["mean"]) == pytest.approx(list(fresh.groups_df["mean"]))
