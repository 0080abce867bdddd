"""What a user's module does beside computing outputs from its weights, seen on a few rows."""

import functools
import random
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fedhpo.engines.calling import function_name, outputs_of
from fedhpo.engines.interface import Weights
from fedhpo.models.copies import copy_model, restored
from fedhpo.models.generators import all_seeded
from fedhpo.models.sharing import lazy_copy
from fedhpo.models.state import attribute, is_dense, set_attribute

_CHECKPOINTING = str(Path(torch.__file__).parent / "utils" / "checkpoint.py")
_MUCH_LATER = 1_000_003  # added to a counter, to see whether it ever matters
_SIZE_QUERIES = {"size", "shape", "numel", "nelement", "__len__"}
_BATCH_SIZES = (*range(1, 17), 20, 24, 25, 30, 32, 40, 48, 50, 64, 96, 100, 128, 200, 256, 512)
LARGEST_TRIED_BATCH = 1024


@dataclass(frozen=True)
class Habits:
    """The defaults are those of an ordinary module."""

    # Attributes outside the state_dict that training changes and outputs depend on.
    unsaved: Weights = field(default_factory=dict)
    draws_outside_torch: bool = False
    recomputes_dropout: bool = False  # in the backward pass, which keyed masks do not reach
    half_precision: bool = False
    reads_sizes: bool = False  # of tensors, so that it may branch on that of its batch
    # Batch norms that refuse a batch of one row, where `allow_single_rows` cannot reach them.
    scripted_norms: tuple[str, ...] = ()

    def batch_sizes(self, most_rows: int) -> list[int]:
        """Those to try the module at, if the largest client has `most_rows`."""
        largest = min(most_rows, LARGEST_TRIED_BATCH)
        return sorted({*_BATCH_SIZES, largest}) if self.reads_sizes else []

    def needs_loop(self) -> str:
        """Why the module cannot be batched; empty if nothing here says so."""
        if self.unsaved:
            return f"training changes '{next(iter(self.unsaved))}', which is not in its state_dict"
        if self.draws_outside_torch:
            return "it draws random numbers outside torch"
        return "it has dropout within torch.utils.checkpoint" if self.recomputes_dropout else ""


class _Watch(TorchFunctionMode):
    half_precision = recomputes_dropout = reads_sizes = False

    def run(self, model: nn.Module, x: torch.Tensor) -> Any:
        with self:
            return model(x)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.dropout:
            files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
            self.recomputes_dropout |= _CHECKPOINTING in files
        self.reads_sizes |= function_name(func) in _SIZE_QUERIES
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.half_precision |= result.dtype in (torch.float16, torch.bfloat16)
        return result


def shaken_copy(model: nn.Module) -> nn.Module:
    """A copy with noise on its parameters: a layer of zeros would hide all before it."""
    copied, generator = copy_model(model), torch.Generator().manual_seed(0)
    for parameter in copied.parameters():
        if parameter.requires_grad and is_dense(parameter):
            noise = 0.05 * torch.randn(parameter.shape, generator=generator)
            parameter.data.add_(noise.to(parameter.device))
    return copied


def habits_of(model: nn.Module, x: torch.Tensor) -> Habits:
    """The habits of `model` in training on the rows `x`."""
    model, watch = shaken_copy(model).train(), _Watch()
    before = _attributes(model)
    with all_seeded(0, x.device):
        untouched = random.random(), np.random.random()
    seen = []
    with restored(model), all_seeded(0, x.device), torch.enable_grad():
        # What a layer keeps of its last batch has another shape after each of these.
        for rows in (x, x[1:]):
            outputs_of(functools.partial(watch.run, model), rows.clone())
            seen.append(_attributes(model))
        draws = untouched != (random.random(), np.random.random())
    changed = {
        path: seen[-1][path]
        for path, first in before.items()
        if all(path in after and after[path].shape == first.shape for after in seen)
        and any(not _equal(after[path], first) for after in seen)
    }
    matters = changed and _outputs_depend_on(model, changed, x)
    unsaved = {path: before[path].to(x.device, last.dtype) for path, last in changed.items()}
    return Habits(
        unsaved if matters else {},
        draws,
        watch.recomputes_dropout,
        watch.half_precision,
        watch.reads_sizes,
        _scripted_norms(model, x),
    )


def _scripted_norms(model: nn.Module, x: torch.Tensor) -> tuple[str, ...]:
    kinds = {name: getattr(layer, "original_name", "") for name, layer in model.named_modules()}
    norms = tuple(name for name, kind in kinds.items() if kind == "BatchNorm1d")
    if norms:
        try:
            with all_seeded(0, x.device), torch.no_grad():
                model(x[:1].clone())
        except Exception:  # of a type that depends on where TorchScript begins
            return norms
    return ()


def _attributes(model: nn.Module) -> Weights:
    """The numbers and tensors that the layers hold outside the state_dict and outside autograd."""
    found, saved = {}, model.state_dict().keys()
    for prefix, layer in model.named_modules():
        for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items():
            path = f"{prefix}.{name}" if prefix else name
            if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
                found[path] = torch.from_numpy(np.array(value))
            elif path not in saved and is_dense(value) and not value.requires_grad:
                found[path] = lazy_copy(value)
    return found


def _outputs_depend_on(model: nn.Module, changed: Weights, x: torch.Tensor) -> bool:
    def outputs(values: Weights) -> torch.Tensor:
        with restored(model), all_seeded(0, x.device), torch.no_grad():
            for path, value in values.items():
                is_tensor = torch.is_tensor(held := attribute(model, path))
                set_attribute(model, path, value.to(held.device) if is_tensor else value)
            return torch.cat([outputs_of(model.train(mode), x.clone()) for mode in (False, True)])

    later = {path: v if v.dtype is torch.bool else v + _MUCH_LATER for path, v in changed.items()}
    usual = outputs({})
    try:
        return not (_equal(usual, outputs(changed)) and _equal(usual, outputs(later)))
    except Exception:  # the user's code has read a value that it cannot use
        return True


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())
