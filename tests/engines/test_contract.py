"""What holds for every engine, and the rule that picks one."""

import numpy as np
import pytest
import torch
from torch import nn

from fedhpo import ConfigError
from fedhpo.engines import cohort_limit, make_engine
from fedhpo.engines.interface import Optimizer
from fedhpo.models.criteria import cross_entropy, squared_error
from fedhpo.models.dense import MLP, LinearModel
from tests.engines.rounds import CLASSES, FEATURES, MODELS, cohort, federation, round_of


@pytest.fixture(params=["loop", "fused", "auto"])
def train(request):
    def run(work, model="mlp", data=None, criterion=cross_entropy):
        template, one = cohort(MODELS[model], 1)
        weights = {name: torch.cat([value] * len(work.clients)) for name, value in one.items()}
        engine = make_engine(request.param, template, criterion, data or federation([10, 7]))
        return weights, engine.train(weights, work)

    return run


@pytest.mark.parametrize("model", ["mlp", "residual"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lr", [0.1, 0.12]),
        ("weight_decay", [0, 0.1]),
        ("momentum", [0, 0.5]),
        ("dropout", [0.1, 0.5]),
        ("grad_clip", [-1, 0.05]),
        ("mu", [0, 1.0]),
        ("steps", [3, 4]),
        ("epochs", [False, True]),
        ("batch_size", [4, 5]),
        ("shuffle", [True, False]),
        ("drop_last", [False, True]),
        ("optimizer", [0, 1]),
    ],
)
def test_each_setting_changes_the_update(train, model, name, values):
    column = np.array([values[0], *values])[:, None]
    work = round_of([[0]] * 3, optimizers=(Optimizer(), Optimizer("Adam")), **{name: column})
    first, same, other = torch.cat(
        [v.flatten(1) for v in train(work, model)[1].average.values()], 1
    )
    assert (first - same).abs().max() < 1e-6
    assert (first - other).abs().max() > 1e-4


def test_a_step_is_the_hand_computed_one_at_each_trials_rate(train):
    data = federation([5], regression=True)
    work = round_of([[0]] * 2, lr=[[0.1], [0.12]], steps=1, batch_size=99)
    start, trained = train(work, "lr without bias", data, squared_error)
    x, y, w = data["train"].x, data["train"].y, start["fc.weight"][0]
    gradient = 2 * (x @ w.T - y).T @ x / y.numel()
    expected = torch.stack([w - 0.1 * gradient, w - 0.12 * gradient])
    torch.testing.assert_close(trained.average["fc.weight"], expected)


def test_a_client_with_a_smaller_batch_takes_more_steps_in_an_epoch(train):
    work = round_of([[0], [1], [2]], batch_size=[[32], [4], [32]], steps=1, epochs=True)
    assert train(work, data=federation([64] * 3))[1].steps.tolist() == [2, 16, 2]


def test_a_diverged_pair_is_dropped_only_where_asked(train):
    work = round_of(
        [[0, 1], [0, -1], [0, 1], [0, 1]],
        lr=[[0.1, 1e30], [0.1, 0.1], [1e30, 1e30], [0.1, 1e30]],
        report=True,
        drop=[True, True, True, False],
    )
    start, trained = train(work, "lr", criterion=squared_error)
    weight = trained.average["fc.weight"]
    torch.testing.assert_close(weight[0], weight[1])
    assert torch.equal(weight[2], start["fc.weight"][2])
    assert not weight[3].isfinite().all()
    assert trained.losses.isinf().int().tolist() == [[0, 1], [0, 0], [1, 1], [0, 1]]


def test_a_client_without_validation_rows_has_no_loss_and_is_kept(train):
    data = federation([10, 7], val=[0, 2])
    _, reported = train(round_of([[0, 1]], report=True, drop=[True]), data=data)
    assert reported.losses.isnan().tolist() == [[True, False]]
    torch.testing.assert_close(reported.average, train(round_of([[0, 1]]), data=data)[1].average)


@pytest.mark.parametrize("clients", [[[-1, -1]], [[-1, -1], [0, 1]]])
def test_a_trial_without_clients_keeps_its_weights(train, clients):
    start, trained = train(round_of(clients))
    assert all(torch.equal(trained.average[name][0], start[name][0]) for name in start)
    assert trained.steps[0] == 0


def test_frozen_parameters_keep_every_bit_and_tied_ones_stay_equal(train):
    start, trained = train(round_of([[0, 1]], weight_decay=0.1, report=True), "tied")
    assert torch.equal(trained.average["head.weight"], start["head.weight"])
    assert torch.equal(trained.average["first.weight"], trained.average["second.weight"])
    assert not torch.equal(trained.average["first.weight"], start["first.weight"])
    assert trained.losses.isfinite().all()


def test_integer_buffers_are_averaged_and_stay_integers(train):
    work = round_of([[0, 1]], steps=[1, 5], shares=[[0.25, 0.75]])
    counter = train(work, "convolutional")[1].average["2.num_batches_tracked"]
    assert (counter.dtype, counter.tolist()) == (torch.int64, [4])


def test_a_criterion_that_averages_is_refused(train):
    with pytest.raises(ConfigError, match="one loss for each row"):
        train(round_of([[0]]), criterion=nn.CrossEntropyLoss())


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def padded_embedding():
    embedding = nn.Embedding(5, 2, padding_idx=0)
    return nn.Sequential(embedding, nn.Flatten(), nn.Linear(2 * FEATURES, CLASSES))


@pytest.mark.parametrize(
    ("build", "tokens", "cause"),
    [
        (lambda: Branching(FEATURES, CLASSES), False, "control flow"),
        (padded_embedding, True, "Embedding '0'"),
    ],
)
def test_a_model_that_cannot_be_batched_gets_the_loop_and_the_reason(build, tokens, cause):
    model, weights = cohort(build, 1)
    data = federation([9], tokens=tokens)
    engine = make_engine("auto", model, cross_entropy, data)
    assert engine.name == "loop"
    assert cause in engine.reason
    assert engine.train(weights, round_of([[0]])).steps.tolist() == [3]
    with pytest.raises(ConfigError, match=cause):
        make_engine("fused", model, cross_entropy, data)


@pytest.mark.parametrize(
    ("model", "path"),
    [("lr", "written out"), ("mlp", "written out"), ("chain", "written out"), ("tied", "vmap")],
)
def test_small_models_are_batched(model, path):
    auto, fused = (
        make_engine(e, MODELS[model](), cross_entropy, federation([9])) for e in ("auto", "fused")
    )
    assert auto.name == ("native" if path == "written out" else "fused")
    assert path in fused.reason


def test_a_hook_on_a_dense_model_is_not_ignored():
    model, weights = cohort(MODELS["lr"], 1)
    model.fc.register_forward_hook(lambda layer, inputs, outputs: outputs * 0)
    data = federation([9])
    assert not make_engine("auto", model, cross_entropy, data).predict(weights, data["val"].x).any()


def test_auto_leaves_a_heavy_model_to_the_loop_on_a_cpu():
    model = nn.Sequential(nn.Linear(FEATURES, 1100), nn.Tanh(), nn.Linear(1100, 1100))
    assert make_engine("auto", model, cross_entropy, federation([9])).name == "loop"


def test_cohorts_are_large_for_tiny_models_and_small_for_heavy_ones():
    assert cohort_limit(LinearModel(64, 10), (64,)) == 128
    assert 4 < cohort_limit(MLP([784, 512, 10]), (784,)) < 128
    assert cohort_limit(nn.Sequential(nn.Conv2d(1, 32, 5), nn.Conv2d(32, 64, 5)), (1, 28, 28)) == 2
    assert cohort_limit(nn.LSTM(8, 256, 2), (80,)) == 2
