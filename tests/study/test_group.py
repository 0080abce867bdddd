import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo.trials.group import Group, TrialState, rank

NAN, INF = math.nan, math.inf


def group(number, scores, round=5):
    trials = [TrialState(f"t{k}", k, arrived=round, score=score) for k, score in enumerate(scores)]
    made = Group(str(number), number, {}, trials)
    made.settle(round)
    return made


@pytest.mark.parametrize(("larger_better", "best"), [(False, 0.2), (True, 0.4)])
def test_a_score_that_is_not_finite_never_wins(larger_better, best):
    for scores in itertools.permutations([NAN, 0.4, INF, -INF, 0.2]):
        groups = [group(number, [score]) for number, score in enumerate(scores)]
        assert rank(groups, larger_better)[0].score == best


def test_groups_are_ranked_by_failures_and_then_by_their_mean():
    a, b, c = group(0, [0.1, 0.9, 0.8]), group(1, [0.4] * 3), group(2, [0.1, NAN, NAN])
    assert rank([a, b, c], larger_better=False) == [b, a, c]
    assert (a.score, a.std) == pytest.approx((0.6, 0.436), abs=1e-3)
    assert (c.score, c.failed) == (0.1, 2)


def test_a_group_trained_further_comes_first_and_ties_go_to_the_older():
    early, late, twin = group(0, [0.1], round=3), group(1, [0.9], round=9), group(2, [0.9], round=9)
    assert rank([twin, early, late], larger_better=False) == [late, twin, early]


@given(
    st.lists(st.lists(st.floats(-1e300, 1e300) | st.just(NAN), min_size=2, max_size=2)),
    st.randoms(),
)
def test_the_ranking_does_not_depend_on_the_order_given(scores, random):
    groups = [group(number, pair) for number, pair in enumerate(scores)]
    assert rank(random.sample(groups, len(groups)), False) == rank(groups, False)
