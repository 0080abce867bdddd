"""Networks of linear layers. The fused engine has written-out passes for both."""

import itertools
import math
from typing import Any

import torch
from torch import nn

from fedhpo.limits import LAYERS
from fedhpo.models.size import TooLarge


def as_features(x: torch.Tensor) -> torch.Tensor:
    """Rows of any shape and type as floats: [rows, features]."""
    flat = x.reshape(x.shape[0], math.prod(x.shape[1:]))  # an export takes len(x) for a constant
    return flat if flat.is_floating_point() else flat.float()


class LinearModel(nn.Module):
    """Linear or logistic regression."""

    def __init__(self, features: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.fc = nn.Linear(features, outputs, bias=bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[rows, *input_shape] to [rows, outputs]."""
        return self.fc(as_features(x))


class MLP(nn.Module):
    """Linear layers through `widths`, inputs first, with ReLU and dropout between them."""

    def __init__(self, widths: list[int], dropout: float = 0.0, bias: bool = True) -> None:
        super().__init__()
        self.linears = nn.ModuleList(
            nn.Linear(inputs, outputs, bias=bias) for inputs, outputs in itertools.pairwise(widths)
        )
        if len(self.linears) > 1:
            self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[rows, *input_shape] to [rows, outputs]."""
        first, *others = self.linears
        x = first(as_features(x))
        for layer in others:
            x = layer(self.dropout(torch.relu(x)))
        return x


def linear(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `lr`."""
    return LinearModel(math.prod(input_shape), model_cfg.out_channels, model_cfg.use_bias)


def mlp(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `mlp`: `layer` linear layers, all but the last of width `hidden`."""
    LAYERS.require(model_cfg.layer, "model.layer", TooLarge)
    hidden = [model_cfg.hidden] * (model_cfg.layer - 1)
    widths = [math.prod(input_shape), *hidden, model_cfg.out_channels]
    return MLP(widths, model_cfg.dropout, model_cfg.use_bias)
