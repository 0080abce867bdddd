"""Passes through any module that `torch.vmap` can batch.

The forward pass is mapped over the pairs and ordinary autograd runs back through it, which is
quicker to import and to call than `torch.func.grad`.
"""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from fedhpo.engines.calling import allow_single_rows, outputs_of
from fedhpo.engines.dropout import KeyedDropout
from fedhpo.engines.fused.chunks import Chunk, for_members, leading
from fedhpo.engines.fused.output_errors import output_errors
from fedhpo.engines.interface import Criterion, Weights
from fedhpo.models.copies import copy_model
from fedhpo.models.state import HeldEntries, carried_state


class FunctionalPasses:
    """The passes of a user's module. `batched_passes` fills in `padding` and `row_floats`."""

    padding = False
    row_floats = 1

    def __init__(self, model: nn.Module, criterion: Criterion) -> None:
        self.model, self.criterion = copy_model(model), criterion
        allow_single_rows(self.model)
        self._dropout = KeyedDropout(self.model)
        entries, self.held = carried_state(self.model, keep_vars=True), HeldEntries(self.model)
        owners: dict[int, str] = {}
        # Tied entries are trained once, under the first of their names.
        self._owner = {name: owners.setdefault(id(value), name) for name, value in entries.items()}
        self._trained = [name for name in owners.values() if entries[name].requires_grad]
        self._buffers = [n for n in owners.values() if not isinstance(entries[n], nn.Parameter)]
        # A batched linear layer's gradient comes out transposed. Holding its weight that way too
        # keeps the optimiser's passes contiguous.
        linear = {id(m.weight) for m in self.model.modules() if type(m) is nn.Linear}
        self._transposed = {name for name in self._trained if id(entries[name]) in linear}

    def pack(self, weights: Weights) -> Weights:
        """`weights` with each tied entry once, and those of linear layers transposed."""
        flipped = self._flip(self._untied(weights))
        return {name: value.contiguous() for name, value in flipped.items()}

    def unpack(self, packed: Weights) -> Weights:
        """The reverse of `pack`."""
        weights = {name: value.contiguous() for name, value in self._flip(packed).items()}
        return {
            name: weights[name] if name == owner else weights[owner].clone()
            for name, owner in self._owner.items()
        }

    def _untied(self, weights: Weights) -> Weights:
        return {n: weights[n] for n, owner in self._owner.items() if n == owner and n in weights}

    def _flip(self, weights: Weights) -> Weights:
        return weights | {name: weights[name].mT for name in self._transposed}

    def gradients(self, weights: Weights, chunk: Chunk) -> Iterator[tuple[Weights, Weights]]:
        """For each step, the weights of the pairs still training and their gradients."""
        rates = chunk.setting("dropout")
        # One rate for all is passed as a number, so that 0 costs nothing.
        same = np.isnan(rates).all() or (rates == rates[0]).all()
        each = None if same else chunk.floats(rates)
        for batch in chunk.batches():
            running = {name: leading(value, batch.pairs) for name, value in weights.items()}
            x, seeds = for_members(batch.x, chunk.members), for_members(batch.seeds, chunk.members)
            rate = float(rates[0]) if each is None else leading(each, batch.pairs)
            with torch.enable_grad():
                leaves = {name: running[name].detach().requires_grad_() for name in self._trained}
                outputs, buffers = self.forward(running | leaves, x, seeds, rate)
                errors = output_errors(self.criterion, outputs.detach().mT.contiguous(), batch)
                gradients = backward(outputs, errors.mT.contiguous(), leaves)
            for name, value in buffers.items():
                running[name].copy_(value)
            yield running, gradients

    def forward(
        self, weights: Weights, x: torch.Tensor, seeds: torch.Tensor, rate: torch.Tensor | float
    ) -> tuple[torch.Tensor, Weights]:
        """Outputs [pairs, rows, outputs] in training mode, and the buffers afterwards."""

        def one(
            weights: Weights, x: torch.Tensor, seed: torch.Tensor, rate: torch.Tensor | float
        ) -> tuple[torch.Tensor, Weights]:
            def call(rows: torch.Tensor) -> object:
                with self._dropout.step(seed, rate):
                    return torch.func.functional_call(self.model, weights, (rows,))

            return outputs_of(call, x), {name: weights[name] for name in self._buffers}

        self.model.train()
        axes = (0, 0, 0, 0 if isinstance(rate, torch.Tensor) else None)
        return torch.vmap(one, axes)(self._flip(weights), x, seeds, rate)

    def outputs(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Outputs [pairs, outputs, rows] in evaluation mode, for inputs [lanes, rows, ...]."""
        members = len(next(iter(weights.values()))) // len(x)
        self.model.eval()
        # The clone shields the data from a model that works in place.
        return torch.vmap(self._call)(self._flip(weights), for_members(x, members).clone()).mT

    def shared_outputs(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Outputs [trials, outputs, rows] of unpacked weights for the same rows [rows, ...]."""
        self.model.eval()
        return torch.vmap(self._call, (0, None))(self._untied(weights), x.clone()).mT

    def _call(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        return outputs_of(functools.partial(torch.func.functional_call, self.model, weights), x)


def backward(outputs: torch.Tensor, errors: torch.Tensor, leaves: Weights) -> Weights:
    """The gradients of the `leaves` that take part, each in memory of its own."""
    if not leaves:
        return {}
    # Handing `errors` to autograd as grad_outputs would import SymPy.
    found = torch.autograd.grad((outputs * errors).sum(), list(leaves.values()), allow_unused=True)
    gradients, seen = {}, set()
    for name, gradient in zip(leaves, found, strict=True):
        if gradient is not None:
            memory = gradient.untyped_storage().data_ptr()
            shared = memory in seen or 0 in gradient.stride()
            gradients[name] = gradient.clone() if shared else gradient
            seen.add(memory)
    return gradients
