"""Recognises the models that are a chain of linear layers with ReLU and dropout between them."""

import re
from typing import NamedTuple

import torch
from torch import nn

from fedhpo.models.dense import MLP, LinearModel

_LETTERS = {nn.Flatten: "F", nn.Linear: "L", nn.ReLU: "R", nn.Dropout: "D"}
_CHAIN = re.compile("F?L((RD?|DR)L)*")


class Layer(NamedTuple):
    """A linear layer, by its names in the `state_dict`."""

    weight: str
    bias: str | None
    inputs: int
    outputs: int
    dropout: float | None  # the rate of the `nn.Dropout` on its inputs, if there is one


def dense_layers(model: nn.Module, x: torch.Tensor) -> list[Layer] | None:
    """The layers of `model`, which gets rows like `x`; None if it is anything but such a chain."""
    chain = _as_chain(model, x)
    if chain is None or not _CHAIN.fullmatch("".join(_LETTERS.get(type(m), "?") for m in chain)):
        return None
    names = {id(value): name for name, value in model.named_parameters() if value.requires_grad}
    layers, dropout, width = [], None, x.shape[1:].numel()
    for module in chain:
        if isinstance(module, nn.Dropout):
            dropout = module.p
        elif isinstance(module, nn.Linear):
            # Popping refuses a tied parameter as well as a frozen one.
            weight, bias = names.pop(id(module.weight), None), names.pop(id(module.bias), None)
            if not weight or (module.bias is not None and not bias) or module.in_features != width:
                return None
            layers.append(Layer(weight, bias, width, module.out_features, dropout))
            dropout, width = None, module.out_features
    entries = sum(2 if layer.bias else 1 for layer in layers)
    return layers if entries == len(model.state_dict()) else None


def _as_chain(model: nn.Module, x: torch.Tensor) -> list[nn.Module] | None:
    for module in model.modules():
        hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks)  # noqa: SLF001
        if any(hooks) or "forward" in vars(module):
            return None
    if type(model) is LinearModel:
        return [model.fc]
    if type(model) is MLP:
        first, *others = model.linears
        return [first, *(part for last in others for part in (nn.ReLU(), model.dropout, last))]
    chain = list(model) if type(model) is nn.Sequential else [model]
    head = chain[0] if chain else None
    flat = x.ndim == 2 or (type(head) is nn.Flatten and (head.start_dim, head.end_dim) == (1, -1))
    return chain if flat and x.is_floating_point() else None
