"""A model that takes its rows' handles, and gets their inputs from a `Source`."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
from torch import nn

from fedhpo.errors import ConfigError, logger
from fedhpo.metrics.logits import logits_of

if TYPE_CHECKING:
    from fedhpo.data.source import Source

_NOTED: WeakSet["Source"] = WeakSet()


def fed_factory(factory: Callable[..., Any], source: "Source | None") -> Callable[..., Any]:
    """`factory`, whose models are told the source's shape and are fed by it."""
    if source is None:
        return factory

    def build(model_cfg: Any, shape_of_handles: tuple[int, ...]) -> Any:
        model = factory(model_cfg, source.input_shape)
        if isinstance(model, torch.jit.ScriptModule):  # whose copies would lose the new forward
            raise ConfigError(
                f"A model in TorchScript cannot take {source.kind}. Pass the plain module, or one "
                "whose forward calls it."
            )
        if isinstance(model, nn.Module):
            _note_unnamed_keys(model, source)
            model.forward = functools.partial(_forward, model, model.forward, source)
        return model

    return build


def _note_unnamed_keys(model: nn.Module, source: "Source") -> None:
    """`**kwargs` beside named arguments takes a misspelt key without a word."""
    if source in _NOTED or not inspect.ismethod(model.forward):
        return
    _NOTED.add(source)
    taken, keys = inspect.signature(model.forward).parameters, source.stored().get("keys", ())
    unnamed = [repr(key) for key in keys if key not in taken]
    if 0 < len(unnamed) < len(keys) and any(p.kind is p.VAR_KEYWORD for p in taken.values()):
        logger.warning(
            "The model's forward does not name %s, which only its **kwargs take, and may ignore. "
            "It has %s.",
            *(", ".join(unnamed), ", ".join(taken)),
        )


def is_fed(model: nn.Module) -> bool:
    """Whether `model` takes handles."""
    return getattr(model.forward, "func", None) is _forward


def source_of(model: nn.Module) -> "Source | None":
    """What feeds `model`."""
    return model.forward.args[2] if is_fed(model) else None  # type: ignore[attr-defined]


def _forward(
    model: nn.Module, forward: Callable[..., Any], source: "Source", handles: torch.Tensor
) -> Any:
    return logits_of(source.outputs(forward, handles[:, 0], model.training))
