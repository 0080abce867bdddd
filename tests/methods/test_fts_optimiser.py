import math

import dp_accounting as dp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.methods_parts.planted_fts import rates
from fedhpo.methods.fts.client import Modelling, own_probability, standardised
from fedhpo.methods.fts.cube import Cube, box_of
from fedhpo.methods.fts.features import Features, Kernel, draw_omega, fit_kernel, posterior_mean
from fedhpo.methods.fts.optimiser import Optimiser
from fedhpo.methods.fts.server import Mechanism, Relay

KERNEL = Kernel(0.2, 1.0, 1e-3)


def test_a_peer_finds_the_planted_peak_and_misleading_peers_only_delay_it():
    found = rates(20)
    assert found["one borrowed step"] >= 0.95
    assert found["one own step"] <= 0.2
    assert found["one misled step"] <= 0.05
    assert found["40 steps among misleading peers"] >= 0.9


def test_draws_have_the_posteriors_mean_and_covariance():
    phi, y = np.array([[1.0, 0], [0, 1], [1, 1]]), np.array([1.0, 2, 3])
    assert posterior_mean(phi, y, 1.0) == pytest.approx([7 / 8, 11 / 8])
    rng = np.random.default_rng(0)
    draws = np.array([draw_omega(phi, y, 0.5, rng) for _ in range(5000)])
    inverse = np.array([[2.5, -1], [-1, 2.5]]) / 5.25
    assert draws.mean(axis=0) == pytest.approx(inverse @ [4, 5], abs=0.03)
    assert np.cov(draws.T) == pytest.approx(0.5 * inverse, abs=0.02)


def test_features_approximate_their_kernel():
    phi = Features(20_000, 1, Kernel(0.2, 3.0, 1.0), np.random.default_rng(0))
    a, b = phi(np.array([[0.1], [0.3]]))
    assert (a @ a, a @ b) == pytest.approx((3, 3 * math.exp(-0.5)), abs=0.05)


@pytest.mark.parametrize("length", [0.05, 0.3])
def test_the_fit_recovers_the_kernel_that_made_the_scores(length):
    rng = np.random.default_rng(0)
    x = rng.random((80, 1))
    covariance = np.exp(-((x - x.T) ** 2) / (2 * length**2)) + 0.01 * np.eye(80)
    kernel = fit_kernel(x, np.linalg.cholesky(covariance) @ rng.standard_normal(80))
    assert 0.5 < kernel.length / length < 2
    assert 0.005 < kernel.noise < 0.02


def test_the_default_schedule_borrows_less_than_once_in_fifty_steps():
    borrowed = sum(1 - own_probability(t, "square") for t in range(1, 51))
    assert borrowed == pytest.approx(0.875, abs=1e-3)
    assert (own_probability(4, "sqrt"), own_probability(4, "private")) == (0.5, 0.75)
    assert own_probability(40, "constant") == 0


@given(st.lists(st.floats(), min_size=1, max_size=8))
def test_a_score_that_is_not_finite_counts_as_the_worst(scores):
    values = standardised(scores)
    assert np.isfinite(values).all()
    assert (values[~np.isfinite(scores)] == values.min()).all()


def test_each_peer_is_lent_once_and_never_to_itself():
    relay = Relay(np.eye(5), range(4), [0])
    assert sorted(relay.lend(2)[0] for _ in range(3)) == [0, 1, 3]
    assert relay.lend(2) is None


@pytest.mark.parametrize(
    ("q", "z", "published"),
    [(0.35, 1, 15.17), (0.35, 2, 5.14), (0.35, 4, 2.16), (0.1, 1, 3.75), (0.25, 1, 9.82)],
)
def test_epsilon_is_the_librarys_and_below_the_published_moments_bound(q, z, published):
    broadcast = dp.PoissonSampledDpEvent(q, dp.GaussianDpEvent(z))
    expected = dp.rdp.RdpAccountant().compose(broadcast, 60).get_epsilon(29**-1.1)
    assert Mechanism(q, 22.0, z, 4).epsilon(60, 29**-1.1) == pytest.approx(expected, abs=1e-3)
    assert 0.6 * published < expected < published


@pytest.mark.parametrize(("regions", "step"), [(1, 1), (4, 1), (4, 25), (4, 50)])
def test_a_client_moves_a_broadcast_by_no_more_than_epsilon_counts(regions, step):
    noisy, exact = (Mechanism(1.0, 3.0, z, regions) for z in (2.0, 0.0))
    moves = [
        np.linalg.norm(exact.broadcast(1e6 * one[:, None], step) / noisy.deviations(6, step))
        for one in np.eye(6)
    ]
    assert 0.2 < max(moves) <= 1 / 2.0 + 1e-12


def test_a_broadcast_is_the_clipped_weighted_mean():
    omegas = np.array([[30.0, 40], [0, 1], [1, 0], [0, 0]])
    mechanism = Mechanism(1.0, 10.0, 0.0, 4)
    clipped = np.array([[3, 4], [0, 1], [1, 0], [0, 0]])
    assert mechanism.broadcast(omegas, 10) == pytest.approx(clipped, abs=1e-4)
    assert mechanism.broadcast(omegas, 40) == pytest.approx(np.tile([1, 1.25], (4, 1)))


def test_a_broadcast_has_its_noise_even_if_no_omega_was_kept():
    sent = Mechanism(1e-9, 3.0, 2.0, 1).broadcast(np.ones((4, 30_000)), 1)
    assert sent.std() == pytest.approx(2 * 3 / 4 / 1e-9, rel=0.03)


def test_the_server_keeps_its_share_of_the_omegas_and_never_the_same_ones():
    mechanism = Mechanism(0.25, 1.0, 0.0, 1)
    first, second = (mechanism.broadcast(np.eye(1000), 1)[0] > 0 for _ in range(2))
    assert first.mean() == pytest.approx(0.25, abs=0.09)  # over 6 deviations
    assert (first & second).mean() == pytest.approx(0.25**2, abs=0.05)


@given(st.integers(1, 12), st.integers(1, 6), st.integers(1, 50), st.floats(0, 1e9))
def test_no_client_moves_a_broadcast_by_more_than_the_accountant_assumes(count, boxes, step, size):
    omegas = np.random.default_rng(count).normal(size=(count, 5)) * size
    without = omegas * (np.arange(count) > 0)[:, None]
    exact = Mechanism(1.0, 3.0, 0.0, boxes)
    moved = exact.broadcast(omegas, step) - exact.broadcast(without, step)
    in_deviations = moved / Mechanism(1.0, 3.0, 2.0, boxes).deviations(count, step)
    assert np.linalg.norm(in_deviations) <= 1 / 2.0 + 1e-6


def test_a_new_target_first_follows_the_mean_of_its_peers():
    peaks = [
        0.0,
        0.5,
        0.9,
    ]  # the peers' standardised mean is highest near 0.6, where neither one's is
    functions = [lambda point, peak=peak: -((point[0] - peak) ** 2) for peak in peaks]
    optimiser = Optimiser(functions, 3, Cube(1), Modelling(KERNEL, 50, 1), KERNEL, 100, 0)
    for n in (1, 2):
        for point in np.linspace(0, 1, 21)[:, None]:
            optimiser.clients[n].observe(point, functions[n](point))
    optimiser.search_alone({0: 0})
    assert optimiser.search_together([1, 2], [0], 1, "square") == {0: ["peers"]}
    assert optimiser.clients[0].points[3, 0] == pytest.approx(0.6, abs=0.05)


@given(st.integers(1, 3), st.integers(1, 12))
def test_clients_begin_in_their_own_box(axes, boxes):
    model = Modelling(KERNEL, 4, 1)
    optimiser = Optimiser(13 * [sum], 13, Cube(axes), model, KERNEL, 4, 0)
    optimiser.search_alone(dict.fromkeys(range(13), 0), boxes)
    for n, client in enumerate(optimiser.clients):
        assert box_of(client.points, boxes).tolist() == 3 * [n % boxes]


def test_a_broadcast_leads_clients_to_the_peak_in_another_box():
    functions = 8 * [lambda point: -abs(point[0] - 0.8)]
    optimiser = Optimiser(functions, 8, Cube(1), Modelling(KERNEL, 50, 1), KERNEL, 50, 0)
    optimiser.search_alone(dict.fromkeys(range(8), 5), boxes=2)
    sources = optimiser.search_privately(Mechanism(1.0, 22.0, 0.0, 2).broadcast, [0], 1)
    assert sources == {0: ["broadcast"]}
    assert optimiser.clients[0].points[-1, 0] == pytest.approx(0.8, abs=0.1)
