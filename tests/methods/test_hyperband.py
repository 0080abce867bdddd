from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo import ConfigError
from fedhpo.methods.halving.hyperband import plan_brackets
from tests.scripted import LR, run_scripted, scripted_config


def test_the_brackets_are_those_of_algorithm_1():
    planned = plan_brackets(1, 81, 3)
    assert [b.sizes for b in planned] == [
        [81, 27, 9, 3, 1],
        [34, 11, 3, 1],
        [15, 5, 1],
        [8, 2],
        [5],
    ]
    assert [b.rungs for b in planned] == [[1, 3, 9, 27, 81][k:] for k in range(5)]


@pytest.mark.parametrize(("high", "eta", "count"), [(243, 3, 6), (242, 3, 5), (1000, 10, 4)])
def test_an_exact_power_gets_its_bracket(high, eta, count):
    assert len(plan_brackets(1, high, eta)) == count


@given(st.integers(1, 50), st.integers(0, 2000), st.integers(2, 10))
def test_rungs_rise_within_the_budgets_and_someone_arrives(low, more, eta):
    for bracket in plan_brackets(low, low + more, eta):
        assert bracket.rungs == sorted(set(bracket.rungs))
        assert bracket.rungs[0] >= low and bracket.rungs[-1] == low + more
        assert bracket.sizes[-1] >= 1


def test_the_best_go_on_and_budgets_are_total_rounds(tmp_path):
    cfg = scripted_config("hb", 18, sha={"budgets": [2, 18]}, working_folder=str(tmp_path))
    experiment = run_scripted(cfg)
    groups = experiment.ledger.groups
    assert Counter(group.round for group in groups) == {2: 6, 6: 2 + 4, 18: 1 + 1 + 3}
    assert experiment.ledger.spent.rounds == 6 * 2 + 6 * 6 + 5 * 18
    assert min(groups[:9], key=lambda group: group.params[LR]).round == 18
    assert [picture.note for picture in fedhpo.get_scheduler("hb").pictures(experiment)] == [
        "Candidates: 9 to round 2, 3 to round 6, 1 to round 18.",
        "Candidates: 5 to round 6, 1 to round 18.",
        "Candidates: 3 to round 18.",
    ]


def test_more_brackets_than_a_cycle_start_it_again(tmp_path):
    cfg = scripted_config("hb", 9, sha={"iter": 4}, working_folder=str(tmp_path))
    assert [value["sizes"][0] for _, value in run_scripted(cfg).ledger.records] == [9, 5, 3, 9]


def test_falling_budgets_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="smaller first"):
        run_scripted(scripted_config("hb", sha={"budgets": [4, 1]}, working_folder=str(tmp_path)))
