import numpy as np
import pytest
import torch
from torch import nn

from fedhpo.engines.loop.reference import LoopEngine
from fedhpo.engines.loop.tuned import TunedLoopEngine
from fedhpo.models.convnet import ConvNet2
from fedhpo.models.criteria import cross_entropy
from tests.engines.rounds import (
    CLASSES,
    MODELS,
    cohort,
    federation,
    mixed_round,
    round_of,
)


class Flattening(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 4, 3, padding=1), nn.Linear(12, CLASSES)
        self.flatten = flatten

    def forward(self, x):
        return self.head(self.flatten(self.conv(x.view(-1, 2, 1, 3)), self.training))


def tuned_after_agreeing(build, work, features=6, sizes=(5, 9)):
    model, weights = cohort(build, len(work.clients))
    data = federation(sizes, features=features)
    engines = [kind(model, cross_entropy, data, "") for kind in (TunedLoopEngine, LoopEngine)]
    found, expected = (engine.train(weights, work) for engine in engines)
    close = {"rtol": 1e-4, "atol": 2e-5}
    torch.testing.assert_close(found.average, expected.average, **close)
    torch.testing.assert_close(found.losses, expected.losses, **close)
    outputs = [engine.predict(expected.average, data["val"].x) for engine in engines]
    torch.testing.assert_close(*outputs, **close)
    assert all(value.is_contiguous() for value in found.average.values())
    return engines[0]


@pytest.mark.parametrize("model", ["residual", "tied", "convolutional"])
@pytest.mark.parametrize("varied", [("momentum", "optimizer"), ("mu", "grad_clip", "lr")])
def test_it_equals_the_reference(model, varied):
    rng, varied = np.random.default_rng(0), ("weight_decay", *varied)
    tuned_after_agreeing(MODELS[model], mixed_round(rng, [[0, 1]] * 3, (), varied, report=True))


def test_convnet2_runs_channels_last():
    work = round_of([[0, 1]], lr=0.001, weight_decay=0.5, steps=2, batch_size=16)
    engine = tuned_after_agreeing(
        lambda: ConvNet2((1, 28, 28), 5, CLASSES, 0.2, True), work, 784, (5, 16)
    )
    assert "channels-last" in engine.reason


@pytest.mark.parametrize(
    ("flatten", "changed"),
    [
        (lambda x, training: x.flatten(1), True),
        (lambda x, training: x.view(len(x), -1), False),
        (lambda x, training: x.view(len(x), -1) if training else x.flatten(1), False),
        (lambda x, training: x.as_strided((len(x), 12), (12, 1)), False),
    ],
)
def test_a_model_that_depends_on_the_layout_keeps_it(flatten, changed):
    engine = tuned_after_agreeing(lambda: Flattening(flatten), round_of([[0, 1]]))
    assert ("channels-last" in engine.reason) == changed
