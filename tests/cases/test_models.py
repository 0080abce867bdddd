"""A user's model trains as it does in plain torch, or is refused before any training."""

import functools
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import fedhpo
from tests.commands import python

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(torch.jit|weight_norm|Sparse|Complex modules|requires_grad=True|backward hook)"
)

LR, STEPS, ROUNDS = 0.3, 2, 2
MEAN = "client_summarized_weighted_avg.val_"
CONFIG = {
    "federate.total_round_num": ROUNDS,
    "federate.save_to": "model.pt",
    "dataloader": {"batch_size": 6, "shuffle": False},
    "train.local_update_steps": STEPS,
    "train.optimizer.lr": LR,
}
ENGINES = ["auto", "loop", "fused"]
FEDOPT = {"fedopt.use": True, "fedopt.optimizer.lr": 0.5}


def part(rows, seed, classes=2):
    y = np.arange(rows) % classes
    x = np.random.default_rng(seed).normal(size=(rows, 3)) + 2 * np.eye(3)[y]
    return x.astype("float32"), y


# The second batch of client b has one row.
DATA = {
    name: {"train": part(rows, rows), "val": part(10, rows + 1), "test": part(4, 0)}
    for name, rows in [("a", 12), ("b", 7)]
}


def made(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


def train(model, keys=None, data=DATA):
    """The scores and the saved model."""
    scores = fedhpo.train(CONFIG | (keys or {}), data=data, model=model)
    return scores, torch.load("model.pt")


def tune(model, space, keys=None, folder="hpo"):
    hpo = {"scheduler": "grid", "metric": "val_avg_loss", "ss": space, "working_folder": folder}
    return fedhpo.tune(CONFIG | {"hpo": hpo} | (keys or {}), data=DATA, model=model)


def row_losses(model, x, y, criterion=F.cross_entropy):
    outputs = model(torch.tensor(x).to(getattr(model, "takes", torch.float32)))
    return criterion(outputs.reshape(len(x), -1).float(), torch.from_numpy(y), reduction="none")


def steps(model, client, criterion=F.cross_entropy):
    x, y = DATA[client]["train"]
    for rows in (slice(0, 6), slice(6, 12)):
        model.train().zero_grad()
        row_losses(model, x[rows], y[rows], criterion).mean().backward()
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.data.add_(parameter.grad, alpha=-LR)


def is_averaged(value):
    return torch.is_tensor(value) and value.layout is torch.strided and value.is_floating_point()


def fedavg(build, server_lr=1.0, local=(), criterion=F.cross_entropy):
    """Each client's model after FedAvg in plain torch."""
    models = {client: made(build) for client in DATA}
    trained = {name for name, _ in models["a"].named_parameters(remove_duplicate=False)}
    for _ in range(ROUNDS):
        old = {n: v.double().clone() for n, v in models["a"].state_dict().items() if is_averaged(v)}
        for client, model in models.items():
            steps(model, client, criterion)
        a, b = (model.state_dict() for model in models.values())
        new = {n: (12 * a[n].double() + 7 * b[n].double()) / 19 for n in old if n not in local}
        new |= {n: old[n].lerp(new[n], server_lr) for n in trained & new.keys()}
        for model in models.values():
            model.load_state_dict(new, strict=False)
    return models


def val_loss(models, criterion=F.cross_entropy):
    losses = [row_losses(model.eval(), *DATA[c]["val"], criterion) for c, model in models.items()]
    return torch.cat(losses).mean().item()


def assert_trains_as_in_torch(found, models, tolerance=1e-4):
    scores, saved = found
    assert scores[MEAN + "avg_loss"] == pytest.approx(val_loss(models), abs=tolerance)
    expected = models["a"].state_dict()
    assert list(saved) == list(expected)
    for name in filter(lambda name: is_averaged(expected[name]), expected):
        torch.testing.assert_close(saved[name], expected[name], rtol=tolerance, atol=tolerance)


def net(first=lambda layer: layer, middle=nn.Tanh):
    return nn.Sequential(first(nn.Linear(3, 4)), middle(), nn.Linear(4, 2))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.features(x))

    def features(self, x):
        return self.body(x).tanh()


class ExtraState(Net):
    scale = 2.0

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]

    def features(self, x):
        return super().features(x) * self.scale


class Sparse(Net):
    def __init__(self, layout=torch.sparse_coo):
        super().__init__()
        self.register_buffer("mix", torch.rand(3, 3).triu().to_sparse(layout=layout))

    def features(self, x):
        return super().features((self.mix @ x.T).T)


class FrozenHalfBody(Net):
    def __init__(self):
        super().__init__()
        self.body.bfloat16().requires_grad_(False)

    def features(self, x):
        return super().features(x.bfloat16()).float()


class Autocast(Net):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


class Squeezing(Net):
    def forward(self, x):
        return super().forward(x).squeeze()


class SqueezingEarly(Net):
    def forward(self, x):
        return self.head(self.features(x).squeeze()).log_softmax(1)


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.again = nn.Linear(3, 3)
        self.again.weight = self.body.weight

    def features(self, x):
        return self.again(super().features(x))


class TiedByData(Tied):
    def __init__(self):
        super().__init__()
        self.again.weight = nn.Parameter(self.body.weight.data.T)


class Closure(Net):
    def __init__(self):
        super().__init__()
        self.features = lambda x: self.body(x).tanh()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class OwnGradient(Net):
    def features(self, x):
        return Reversed.apply(super().features(x))


class OddBuffers(Net):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("seed", torch.tensor([1000000007, 2**62 + 1]))
        self.register_buffer("keep", torch.tensor([True, False, True]))
        self.register_buffer("floor", torch.full((3,), torch.finfo().min))
        self.register_buffer("shift", torch.ones(3), persistent=False)
        self.register_buffer("nothing", torch.empty(0))

    def features(self, x):
        return super().features(x.add_(self.shift).maximum(self.floor)) * self.keep


def typed(dtype):
    model = net().to(dtype)
    model.takes = dtype
    return model


def with_gradient_hook(layer):
    layer.weight.register_hook(lambda gradient: gradient * torch.eye(4, 3))
    return layer


def with_backward_hook():
    model = net(middle=nn.ReLU)
    model[2].register_full_backward_pre_hook(lambda layer, gradients: (gradients[0] / 2,))
    return model


# Each model, and whether the fused engine runs it.
MODELS = {
    "script": (lambda: torch.jit.script(net()), False),
    "one scripted layer": (lambda: net(torch.jit.script), False),
    "trace": (lambda: torch.jit.trace(net(), torch.ones(2, 3)), False),
    "weight_norm": (lambda: net(nn.utils.weight_norm), True),
    "spectral_norm": (lambda: net(nn.utils.spectral_norm), False),
    "parametrized weight_norm": (lambda: net(parametrizations.weight_norm), True),
    "parametrized spectral_norm": (lambda: net(parametrizations.spectral_norm), False),
    "pruned": (lambda: net(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)), True),
    "extra state": (ExtraState, True),
    "sparse buffer": (Sparse, None),
    "sparse rows": (lambda: Sparse(torch.sparse_csr), None),
    "float64": (lambda: typed(torch.float64), True),
    "float16": (lambda: typed(torch.float16), True),
    "bfloat16": (lambda: typed(torch.bfloat16), True),
    "frozen bfloat16 body": (FrozenHalfBody, True),
    "autocast": (Autocast, None),
    "squeeze": (Squeezing, True),
    "tied": (Tied, True),
    "tied by data": (TiedByData, False),
    "closure": (Closure, True),
    "own gradient": (OwnGradient, False),
    "odd buffers": (OddBuffers, True),
    "gradient hook": (lambda: net(with_gradient_hook), False),
    "backward hook": (with_backward_hook, False),
}


def tolerance_of(name):
    return 0.02 if "16" in name or name == "autocast" else 1e-4


@pytest.mark.parametrize("engine", ["loop", "fused"])  # the next test has `auto`
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_in_plain_torch(name, engine):
    build, batched = MODELS[name]
    try:
        found = train(made(build), {"federate.engine": engine})
    except fedhpo.ConfigError as error:
        refusal = str(error)
    else:
        assert_trains_as_in_torch(found, fedavg(build), tolerance_of(name))
        return
    assert (engine, bool(batched)) == ("fused", False), refusal
    assert "Use 'auto' or 'loop'" in refusal
    assert not Path("exp").exists()


@pytest.mark.parametrize("name", MODELS)
def test_a_registered_model_goes_on_from_checkpoints_under_fedopt(name):
    build = MODELS[name][0]
    fedhpo.register_model("own", lambda model_cfg, input_shape: made(build))

    @fedhpo.register_scheduler("round_by_round")
    def round_by_round(study):
        groups = [study.add(params) for params in study.sample(1)]
        for round in range(ROUNDS):
            study.advance(groups, to_round=round + 1)

    keys = FEDOPT | {"model.type": "own", "hpo.scheduler": "round_by_round"}
    hpo = {"hpo.ss": {"train.optimizer.lr": [LR]}, "hpo.metric": "val_avg_loss"}
    analysis = fedhpo.tune(CONFIG | keys | hpo, data=DATA)
    found = analysis.best_result, torch.load("model.pt")
    assert_trains_as_in_torch(found, fedavg(build, server_lr=0.5), tolerance_of(name))


def test_the_module_that_was_given_is_left_as_it_was():
    model, same = (made(lambda: net(middle=lambda: nn.BatchNorm1d(4))).eval() for _ in range(2))
    train(model)
    torch.testing.assert_close(model.state_dict(), same.state_dict(), rtol=0, atol=0)
    assert not any(layer.training for layer in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("engine", ["loop", "fused"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_average_of_300_equal_half_models_is_that_model(dtype, engine):
    model = made(lambda: typed(dtype))
    data = {f"c{client}": DATA["b"] for client in range(300)}
    keys = {"federate.engine": engine, "train.optimizer.lr": 1e-12, "federate.total_round_num": 1}
    _, saved = train(model, keys | {"train.local_update_steps": 1}, data)
    torch.testing.assert_close(saved, model.state_dict(), rtol=0, atol=0)


def test_a_callers_autocast_and_no_grad_do_not_reach_the_course():
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        found = train(made(net), {"federate.engine": "loop"})
    assert_trains_as_in_torch(found, fedavg(net))


class Complex(Net):
    def __init__(self):
        super().__init__()
        self.phase = nn.Parameter(torch.randn(3, dtype=torch.complex64))

    def features(self, x):
        return (super().features(x) * self.phase).abs()


class Counting(Net):
    def __init__(self):
        super().__init__()
        self.seen = 0

    def features(self, x):
        self.seen += self.training
        return super().features(x) * (1 + self.seen / 4)


class Centring(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3), persistent=False)

    def features(self, x):
        if self.training:
            self.mean.lerp_(x.mean(0), 0.5)
        return super().features(x - self.mean)


@pytest.mark.parametrize("build", [Complex, Counting, Centring])
def test_a_lone_client_trains_on_as_in_plain_torch_whatever_trained_before(build):
    model = made(build)
    for _ in range(ROUNDS):
        steps(model, "a")
    hpo = {"scheduler": "grid", "metric": "val_avg_loss", "ss": {"train.optimizer.lr": [0.01, LR]}}
    analysis = fedhpo.tune(CONFIG | {"hpo": hpo}, data={"a": DATA["a"]}, model=made(build))
    found = analysis.trials[1].last_result[MEAN + "avg_loss"]
    assert found == pytest.approx(val_loss({"a": model}), abs=1e-5)
    assert list(torch.load("model.pt")) == list(model.state_dict())


def test_a_counter_that_no_output_depends_on_is_no_reason_to_leave_the_fused_engine():
    class Logging(Counting):
        def features(self, x):
            self.seen += 1
            return Net.features(self, x)

    assert_trains_as_in_torch(train(made(Logging), {"federate.engine": "fused"}), fedavg(Net))


@pytest.mark.parametrize("engine", ["loop", "fused"])
def test_a_squeeze_within_the_model_takes_a_batch_of_one_row(engine):
    assert_trains_as_in_torch(train(made(SqueezingEarly), {"federate.engine": engine}), fedavg(Net))


def test_both_engines_drop_the_same_units_of_a_squeezed_row():
    def build():
        return nn.Sequential(nn.Dropout(0.4), SqueezingEarly())

    loop, fused = (train(build, {"federate.engine": name})[1] for name in ("loop", "fused"))
    torch.testing.assert_close(fused, loop)


def test_scripted_batch_norm_takes_a_batch_of_one_row_as_the_layer_itself_does():
    model = made(lambda: net(middle=lambda: nn.BatchNorm1d(4)))
    torch.testing.assert_close(train(torch.jit.script(model))[1], train(model)[1])


def test_a_model_may_hold_its_config():
    def build(model_cfg, input_shape):
        model = made(net)
        model.cfg = model_cfg
        return model

    assert_trains_as_in_torch(train(build), fedavg(net))


@pytest.mark.parametrize("as_module", [False, True])
def test_lazy_layers_get_their_shapes(as_module):
    def build():
        return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(affine=False), nn.LazyLinear(2))

    _, saved = train(build() if as_module else build)
    assert saved["0.weight"].shape == (4, 3)
    assert saved["1.running_mean"].any()


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_dropout_has_the_masks_of_the_forward_pass(reentrant):
    class Recomputing(nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.dropout = nn.Parameter(torch.ones(64)), nn.Dropout(0.5)

        def forward(self, x):
            dropped = checkpoint(self.dropout, self.w * x, use_reentrant=reentrant)
            return dropped.sum(1, keepdim=True)

    # The output is twice the number of kept units, and only those move, by 4 lr times the output.
    ones = np.ones((1, 1), "float32")
    data = {"a": dict.fromkeys(DATA["a"], (ones, 0 * ones))}
    once = {"federate.total_round_num": 1, "train.local_update_steps": 1}
    moves = 1 - train(Recomputing, once, data)[1]["w"]
    kept = moves != 0
    assert 16 < kept.sum() < 48
    assert moves[kept].tolist() == pytest.approx([4 * LR * 2 * kept.sum().item()] * kept.sum())


def test_numpys_noise_in_a_forward_pass_follows_the_seed():
    class Noisy(Net):
        def features(self, x):
            return super().features(x + np.random.normal() + random.random())

    assert train(made(Noisy))[0] == train(made(Noisy))[0]


def test_noise_that_no_seed_reaches_gets_a_warning(caplog):
    class Noisy(Net):
        def features(self, x):
            return super().features(x + np.random.default_rng().normal())

    train(Noisy)
    assert "a resume is not exact" in caplog.text


OUTSIDE = {}


class ThroughAGlobal(Net):
    def __init__(self):
        super().__init__()
        OUTSIDE["body"] = self.body

    def features(self, x):
        return OUTSIDE["body"](x)


class Remembering(Net):
    def __init__(self):
        super().__init__()
        self.batches = []

    def features(self, x):
        self.batches.append(len(x))
        return super().features(x) * len(self.batches)


class Detached(Net):
    def forward(self, x):
        return super().forward(x).detach()


class Overwriting(Net):
    def features(self, x):
        return super().features(x).mul_(2)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (ThroughAGlobal, "'body.weight' moves less than in plain torch"),
        (Remembering, "than in plain torch"),
        (Detached, "does not require grad"),
        (Overwriting, "inplace operation"),
    ],
)
def test_a_model_that_no_engine_trains_is_refused_with_the_cause(build, cause, engine):
    with pytest.raises(fedhpo.ConfigError, match=cause):
        train(made(build), {"federate.engine": engine})
    assert not Path("exp").exists()


def test_a_model_that_starts_from_a_file_is_checked_too():
    model = ThroughAGlobal()
    torch.save(model.state_dict(), "start.pt")
    with pytest.raises(fedhpo.ConfigError, match="moves less than in plain torch"):
        train(model, {"federate.restore_from": "start.pt"})


def test_a_criterion_whose_rows_affect_each_other_trains_as_in_plain_torch():
    def balanced(output, target, reduction="none"):
        losses = F.cross_entropy(output, target, reduction="none")
        return losses / target.bincount(minlength=2)[target]

    fedhpo.register_criterion("balanced", balanced)
    _, saved = train(made(net), {"criterion.type": "balanced"})
    torch.testing.assert_close(saved, fedavg(net, criterion=balanced)["a"].state_dict())


def bce(p, y):
    return F.binary_cross_entropy(p[:, 0], y.float(), reduction="none")


def clamped_bce(p, y):
    return -torch.where(y == 1, p[:, 0], 1 - p[:, 0]).clamp_min(1e-7).log()


def hinge(z, y):
    return (1 - (2 * y - 1) * z[:, 0]).relu()


def nll(logs, y):
    return F.nll_loss(logs, y, reduction="none")


def of_second(p):
    return torch.cat([1 - p, p], 1)


@pytest.mark.parametrize(
    ("outputs", "last", "criterion", "chances"),
    [
        (1, nn.Sigmoid(), bce, of_second),
        (1, nn.Sigmoid(), clamped_bce, of_second),
        (1, nn.Sigmoid(), lambda p, y: (p[:, 0] - y) ** 2, of_second),
        (1, nn.LogSigmoid(), lambda z, y: bce(z.exp(), y), lambda z: of_second(z.exp())),
        (1, nn.Identity(), hinge, lambda z: of_second(z.sigmoid())),
        (3, nn.Softmax(1), lambda p, y: nll(p.log(), y), lambda p: p),
        (3, nn.Softmax(1), lambda p, y: nll(p.clamp_min(1e-7).log(), y), lambda p: p),
        (3, nn.Softmax(1), "CrossEntropyLoss", lambda p: p.softmax(1)),
        (3, nn.LogSoftmax(1), nll, torch.exp),
        (3, nn.Identity(), lambda z, y: nll((-z).log_softmax(1), y), lambda z: (-z).softmax(1)),
    ],
)
def test_outputs_are_read_as_the_criterion_means_them(outputs, last, criterion, chances):
    if callable(criterion):
        fedhpo.register_criterion("own", criterion)
    fedhpo.register_metric("first", lambda y, _, prob: prob[:, 0].mean(), larger_better=True)
    classes = max(outputs, 2)
    data = {"a": {split: part(30, seed, classes) for seed, split in enumerate(DATA["a"])}}
    model = made(lambda: nn.Sequential(nn.Linear(3, outputs), last))
    keys = {"criterion.type": "own" if callable(criterion) else criterion}
    keys |= {"eval.metrics": ["acc", "roc_auc", "first"], "train.local_update_steps": 10}
    scores, saved = train(model, keys, data)
    model.load_state_dict(saved)
    x, y = data["a"]["val"]
    prob = chances(model(torch.from_numpy(x))).detach().numpy()
    assert scores[MEAN + "acc"] == pytest.approx((prob.argmax(1) == y).mean())
    assert scores[MEAN + "first"] == pytest.approx(prob[:, 0].mean(), abs=1e-5)
    area = roc_auc_score(y, prob[:, 1] if classes == 2 else prob, multi_class="ovr")
    assert scores[MEAN + "roc_auc"] == pytest.approx(area)


@pytest.mark.parametrize("engine", ["loop", "fused"])
@pytest.mark.parametrize("name", ["body.weight", "again.weight"])
def test_a_tied_weight_is_local_under_either_of_its_names(name, engine):
    scores, _ = train(
        made(Tied), {"personalization.local_param": [name], "federate.engine": engine}
    )
    expected = val_loss(fedavg(Tied, local=("body.weight", "again.weight")))
    assert scores[MEAN + "avg_loss"] == pytest.approx(expected, abs=1e-5)


def test_a_local_bfloat16_layer_trains_as_in_plain_torch():
    build = functools.partial(typed, torch.bfloat16)
    scores, _ = train(made(build), {"personalization.local_param": ["2."]})
    expected = val_loss(fedavg(build, local=("2.weight", "2.bias")))
    assert scores[MEAN + "avg_loss"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("engine", ["loop", "fused"])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"personalization.local_param": ["seed", "keep"]},
        {"personalization.local_param": ["head"]},
        {"federate.use_ss": True},
    ],
)
def test_integer_and_boolean_buffers_keep_every_bit(keys, engine):
    _, saved = train(OddBuffers, keys | {"federate.engine": engine})
    assert saved["seed"].tolist() == [1000000007, 2**62 + 1]
    assert saved["keep"].tolist() == [True, False, True]


def test_a_tied_model_from_safetensors_save_model_is_restored():
    safetensors.torch.save_model(made(Tied), "tied.safetensors")
    found = train(Tied, {"federate.restore_from": "tied.safetensors"})
    assert_trains_as_in_torch(found, fedavg(Tied))


@pytest.mark.parametrize("file", ["start.pt", "start.safetensors"])
@pytest.mark.parametrize("name", ["script", "extra state", "sparse buffer", "bfloat16"])
def test_a_saved_model_trains_on_as_if_it_had_never_stopped(name, file):
    build, once = MODELS[name][0], {"federate.total_round_num": 1}
    fedhpo.train(CONFIG | once | {"federate.save_to": file}, data=DATA, model=made(build))
    found = train(lambda: build(), once | {"federate.restore_from": file})
    assert_trains_as_in_torch(found, fedavg(build), tolerance_of(name))


def dropping(rate):
    return made(lambda: net(middle=lambda: nn.Dropout(rate)))


def loss_of(model, keys=None):
    return train(model, keys)[0][MEAN + "avg_loss"]


def losses_of(analysis):
    return [trial.last_result[MEAN + "avg_loss"] for trial in analysis.trials]


def test_a_searched_dropout_applies_even_where_it_is_the_default(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    found = losses_of(tune(dropping(0.1), {"model.dropout": [0.2, 0.5]}))
    assert found == pytest.approx([loss_of(dropping(0.2)), loss_of(dropping(0.5))])
    assert "no effect" not in caplog.text


def test_a_winner_with_the_default_dropout_retrains_with_it():
    (found,) = losses_of(tune(dropping(0.1), {"model.dropout": [0.5]}))
    again = fedhpo.train("hpo/best_config.yaml", data=DATA, model=dropping(0.1))
    assert again[MEAN + "avg_loss"] == pytest.approx(found)


@pytest.mark.parametrize("space", [{"model.hidden": [2, 3]}, {"model.dropout": [0.1, 0.2]}])
def test_a_key_that_the_model_does_not_use_gets_a_warning(space, caplog):
    tune(None, space)
    assert f"Searching {next(iter(space))} has no effect: the model 'lr'" in caplog.text


def test_dropout_searched_for_a_model_without_any_gets_a_warning(caplog):
    tune(made(net), {"model.dropout": [0.1, 0.2]})
    assert "model.dropout has no effect" in caplog.text


class Functional(Net):
    def __init__(self, model_cfg, input_shape, layer=False):
        super().__init__()
        self.rate = model_cfg.dropout
        self.layer = nn.Dropout(self.rate) if layer else nn.Identity()

    def features(self, x):
        return self.layer(F.dropout(super().features(x), self.rate, self.training))


@pytest.mark.parametrize("layer", [False, True])
def test_a_searched_dropout_reaches_functional_dropout(layer, caplog):
    def build(model_cfg, input_shape):
        return Functional(model_cfg, input_shape, layer)

    found = losses_of(tune(build, {"model.dropout": [0.0, 0.3]}))
    assert found == pytest.approx([loss_of(build, {"model.dropout": p}) for p in (0.0, 0.3)])
    assert "no effect" not in caplog.text


@pytest.mark.parametrize(
    "keys",
    [
        {"train.schedule": [{"round": 2, "params": {"model.dropout": 0.1}}]},
        {"clients": {"a": {"model.dropout": 0.1}}},
        {
            "hpo.fedex": {"use": True, "ss": {"model.dropout": [0.1, 0.2]}},
            "federate.use_diff": True,
        },
    ],
    ids=["schedule", "client", "fedex"],
)
def test_a_changing_rate_that_cannot_reach_functional_dropout_gets_a_warning(keys, caplog):
    train(lambda model_cfg, input_shape: Functional(model_cfg, input_shape), keys)
    assert caplog.text.count("outside nn.Dropout layers") == 1


def test_a_factory_runs_under_seeded_generators_that_are_put_back():
    def build():
        model = Net()
        model.head.bias.data += np.random.normal() + random.random()
        return model

    def draws(seed):
        np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)
        yield
        yield np.random.random(), random.random(), torch.rand(1).item()

    losses = []
    for seed in (1, 2):
        _, expected = draws(seed)
        next(later := draws(seed))
        losses.append(loss_of(build))
        assert next(later) == expected
    assert losses[0] == losses[1] != loss_of(build, {"seed": 7})


TOO_LARGE = """
import fedhpo
from torch import nn

@fedhpo.register_model("own")
def own(cfg, shape):
    hidden = [nn.Linear(cfg.hidden, cfg.hidden) for _ in range(cfg.layer - 2)]
    return nn.Sequential(nn.Linear(shape[0], cfg.hidden), *hidden, nn.Linear(cfg.hidden, 3))

@fedhpo.register_model("stacked")
def stacked(cfg, shape):
    layer = nn.TransformerEncoderLayer(2, 1, cfg.hidden * 4000, batch_first=True)
    return nn.TransformerEncoder(layer, cfg.layer)

wide = {"model.hidden": {"type": "int", "lower": 1, "upper": 10**9, "log": True}}
cases = [{"model.hidden": 10**9}, {"model.hidden": 5000, "model.layer": 200}, {"hpo.ss": wide}]
cases += [{"model.hidden": 1, "model.layer": 10**9}]
base = {"data.type": "wine", "hpo.ss": {"train.optimizer.lr": [0.1]}}
cases = [{"model.type": name} | case for name in ("mlp", "own") for case in cases]
for keys in [*cases, {"model.type": "stacked", "model.layer": 10**6}]:
    try:
        fedhpo.tune(base | keys)
    except fedhpo.ConfigError as error:
        print("more than the limit" in str(error))
status = dict(line.split(":") for line in open("/proc/self/status"))
print(int(status["VmHWM"].split()[0]) < 10**6)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's peak memory")
def test_a_model_that_is_too_large_is_refused_before_it_is_allocated():
    assert python(TOO_LARGE).split() == ["True"] * 10
    assert not Path("hpo").exists()
