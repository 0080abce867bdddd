"""Arms and slots near a candidate."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.search.perturb import Spread, nearby, within

LR, STEPS = "train.optimizer.lr", "train.local_update_steps"
RATES = {"type": "float", "lower": 1e-4, "upper": 1.0, "log": True}


def around(space, params, spread, count=300):
    space, rng = fedhpo.Space(space), np.random.default_rng(0)
    return [nearby(space, params, space.keys, rng, spread) for _ in range(count)]


@pytest.mark.parametrize(("steps", "found"), [(1, {2}), (3, {2, 4}), (5, {4})])
def test_a_whole_number_moves_by_at_least_one(steps, found):
    space = {STEPS: {"type": "int", "lower": 1, "upper": 5}}
    assert {arm[STEPS] for arm in around(space, {STEPS: steps}, Spread(0.1))} == found
    for still in (Spread(0.0), Spread(0.09, always_move=False)):
        assert {arm[STEPS] for arm in around(space, {STEPS: steps}, still)} == {steps}


def test_a_number_in_steps_moves_by_at_least_one_of_them():
    space = {"p": {"type": "float", "lower": 0.0, "upper": 0.5, "step": 0.1}}
    assert {arm["p"] for arm in around(space, {"p": 0.2}, Spread(0.01))} == {0.1, 0.3}


def test_arms_do_not_pile_up_at_a_bound():
    arms = around({"p": {"type": "float", "lower": 0.0, "upper": 1.0}}, {"p": 0.0}, Spread(0.2))
    assert np.quantile([arm["p"] for arm in arms], [0.25, 1]) == pytest.approx([0.05, 0.2], 0.2)


@pytest.mark.parametrize("line", [RATES, {"type": "float", "lower": 0.0, "upper": 1.0}])
def test_the_rate_spreads_over_decades_within_its_range_and_other_keys_do_not(line):
    arms = around({LR: line, "other": RATES}, {LR: 0.1, "other": 0.1}, Spread(0.1, 1.5))
    rates, others = np.log10([[arm[LR], arm["other"]] for arm in arms]).T
    assert np.quantile(rates, [0, 0.5, 1]) == pytest.approx([-2.5, -1.25, 0], abs=0.15)
    assert np.quantile(others, [0, 1]) == pytest.approx([-1.4, -0.6], abs=0.02)


def test_listed_rates_spread_over_decades_too():
    arms = around({LR: [0.0, 1e-3, 0.01, 0.1, 1.0, 10.0]}, {LR: 0.1}, Spread(0.1, 1.5))
    assert {arm[LR] for arm in arms} == {0.01, 0.1, 1.0}


@given(st.integers(0, 2**32), st.floats(0, 1), st.floats(0, 10), st.booleans())
def test_arms_and_slots_keep_to_steps_branches_and_what_is_forbidden(seed, eps, decades, always):
    low, high = RATES | {"upper": 0.01, "when": {"size": 8}}, RATES | {"lower": 0.1}
    space = fedhpo.Space(
        {
            "size": [8, 32],
            LR: {"type": "branches", "branches": [low, high]},
            STEPS: {"type": "int", "lower": 2, "upper": 10, "step": 4},
            "forbidden": [{"size": 32, STEPS: 10}],
        }
    )
    rng, spread = np.random.default_rng(seed), Spread(eps, decades, always)
    slot = centre = space.sample(rng)
    for _ in range(4):
        arm = nearby(space, slot, space.keys, rng, spread)
        slot = within(space, arm, centre, spread)
        for own in (arm, slot):
            assert (1e-4 <= own[LR] <= 0.01) if own["size"] == 8 else (0.1 <= own[LR] <= 1)
            assert own[STEPS] in ((2, 6, 10) if own["size"] == 8 else (2, 6))


def test_a_slot_is_drawn_back_to_its_member_but_may_stay_a_step_away():
    space = fedhpo.Space({LR: RATES, STEPS: {"type": "int", "lower": 1, "upper": 5}})
    slot = within(space, {LR: 1.0, STEPS: 5}, {LR: 1e-3, STEPS: 3}, Spread(0.05, 1.5))
    assert (math.log10(slot[LR]), slot[STEPS]) == (pytest.approx(-1.5), 4)
