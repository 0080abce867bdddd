import numpy as np
import pytest
import torch
from torch import nn

from fedhpo import ConfigError
from fedhpo.engines import make_engine
from fedhpo.engines.interface import Optimizer
from fedhpo.engines.optimizers import checked_optimizer
from fedhpo.models.criteria import cross_entropy
from tests.engines.rounds import CLASSES, FEATURES, MODELS, cohort, federation, round_of


def test_loop_equals_fedavg_by_hand():
    data = federation([6, 3])
    model, weights = cohort(MODELS["lr"], 1)
    lr, decay, momentum, mu, clip = 0.3, 0.05, 0.6, 0.7, 0.8
    settings = {"weight_decay": decay, "momentum": momentum, "mu": mu, "grad_clip": clip}
    work = round_of(
        [[0, 1]], shares=[[2 / 3, 1 / 3]], lr=lr, shuffle=False, report=True, **settings
    )
    trained = make_engine("loop", model, cross_entropy, data).train(weights, work)

    def softmax(split, rows, w):
        x = np.c_[data[split].x[rows].numpy(), np.ones(len(rows))]
        odds = np.exp(x @ w.T)
        return x, odds / odds.sum(1, keepdims=True), np.eye(CLASSES)[data[split].y[rows].numpy()]

    start = np.c_[weights["fc.weight"][0].numpy(), weights["fc.bias"][0].numpy()].astype(float)
    batches = [[[0, 1, 2, 3], [4, 5], [0, 1, 2, 3]], [[6, 7, 8]] * 3]
    average, losses = 0, []
    for share, steps, val in zip([2 / 3, 1 / 3], batches, [[0, 1, 2], [3, 4, 5]], strict=True):
        w, velocity = start, 0
        for rows in steps:
            x, p, y = softmax("train", rows, w)
            gradient = (p - y).T @ x / len(rows) + mu * (w - start)
            gradient *= min(1, clip / np.linalg.norm(gradient))
            velocity = momentum * velocity + gradient + decay * w
            w = w - lr * velocity
        average = average + share * w
        _, p, y = softmax("val", val, w)
        losses.append(-np.log((p * y).sum(1)).mean())

    np.testing.assert_allclose(trained.average["fc.weight"][0], average[:, :-1], atol=2e-6)
    np.testing.assert_allclose(trained.average["fc.bias"][0], average[:, -1], atol=2e-6)
    np.testing.assert_allclose(trained.losses[0], losses, atol=1e-5)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


def test_a_models_own_randomness_follows_the_keys_and_spares_the_global_state():
    model, weights = cohort(lambda: Noisy(FEATURES, CLASSES), 1)
    weights = {name: value.expand(3, *value.shape[1:]) for name, value in weights.items()}
    data = federation([4])
    engine = make_engine("auto", model, cross_entropy, data)
    state = torch.get_rng_state()
    first, same, other = engine.train(
        weights, round_of([[0]] * 3, repeats=[0, 0, 1], shuffle=False)
    ).average["weight"]
    engine.predict(weights, data["val"].x)
    assert torch.equal(first, same)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_an_optimiser_that_needs_a_closure_lowers_the_loss():
    data = federation([30])
    model, weights = cohort(MODELS["lr"], 1)
    engine = make_engine("loop", model, cross_entropy, data)
    work = round_of([[0]], optimizers=(Optimizer("LBFGS"),), batch_size=30, steps=1)
    before, after = (
        cross_entropy(engine.predict(w, data["train"].x)[0], data["train"].y).mean()
        for w in (weights, engine.train(weights, work).average)
    )
    assert after < before - 0.05


@pytest.mark.parametrize("name", ["loop", "fused"])
@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (Optimizer("Adam", (("beta", 0.9),)), "It takes lr, betas"),
        (Optimizer("Adam", (("betas", (0.9, 1.5)),)), "Invalid beta"),
    ],
)
def test_a_faulty_optimiser_is_a_config_error(name, optimizer, message):
    model, weights = cohort(MODELS["lr"], 1)
    engine = make_engine(name, model, cross_entropy, federation([4]))
    with pytest.raises(ConfigError, match=message):
        engine.train(weights, round_of([[0]], optimizers=(optimizer,)))


@pytest.mark.parametrize(
    "name", ["Adam", "AdamW", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop"]
)
def test_each_optimiser_takes_a_further_argument(name):
    checked = checked_optimizer(name, {"eps": 1e-3}, 0.0, "train.optimizer")
    assert checked.arguments == (("eps", 1e-3),)
