import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedhpo.engines import make_engine
from fedhpo.engines.fused import chunks
from fedhpo.engines.fused import engine as fused
from fedhpo.engines.interface import Optimizer
from fedhpo.models import criteria
from fedhpo.models.dense import MLP, LinearModel
from tests.engines.rounds import (
    CHOICES,
    CLASSES,
    FEATURES,
    MODELS,
    OPTIMIZERS,
    WITH_MOMENTUM,
    assert_engines_agree,
    cohort,
    federation,
    mixed_round,
    round_of,
)

SOME_SETTINGS = st.sets(st.sampled_from(sorted(CHOICES)))


def huber(output, target):
    numbers = criteria.as_numbers(target, output.shape[1])
    return nn.functional.huber_loss(output, numbers, reduction="none").sum(1)


CRITERIA = [
    (criteria.cross_entropy, False),
    (criteria.squared_error, False),
    (criteria.squared_error, True),
    (criteria.absolute_error, True),
    (criteria.binary_cross_entropy, False),
    (huber, True),
]


@settings(max_examples=80)
@given(
    model=st.sampled_from(sorted(MODELS)),
    task=st.sampled_from(CRITERIA),
    sizes=st.lists(st.tuples(st.integers(1, 22), st.integers(0, 5)), min_size=1, max_size=3),
    trials=st.sampled_from([1, 2, 5]),
    by_trial=SOME_SETTINGS,
    by_pair=SOME_SETTINGS,
    related=st.booleans(),
    report=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_fused_equals_loop(model, task, sizes, trials, by_trial, by_pair, related, report, seed):
    rng = np.random.default_rng(seed)
    data = federation(*zip(*sizes, strict=True), regression=task[1])
    clients = np.tile(np.arange(len(sizes)), (trials, 1))
    repeats = 0
    if not related:
        clients = np.where(rng.random(clients.shape) < 0.2, -1, rng.permuted(clients, axis=1))
        repeats = rng.integers(2, size=trials)
    work = mixed_round(rng, clients, by_trial, by_pair, repeats=repeats, report=report)
    assert_engines_agree(MODELS[model], data, work, task[0])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("small_chunks", [False, True])
def test_trials_that_share_batches_equal_the_loop(model, small_chunks, monkeypatch):
    if small_chunks:
        monkeypatch.setattr(fused, "CPU_BUDGET", fused.Budget(900, 900, 2))
        monkeypatch.setattr(chunks, "_WINDOW_FLOATS", 1)
    work = round_of(
        [[0, 1, 2]] * 5,
        lr=np.linspace(0.01, 0.1, 5)[:, None],
        weight_decay=np.linspace(0, 1, 5)[:, None],
        dropout=np.array([[0.0], [0.5], [np.nan], [1.0], [0.1]]),
        steps=1,
        epochs=True,
        report=True,
    )
    assert_engines_agree(MODELS[model], federation([3, 18, 9], val=[0, 40, 2]), work)


@pytest.mark.parametrize("index", range(len(OPTIMIZERS)))
def test_each_batched_optimiser_equals_torch(index):
    work = round_of(
        [[0, 1]] * 2,
        optimizers=OPTIMIZERS,
        optimizer=index,
        lr=[[0.01], [0.03]],
        momentum=np.array([0.0, 0.8]) * (index < WITH_MOMENTUM),
        weight_decay=[[0.3], [0.0]],
        steps=[[5, 2], [3, 5]],
    )
    assert_engines_agree(MODELS["mlp"], federation([7, 12]), work)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adagrad", "RMSprop"])
def test_default_arguments_are_those_of_torch(name):
    work = round_of([[0, 1]], optimizers=(Optimizer(name),), lr=0.01, weight_decay=0.1, steps=6)
    assert_engines_agree(MODELS["lr"], federation([7, 12]), work)


@pytest.mark.parametrize("widths", [[60, CLASSES], [60, 7, CLASSES]])
@pytest.mark.parametrize("trials", [1, 5])
@pytest.mark.parametrize("floats", [2000, 1 << 20])
def test_a_wide_first_layer_trains_without_copies(widths, trials, floats, monkeypatch):
    monkeypatch.setattr(fused, "CPU_BUDGET", fused.Budget(floats, floats, 16))
    monkeypatch.delattr(fused, "CopiedLayer")
    rates = np.linspace(0.05, 0.1, trials)[:, None] * [1, 0.5, 2, 1]
    work = round_of(
        [[0, 1, 2, 3]] * trials, lr=rates, weight_decay=0.7, batch_size=6, steps=[4, 1, 5, 2]
    )
    assert_engines_agree(lambda: MLP(widths, 0.3), federation([3, 20, 9, 7], features=60), work)


@pytest.mark.parametrize("decay", [9.99, 10.0, 15.0])
def test_weight_decay_that_wipes_out_the_weights_equals_the_loop(decay):
    work = round_of([[0]], lr=0.1, weight_decay=decay, steps=20)
    assert_engines_agree(MODELS["mlp"], federation([9]), work)


def test_token_inputs_reach_embeddings_and_dense_models():
    def embedded():
        return nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(2 * FEATURES, CLASSES))

    for build in (embedded, MODELS["mlp"]):
        work = round_of([[0, 1]] * 2, report=True)
        assert_engines_agree(build, federation([5, 9], tokens=True), work)


def test_an_optimiser_without_a_batched_form_runs_beside_the_others(caplog):
    optimizers = (Optimizer(), Optimizer("Adadelta"))
    work = round_of([[0, 1]] * 2, optimizers=optimizers, optimizer=[[0, 1], [1, 1]], report=True)
    with caplog.at_level(logging.INFO, "fedhpo"):
        assert_engines_agree(MODELS["mlp"], federation([5, 9]), work)
    assert caplog.text.count("Adadelta has no batched form") == 1


@pytest.mark.parametrize("features", [FEATURES, 60])
@pytest.mark.parametrize("extras", [{}, {"momentum": 0.5, "grad_clip": 1.0, "report": True}])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_a_diverged_trial_changes_no_bit_of_the_others(features, extras, activation):
    model, weights = cohort(
        lambda: nn.Sequential(nn.Linear(features, 5), activation(), nn.Linear(5, CLASSES)), 5
    )
    data = federation([5, 9], features=features)
    engine = make_engine("fused", model, criteria.cross_entropy, data)
    work = round_of([[0, 1]] * 5, **extras)
    healthy = engine.train(weights, work).average
    weights["0.weight"][2] = torch.nan
    for name, value in engine.train(weights, work).average.items():
        assert value[2].isnan().any()
        assert torch.equal(value[[0, 1, 3, 4]], healthy[name][[0, 1, 3, 4]])


def test_a_chunk_does_not_grow_with_trials_or_clients(monkeypatch):
    monkeypatch.setattr(fused, "CPU_BUDGET", fused.Budget(5000, 5000, 16))
    copied, copy = [], fused.gather
    monkeypatch.setattr(fused, "gather", lambda v, rows: copied.append(len(rows)) or copy(v, rows))
    model, weights = cohort(lambda: LinearModel(FEATURES, CLASSES), 200)
    engine = make_engine("fused", model, criteria.cross_entropy, federation([2] * 100_000))
    engine.train(weights, round_of([np.arange(10) * 9999] * 200))
    assert sum(copied) == 2000
    assert max(copied) * (FEATURES + 1) * CLASSES <= 5000


def test_the_written_out_path_needs_none_of_the_slow_imports():
    script = """
import sys
from tests.engines.rounds import *
from fedhpo.models.criteria import absolute_error
model, weights = cohort(MODELS["mlp"], 3)
work = mixed_round(np.random.default_rng(0), [[0, 1]] * 3, report=True)
make_engine("auto", model, absolute_error, federation([5, 9])).train(weights, work)
print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
