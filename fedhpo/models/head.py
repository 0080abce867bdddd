"""Cutting a model in two: a frozen part that gives features, and the head that trains on them.

A cut is only a guess, from one pass. `course/features.py` holds it against the whole model.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedhpo.metrics.logits import logits_of
from fedhpo.models.feeding import is_fed

# Calls by which a forward pass may branch on values, which one pass cannot follow.
_READING = {"item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__"}


class _Function(NamedTuple):
    """A function of torch between two layers, with its arguments after the first."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Function":
        return self


Step = str | _Function  # a layer is given by its name


class Head(nn.Module):
    """Some layers of a model, one after the other. They keep the names that they have in it."""

    def __init__(self, model: nn.Module, steps: list[Step]) -> None:
        super().__init__()
        self._traced_steps = steps
        for path in (step for step in steps if isinstance(step, str)):
            *outer, last = path.split(".")
            owner: nn.Module = self
            for name in outer:
                if name not in dict(owner.named_children()):
                    owner.add_module(name, nn.Module())
                owner = owner.get_submodule(name)
            owner.add_module(last, model.get_submodule(path))

    def forward(self, x: Tensor) -> Tensor:
        for step in self._traced_steps:
            if isinstance(step, str):
                x = self.get_submodule(step)(x)
            else:
                mode = {"training": self.training} if step.kwargs.get("training") else {}
                x = step.func(x, *step.args, **step.kwargs | mode)
        return x


class _Reached(BaseException):
    """Ends a forward pass where its head begins, whatever that catches."""


@dataclass(frozen=True)
class Cut:
    """The head's steps. The first is a layer."""

    steps: list[Step]
    # The head is one linear layer that the model applies to all positions, and pools afterwards,
    # as a decoder does. Its features are then what the model gives without that layer.
    pooled_later: bool = False

    def features(self, model: nn.Module, x: Tensor) -> Tensor:
        """What the head of `model` takes for the rows `x`."""
        first = model.get_submodule(str(self.steps[0]))
        if self.pooled_later:
            with first.register_forward_hook(lambda layer, inputs, output: inputs[0]):
                return logits_of(model(x.clone()))

        def stop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _Reached(inputs[0])

        def reach(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tensor:
            try:
                forward(*args, **kwargs)
            except _Reached as reached:
                return reached.args[0]
            raise ValueError("The forward pass has gone round its head.")

        with first.register_forward_pre_hook(stop, prepend=True):
            if not is_fed(model):
                return reach(model, x.clone())
            # A source may call the model several times for one batch, and join the results.
            _, forward, source = model.forward.args  # type: ignore[attr-defined]
            return source.outputs(functools.partial(reach, forward), x[:, 0], model.training)


class _Call(NamedTuple):
    step: Step
    x: Tensor
    y: Tensor


class _Trace(TorchFunctionMode):
    """The calls from one tensor to one tensor: of the `layers`, and of functions outside them."""

    def __init__(self, layers: dict[str, nn.Module]) -> None:
        super().__init__()
        self._layers = {layer: name for name, layer in layers.items()}
        self._open: list[Any] = []  # the input of each layer that has not returned yet
        self.calls: list[_Call] = []
        self.branches = False

    def run(self, model: nn.Module, x: Tensor) -> Any:
        with contextlib.ExitStack() as hooks:
            for layer in self._layers:
                before = layer.register_forward_pre_hook(
                    self._enter, prepend=True, with_kwargs=True
                )
                hooks.enter_context(before)
                hooks.enter_context(layer.register_forward_hook(self._leave))
            with self:
                return logits_of(model(x.clone()))

    def _enter(self, layer: nn.Module, args: Any, kwargs: Any) -> None:
        self._open.append(args[0] if len(args) == 1 and not kwargs else None)

    def _leave(self, layer: nn.Module, args: Any, output: Any) -> None:
        x = self._open.pop()
        if not self._open and torch.is_tensor(x) and torch.is_tensor(output):
            self.calls.append(_Call(self._layers[layer], x, output))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self._open and args and torch.is_tensor(args[0]):
            self.branches |= getattr(func, "__name__", "") in _READING and bool(self.begun)
            if torch.is_tensor(result) and not _has_tensor([*args[1:], *kwargs.values()]):
                self.calls.append(_Call(_Function(func, args[1:], kwargs), args[0], result))
        return result

    @property
    def begun(self) -> list[_Call]:
        """The calls from the first of a layer that trains or drops units."""
        active = {name for layer, name in self._layers.items() if _is_active(layer)}
        for place, call in enumerate(self.calls):
            if isinstance(call.step, str) and call.step in active:
                return self.calls[place:]
        return []


def _has_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_tensor, value))
    return torch.is_tensor(value)


def _is_active(layer: nn.Module) -> bool:
    drops = any(isinstance(part, nn.Dropout) and part.training for part in layer.modules())
    return drops or any(parameter.requires_grad for parameter in layer.parameters())


def cuts(model: nn.Module, x: Tensor) -> Iterator[Cut]:
    """Where a training pass of `model` over the rows `x` seems to enter a head.

    The head is first sought as a chain of single layers, and then as one of whole blocks.
    """
    trained = {
        name: layer
        for name, layer in model.named_modules()
        if name
        and not isinstance(layer, torch.jit.ScriptModule)
        and all(parameter.requires_grad for parameter in layer.parameters())
    }
    single = {name: layer for name, layer in trained.items() if not any(map(id, layer.children()))}
    for layers in (single, trained) if len(single) < len(trained) else (single,):
        trace = _Trace(layers)
        output = trace.run(model.train(), x)
        if trace.branches or not (calls := trace.begun):
            continue
        chain = calls[:1]
        for call in calls[1:]:
            if call.x is chain[-1].y:
                chain.append(call)
        if ends := [place for place, call in enumerate(chain, 1) if call.y is output]:
            yield Cut([call.step for call in chain[: ends[-1]]])
        elif type(layers[str(calls[0].step)]) is nn.Linear and calls[0].x.ndim > 2:
            yield Cut([calls[0].step], pooled_later=True)
