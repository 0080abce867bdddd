"""Written-out forward and backward passes through a chain of linear layers.

Activations are [pairs, units, rows], with the rows innermost. In the first layer the members of a
lane are stacked along the units, so that a lane takes one product; its bias is a last column of its
weight, which meets a column of ones in the inputs. Zeros fill both up to whole SIMD registers: an
update of 65 columns takes about twice as long as one of 72.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedhpo.engines.dropout import gain, hashes, threshold
from fedhpo.engines.fused.chunks import Batch, Chunk, leading, padded_width
from fedhpo.engines.fused.output_errors import output_errors
from fedhpo.engines.interface import Criterion, Weights
from fedhpo.models.copies import gradient_hooks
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
        if any(hooks) or module._backward_pre_hooks or "forward" in vars(module):  # noqa: SLF001
            return None
    if any(p.dtype is not torch.float32 or gradient_hooks(p) for p in model.parameters()):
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


class UnitDropout:
    """One dropout layer's masks for a chunk."""

    def __init__(self, chunk: Chunk, number: int, units: int, rates: np.ndarray) -> None:
        self._rows, units_hashes = hashes(number, chunk.width, units, chunk.device)
        self._units = units_hashes[:, None]
        self._threshold = chunk.floats(threshold(rates)).view(-1, chunk.members, 1, 1)
        self.gain = chunk.floats(gain(rates)).view(-1, 1, 1)

    def apply(self, activations: torch.Tensor, batch: Batch) -> None:
        """Drop units of [pairs, units, width] in place."""
        lanes = batch.seeds.shape[0]
        uniforms = (batch.seeds.view(lanes, 1, 1, 1) * self._rows * self._units).float()
        # Comparing into floats is vectorised; into booleans it is not.
        kept = torch.empty_like(activations)
        grid = kept.view(lanes, -1, *activations.shape[1:])
        torch.ge(uniforms, leading(self._threshold, lanes), out=grid)
        activations.mul_(kept).mul_(leading(self.gain, batch.pairs))


Dropouts = dict[Layer, UnitDropout]  # by the layer whose inputs they drop


class DensePasses:
    """The passes of a model that `dense_layers` recognises."""

    padding = True

    def __init__(self, layers: list[Layer], criterion: Criterion) -> None:
        self.first, *self.later = layers
        self.criterion = criterion
        self.row_floats = sum(layer.outputs for layer in layers)
        columns = self.first.inputs + (self.first.bias is not None)
        self._extra_columns = padded_width(columns) - self.first.inputs

    def pack(self, weights: Weights) -> Weights:
        """`weights` with the first layer's bias and padding as columns of its weight."""
        packed = dict(weights)
        bias = packed.pop(self.first.bias) if self.first.bias else None
        packed[self.first.weight] = self._widen(packed[self.first.weight], bias)
        return packed

    def unpack(self, packed: Weights) -> Weights:
        """The reverse of `pack`."""
        wide, inputs = packed[self.first.weight], self.first.inputs
        weights = packed | {self.first.weight: wide[:, :, :inputs].contiguous()}
        if self.first.bias:
            weights[self.first.bias] = wide[:, :, inputs].contiguous()
        return weights

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Inputs [lanes, rows, *input_shape] as the packed first layer takes them."""
        flat = x if x.ndim == 3 else x.reshape(x.shape[0], x.shape[1], -1)
        return self._widen(flat.float(), 1.0 if self.first.bias else None)

    def _widen(self, values: torch.Tensor, column: torch.Tensor | float | None) -> torch.Tensor:
        if not self._extra_columns:
            return values
        wide = torch.constant_pad_nd(values, (0, self._extra_columns))
        if isinstance(column, torch.Tensor):
            wide.select(2, self.first.inputs).copy_(column)
        elif column:
            wide.select(2, self.first.inputs).fill_(column)
        return wide

    def dropouts(self, chunk: Chunk) -> Dropouts:
        """The dropout layers that drop anything in `chunk`."""
        found = {}
        for number, layer in enumerate(x for x in self.later if x.dropout is not None):
            rates = chunk.setting("dropout")
            rates = np.where(np.isnan(rates), layer.dropout or 0.0, rates)
            if rates.any():
                found[layer] = UnitDropout(chunk, number, layer.inputs, rates)
        return found

    def later_errors(
        self,
        weights: Weights,
        first_outputs: torch.Tensor,
        batch: Batch,
        dropouts: Dropouts,
        use: Callable[[Layer, torch.Tensor, torch.Tensor], None],
        factor: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """From the first layer's outputs to the errors there, times each pair's `factor`.

        `use(layer, errors, inputs)` is called for each later layer, and may change its weights.
        """
        activations, inputs = first_outputs, []
        for layer in self.later:
            inputs.append(activations.relu_())
            if layer in dropouts:
                dropouts[layer].apply(activations, batch)
            activations = _affine(weights, layer, activations)
        errors = output_errors(self.criterion, activations, batch, factor)
        for layer, hidden in zip(reversed(self.later), reversed(inputs), strict=True):
            kept = errors
            if layer in dropouts:
                kept = errors * leading(dropouts[layer].gain, batch.pairs)
            earlier = torch.bmm(leading(weights[layer.weight], batch.pairs).mT, kept)
            use(layer, errors, hidden)
            # A unit that ReLU or dropout set to zero passes no error back.
            errors = torch.ops.aten.threshold_backward.grad_input(
                earlier, hidden, 0, grad_input=earlier
            )
        return errors

    def gradients(self, weights: Weights, chunk: Chunk) -> Iterator[tuple[Weights, Weights]]:
        """For each step, the weights of the pairs still training and their gradients."""
        dropouts = self.dropouts(chunk)
        gradients: Weights = {}

        def collect(layer: Layer, errors: torch.Tensor, inputs: torch.Tensor) -> None:
            gradients[layer.weight] = torch.bmm(errors, inputs.mT)
            if layer.bias:
                gradients[layer.bias] = errors.sum(2)

        for batch in chunk.batches():
            running = {name: leading(value, batch.pairs) for name, value in weights.items()}
            x, weight = self.features(batch.x), running[self.first.weight]
            errors = self.later_errors(
                running, stacked_product(weight, x), batch, dropouts, collect
            )
            stacked = torch.bmm(by_lane(errors, x.shape[0]), x)
            gradients[self.first.weight] = stacked.view(weight.shape)
            yield running, gradients

    def outputs(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Outputs [pairs, outputs, rows] in evaluation mode, for inputs [lanes, rows, ...]."""
        first = stacked_product(weights[self.first.weight], self.features(x))
        return self._later_outputs(weights, first)

    def shared_outputs(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Outputs [trials, outputs, rows] of unpacked weights for the same rows [rows, ...]."""
        weight = weights[self.first.weight]
        first = torch.mm(weight.flatten(0, 1), x.reshape(len(x), -1).float().T)
        first = first.view(len(weight), -1, len(x))
        if self.first.bias:
            first.add_(weights[self.first.bias].unsqueeze(2))
        return self._later_outputs(weights, first)

    def _later_outputs(self, weights: Weights, activations: torch.Tensor) -> torch.Tensor:
        for layer in self.later:
            activations = _affine(weights, layer, activations.relu_())
        return activations


def by_lane(values: torch.Tensor, lanes: int) -> torch.Tensor:
    """[pairs, units, n] as [lanes, members * units, n]."""
    return values.view(lanes, -1, values.shape[2])


def stacked_product(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """[pairs, units, features] times [lanes, rows, features] as [pairs, units, rows]."""
    return torch.bmm(by_lane(weight, x.shape[0]), x.mT).view(*weight.shape[:2], -1)


def _affine(weights: Weights, layer: Layer, inputs: torch.Tensor) -> torch.Tensor:
    pairs = inputs.shape[0]
    outputs = torch.bmm(leading(weights[layer.weight], pairs), inputs)
    return outputs.add_(leading(weights[layer.bias], pairs).unsqueeze(2)) if layer.bias else outputs
