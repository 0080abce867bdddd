import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import fedhpo
from fedhpo.course.policy import Feedback
from fedhpo.methods.pbt.policy import FedPop
from fedhpo.search.perturb import mutated
from tests.commands import SMALL, cli, in_memory, write_config
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config

NO_TARGET = -1e9


def gain(rate, round):
    return math.exp(-(math.log10(rate / (0.1 if round <= 20 else 0.01)) ** 2) / 0.18)


@in_memory()
def test_pbt_beats_the_best_constant_rate_where_the_best_rate_drops_halfway():
    constant = max(gain(rate, 1) * 20 + gain(rate, 40) * 20 for rate in np.logspace(-3, 0, 601))
    runner = ScriptedRunner(lambda state, params, round, _: state - gain(params[LR], round), 32)
    cfg = scripted_config(
        "pbt", 40, init_cand_num=32, pbt={"max_stage": 10, "perf_threshold": NO_TARGET}
    )
    totals = [
        -run_scripted(cfg.with_params({"seed": seed}), runner, "overwrite").ledger.winner().score
        for seed in range(20)
    ]
    assert sum(total > constant for total in totals) >= 18


def test_mutations_stay_in_the_space_and_an_integer_leaves_its_bound():
    space = fedhpo.Space(
        {
            "m": {"type": "float", "lower": 0.0, "upper": 0.99},
            "n": {"type": "int", "lower": 1, "upper": 5},
            "c": ["a", "b", "c"],
            "condition": {"type": "equal", "child": "m", "parent": "c", "value": "a"},
        }
    )
    rng, params, seen = np.random.default_rng(0), {"m": 0.95, "n": 1, "c": "a"}, set()
    for _ in range(1000):
        params = mutated(space, params, space.keys, rng)
        assert ("m" in params) == (params["c"] == "a")
        assert 0 <= params.get("m", 0) <= 0.99
        seen.add((type(params["n"]), params["n"]))
    assert seen == {(int, n) for n in range(1, 6)}
    scaled = [mutated(space, {"m": 0.5, "n": 3, "c": "a"}, ["m"], rng)["m"] for _ in range(1000)]
    assert [scaled.count(value) for value in (0.4, 0.6)] == pytest.approx([375, 375], abs=50)


def test_no_checkpoint_is_lost_and_their_number_does_not_grow():
    counts = []

    def step(state, params, round, repeat):
        counts.append(len(list(Path("hpo").glob("*/checkpoint_*"))))
        return state + params[LR]

    runner = ScriptedRunner(step)
    cfg = scripted_config(
        "pbt", 10, init_cand_num=4, pbt={"max_stage": 10, "perf_threshold": NO_TARGET}
    )
    assert run_scripted(cfg, runner).ledger.spent.rounds == runner.rounds == 40
    assert max(counts) <= 8


@in_memory()
def test_a_member_whose_loss_is_not_finite_is_never_copied():
    for losses in itertools.permutations([math.nan, 0.4, math.inf, 0.2]):
        first = iter(losses)
        runner = ScriptedRunner(lambda state, _, round, __, first=first: state or next(first))
        ledger = run_scripted(scripted_config("pbt", init_cand_num=4), runner, "overwrite").ledger
        assert {group.score for group in ledger.groups[4:]} == {ledger.winner().score} == {0.2}


@pytest.mark.parametrize(
    ("metric", "target", "rounds"),
    [("val_loss", 0.1, 1), ("val_loss", 0.01, 4), ("val_acc", 0.1, 4)],
)
def test_the_target_ends_the_search_but_its_default_is_for_losses(metric, target, rounds):
    hpo = SMALL["hpo"] | {"scheduler": "pbt", "metric": metric, "pbt": {"perf_threshold": target}}
    score = 0.05 if metric == "val_loss" else 0.5

    class Constant(fedhpo.Trainable):
        def step(self):
            return {metric: score}

        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, state):
            pass

    mode = "min" if metric == "val_loss" else "max"
    options = {"stop": {"training_iteration": 4}, "scheduler": "pbt", "hpo": {"pbt": hpo["pbt"]}}
    analysis = fedhpo.run(Constant, {"x": fedhpo.uniform(0, 1)}, 4, metric, mode, **options)
    assert analysis.best_result["training_iteration"] == rounds


def test_a_child_keeps_its_donors_shape_and_the_report_draws_the_lineage():
    space = SMALL["hpo"]["ss"] | {"model.hidden": [4, 8, 16]}
    config = SMALL | {"model": {"type": "mlp"}, "hpo": {"scheduler": "pbt", "ss": space}}
    cli("tune", write_config(config))
    groups = fedhpo.ExperimentAnalysis("hpo")._experiment.ledger.groups
    assert len(groups) == 16 + 4 * 4
    assert all(len({s.params["model.hidden"] for s in group.stages}) == 1 for group in groups)
    assert b"Lineage of train.optimizer.lr" in Path("hpo/report.html").read_bytes()


def fedpop_policy(member=0):
    cfg = fedhpo.load_config({"hpo": {"scheduler": "fedpop", "ss": SMALL["hpo"]["ss"]}})
    return FedPop(cfg.with_params({LR: 0.01, "hpo.table.idx": member}), [])


def test_fedpops_slots_drift_to_the_lower_loss_and_stay_near_their_member():
    policy, clients, rates = fedpop_policy(), tuple("abcdefghij"), []
    for round in range(1, 61):
        params = policy.choose(round, clients, np.random.default_rng(round))
        rates.append(np.array([own[LR] for own in params]))
        policy.update(Feedback(round, clients, params, np.ones(10), 1 / rates[-1], np.ones(10)))
    assert set(rates[0]) == set(rates[4])
    assert set(sorted(rates[0])[3:]) <= set(rates[5]) != set(rates[0])
    assert np.abs(np.log10(rates) + 2).max() <= 0.3 + 1e-9  # a tenth of three decades
    assert np.log10(rates[-1]).mean() > -1.85


@pytest.mark.parametrize(("member", "kept"), [(0, True), (7, False)])
def test_a_fedpop_member_that_copies_another_draws_new_slots(member, kept):
    donor, heir = fedpop_policy(), fedpop_policy(member)
    before = donor.choose(1, "abc", np.random.default_rng(1))
    heir.load_state_dict(donor.state_dict())
    after = heir.choose(2, "abc", np.random.default_rng(2))
    assert ({own[LR] for own in after} == {own[LR] for own in before}) == kept


def test_a_fedpop_search_moves_small_integers_and_a_config_of_0_1_0_draws_as_it_did():
    def tried(folder):
        lines = Path(folder, "policy.jsonl").read_text().splitlines()
        return {own[steps] for line in lines for own in json.loads(line)["params"]}

    steps = "train.local_update_steps"
    hpo = {"scheduler": "fedpop", "init_cand_num": 1, "fedex.clip": 1.0}
    hpo["ss"] = {steps: {"type": "int", "lower": 1, "upper": 5}}
    analysis = fedhpo.tune(SMALL | {"hpo": hpo})
    own, metric = analysis.best_config[steps], "client_summarized_weighted_avg.val_loss"
    assert set() < tried("hpo/r1_g0000_0") <= {own - 1, own + 1}
    score = pytest.approx(analysis.best_result[metric], rel=1e-5)
    assert fedhpo.train("hpo/best_config.yaml")[metric] == score
    fedhpo.train(fedhpo.load_config("hpo/best_config.yaml", {"hpo.table.always_move": False}))
    assert tried("exp/train_2") == {own}
    unclipped = fedhpo.load_config("hpo/best_config.yaml", {"hpo.fedex.clip": 0})
    assert fedhpo.train(unclipped)[metric] != score


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("federate.use_ss=true", "federate.use_ss"),
        ("hpo.ss={seed: [1, 2]}", "differ between clients"),
    ],
)
def test_fedpop_refuses_what_it_cannot_honour(override, named):
    assert named in cli("tune", write_config(), "hpo.scheduler=fedpop", override, status=2).stderr
    assert not Path("hpo").exists()
