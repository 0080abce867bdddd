from types import SimpleNamespace

import pytest
import torch

from fedhpo.models.dense import linear, mlp


def section(**changes):
    values = {"out_channels": 2, "use_bias": True, "hidden": 5, "layer": 3, "dropout": 0.5}
    return SimpleNamespace(**values | changes)


def shapes(model):
    return {name: tuple(value.shape) for name, value in model.state_dict().items()}


def test_lr_flattens_its_input_and_takes_integers():
    model = linear(section(), (2, 3))
    assert shapes(model) == {"fc.weight": (2, 6), "fc.bias": (2,)}
    expected = model.fc.weight.sum(1) + model.fc.bias
    torch.testing.assert_close(model(torch.ones(1, 2, 3, dtype=torch.int64))[0], expected)


@pytest.mark.parametrize(("layer", "sizes"), [(1, [(2, 4)]), (3, [(5, 4), (5, 5), (2, 5)])])
def test_mlp_has_as_many_linear_layers_as_asked(layer, sizes):
    expected = {f"linears.{index}.weight": size for index, size in enumerate(sizes)}
    assert shapes(mlp(section(layer=layer, use_bias=False), (4,))) == expected


def test_mlp_drops_hidden_units_in_training_only():
    model, x = mlp(section(layer=2, dropout=1.0), (4,)), torch.arange(8.0).view(2, 4)
    first, last = model.linears
    torch.testing.assert_close(model(x), last.bias.expand(2, 2))
    torch.testing.assert_close(model.eval()(x), last(first(x).clamp(min=0)))
