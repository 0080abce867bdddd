"""A model that takes its rows' handles, and gets their inputs from a `Source`."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

if TYPE_CHECKING:
    from fedhpo.data.source import Source


def fed_factory(factory: Callable[..., Any], source: "Source | None") -> Callable[..., Any]:
    """`factory`, whose models are told the source's shape and are fed by it."""
    if source is None:
        return factory

    def build(model_cfg: Any, shape_of_handles: tuple[int, ...]) -> Any:
        model = factory(model_cfg, source.input_shape)
        if isinstance(model, nn.Module):
            model.forward = functools.partial(_forward, model, model.forward, source)  # type: ignore[method-assign]
        return model

    return build


def is_fed(model: nn.Module) -> bool:
    """Whether `model` takes handles."""
    return getattr(model.forward, "func", None) is _forward


def _forward(
    model: nn.Module, forward: Callable[..., Any], source: "Source", handles: torch.Tensor
) -> Any:
    return logits_of(source.outputs(forward, handles[:, 0], model.training))


def logits_of(result: Any) -> Any:
    """What a model returned, or its attribute or key `logits` if it has one."""
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, Mapping):
        return result.get("logits", result)
    return getattr(result, "logits", result)
