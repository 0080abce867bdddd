import logging
import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.methods.auto.plan import WITH_PRIOR, WITHOUT_PRIOR
from fedhpo.methods.auto.searcher import RankSearcher
from tests.commands import cli, cli_json, write_config
from tests.scripted import (
    LR,
    METRIC,
    SPACE,
    ScriptedRunner,
    federation,
    run_scripted,
    scripted_config,
)

MOMENTUM = "train.optimizer.momentum"
PLANE = SPACE | {MOMENTUM: {"type": "float", "lower": 0.0, "upper": 0.9}}


def bowl(state, params, round, repeat):
    """Least at the rate 0.01 and the momentum 0.6."""
    return (math.log10(params[LR]) + 2) ** 2 + (3 * (params[MOMENTUM] - 0.6)) ** 2 + 1 / round


def auto(step=None, rounds=27, seed=0, more=(), **hpo):
    cfg = scripted_config("auto", rounds, **hpo).with_params({"seed": seed, **dict(more)})
    return run_scripted(cfg, ScriptedRunner(step, cohort_size=64), "overwrite")


@given(st.integers(1, 300), st.floats(1, 200), st.sampled_from([WITH_PRIOR, WITHOUT_PRIOR]))
def test_a_plan_stays_within_its_budget_and_leaves_less_than_a_course_or_so(
    rounds, courses, recipe
):
    planned = recipe.brackets(budget := int(rounds * courses), rounds)
    spent = 0
    for bracket in planned:
        assert bracket.rungs == sorted(set(bracket.rungs)) and bracket.rungs[-1] == rounds
        assert bracket.sizes == sorted(bracket.sizes, reverse=True) and bracket.sizes[-1] >= 1
        spent += int(np.dot(bracket.sizes, np.diff([0, *bracket.rungs])))
    assert budget - rounds <= spent <= budget


def test_six_courses_are_one_bracket_of_the_documented_shape():
    experiment = auto(budget=162)
    stopped = Counter(group.round for group in experiment.ledger.groups)
    assert stopped == {2: 11, 4: 2, 5: 4, 8: 2, 12: 2, 18: 1, 27: 2}
    assert experiment.ledger.spent.rounds == 162
    assert experiment.ledger.winner().params[LR] == min(
        group.params[LR] for group in experiment.ledger.groups
    )
    assert [picture.title for picture in fedhpo.get_scheduler("auto").pictures(experiment)] == [
        "Bracket 1 of 1"
    ]


def test_the_models_proposals_come_closer_than_the_design_did():
    gaps = []
    for seed in range(4):
        ledger = auto(bowl, 9, seed, ss=PLANE, budget=162).ledger
        designed = ledger.records[1][1]["first_group"]
        parts = ledger.groups[:designed], ledger.groups[designed:]
        gaps.append([min(bowl(0, g.params, math.inf, 0) for g in part) for part in parts])
    design, model = np.mean(gaps, axis=0)
    assert model < design / 3


@pytest.mark.parametrize("mode", ["min", "max"])
def test_the_model_goes_by_late_scores_where_early_ones_mislead(mode):
    searcher = RankSearcher(fedhpo.Space({"x": {"type": "float", "lower": 0, "upper": 1}}), 0)
    searcher.metric, searcher.mode, sign = "score", mode, 1 if mode == "min" else -1
    for trial, x in {str(k): searcher.suggest(str(k))["x"] for k in range(16)}.items():
        early = {"score": math.nan if x < 0.1 else sign * (1 - x), "training_iteration": 1}
        searcher.on_trial_complete(trial, early)
        if x > 0.25:
            late = {"score": sign * (5 + abs(x - 0.4)), "training_iteration": 9}
            searcher.on_trial_complete(trial, late)
    assert searcher.suggest("next")["x"] == pytest.approx(0.4, abs=0.1)


def test_a_candidate_that_only_outlasted_weak_rivals_stands_behind_better_ones():
    searcher = RankSearcher(fedhpo.Space(SPACE), 0)
    searcher.metric, searcher.mode = "loss", "min"
    curves = {
        "best": {1: 5, 3: 2, 9: 1},
        "good": {1: 4, 3: 3},
        "slow": {1: 9},
        "diverged": {1: 1, 3: math.nan},
        "late": {3: 7, 9: 6},  # of a later bracket, whose first rung is round 3
    }
    for trial, curve in curves.items():
        searcher.suggest(trial)
        for round, loss in curve.items():
            searcher.on_trial_complete(trial, {"loss": loss, "training_iteration": round})
    expected = {"best": 0, "good": 1, "late": 2, "slow": 3, "diverged": math.nan}
    assert searcher._comparable() == [pytest.approx(expected, nan_ok=True)]


def test_a_brackets_proposals_do_not_pile_up_on_one_spot():
    ledger = auto(bowl, 9, ss=PLANE, budget=108).ledger
    proposed = ledger.groups[ledger.records[1][1]["first_group"] :]
    points = [fedhpo.Space(PLANE).to_unit(group.params) for group in proposed]
    assert len(points) > 5
    assert min(math.dist(a, b) for a, b in combinations(points, 2)) > 0.14


def test_repeats_and_final_repeats_are_paid_from_the_budget():
    ledger = auto(budget=2 * 162 + 3 * 27, repeat=2, final_repeats=3).ledger
    assert (len(ledger.groups), ledger.spent.rounds, ledger.ended) == (24, 405, "done")
    assert ledger.final.round == 27


def test_without_a_budget_it_spends_what_random_search_would():
    assert auto(init_cand_num=6).ledger.spent.rounds == 6 * 27


def test_a_small_space_is_tried_once_and_trained_as_far_as_the_budget_allows():
    ledger = auto(budget=162, ss={LR: [0.1, 0.2, 0.3, 0.4, 0.5]}).ledger
    assert sorted(group.params[LR] for group in ledger.groups) == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert {group.round for group in ledger.groups} == {27}


def test_a_space_that_runs_out_gets_the_later_brackets_rounds_too():
    ledger = auto(budget=405, ss={LR: [k / 100 for k in range(1, 25)]}).ledger
    assert len(ledger.groups) == 24 and 405 - 27 < ledger.spent.rounds <= 405


@pytest.mark.parametrize(("survivable", "arrives"), [(2, True), (9, False)])
def test_if_the_finalists_diverge_the_next_best_goes_on_or_that_is_said(
    caplog, survivable, arrives
):
    def late_collapse(state, params, round, repeat):
        if round > 19 and params[LR] > (24 - survivable) / 100:
            raise OverflowError
        return -params[LR]

    ledger = auto(late_collapse, budget=162, ss={LR: [k / 100 for k in range(1, 25)]}).ledger
    assert (ledger.winner().round == 27) == arrives and ledger.spent.rounds <= 162
    assert ("may not last" in caplog.text) != arrives


def test_the_plan_bounds_the_client_updates_where_their_number_is_searched():
    hpo = {"scheduler": "auto", "budget": 27, "ss": {"federate.sample_client_num": [1, 2, 4]}}
    path = write_config({"federate": {"total_round_num": 9, "client_num": 5}, "hpo": hpo})
    plan = cli_json("check", path)
    assert plan["client_updates"] == 4 * plan["rounds"]


def test_where_clients_are_sampled_one_lucky_round_does_not_win():
    def lucky(state, params, round, repeat):
        return {0.1: 1.0, 0.2: 0.9 if round == 27 else 2.0}[params[LR]]

    search = {"budget": 162, "ss": {LR: [0.1, 0.2]}}
    assert auto(lucky, **search).ledger.winner().params == {LR: 0.2}
    sampled = auto(lucky, more={"eval.sample_client_num": 1}, **search).ledger
    assert (sampled.winner().params, sampled.spent.rounds) == ({LR: 0.1}, 54)


def test_diverged_candidates_neither_go_on_nor_win():
    def brittle(state, params, round, repeat):
        return math.nan if params[LR] > 0.1 and round > 3 else -params[LR]

    winner = auto(brittle, budget=405).ledger.winner()
    assert winner.round == 27 and 0.05 < winner.params[LR] <= 0.1


def test_another_searcher_proposes_in_its_place():
    class Counting(fedhpo.Searcher):
        def __init__(self, space, seed):
            self.rates = iter(range(1, 100))

        def suggest(self, trial_id):
            return {LR: next(self.rates) / 100}

    fedhpo.register_searcher("counting", Counting)
    groups = auto(budget=162, searcher="counting").ledger.groups
    assert [group.params[LR] for group in groups] == [k / 100 for k in range(1, 25)]


def test_keys_that_it_does_not_read_are_reported(caplog):
    with caplog.at_level(logging.WARNING, "fedhpo"):
        auto(budget=54, searcher="tpe")
        assert not caplog.text
        auto(budget=54, init_cand_num=5, sha={"elim_rate": 2})
    assert "hpo.sha.elim_rate, hpo.init_cand_num" in caplog.text


def test_a_budget_below_one_candidate_is_refused_before_anything_is_deleted():
    hpo = {"scheduler": "auto", "ss": SPACE, "budget": 40, "repeat": 2, "metric": METRIC}
    path = write_config({"federate.total_round_num": 4, "hpo": hpo})
    cli("tune", path)
    before = cli_json("show", "hpo")
    refusal = cli("tune", path, "hpo.budget=7", "--overwrite", status=2).stderr
    assert "takes 8 with its repeats" in " ".join(refusal.split())
    assert cli_json("show", "hpo") == before


def test_it_tunes_a_users_own_function():
    def train(config):
        for step in range(1, 10):
            fedhpo.report(loss=(config["x"] - 0.3) ** 2 + 1 / step)

    analysis = fedhpo.run(
        train,
        {"x": fedhpo.uniform(0, 1)},
        metric="loss",
        mode="min",
        scheduler="auto",
        stop={"training_iteration": 9},
        hpo={"budget": 100},
    )
    assert analysis.best_config["x"] == pytest.approx(0.3, abs=0.03)
    assert analysis.best_result["training_iteration"] == 9


def test_the_users_first_candidate_is_not_dropped_for_a_slow_start():
    def slow_and_good(state, params, round, repeat):
        return 30 / round - 1.1 if params[LR] == 0.002 else 0.05 + params[LR]

    winner = auto(slow_and_good, budget=162, first_candidates=[{LR: 0.002}]).ledger.winner()
    assert winner.params == {LR: 0.002}


@pytest.mark.parametrize("inputs", [1.0, 1000.0], ids=["with a prior", "without"])
@pytest.mark.parametrize(("budget", "repeat"), [(45, 1), (140, 1), (120, 2)])
def test_doubling_the_budget_trains_nothing_twice_and_loses_no_winner(inputs, budget, repeat):
    trained = Counter()

    def counting(state, params, round, repeat):
        trained[params[LR], params[MOMENTUM], round, repeat] += 1
        return bowl(state, params, round, repeat)

    runner, ledgers = ScriptedRunner(counting, cohort_size=64), []
    runner.federation = federation(inputs)
    for times, start in ((1, "resume"), (2, "extend"), (4, "extend")):
        cfg = scripted_config("auto", 9, ss=PLANE, budget=times * budget, repeat=repeat)
        ledgers.append(run_scripted(cfg, runner, start).ledger)
        assert times * budget - 9 * repeat < len(trained) <= times * budget
    assert set(trained.values()) == {1}
    assert sum(ledger.spent.rounds for ledger in ledgers) == len(trained)
    scores = [ledger.winner().score for ledger in ledgers]
    assert scores == sorted(scores, reverse=True)
