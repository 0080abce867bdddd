"""A dry run on a few rows that tells whether, and how, a user's module can be batched."""

from typing import Any

import torch
from torch import nn

from fedhpo.engines.calling import first_sentence
from fedhpo.engines.device import DeviceSplit, spread_rows
from fedhpo.engines.fused.vmapped import FunctionalPasses, backward
from fedhpo.engines.interface import Criterion, Weights
from fedhpo.models.copies import gradient_hooks
from fedhpo.models.generators import seeded
from fedhpo.models.state import carried_state

_PAIRS, _ROWS, _FEWER_ROWS = 2, 7, 3


class NotBatchable(Exception):
    """The model cannot be batched; the message says why."""


def batched_passes(
    model: nn.Module, criterion: Criterion, train: DeviceSplit, sizes: list[int]
) -> FunctionalPasses:
    """The passes of `model`, once they have been seen to work, also for batches of `sizes`."""
    for name, layer in model.named_modules():
        if isinstance(layer, nn.RNNBase):
            raise NotBatchable(f"torch.vmap cannot batch the {type(layer).__name__} '{name}'")
        # These run under vmap, with the wrong gradients.
        if isinstance(layer, nn.Embedding) and (
            layer.padding_idx is not None
            or layer.max_norm
            or layer.scale_grad_by_freq
            or layer.sparse
        ):
            raise NotBatchable(f"torch.vmap cannot batch the options of the Embedding '{name}'")
    for name, parameter in model.named_parameters():
        if gradient_hooks(parameter):
            raise NotBatchable(f"torch.vmap would pass over the hook on '{name}'")
        if not isinstance(parameter, nn.Parameter):
            raise NotBatchable(f"torch.vmap cannot batch '{name}', which is in TorchScript")
    try:
        with seeded(0, train.x.device), torch.enable_grad():
            passes = FunctionalPasses(model, criterion)
            _dry_run(passes, train)
            if sizes and _depends_on_size(passes, train, sizes):
                passes.padding = False
    except Exception as error:  # whatever the user's code raises under vmap
        raise NotBatchable(
            f"its forward pass fails under torch.vmap ({first_sentence(error)})"
        ) from error
    return passes


def _inputs(train: DeviceSplit, pairs: int, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows [pairs, rows, ...] from all over `train`, and seeds [pairs] for dropout."""
    x = spread_rows(train.x, rows)
    seeds = torch.full((pairs,), 0x2545F491, dtype=torch.int32, device=x.device)
    return torch.stack([x] * pairs), seeds


def _dry_run(passes: FunctionalPasses, train: DeviceSplit) -> None:
    x, seeds = _inputs(train, _PAIRS, _ROWS)
    entries = passes.pack(carried_state(passes.model, keep_vars=True))
    start = {name: _shaken(value) for name, value in entries.items()}
    trained = {name: start[name] for name, value in entries.items() if value.requires_grad}

    def fresh() -> Weights:
        return {name: trained.get(name, value.clone()) for name, value in start.items()}

    for value in trained.values():
        value.requires_grad_()
    outputs, buffers = passes.forward(fresh(), x.clone(), seeds, 0.25)
    backward(outputs, torch.ones_like(outputs), trained)

    with torch.no_grad():
        fewer, _ = passes.forward(fresh(), x[:, :_FEWER_ROWS].clone(), seeds, 0.25)
        sizes = [x.numel() // _PAIRS]
        hooks = [
            layer.register_forward_hook(lambda _, __, result: sizes.append(_size(result)))
            for layer in passes.model.modules()
        ]
        evaluated = passes.outputs(fresh(), x)
        for hook in hooks:
            hook.remove()
        evaluated_fewer = passes.outputs(fresh(), x[:, :_FEWER_ROWS])
        passes.shared_outputs(passes.unpack(fresh()), x[0])
    passes.row_floats = sum(sizes) // _ROWS
    # Padding is safe if a row's outputs do not depend on the other rows, and no buffer sees them.
    passes.padding = (
        _close(outputs[:, :_FEWER_ROWS], fewer)
        and _close(evaluated[:, :, :_FEWER_ROWS], evaluated_fewer)
        and all(torch.equal(value, start[name]) for name, value in buffers.items())
    )


@torch.no_grad()
def _depends_on_size(passes: FunctionalPasses, train: DeviceSplit, sizes: list[int]) -> bool:
    """Whether a row's outputs or a buffer would change if a batch of one of `sizes` were padded."""
    x, seeds = _inputs(train, 1, max(sizes))
    entries = passes.pack(carried_state(passes.model, keep_vars=True))
    start = {name: _shaken(value)[:1] for name, value in entries.items()}
    largest, depends = None, False
    for rows in sorted(sizes, reverse=True):  # all of them, since vmap may refuse a branch
        weights = {name: value.clone() for name, value in start.items()}
        evaluated = passes.outputs(weights, x[:, :rows]).mT
        trained, buffers = passes.forward(weights, x[:, :rows].clone(), seeds, 0.25)
        outputs = torch.cat([evaluated, trained])  # [2, rows, outputs]
        largest = outputs if largest is None else largest
        depends |= bool((outputs - largest[:, :rows]).norm() > 1e-4 * outputs.norm() + 1e-5)
        depends |= not all(torch.equal(value, start[name]) for name, value in buffers.items())
    return depends


def _shaken(value: torch.Tensor) -> torch.Tensor:
    """[pairs, *shape], with noise on parameters: a layer of zeros would hide all before it."""
    stacked = torch.stack([value.detach()] * _PAIRS)
    return stacked + 0.05 * torch.randn_like(stacked) if value.requires_grad else stacked


def _size(result: Any) -> int:
    return result.numel() if isinstance(result, torch.Tensor) else 0


def _close(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5)
