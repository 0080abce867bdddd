import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fedhpo.methods.fedex.arms import draw, read_factors
from fedhpo.methods.fedex.exponentiated import ExponentiatedGradient

SCHEDULES = ["auto", "constant", "aggressive", "adaptive", "scale"]


def play(learner, arms, scores, rows):
    learner.update(np.array(arms)[:, None], np.array(scores, float), np.array(rows))
    return math.log(learner.theta[0][0] / learner.theta[0][1])


def test_all_traces_of_the_authors_are_matched(fixtures):
    traces = [json.loads(line) for line in (fixtures / "oracles/fedex.jsonl").open()]
    assert len(traces) == 15
    for trace in traces:
        learner = ExponentiatedGradient(*(trace[k] for k in ("sizes", "eta0", "sched", "gamma")))
        for step in trace["rounds"]:
            scores = np.array(step["after"]) - trace["diff"] * np.array(step["before"])
            learner.update(np.array(step["arms"]), scores, np.array(step["val_size"]))
            assert np.hstack(learner.theta) == approx(np.hstack(step["theta"]), abs=1e-9, rel=0)
            assert learner.entropy == approx(step["entropy"], abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("sched", "step"),
    list(zip(SCHEDULES, [0.5, 0.5, 0.5 / 3, 0.5 / 3, 0.5 * math.log(4) ** 0.5], strict=True)),
)
def test_a_round_by_hand(sched, step):
    # g = (1/4 * 1, 3/4 * 2) / (1/2) = (0.5, 3)
    assert play(ExponentiatedGradient([2], 0.5, sched), [0, 1], [1, 2], [1, 3]) == approx(
        2.5 * step
    )


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_loss_that_is_not_finite_counts_as_the_worst_and_a_client_without_rows_not_at_all(bad):
    learner = ExponentiatedGradient([2], 1.0, "constant")
    # g = (1/4 * 1 + 1/4 * 2, 1/2 * 2) / (1/2)
    assert play(learner, [0, 0, 1, 0], [1, 2, bad, 9], [1, 1, 2, 0]) == approx(0.5)
    assert play(learner, [0, 1], [bad, 1], [1, 0]) == approx(0.5)


def test_below_the_cutoff_the_likeliest_arm_is_played_and_nothing_is_learnt():
    learner = ExponentiatedGradient([2], 1.0, "constant", cutoff=0.6)
    assert play(learner, [0, 1], [3, 1], [1, 1]) == approx(-2)
    assert play(learner, [0, 1], [0, 9], [1, 1]) == approx(-2)
    assert learner.draw(200, np.random.default_rng(0)).tolist() == [[1]] * 200


@given(st.sampled_from(SCHEDULES), st.lists(st.floats(width=32), min_size=12, max_size=12))
def test_any_losses_leave_probabilities(sched, losses):
    learner, rng = ExponentiatedGradient([3, 1], sched=sched, gamma=0.5), np.random.default_rng(0)
    for scores in np.reshape(losses, (4, 3)):
        learner.update(learner.draw(3, rng), scores, np.array([1, 2, 3]))
    assert [theta.sum() for theta in learner.theta] == approx([1, 1])


def test_draws_follow_the_probabilities():
    drawn = draw(np.array([0.2, 0, 0.8]), 20_000, np.random.default_rng(0))
    assert np.bincount(drawn) / 20_000 == approx([0.2, 0, 0.8], abs=0.01)


@pytest.mark.parametrize(
    ("values", "flatten", "sizes"), [(8, True, [64]), (8, False, [8, 8]), (9, True, [8, 9])]
)
def test_lists_are_flattened_up_to_64_combinations(values, flatten, sizes):
    factors = read_factors({"a": list(range(8)), "b": list(range(values))}, flatten)
    assert list(map(len, factors)) == sizes
