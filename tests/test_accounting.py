"""Epsilons against values from dp-accounting 0.6.0's own accountants, which Opacus confirms."""

import logging
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedhpo.accounting import composed, epsilon, noise_for, selection_epsilon

DELTA = 1e-5


@pytest.mark.parametrize(
    ("rate", "noise", "rounds", "rdp", "pld"),
    [(0.01, 1, 1000, 2.1014, 1.8282), (0.1, 1.5, 100, 3.9235, 3.5359), (1, 5, 20, 4.1616, 3.8486)],
)
def test_epsilons_are_the_reference_values(rate, noise, rounds, rdp, pld):
    assert epsilon(rate, noise, rounds, DELTA) == pytest.approx(rdp, abs=2e-4)
    assert epsilon(rate, noise, rounds, DELTA, "pld") == pytest.approx(pld, abs=2e-4)


@pytest.mark.parametrize(
    ("trials", "every", "best"), [(10, 6.7128, 3.5226), (100, 27.2379, 4.3012)]
)
def test_the_cost_of_tuning_is_the_reference_value(trials, every, best):
    course = (0.01, 1.0, 1000)
    assert composed([course] * trials, DELTA) == pytest.approx(every, abs=2e-4)
    assert selection_epsilon((course,), trials, DELTA) == pytest.approx(best, abs=2e-4)


@settings(max_examples=6)
@given(st.floats(0.001, 1), st.floats(0.3, 30), st.integers(1, 3000))
def test_fewer_orders_give_the_librarys_epsilon(rate, noise, rounds):
    import dp_accounting as dp

    event = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
    whole = dp.rdp.RdpAccountant().compose(event, rounds).get_epsilon(DELTA)
    assert epsilon(rate, noise, rounds, DELTA) == pytest.approx(whole, rel=1e-9)


@settings(max_examples=5)
@given(st.floats(0.05, 20), st.floats(0.01, 1), st.integers(1, 500))
def test_derived_noise_is_the_least_that_keeps_to_the_target(target, rate, rounds):
    noise = noise_for(target, rate, rounds, DELTA)
    assert epsilon(rate, noise, rounds, DELTA) <= target
    assert epsilon(rate, noise * 0.9999, rounds, DELTA) > target


def test_the_ends():
    assert noise_for(3.8486, 1, 20, DELTA, "pld") == pytest.approx(5, abs=1e-3)
    assert epsilon(0.1, 0, 5, DELTA) == epsilon(0.1, 1e-200, 5, DELTA, "pld") == math.inf
    assert epsilon(0.1, 1, 0, DELTA) == 0
    assert 0 <= epsilon(1e-9, 1e300, 5, DELTA, "pld") < 0.01
    assert noise_for(1e-6, 1, 1000, DELTA) == math.inf


def test_the_library_logs_nothing_and_adds_no_handler(monkeypatch, capfd):
    monkeypatch.setattr(logging.root, "handlers", [])
    assert epsilon(0.31, 0.71, 30, DELTA) > 20  # its lowest orders do not converge
    assert logging.root.handlers == []
    assert capfd.readouterr().err == ""
