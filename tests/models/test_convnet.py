import pytest
import torch

import fedhpo
from fedhpo.models.convnet import convnet2

SETTINGS = fedhpo.load_config({"model": {"hidden": 7, "out_channels": 3}}).model


@pytest.mark.parametrize(
    ("shape", "channels", "pooled"),
    [((1, 28, 28), 1, 49), ((3, 10, 17), 3, 8), ((12, 8), 1, 6), ((64,), 1, 4)],
)
def test_layers_fit_images_and_flat_squares(shape, channels, pooled):
    model = convnet2(SETTINGS, shape)
    weights = {n: tuple(w.shape) for n, w in model.named_parameters() if n.endswith("weight")}
    assert weights == {
        "conv1.weight": (32, channels, 5, 5),
        "bn1.weight": (32,),
        "conv2.weight": (64, 32, 5, 5),
        "bn2.weight": (64,),
        "fc1.weight": (7, 64 * pooled),
        "fc2.weight": (3, 7),
    }
    assert model(torch.zeros(2, *shape)).shape == (2, 3)


@pytest.mark.parametrize("shape", [(13,), (9,), (28, 28, 1), (2, 3, 8, 8)])
def test_rows_that_are_not_images_are_refused(shape):
    with pytest.raises(fedhpo.ConfigError, match=r"convnet2 takes images.*use mlp"):
        convnet2(SETTINGS, shape)


def test_it_learns_the_digits():
    config = {"data.type": "digits", "model": {"type": "convnet2", "hidden": 32, "dropout": 0.1}}
    config |= {"federate": {"client_num": 2, "total_round_num": 3}, "eval.metrics": ["acc"]}
    config |= {"train": {"local_update_steps": 10, "optimizer": {"lr": 0.1}}}
    assert fedhpo.train(config)["client_summarized_weighted_avg.test_acc"] > 0.7
