import pytest
import torch
from torch import nn

from fedhpo.models.dense import MLP
from fedhpo.models.fingerprint import model_fingerprint


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def extra_repr(self):
        return f"{self.factor} {object()}"


class Shift(Scale):
    pass


class Dense(nn.Linear):
    def extra_repr(self):
        return f"dense {super().extra_repr()}"


def mixed():
    return nn.Sequential(
        nn.Conv2d(1, 2, 3, stride=2),
        nn.BatchNorm2d(2),
        nn.MaxPool2d(2),
        nn.LeakyReLU(0.2),
        nn.Dropout(0.25),
        nn.LSTM(2, 2),
        nn.TransformerEncoderLayer(4, 2, 8),
        Dense(2, 2),
        Scale(3),
    )


def test_each_change_of_a_model_gives_another_fingerprint():
    relu = nn.ReLU()
    layers = [
        *(nn.Linear(4, 4), nn.Linear(4, 5), nn.Linear(4, 4, bias=False)),
        *(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4).double(), Dense(4, 4)),
        *(nn.ReLU(), nn.Tanh(), nn.LeakyReLU(0.1), nn.LeakyReLU(0.2), nn.Softmax(0), nn.Softmax(1)),
        *(nn.Dropout(0.1), nn.Dropout(0.2), nn.Dropout2d(0.1)),
        *(nn.Conv2d(1, 1, 3), nn.Conv2d(1, 1, 3, stride=2), nn.Conv2d(1, 1, 3, stride=(2, 1))),
        *(nn.MaxPool2d(2), nn.MaxPool2d(3), nn.GroupNorm(1, 4), nn.GroupNorm(2, 4)),
        *(nn.LSTM(2, 2, 2), nn.LSTM(2, 2, 2, dropout=0.5)),
        *(nn.TransformerEncoderLayer(4, heads, 8) for heads in (1, 2)),
        nn.TransformerEncoderLayer(4, 1, 8, dropout=0.3),
        nn.TransformerEncoderLayer(4, 1, 8, activation="gelu"),
        *(nn.Sequential(relu), nn.Sequential(relu, relu), Scale(1), Scale(2), Shift(1)),
    ]
    assert len({model_fingerprint(nn.Sequential(layer)) for layer in layers}) == len(layers)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_models_layers_count():
    layers = [nn.ReLU(), nn.Tanh(), nn.Dropout(0.1), nn.Dropout(0.2)]
    assert len({model_fingerprint(torch.jit.script(nn.Sequential(x))) for x in layers}) == 4


def test_a_torch_that_words_and_builds_its_layers_differently_gives_the_same(monkeypatch):
    before, model = model_fingerprint(mixed()), mixed().eval()
    for layer in [*model[:7], nn.Linear(1, 1)]:
        monkeypatch.setattr(type(layer), "extra_repr", lambda self: "other words")
        layer.later_argument = True
    model[2].kernel_size = (2, 2)
    model[6].later_part = nn.Identity()
    assert "other words" in str(model[7])
    assert model_fingerprint(model) == before


def test_a_built_in_model_counts_by_its_weights_alone():
    model = MLP([3, 4, 2])
    model.later_part = nn.ReLU()
    assert model_fingerprint(model) == model_fingerprint(MLP([3, 4, 2]))
    assert model_fingerprint(model) != model_fingerprint(MLP([3, 5, 2]))


def test_the_fingerprint_is_the_one_that_the_first_release_wrote():
    assert model_fingerprint(mixed()) == "ee3d610f0730518c"
