"""The compiled kernel, held to the loop on each instruction set that this machine has.

FEDHPO_TEST_KERNELS names a folder of other builds to test, as test_native_builds.py makes.
"""

import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from fedhpo.engines import make_engine
from fedhpo.engines.interface import Optimizer
from fedhpo.engines.native import library as libraries
from fedhpo.engines.native.engine import NativeEngine, compiled
from fedhpo.engines.native.library import Library
from fedhpo.models import criteria
from fedhpo.models.dense import MLP, LinearModel
from tests.engines.rounds import CLASSES, FEATURES, cohort, federation, mixed_round, round_of

LIBRARIES = libraries.libraries()
if folder := os.environ.get("FEDHPO_TEST_KERNELS"):
    LIBRARIES = [Library(path.stem, path) for path in Path(folder).glob("*.so")]
pytestmark = pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)

CLOSE = {"rtol": 2e-4, "atol": 3e-5, "equal_nan": True}
CRITERIA = [
    (criteria.cross_entropy, False),
    *(
        (loss, numbers)
        for loss in (criteria.squared_error, criteria.absolute_error)
        for numbers in (0, 1)
    ),
    (criteria.binary_cross_entropy, False),
]
ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.ELU, nn.LeakyReLU, nn.Identity]


class Branching(nn.Module):
    """Values that are read twice, steps in place, and dropout on the inputs."""

    def __init__(self, features, width):
        super().__init__()
        self.first, self.second = nn.Linear(features, width), nn.Linear(width, width, bias=False)
        self.head, self.skip = nn.Linear(width, CLASSES), nn.Linear(features, CLASSES)
        self.dropout = nn.Dropout(0.3, inplace=True)

    def forward(self, x):
        h = self.first(functional.dropout(x / 2, 0.2, self.training)).relu_()
        h = (
            h
            + self.dropout(self.second(h).relu() * -0.5)
            + functional.dropout(h, 0.0, self.training)
        )
        out = self.head(torch.tanh(h + h).unsqueeze(1)).view(len(x), -1)
        out += self.skip(x)
        return out


@st.composite
def networks(draw):
    features, widths = draw(st.integers(1, 70)), draw(st.lists(st.integers(1, 70), max_size=2))
    if widths and draw(st.integers(0, 3)) == 0:
        return features, lambda: Branching(features, widths[0])
    kinds = [
        draw(st.tuples(st.sampled_from(ACTIVATIONS), st.booleans(), st.booleans())) for _ in widths
    ]

    def build():
        layers, inputs = [], features
        for width, (activation, bias, drops) in zip(widths, kinds, strict=True):
            layers += [nn.Linear(inputs, width, bias), activation(), *[nn.Dropout(0.2)] * drops]
            inputs = width
        return nn.Sequential(*layers, nn.Linear(inputs, CLASSES))

    return features, build


def native(library, model, data, criterion=criteria.cross_entropy):
    return NativeEngine(model, criterion, compiled(model, criterion, data["train"]), library, data)


def assert_is_the_loop(library, build, data, work, criterion=criteria.cross_entropy):
    model, weights = cohort(build, len(work.clients))
    before = {name: value.clone() for name, value in weights.items()}
    engines = native(library, model, data, criterion), make_engine("loop", model, criterion, data)
    found, expected = (engine.train(weights, work) for engine in engines)
    torch.testing.assert_close(found.average, expected.average, **CLOSE)
    torch.testing.assert_close(found.losses, expected.losses, **CLOSE)
    assert found.steps.tolist() == expected.steps.tolist()
    torch.testing.assert_close(
        *(e.predict(expected.average, data["val"].x) for e in engines), **CLOSE
    )
    torch.testing.assert_close(weights, before, rtol=0, atol=0)


@settings(max_examples=int(os.environ.get("FEDHPO_FUZZ", 60)))
@given(network=networks(), loss=st.sampled_from(CRITERIA), seed=st.integers(0, 2**31))
def test_any_round_is_the_loops(library, network, loss, seed):
    rng, (features, build), (criterion, numbers) = np.random.default_rng(seed), network, loss
    sizes, val = [*rng.integers(1, 30, 3), 0], [*rng.integers(0, 40, 3), 1]
    data = federation(sizes, val, features, regression=numbers)
    clients = rng.integers(-1, 4, (3, 2))
    work = mixed_round(rng, clients, repeats=rng.integers(2, size=3), report=rng.random() < 0.5)
    if rng.random() < 0.3:
        work = replace(work, shift={name: w / 3 for name, w in cohort(build, 3)[1].items()})
    assert_is_the_loop(library, build, data, work, criterion)


@pytest.mark.parametrize("batch", [1, 17, 48, 128, 129, 300, 5000])
@pytest.mark.parametrize("extras", [{}, {"mu": 0.5, "weight_decay": 0.1}, {"momentum": 0.5}])
def test_batches_of_any_size_from_clients_of_any_size(library, batch, extras):
    data = federation([2000, 130, 1], [1100, 0, 129])
    work = round_of([[0, 1, 2]] * 3, batch_size=batch, steps=[[2], [9], [4]], report=True, **extras)
    assert_is_the_loop(library, lambda: MLP([FEATURES, 33, CLASSES], 0.25), data, work)


def test_more_batches_than_are_kept(library):
    data = federation([90, 40], features=700)
    work = round_of([[0, 1]] * 3, batch_size=7, steps=[[2], [3], [1]], epochs=True, lr=0.001)
    assert_is_the_loop(library, lambda: LinearModel(700, CLASSES), data, work)


@pytest.mark.parametrize("criterion", [criteria.binary_cross_entropy, criteria.squared_error])
def test_a_single_output_takes_a_class_as_its_number(library, criterion):
    work = round_of([[0, 1]], report=True)
    assert_is_the_loop(
        library, lambda: LinearModel(FEATURES, 1), federation([9, 5]), work, criterion
    )


def test_an_optimiser_that_the_kernel_lacks_takes_the_loop(library):
    optimizers = (Optimizer(), Optimizer("Adamax"))
    work = round_of(
        [[0, 1]] * 3, optimizers=optimizers, optimizer=[[0, 0], [0, 1], [1, 1]], report=True
    )
    assert_is_the_loop(library, lambda: MLP([FEATURES, 5, CLASSES]), federation([9, 5]), work)


@pytest.mark.parametrize("drop", [[True] * 3, [False] * 3])
def test_diverged_pairs_are_dropped_as_on_the_loop(library, drop):
    lr = [[0.1, np.inf, 0.1], [np.inf] * 3, [0.1] * 3]
    work = round_of([[0, 1, 2]] * 3, lr=lr, report=True, drop=drop)
    data = federation([9, 5, 7], [3, 0, 4])
    assert_is_the_loop(library, lambda: MLP([FEATURES, 5, CLASSES]), data, work)


def test_clients_own_models_see_their_own_rows(library):
    data = federation([3] * 4, [5, 0, 150, 17])
    model, weights = cohort(lambda: MLP([FEATURES, 9, CLASSES], 0.5), 3 * 2)
    engines = native(library, model, data), make_engine("loop", model, criteria.cross_entropy, data)
    found, expected = (e.predict_own(weights, data["val"], np.array([1, 2, 3])) for e in engines)
    torch.testing.assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("momentum", [0.0, 0.5])
def test_each_pairs_delta_under_its_own_shift_is_the_loops(library, momentum):
    data, (model, weights) = federation([9, 5]), cohort(lambda: MLP([FEATURES, 17, CLASSES]), 3)
    work = round_of([[0, 1], [1, -1], [0, 1]], mu=0.3, momentum=momentum)
    names = sorted(weights)
    sizes = [weights[name][0].numel() for name in names]
    places = dict(zip(names, np.cumsum([0, *sizes]).tolist(), strict=False))
    own = torch.linspace(-1, 1, 2 * sum(sizes)).view(-1, 2).T
    shifts = [own, own[:1].contiguous(), None]
    deltas, _ = native(library, model, data).train_deltas(weights, work, list(shifts), places)
    loop = make_engine("loop", model, criteria.cross_entropy, data)
    for trial, slot in np.argwhere(work.clients >= 0):
        start, single = alone(work, weights, trial)
        flat = torch.zeros(sum(sizes)) if shifts[trial] is None else shifts[trial][slot]
        shift = {
            n: s.reshape(start[n].shape) for n, s in zip(names, flat.split(sizes), strict=True)
        }
        end = loop.train(start, replace(single, shares=np.eye(2)[[slot]], shift=shift)).average
        expected = torch.cat([(end[name] - start[name]).flatten() for name in names])
        torch.testing.assert_close(deltas[trial, slot], expected, **CLOSE)
    with pytest.raises(ValueError, match="a shift of another shape"):
        native(library, model, data).train_deltas(weights, work, [own[:, 1:]] * 3, places)


def alone(work, weights, trial):
    own = slice(trial, trial + 1)
    columns = {n: v[own] for n, v in vars(work.settings).items() if isinstance(v, np.ndarray)}
    parts = {"clients": work.clients[own], "keys": work.keys[own], "shares": work.shares[own]}
    single = replace(work, settings=replace(work.settings, **columns), **parts)
    return {name: value[own] for name, value in weights.items()}, single


@settings(max_examples=15)
@given(
    network=networks(), seed=st.integers(0, 2**31), poison=st.sampled_from([np.nan, np.inf, 1e38])
)
def test_a_trials_bits_are_its_own_beside_any_nan_and_on_any_threads(
    library, network, seed, poison, monkeypatch
):
    rng, (features, build) = np.random.default_rng(seed), network
    data = federation(rng.integers(1, 50, 4), features=features)
    work = mixed_round(rng, np.tile(np.arange(4), (9, 1)), repeats=np.arange(9) % 2, report=True)
    model, weights = cohort(build, 9)
    for value in weights.values():
        value[::3] = poison
    engine = native(library, model, data)
    together = engine.train(weights, work)
    monkeypatch.setattr(libraries, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr("fedhpo.engines.native.engine.kernel_threads", lambda: 3)
    threaded = engine.train(weights, work)
    monkeypatch.undo()
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(
        (threaded.average, threaded.losses), (together.average, together.losses), **exact
    )
    outputs = engine.predict(together.average, data["val"].x)
    for trial in (trial for trial in range(9) if trial % 3):
        own = engine.train(*alone(work, weights, trial)).average
        assert all(torch.equal(own[name][0], together.average[name][trial]) for name in own)
        assert torch.equal(engine.predict(own, data["val"].x)[0], outputs[trial])


def test_the_callers_subnormals_are_left_alone(library):
    data, (model, weights) = federation([5]), cohort(lambda: LinearModel(FEATURES, CLASSES), 1)
    native(library, model, data).train(weights, round_of([[0]]))
    assert np.float32(1e-38) / np.float32(100) > 0


def test_ctrl_c_ends_a_long_round(library):
    data, (model, weights) = federation([500]), cohort(lambda: MLP([FEATURES, 64, CLASSES]), 2)
    work, engine = round_of([[0]] * 2, steps=2**30, epochs=True), native(library, model, data)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            engine.train(weights, work)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize(
    "change",
    [
        {"clients": [[2]]},
        {"clients": [[-2]]},
        {"steps": -1},
        {"steps": 2**40},
        {"batch_size": 0},
        {"optimizer": 1},
        {"drop": [True, True]},
    ],
)
def test_work_out_of_range_never_reaches_c(library, change):
    data, (model, weights) = federation([5, 4]), cohort(lambda: LinearModel(FEATURES, CLASSES), 1)
    with pytest.raises(ValueError, match="native engine was given"):
        native(library, model, data).train(weights, round_of(**{"clients": [[0]]} | change))


def test_tensors_and_data_that_do_not_fit_never_reach_c(library):
    data, (model, weights) = federation([5, 4]), cohort(lambda: LinearModel(FEATURES, CLASSES), 2)
    engine, work, val = native(library, model, data), round_of([[0]] * 2), data["val"]
    wrong = [weights["fc.weight"].double(), weights["fc.weight"][:1], weights["fc.weight"].mT]
    attempts = [lambda w=w: engine.train(weights | {"fc.weight": w}, work) for w in wrong]
    attempts.append(lambda: engine.predict(weights, val.x[:, :-1]))
    attempts.append(lambda: engine.predict_own(weights, replace(val, x=val.x[:4]), np.array([1])))
    for change in (
        {"y": val.y + 1},
        {"y": val.y - 1},
        {"y": val.y[1:]},
        {"offsets": val.offsets + 1},
    ):
        attempts.append(lambda c=change: native(library, model, data | {"val": replace(val, **c)}))
    for attempt in attempts:
        with pytest.raises(ValueError, match="native engine was given"):
            attempt()
    strided = weights | {"fc.weight": weights["fc.weight"].mT.contiguous().mT}
    assert torch.equal(engine.predict(strided, val.x), engine.predict(weights, val.x))
