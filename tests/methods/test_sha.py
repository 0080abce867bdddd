import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo.methods.halving.sha import plan_rungs
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config


@pytest.mark.parametrize(
    ("count", "rounds", "budgets", "expected"),
    [
        (9, 9, [1, 2, 6], [1, 3, 9]),
        (9, 26, [2, 18], [2, 8, 26]),
        (27, 81, [], [3, 9, 27, 81]),
        (27, 4, [], [1, 1, 1, 4]),
        (5, 10, [1, 1], [1, 2, 10]),
        (27, 20, [12, 13, 19], [12, 20, 20, 20]),
        (81, 100, [1, 2, 3], [1, 3, 6, 9, 100]),
        (1, 7, [], [7]),
    ],
)
def test_rungs(count, rounds, budgets, expected):
    assert plan_rungs(count, rounds, 3, budgets) == expected


@given(st.integers(1, 500), st.integers(1, 99), st.integers(2, 5), st.lists(st.integers(1, 30)))
def test_rungs_never_fall_and_end_at_the_last_round(count, rounds, eta, budgets):
    rungs = plan_rungs(count, rounds, eta, budgets)
    assert rungs == sorted(rungs)
    assert rungs[0] >= 1
    assert rungs[-1] == rounds


def test_survivors_go_on_from_their_checkpoints():
    runner = ScriptedRunner()
    cfg = scripted_config("sha", 9, init_cand_num=9, sha={"budgets": [1, 2, 6]})
    ledger = run_scripted(cfg, runner).ledger
    assert runner.rounds == ledger.spent.rounds == 9 + 6 + 6
    assert ledger.winner().params[LR] == min(group.params[LR] for group in ledger.groups)


def test_a_loss_that_is_not_finite_never_wins():
    for losses in itertools.permutations([math.nan, 0.4, math.inf, 0.2]):
        order = {}

        def step(state, params, round, repeat, losses=losses, order=order):
            return losses[order.setdefault(params[LR], len(order))]

        cfg = scripted_config("sha", init_cand_num=4)
        assert run_scripted(cfg, ScriptedRunner(step), "overwrite").ledger.winner().score == 0.2


def test_random_search_takes_federatedscopes_keys_with_a_notice(caplog):
    spent = run_scripted(scripted_config("rs", sha={"iter": 3, "budgets": [1, 2]})).ledger.spent
    assert (spent.trials, spent.rounds) == (3, 6)
    assert "hpo.sha.iter replaces" in caplog.text
