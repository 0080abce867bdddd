"""Client-level DP-FedAvg in one course: its mechanism, its epsilon and what it refuses."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import fedhpo
from fedhpo.accounting import composed
from tests.algorithms.tasks import (
    Course,
    assert_alike,
    blobs,
    every_engine,
    network,
    on_blobs,
    on_q,
    quadratics,
    spy,
)

ON = {"privacy.use": True, "privacy.noise_multiplier": 1.0}
CLIPPED = ON | {"privacy.noise_multiplier": 0}
EPSILON, RATE = "cost.epsilon", "federate.sample_client_rate"


def wide(settings, clients=10, rounds=1):
    """The 20,000 weights of a model that starts at zero and learns nothing."""
    model = nn.Linear(20_000, 1, bias=False)
    nn.init.zeros_(model.weight)
    part = np.zeros((1, 20_000), np.float32), np.full((1, 1), 0.5, np.float32)
    data = {f"c{i}": {"train": part, "val": part} for i in range(clients)}
    return Course(ON | {"federate.total_round_num": rounds} | settings, data, model).flat


@every_engine
def test_without_noise_and_clipping_it_is_unweighted_fedavg(engine):
    private = on_blobs(engine, **CLIPPED, privacy__clip=1e6)
    assert_alike(private, on_blobs(engine, federate__ignore_weight=True))
    assert private.scores[EPSILON] == math.inf


@pytest.mark.parametrize("clip", [1e18, 1e300])
def test_any_huge_clip_stands_for_none(clip):
    assert_alike(on_blobs(**CLIPPED, privacy__clip=clip), on_blobs(federate__ignore_weight=True))


def test_a_multiplier_of_zero_beside_epsilon_is_reported(caplog):
    on_blobs(privacy__use=True, privacy__epsilon=4)
    assert "has no effect" not in caplog.text
    assert on_blobs(**CLIPPED, privacy__epsilon=4).scores[EPSILON] <= 4
    assert "privacy.noise_multiplier 0 has no effect" in caplog.text


def test_an_update_is_clipped_by_one_norm_over_all_tensors():
    data, start = {"c": blobs()["c3"]}, on_blobs(rounds=1, train__optimizer__lr=0).flat
    free = on_blobs(rounds=1, data=data).flat - start
    clipped = on_blobs(rounds=1, data=data, **CLIPPED, privacy__clip=0.01).flat - start
    assert free.norm() > 0.05
    torch.testing.assert_close(clipped, free * 0.01 / free.norm(), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("settings", "rounds", "deviation"),
    [
        ({"privacy.noise_multiplier": 1.5, "privacy.clip": 2}, 1, 1.5 * 2 / 10),
        ({RATE: 0.25}, 4, 2 / 2.5),
        ({"federate.sample_client_num": 4}, 1, 1 / 4),
        ({RATE: 1e-6}, 9, 3 / 1e-5),  # no round has a client
        ({"stragglers.share": 1, "stragglers.work": "drop"}, 1, 1 / 10),
        ({"fedopt.use": True, "fedopt.optimizer.lr": 0.5, RATE: 1e-6}, 1, 0.5 / 1e-5),
        # The count's deviation is 10/20, and the first clip 0.1.
        (
            {"privacy.adaptive_quantile": 0.5, "privacy.noise_multiplier": 0.6},
            *(1, (0.6**-2 - 1) ** -0.5 * 0.1 / 10),
        ),
        # That would be too little here, so it is the multiplier.
        ({"privacy.adaptive_quantile": 0.5}, 1, (1 - 2**-2) ** -0.5 * 0.1 / 10),
    ],
)
def test_the_noise_in_the_weights_has_the_stated_deviation(settings, rounds, deviation):
    weights = wide(settings, rounds=rounds) / deviation
    assert weights.std() == pytest.approx(1, abs=0.02)
    assert stats.kstest(weights, "norm").pvalue > 1e-3


def test_courses_that_differ_have_independent_noise_and_others_the_same():
    first = wide({})
    for other in ({"train.optimizer.lr": 0.2}, {"hpo.trial_index": 1}, {"privacy.stream": 1}):
        assert abs(np.corrcoef(first, wide(other))[0, 1]) < 0.03
    assert torch.equal(first, wide({"eval.freq": 7, "hpo.table.idx": 3, "privacy.delta": 1e-6}))


def test_clients_join_by_poisson_sampling_and_the_denominator_is_fixed():
    def joined(**settings):
        seen = np.zeros((400, 12), bool)

        def upload(self, round, deltas):
            seen[round.number - 1, [int(name[1:]) for name in round.clients]] = True
            return torch.ones_like(deltas)

        data = quadratics([1.0] * 12, [0.5] * 12)
        settings |= CLIPPED | {RATE: 0.2, "federate.add_ons": spy(upload=upload)}
        return on_q("auto", 400, steps=1, data=data, **settings), seen

    course, seen = joined()
    counts = np.bincount(seen.sum(1).clip(max=6))
    chances = np.diff([0, *stats.binom.cdf(range(6), 12, 0.2), 1])
    assert stats.chisquare(counts, 400 * chances).pvalue > 0.01
    assert abs(seen.mean(0) - 0.2).max() < 0.07
    assert course.w == pytest.approx(seen.sum() / 2.4, rel=1e-5)
    assert course.scores["cost.bytes_up"] == 4 * seen.sum()
    assert abs(np.corrcoef(seen.ravel(), joined(lr=0.01)[1].ravel())[0, 1]) < 0.05


@pytest.mark.parametrize("quantile", [0.2, 0.7])
def test_without_noise_the_clip_tends_to_the_quantile_of_the_norms(quantile):
    norms, updates = torch.arange(1.0, 21.0), []

    def apply(self, round, update):
        updates.append(update.item())
        return 0 * update

    add_ons = spy(upload=lambda self, round, deltas: norms[:, None], apply=apply)
    settings = CLIPPED | {"privacy.adaptive_quantile": quantile, "federate.add_ons": add_ons}
    on_q("auto", 200, steps=1, data=quadratics([1.0] * 20, [0.5] * 20), **settings)
    assert updates[:2] == pytest.approx([0.1, 0.1 * math.exp(0.2 * quantile)])
    low, high = (norms.clamp(max=20 * quantile + k).mean() for k in (-0.05, 1.05))
    assert low <= updates[-1] <= high


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stragglers.share": 0.5},
        {"compression.method": "topk", "federate.method": "FedProx", "fedprox.mu": 0.1},
        {"faults.kind": "scale", "faults.clients": ["c0"]},
    ],
)
@pytest.mark.parametrize("factor", [1e3, 1e30])
def test_one_client_moves_the_update_by_at_most_its_clip(settings, factor):
    data = blobs()
    x, y = data["c2"]["train"]
    wild = data | {"c2": data["c2"] | {"train": (x * np.float32(factor), y)}}
    settings = ON | {"privacy.clip": 0.05} | settings
    for engine in ("fused", "native"):
        one, other = (on_blobs(engine, 1, data=each, **settings).flat for each in (data, wild))
        assert 0 < (one - other).norm() <= 2 * 0.05 / 6 * 1.0001


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_an_update_that_is_not_finite_counts_as_zero(value):
    def course(value):
        def upload(self, round, deltas):
            deltas[1] = value
            return deltas

        return on_blobs(**ON, federate__add_ons=spy(upload=upload))

    assert torch.equal(course(value).flat, course(0.0).flat)


def test_under_privacy_each_client_is_slow_by_itself():
    counts = []
    add_ons = spy(local=lambda self, round: counts.append(len(round.clients)))
    slow = {"stragglers.share": 0.5, "stragglers.work": "drop", "federate.add_ons": add_ons}
    on_blobs(rounds=30, **ON, **slow)
    assert len(set(counts)) > 3


@pytest.mark.parametrize(
    "settings",
    [
        {"privacy.adaptive_quantile": 0.5, "fedopt.use": True, "fedopt.optimizer.lr": 1.0},
        {"personalization.local_param": ["2."], "federate.method": "FedProx", "fedprox.mu": 0.1},
        {"federate.method": "Ditto", "clients": {"c1": {"train.optimizer.lr": 0.01}}},
    ],
)
def test_the_engines_agree_also_through_empty_rounds(settings):
    settings = ON | {RATE: 0.25, "privacy.clip": 0.1} | settings
    reference, *others = (
        on_blobs(engine, 12, **settings) for engine in ("loop", "fused", "native")
    )
    for course in others:
        assert_alike(course, reference)


@pytest.mark.parametrize(("accountant", "spent"), [("rdp", 3.9235), ("pld", 3.5359)])
def test_a_course_reports_its_epsilon(accountant, spent):
    settings = ON | {"privacy.noise_multiplier": 1.5, "privacy.accountant": accountant, RATE: 0.1}
    assert on_q("auto", 100, **settings).scores[EPSILON] == pytest.approx(spent, abs=1e-3)


def test_the_noise_follows_from_epsilon_also_where_a_schedule_changes_the_rate():
    target = {"privacy.use": True, "privacy.epsilon": 3.9235, RATE: 0.1}
    noise = on_q("auto", 100, **target).scores["privacy.noise_multiplier"]
    assert noise == pytest.approx(1.5, abs=1e-3)
    schedule = [{"round": 61, "params": {RATE: 1.0}}]
    scores = on_q("auto", 100, **target, train__schedule=schedule).scores
    spent = composed([(0.1, noise, 60), (1, scores["privacy.noise_multiplier"], 40)], 1e-5)
    assert 3.9225 < spent == scores[EPSILON] <= 3.9235


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *(({"federate.method": name}, name) for name in ("SCAFFOLD", "FedNova", "FedDyn")),
        *(({"federate.method": name}, name) for name in ("qFedAvg", "global", "local")),
        ({"aggregator.robust_rule": "median"}, "median"),
        ({"federate.use_ss": True}, "use_ss"),
        ({"federate.use_diff": True}, "federate.use_diff"),
        ({"federate.add_ons": ["fedex_server_step"]}, "fedex_server_step"),
        ({"federate.add_ons": ["fedex_clip"], "hpo.fedex.clip": 3}, "fedex_clip"),
        ({"hpo.fedex": {"use": True, "ss": {"train.optimizer.lr": [0.1, 1.0]}}}, "fedex"),
        ({"criterion.class_weight": "balanced"}, "balanced"),
        ({"hpo.trainable": "math:sqrt"}, "hpo.trainable"),
        ({"train.schedule": [{"round": 2, "params": {"privacy.use": False}}]}, "privacy.use"),
        ({"train.schedule": [{"round": 2, "params": {"privacy.epsilon": 9}}]}, "privacy.epsilon"),
        ({"train.schedule": [{"round": 2, "params": {"aggregator.robust_rule": "krum"}}]}, "krum"),
        ({"clients": {"c1": {"privacy.clip": 9}}}, "privacy.clip"),
        ({"privacy.use": False, "federate.method": "privacy"}, "needs privacy.use"),
        ({"privacy.noise_multiplier": -1}, "needs privacy.epsilon"),
        ({"privacy.epsilon": 2}, "both set the noise"),
        ({"privacy.noise_multiplier": -1, "privacy.epsilon": 1e-9}, "no noise keeps"),
        ({"privacy": {"noise_multiplier": -1, "epsilon": 2, "rounds": 2}}, "privacy.rounds"),
        ({"privacy.adaptive_quantile": 0.5, "privacy.count_noise": 0.5}, "privacy.count_noise"),
        ({"privacy.delta": 1}, "privacy.delta"),
        ({"privacy.clip": 0}, "privacy.clip"),
    ],
)
def test_what_would_void_the_guarantee_is_refused_by_name(settings, named):
    base = {key: value for key, value in ON.items() if "privacy" not in settings or "use" in key}
    with pytest.raises(fedhpo.ConfigError, match=named):
        on_blobs(**base | settings)


def test_buffers_that_learn_are_refused_unless_they_stay_on_the_clients():
    with pytest.raises(fedhpo.ConfigError, match=r"'1\.running_mean'.*local_param: \[running_"):
        on_blobs(model=network(batch_norm=True), **ON)
    kept = on_blobs(model=network(batch_norm=True), **ON, personalization__local_param=["1."])
    assert not kept.weights["1.running_mean"].any() and kept.clients["1.running_mean"].any()
    model = network()
    model.register_buffer("table", torch.linspace(0.1, 0.9, 50))
    assert torch.equal(on_blobs(model=model, **ON).weights["table"], model.table)


@pytest.mark.parametrize(
    ("normed", "names"),
    [
        (nn.utils.spectral_norm, "0.weight_orig 0.weight_u 0.weight_v"),
        (
            nn.utils.parametrizations.spectral_norm,
            "0.parametrizations.weight.original 0.parametrizations.weight.0._u "
            "0.parametrizations.weight.0._v",
        ),
    ],
)
def test_the_server_keeps_spectral_norm_true_to_the_noised_weights(normed, names):
    model = network()
    normed(model[0])
    saved = on_blobs(model=model, **ON, privacy__clip=5).weights
    weight, u, v = (saved[name] for name in names.split())
    largest = torch.linalg.matrix_norm(weight, 2).item()
    assert largest > 2 and (u @ weight @ v).item() == pytest.approx(largest, rel=1e-3)


def test_the_advice_on_buffers_keeps_no_parameter_on_the_clients():
    layers = network(batch_norm=True)
    model = nn.Sequential(*layers[:-1], *[nn.Identity()] * (11 - len(layers)), layers[-1])
    with pytest.raises(fedhpo.ConfigError) as refusal:
        on_blobs(model=model, **ON)
    advice = str(refusal.value).partition("[")[2].partition("]")[0].split(", ")
    scores = on_blobs(rounds=1, model=model, **ON, personalization__local_param=advice).scores
    assert scores["cost.bytes_up"] == 6 * 4 * sum(p.numel() for p in model.parameters())


def test_a_plugin_runs_with_a_warning_unless_it_reaches_the_server(caplog):
    def momentum(self, round, update):
        return round.server["m"].mul_(0.5).add_(update).clone()

    def local(self, round):
        return fedhpo.Local(shift=-round.server["m"])

    assert on_blobs(**ON, federate__add_ons=spy(local=local, apply=momentum)).scores[EPSILON] > 0
    assert "only if the algorithm 'spy'" in caplog.text

    def upload(self, round, deltas):
        round.server["sum"].add_(deltas.sum(0))
        return deltas

    for hooks, words in (
        ({"upload": upload}, r"writes round.server\['sum'\]"),
        ({"apply": lambda self, round, update: update * round.losses().mean()}, "round.losses"),
        ({"apply": lambda self, round, update: round.states["s"].sum(0)}, "round.states"),
        ({"privacy_leak": "sends a secret", "local": local}, "spy, which sends a secret"),
    ):
        with pytest.raises(fedhpo.ConfigError, match=words):
            on_blobs(**ON, federate__add_ons=spy(**hooks))


def test_a_large_delta_gets_a_warning(caplog):
    on_blobs(**ON, privacy__delta=0.16)
    assert "privacy.delta" not in caplog.text
    on_blobs(**ON, privacy__delta=1 / 6)
    assert "privacy.delta" in caplog.text
