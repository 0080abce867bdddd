"""A model's trained, shared parameters as one vector."""

import itertools
from collections.abc import Collection

import torch
from torch import nn

from fedhpo.engines.interface import Weights
from fedhpo.models.state import narrowed, widened


class Vector:
    """In the order of `model.parameters()`, without frozen ones and those in `local`."""

    def __init__(self, model: nn.Module, local: Collection[str]) -> None:
        owners: dict[int, str] = {}
        self._owner: dict[str, str] = {}  # a tied parameter has its numbers once, under one name
        self._like: Weights = {}
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if parameter.requires_grad and name not in local:
                self._owner[name] = owners.setdefault(id(parameter), name)
                self._like.setdefault(self._owner[name], parameter.detach().to("meta"))
        wide = {name: widened(like) for name, like in self._like.items()}
        self._shapes = {name: value.shape for name, value in wide.items()}
        self.sizes = {name: value.numel() for name, value in wide.items()}
        self._sizes = list(self.sizes.values())
        self.names, self.size = frozenset(self._owner), sum(self._sizes)
        self.places = dict(zip(wide, itertools.accumulate([0, *self._sizes]), strict=False))
        is_double = any(p.dtype in (torch.float64, torch.complex128) for p in model.parameters())
        self.dtype = torch.float64 if is_double else torch.float32

    def flat(self, weights: Weights) -> torch.Tensor:
        """[n, P], in new memory, from weights that are each [n, *shape]."""
        first = next(iter(weights.values()))
        pairs = zip(self._shapes, self._sizes, strict=True)
        parts = [widened(weights[name]).reshape(len(first), size) for name, size in pairs]
        return torch.cat(parts or [first.new_zeros((len(first), 0))], 1).to(self.dtype)

    def named(self, flat: torch.Tensor) -> Weights:
        """Views of [..., P] in the parameters' shapes."""
        parts = zip(self._shapes.items(), flat.split(self._sizes, -1), strict=False)
        return {name: part.view(flat.shape[:-1] + shape) for (name, shape), part in parts}

    def weights(self, flat: torch.Tensor) -> Weights:
        """The reverse of `flat`, in the model's types and under all names. They may be views."""
        own = {}
        for (name, like), part in zip(self._like.items(), self.named(flat).values(), strict=True):
            part = part.contiguous() if like.is_complex() else part
            own[name] = narrowed(part, like.expand(len(flat), *like.shape)).to(like.dtype)
        return {name: own[owner] for name, owner in self._owner.items()}
