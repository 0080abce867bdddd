"""The engine of a GCN agrees with the loop."""

import numpy as np
import pytest
import torch

import fedhpo
from fedhpo.data.dataset import FederatedData, Split
from fedhpo.data.graphs.nodes import Nodes, undirected
from fedhpo.engines import make_engine
from fedhpo.engines.device import to_device
from fedhpo.engines.interface import Optimizer
from fedhpo.engines.loop.reference import LoopEngine
from fedhpo.models.criteria import cross_entropy, squared_error
from fedhpo.models.feeding import fed_factory
from fedhpo.models.graph_networks import gcn
from tests.engines.rounds import round_of

SIZES = (20, 26, 23, 240)  # the last one trains apart from the others
ALL = [[0, 1, 2, 3]] * 2
BY_PAIR = np.arange(8).reshape(2, 4)


def engines(features="sparse", criterion=cross_entropy, **model):
    rng, count = np.random.default_rng(0), sum(SIZES)
    x = rng.normal(size=(count, 30)).astype(np.float32)
    if features != "dense":
        x = x * (rng.random(x.shape) < 0.08) + (features == "shifted") * x[0] / 4
    starts = np.cumsum([0, *SIZES])
    first = rng.integers(count, size=count)
    whole = undirected(np.stack([first, (first + rng.integers(1, 6, count)) % count]), count)
    parts = [whole.part(np.arange(*starts[k : k + 2])) for k in range(len(SIZES))]
    source, splits = Nodes(x.astype(np.float32), whole, parts), {}
    for name, nodes in (("train", np.arange(0, count, 3)), ("val", np.arange(22, count, 6))):
        y = rng.integers(3, size=len(nodes))
        splits[name] = Split(nodes[:, None] + count, y, np.searchsorted(nodes, starts))
    source.uncut = splits
    data = to_device(FederatedData(tuple("abcd"), splits, None, source=source), torch.device("cpu"))
    cfg = fedhpo.load_config({"model": {"hidden": 5, "out_channels": 3} | model}).model
    torch.manual_seed(0)
    template = fed_factory(gcn, source)(cfg, (1,))
    weights = {name: torch.randn(2, *w.shape) / 2 for name, w in template.state_dict().items()}
    return [make_engine(name, template, criterion, data) for name in ("fused", "loop")], weights


def require_agreement(both, weights, work):
    ours, loop = (engine.train(weights, work) for engine in both)
    close = {"rtol": 1e-4, "atol": 2e-5, "equal_nan": True}
    torch.testing.assert_close(ours.average, loop.average, **close)
    torch.testing.assert_close(ours.losses, loop.losses, **close)
    assert ours.steps.tolist() == loop.steps.tolist()
    handles = torch.arange(2 * sum(SIZES)).flip(0)[::5, None]
    torch.testing.assert_close(*(engine.predict(weights, handles) for engine in both), **close)


@pytest.mark.parametrize(
    "setup",
    [
        {},
        {"features": "dense"},
        {"features": "shifted"},
        {"layer": 1, "use_bias": False},
        {"layer": 3, "criterion": squared_error},
    ],
    ids=" ".join,
)
def test_plain_sgd_under_each_pairs_own_settings(setup, monkeypatch):
    both, weights = engines(**setup)
    monkeypatch.setattr(both[0], "train_pair", None)  # so it cannot fall back on the loop
    own = {"lr": 0.05 + BY_PAIR / 40, "steps": 1 + BY_PAIR % 3, "dropout": BY_PAIR % 3 * 0.3}
    own |= {"weight_decay": BY_PAIR % 2 / 10, "momentum": BY_PAIR / 10, "mu": BY_PAIR % 4 / 5}
    for work in (
        round_of(ALL, batch_size=999, weight_decay=0.1),
        round_of(ALL, [0, 1], report=True, batch_size=999, **own),
        round_of([[2, 0], [-1, -1]], batch_size=999),
    ):
        require_agreement(both, weights, work)


def test_a_client_that_diverges_is_dropped():
    lr = np.array([[0.1, 1e30, 0.1, 0.1], [1e30] * 4])
    work = round_of(ALL, report=True, drop=[True, True], batch_size=999, lr=lr, weight_decay=0.1)
    require_agreement(*engines(), work)


@pytest.mark.parametrize(
    "changes",
    [{"optimizers": (Optimizer("Adam"),)}, {"grad_clip": 0.1}, {"batch_size": 3}],
    ids=str,
)
def test_other_settings_take_the_loops_steps(changes):
    both, weights = engines()
    assert type(both[1]) is LoopEngine
    require_agreement(both, weights, round_of(ALL, **{"batch_size": 999} | changes))
