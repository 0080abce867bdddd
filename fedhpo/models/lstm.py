"""A recurrent network that predicts the token after a window of tokens."""

from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.errors import ConfigError
from fedhpo.limits import LAYERS
from fedhpo.models.size import TooLarge


class NextToken(nn.Module):
    """An embedding, LSTM layers, and a linear layer on the last position's state."""

    def __init__(
        self, vocabulary: int, embedding: int, hidden: int, layers: int, dropout: float, bias: bool
    ) -> None:
        super().__init__()
        self.encoder = nn.Embedding(vocabulary, embedding)
        self.rnn = nn.LSTM(embedding, hidden, layers, bias=bias, batch_first=True)
        self.decoder = nn.Linear(hidden, vocabulary, bias=bias)
        # The LSTM's own rate is fixed when it is built; this one may differ by client and round.
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Tokens [rows, positions] to [rows, vocabulary]."""
        states, _ = self.rnn(self.encoder(x))
        return self.decoder(self.dropout(states[:, -1]))


def lstm(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `lstm`, whose vocabulary has `out_channels` tokens."""
    LAYERS.require(model_cfg.layer, "model.layer", TooLarge)
    return NextToken(
        model_cfg.out_channels,
        model_cfg.embed_size,
        model_cfg.hidden,
        model_cfg.layer,
        model_cfg.dropout,
        model_cfg.use_bias,
    )


def vocabulary_size(inputs: list[np.ndarray], classes: int, out_channels: int) -> int:
    """`out_channels`, or if that is 0 the least that covers all input tokens and classes."""
    if inputs[0].ndim != 2 or inputs[0].dtype.kind != "i" or not classes:
        raise ConfigError(
            "model.type: lstm takes rows of integer tokens with a class each, but the data has "
            f"{inputs[0].dtype} rows of the shape {list(inputs[0].shape[1:])} with "
            f"{'classes' if classes else 'regression targets'}. Use data.type shakespeare, "
            "integer arrays, or another model."
        )
    lowest, highest = min(int(x.min()) for x in inputs), max(int(x.max()) for x in inputs)
    if lowest < 0:
        raise ConfigError(
            f"model.type: lstm takes tokens from 0 up, but the data has {lowest}. Renumber them."
        )
    needed = max(highest + 1, classes)
    if 0 < out_channels < needed:
        raise ConfigError(
            f"model.out_channels: {out_channels} is the size of lstm's vocabulary, but the data "
            f"has tokens up to {needed - 1}. Set it to at least {needed}, or leave it out."
        )
    return out_channels or needed
