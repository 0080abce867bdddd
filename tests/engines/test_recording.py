"""Which modules reach the native engine, and what is said of the others."""

import json
import logging
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import fedhpo
from fedhpo import engines
from fedhpo.engines import make_engine
from fedhpo.engines.threads import kernel_threads
from fedhpo.errors import ConfigError
from fedhpo.models.criteria import cross_entropy
from fedhpo.models.dense import MLP
from tests.commands import SMALL, cli, write_config
from tests.engines.rounds import CLASSES, FEATURES, MODELS, cohort, federation, round_of


class Own(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b = nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, CLASSES)
        self.body, self.off = body, nn.Dropout(0.0)

    def forward(self, x):
        return self.body(self, x)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


def through_a_view(m, x):
    h = m.a(x)
    h.view(len(x), 2, 3).relu_()
    return m.b(h)


def swallowing(m, x):
    try:
        return m.b(m.a(x).sin())
    except Exception:
        return m.b(m.a(x))


RECORDED = {
    "a wrapped chain": lambda m, x: nn.Sequential(m.a, nn.ReLU(), m.b)(x.view(x.size(0), -1)),
    "a residual": lambda m, x: m.b(x + torch.tanh(m.a(x.float()))),
    "methods": lambda m, x: m.b(2 * m.a(x.reshape(len(x), -1)).sigmoid().contiguous()),
    "functions": lambda m, x: functional.linear(
        functional.elu(m.a(x), 0.5), m.b.weight, bias=m.b.bias
    ),
    "dropout": lambda m, x: m.b(functional.dropout(functional.gelu(m.a(x)), 0.3, m.training)),
    "dropout that is off until it is tuned": lambda m, x: m.b((h := m.a(x).tanh()) + m.off(h)),
    "a squeeze": lambda m, x: m.b(m.a(x.clone())).squeeze(),
    "a change through a view": through_a_view,
}
LEFT_TO_TORCH = {
    "'sin'": swallowing,
    "'detach'": lambda m, x: m.b(m.a(x) + m.a(x).detach()),
    "'view_as'": lambda m, x: m.b(Reversal.apply(m.a(x))),
    "'sum'": lambda m, x: m.b(m.a(x) if x.sum() > 0 else m.a(x).relu()),
    "'add'": lambda m, x: m.b(torch.add(m.a(x), x, alpha=2)),
    "'mul'": lambda m, x: m.b(m.a(x) * x),
    "'gelu'": lambda m, x: m.b(functional.gelu(m.a(x), approximate="tanh")),
    "'view'": lambda m, x: m.b(m.a(x).view(FEATURES, -1).t()),
    "'rand'": lambda m, x: m.b(m.a(x) if torch.rand(()) < 2 else x),
    "size of a batch": lambda m, x: m.b(m.a(x) / len(x)),
    "depend on the size": lambda m, x: m.b(m.a(x) / 2 if len(x) >= 64 else m.a(x)),
    "other steps": lambda m, x: m.b(m.a(x).relu() if m.training else m.a(x)),
    "evaluates with": lambda m, x: m.b(functional.dropout(m.a(x), 0.5)),
    "one linear layer, once": lambda m, x: m.b(m.a(m.a(x))),
    "each entry": lambda m, x: m.b(x),
    "does not use": lambda m, x: [m.a(x), m.b(x)][1],
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_module_trains_as_on_the_loop(name):
    data, (model, weights) = federation([9, 5]), cohort(lambda: Own(RECORDED[name]), 2)
    work = round_of([[0, 1]] * 2, dropout=0.9, weight_decay=0.1)
    auto, loop = (make_engine(choice, model, cross_entropy, data) for choice in ("auto", "loop"))
    assert auto.name == "native"
    torch.testing.assert_close(auto.train(weights, work).average, loop.train(weights, work).average)


@pytest.mark.parametrize("cause", LEFT_TO_TORCH)
def test_any_other_module_is_left_to_torch(cause):
    model, data = Own(LEFT_TO_TORCH[cause]), federation([9, 70])
    assert make_engine("auto", model, cross_entropy, data).name != "native"
    with pytest.raises(ConfigError, match=f"'native' cannot run this model: .*{cause}"):
        make_engine("native", model, cross_entropy, data)


def test_so_are_frozen_weights_other_types_and_criteria_and_large_models():
    data, large = federation([9]), MLP([FEATURES, 600, 600, CLASSES])
    assert make_engine("auto", MODELS["tied"](), cross_entropy, data).name == "fused"
    assert make_engine("auto", MODELS["mlp"](), lambda z, y: z[:, 0], data).name == "fused"
    assert (
        make_engine("auto", MODELS["mlp"](), cross_entropy, federation([9], tokens=True)).name
        == "fused"
    )
    assert [make_engine(e, large, cross_entropy, data).name for e in ("auto", "native")] == [
        "fused",
        "native",
    ]


def test_without_the_kernel_fused_runs_with_a_note(monkeypatch):
    assert (
        "Engine: native on cpu (a dense model, in the compiled"
        in cli("check", write_config()).stdout
    )
    monkeypatch.setattr(engines, "libraries", list)
    engines._note_missing_kernel.cache_clear()
    result = cli("check", "tune.yaml")
    assert "Engine: fused" in result.stdout and "its kernel was not built" in result.stderr
    assert "gcc or clang" in cli("check", "tune.yaml", "federate.engine=native", status=2).stderr


def test_a_resume_on_another_engine_gets_a_notice(monkeypatch, caplog):
    with caplog.at_level(logging.INFO, "fedhpo"):
        fedhpo.tune(SMALL), fedhpo.tune(SMALL)
        began = json.loads(Path("hpo/experiment.json").read_text())["engine"]
        assert began == f"native ({engines.libraries()[0].name})" and "began" not in caplog.text
        monkeypatch.setattr(engines, "libraries", list)
        fedhpo.tune(SMALL)
    assert f"began on the engine {began} and goes on with fused (cpu)" in caplog.text


@pytest.mark.parametrize(("hidden", "during"), [(8, 1), (4000, 3)])
def test_a_small_model_leaves_torch_one_thread_and_gives_the_others_back(hidden, during):
    seen, before = set(), torch.get_num_threads()

    @fedhpo.register_algorithm("watch")
    class Watch(fedhpo.Algorithm):
        def local(self, round):
            seen.add((torch.get_num_threads(), kernel_threads()))

    torch.set_num_threads(3)
    try:
        federate = {"method": "watch", "engine": "fused", "total_round_num": 1}
        fedhpo.train(
            {"data.type": "wine", "model": {"type": "mlp", "hidden": hidden}, "federate": federate}
        )
        assert (seen, torch.get_num_threads()) == ({(during, 3)}, 3)
    finally:
        torch.set_num_threads(before)
