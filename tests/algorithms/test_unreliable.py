"""Robust rules, faulty clients, compression and stragglers."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.algorithms.krum import ranking, squared_distances
from fedhpo.algorithms.median import median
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

UPDATES = (0, 1, 3, 7, 12, 20, 1000)
RULES = [
    ("median", {}, 7),
    ("trimmedmean", {"trimmedmean_excluded_ratio": 0.2}, 8.6),
    ("krum", {}, 3),
    ("krum", {"krum_agg_num": 3}, 11 / 3),
    ("bulyan", {}, 4 / 3),
    ("normbounding", {"normbounding_norm_bound": 10}, 41 / 7),
]


def combined(engine, updates, rule, arguments=None, rows=None, **keys):
    """One step at the rate 1 takes each client to its centre, which so is its update."""
    data = quadratics([1] * len(updates), updates, rows)
    own = {"robust_rule": rule, "byzantine_node_num": 1, "BFT_args": arguments or {}}
    return on_q(engine, 1, 1, 1.0, data=data, aggregator=own, **keys).w


@every_engine
@pytest.mark.parametrize(("rule", "arguments", "update"), RULES)
def test_a_rule_gives_its_papers_update(engine, rule, arguments, update):
    assert combined(engine, UPDATES, rule, arguments) == pytest.approx(update, abs=1e-4)


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e38])
@pytest.mark.parametrize(("rule", "arguments", "update"), RULES)
def test_an_update_that_is_not_finite_is_infinitely_far(rule, arguments, update, bad):
    spoil = spy(upload=lambda self, round, deltas: deltas.where(deltas < 100, bad))
    update = 31 / 7 if rule == "normbounding" and not math.isfinite(bad) else update
    found = combined("fused", UPDATES, rule, arguments, federate__add_ons=spoil)
    assert found == pytest.approx(update, abs=1e-4)


def test_the_median_is_unweighted_and_krum_averages_by_rows():
    assert combined("fused", (0, 1, 3, 7), "median", rows=(9, 1, 1, 1)) == pytest.approx(2)
    rows = (1, 1, 1, 6, 1, 1, 1)
    found = combined("fused", UPDATES, "krum", {"krum_agg_num": 3}, rows)
    assert found == pytest.approx((1 + 3 + 6 * 7) / 8)


@given(st.integers(5, 12), st.integers(1, 4), st.integers(0, 2**31))
def test_median_and_krum_agree_with_their_definitions(m, size, seed):
    values = np.random.default_rng(seed).normal(size=(m, size))
    assert median(torch.from_numpy(values)).numpy() == pytest.approx(np.median(values, 0))
    scores = [sum(sorted(((values - row) ** 2).sum(1))[1 : m - 2]) for row in values]
    best = ranking(squared_distances(torch.from_numpy(values)), 1)[0]
    assert scores[best] == pytest.approx(min(scores))


@every_engine
@pytest.mark.parametrize(
    ("kind", "strength", "factor"),
    [("negate", -1, -1), ("negate", 2, -2), ("scale", -1, 3), ("scale", 10, 10)],
)
def test_a_faulty_update(engine, kind, strength, factor):
    faults = {"kind": kind, "clients": ["client_3"], "strength": strength}
    course = on_q(engine, 1, 1, 1.0, data=quadratics((1, 1, 1), (1, 2, 6)), faults=faults)
    assert course.w == pytest.approx((3 + 6 * factor) / 3)
    assert course.scores["client_summarized_weighted_avg.val_total"] == 2


def test_noise_has_the_true_gradients_deviation_and_their_mean_plus_a_tenth():
    x = np.random.default_rng(0).normal(2.0, 3.0, (1, 4000)).astype(np.float32)
    part = dict.fromkeys(("train", "val"), (x, np.full((1, 1), -0.5, np.float32)))
    model, seen = torch.nn.Linear(4000, 1, bias=False), []
    torch.nn.init.zeros_(model.weight)
    keys = {"federate.total_round_num": 1, "train.optimizer.lr": 1.0}
    keys |= {"federate.add_ons": spy(upload=lambda s, r, deltas: seen.append(-deltas) or deltas)}
    keys |= {"attack": {"attack_method": "gaussian_noise", "attacker_id": [1]}}
    Course(keys, {"a": part, "b": part}, model, "fused")
    noise, honest = seen[0].numpy()
    assert honest == pytest.approx(x[0])
    assert (
        noise.std() == pytest.approx(3, rel=0.05) and abs(np.corrcoef(noise, honest)[0, 1]) < 0.06
    )
    assert noise.mean() == pytest.approx(x.mean() + 0.1, abs=0.15)
    # A single entry has no deviation, which leaves the tenth.
    faults = {"kind": "noise", "clients": ["c0"]}
    course = on_q("fused", 1, 1, 1.0, data=quadratics((1, 1), (1, 2)), faults=faults)
    assert course.w == pytest.approx((0.9 + 2) / 2)


def test_wrong_labels_change_only_the_faulty_clients_update():
    seen = []
    watch = spy(upload=lambda self, round, deltas: seen.append(deltas) or deltas)
    for strength in (0, 1):
        faults = {"kind": "labels", "clients": ["c2"], "strength": strength}
        on_blobs(rounds=1, faults=faults, federate__add_ons=watch)
    on_blobs(rounds=1, federate__add_ons=watch)
    differs = [((deltas - seen[2]).abs().amax(1) > 1e-5).tolist() for deltas in seen[:2]]
    assert differs == [[False] * 6, [False, False, True, False, False, False]]


def test_the_same_clients_are_faulty_in_every_trial_and_repeat():
    hpo = {"scheduler": "grid", "repeat": 2, "ss": {"train.optimizer.lr": [0.01, 0.1]}}
    keys = {"faults": {"kind": "negate", "share": 0.3}, "federate.total_round_num": 1, "hpo": hpo}
    trials = fedhpo.tune(keys, blobs(10)).trials
    files = [Path(trial.logdir, "clients.json") for trial in trials]
    tables = {tuple(json.loads(file.read_text())["client"]) for file in files}
    assert len(trials) == 4 and len(tables) == 1 and len(tables.pop()) == 7


def sent_and_made(rounds=1, **keys):
    """Each round's deltas as they were trained, and as the server gets them."""
    made, sent = [], []

    def combine(self, round, deltas):
        sent.append(round.named(deltas))
        return 0 * deltas[0]

    watch = spy(upload=lambda s, r, d: made.append(r.named(d.clone())) or d, combine=combine)
    on_blobs(rounds=rounds, federate__add_ons=watch, dataloader__batch_size=100, **keys)
    return made, sent


def test_stochastic_quantisation_is_unbiased_and_has_its_levels():
    made, sent = sent_and_made(300, compression={"method": "stochastic", "bits": 2})
    for name, true in made[0].items():
        width = (true.flatten(1).amax(1) - true.flatten(1).amin(1)) / 3
        error = (sum(each[name] for each in sent) / 300 - true).flatten(1).abs().amax(1)
        assert (error <= 0.12 * width + 1e-6).all()
        assert max(len(client.unique()) for client in sent[0][name]) <= 4


def test_a_constant_tensor_survives_quantisation():
    keys = {"compression": {"method": "stochastic", "bits": 1}}
    assert on_q("fused", 2, **keys).w == pytest.approx(on_q("fused", 2).w)


def test_topk_sends_the_largest_and_owes_the_rest():
    made, sent = sent_and_made(4, compression={"method": "topk", "share": 0.1})
    made, sent = (
        [torch.cat([t.flatten(1) for t in r.values()], 1) for r in x] for x in (made, sent)
    )
    owed = torch.zeros_like(made[0])
    for delta, message in zip(made, sent, strict=True):
        owed += delta
        bar = owed.abs().sort(1, descending=True).values[:, 3, None]  # 4 of 39
        torch.testing.assert_close(message, owed * (owed.abs() >= bar))
        owed -= message


@every_engine
def test_topk_of_everything_is_fedavg(engine):
    assert_alike(on_blobs(engine, compression={"method": "topk", "share": 1}), on_blobs(engine))


@every_engine
def test_uniform_quantisation_rounds_the_weights_of_fc_layers_both_ways(engine):
    layers = network()
    model = torch.nn.Sequential()
    for name, layer in zip(("fc1", "relu", "head"), layers, strict=True):
        model.add_module(name, layer)
    keys = {"model": model, "data": blobs(1), "quantization__method": "uniform"}
    start, weights = model.state_dict(), on_blobs(engine, 1, train__optimizer__lr=0, **keys).weights
    step = start["fc1.weight"].abs().max() / 127
    torch.testing.assert_close(weights["fc1.weight"], (start["fc1.weight"] / step).round() * step)
    assert torch.equal(weights["head.weight"], start["head.weight"])
    trained = on_blobs(engine, 1, **keys).weights["fc1.weight"]
    levels = trained / (trained.abs().max() / 127)
    torch.testing.assert_close(levels, levels.round(), atol=1e-3, rtol=0)


@every_engine
@pytest.mark.parametrize("work", ["partial", "drop"])
def test_no_stragglers_change_no_bit(engine, work):
    assert torch.equal(
        on_blobs(engine, stragglers={"share": 0, "work": work}).flat, on_blobs(engine).flat
    )


@every_engine
@pytest.mark.parametrize("method", ["FedAvg", "Ditto"])
def test_dropping_clients_equals_never_sampling_them(engine, method):
    seen = []
    watch = spy(local=lambda self, round: seen.append(list(round.clients)))
    keys = {"stragglers": {"share": 0.5, "work": "drop"}, "federate__add_ons": watch}
    dropped = on_blobs(engine, federate__method=method, **keys)
    assert [len(names) for names in seen] == [3] * 3 and len({*map(tuple, seen)}) > 1
    schedule = [{"round": r, "params": {"federate.only_clients": c}} for r, c in enumerate(seen, 1)]
    assert_alike(dropped, on_blobs(engine, federate__method=method, train__schedule=schedule))


@pytest.mark.parametrize(
    "keys", [{}, {"hpo__scheduler": "fedex", "hpo__fedex__ss": {"train.optimizer.lr": [0.1, 0.2]}}]
)
def test_a_round_without_reports_changes_nothing(keys):
    server = {"use": True, "optimizer": {"lr": 1.0, "weight_decay": 0.5}}
    course = on_q(
        "fused", 2, start=0.5, stragglers={"share": 1, "work": "drop"}, fedopt=server, **keys
    )
    assert course.w == 0.5


@pytest.mark.parametrize(("epochs", "allowed"), [(4, {3, 6, 9}), (1, {1, 2})])
def test_a_slow_client_runs_some_of_its_epochs(epochs, allowed):
    seen = []
    watch = spy(local=lambda self, round: seen.append(round.steps.tolist()))
    keys = {"train__batch_or_epoch": "epoch", "dataloader__batch_size": 1, "stragglers__share": 0.5}
    data = quadratics([1] * 4, [1] * 4, [3] * 4)
    course = on_q("fused", 20, epochs, 0.001, data=data, federate__add_ons=watch, **keys)
    assert all(steps.count(3 * epochs) == 2 for steps in seen)
    assert {step for steps in seen for step in steps} == allowed | {3 * epochs}
    left = math.prod(np.mean([0.999**step for step in steps]) for steps in seen)
    assert course.w == pytest.approx(1 - left, rel=1e-4)
