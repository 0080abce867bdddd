"""A small convolutional network for images."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from fedhpo.errors import ConfigError

_SHRINK = 4  # two poolings halve each side


class ConvNet2(nn.Module):
    """Two blocks of convolution, batch norm, ReLU and pooling, then two linear layers."""

    def __init__(
        self, image: tuple[int, int, int], hidden: int, outputs: int, dropout: float, bias: bool
    ) -> None:
        super().__init__()
        self.image = channels, height, width = image
        self.conv1 = nn.Conv2d(channels, 32, 5, padding=2, bias=bias)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, 5, padding=2, bias=bias)
        self.bn2 = nn.BatchNorm2d(64)
        self.fc1 = nn.Linear(64 * (height // _SHRINK) * (width // _SHRINK), hidden, bias=bias)
        self.fc2 = nn.Linear(hidden, outputs, bias=bias)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[rows, *input_shape] to [rows, outputs]."""
        x = x.reshape(x.shape[0], *self.image)
        x = x if x.is_floating_point() else x.float()
        # ReLU commutes with pooling, and after it has a quarter of the work.
        x = torch.relu(functional.max_pool2d(self.bn1(self.conv1(x)), 2))
        x = torch.relu(functional.max_pool2d(self.bn2(self.conv2(x)), 2))
        x = torch.relu(self.fc1(self.dropout(x.flatten(1))))
        return self.fc2(self.dropout(x))


def convnet2(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `convnet2`."""
    return ConvNet2(
        _image_shape(input_shape),
        model_cfg.hidden,
        model_cfg.out_channels,
        model_cfg.dropout,
        model_cfg.use_bias,
    )


def _image_shape(input_shape: tuple[int, ...]) -> tuple[int, int, int]:
    shape = tuple(input_shape)
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        shape = (side, side)
    if len(shape) == 2:
        shape = (1, *shape)
    if len(shape) != 3 or min(shape[1:]) < _SHRINK:
        raise ConfigError(
            f"model.type: convnet2 takes images of at least {_SHRINK} x {_SHRINK} pixels, as "
            "[channels, height, width], [height, width] or a flat square, but the data's rows "
            f"have the shape {list(input_shape)}. Reshape them, or use mlp."
        )
    return shape[0], shape[1], shape[2]
