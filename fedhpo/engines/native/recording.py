"""A module's forward pass as a list of the kernel's operations, found by watching it run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedhpo.engines.calling import function_name, outputs_of
from fedhpo.engines.dropout import dropout_layers
from fedhpo.engines.habits import LARGEST_TRIED_BATCH
from fedhpo.engines.native.jobs import Kind
from fedhpo.models.copies import copy_model, gradient_hooks
from fedhpo.models.generators import all_seeded

# A pass must be the same for these batch sizes, and for the largest client's rows up to a bound.
_ROWS = (3, 1, 40)


class NotRecordable(Exception):
    """The module does something that the kernel cannot; the message says what."""


class Step(NamedTuple):
    """Value 0 is the input, and step i gives value i + 1."""

    kind: Kind
    units: int
    sources: tuple[int, ...]
    constant: float = 0.0
    names: tuple[str, ...] = ()  # LINEAR: of its weight, and of its bias if it has one
    is_tuned: bool = False  # DROPOUT: whether it is a layer's, whose rate a search can set


def _named(*names: str) -> set[Any]:
    """Each name as a function of torch and of torch.nn.functional and as a method, in place too."""
    owners, forms = (torch, functional, Tensor), [form for n in names for form in (n, f"{n}_")]
    return {getattr(owner, form) for owner in owners for form in forms if hasattr(owner, form)}


_PLAIN = {"relu": Kind.RELU, "tanh": Kind.TANH, "sigmoid": Kind.SIGMOID, "silu": Kind.SILU}
_ACTIVATIONS = {function: kind for name, kind in _PLAIN.items() for function in _named(name)}
_ACTIVATIONS[functional.gelu] = Kind.GELU
_WITH_A_CONSTANT = {
    functional.leaky_relu: (Kind.LEAKY_RELU, "negative_slope"),
    functional.elu: (Kind.ELU, "alpha"),
}
_SUMS, _PRODUCTS, _QUOTIENTS = _named("add"), _named("mul"), _named("div")
# These leave every number in its row and its place, if the result has the same rows and type.
_RESHAPES = _named("reshape", "view", "flatten", "squeeze", "unsqueeze", "unflatten", "clone")
_RESHAPES |= {Tensor.contiguous, Tensor.float, Tensor.to}
_QUESTIONS = _named("size", "dim", "numel", "is_floating_point", "__len__")
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")}


class _Recorder(TorchFunctionMode):
    """Knows a value by its memory, so a change in place reaches all its views."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.is_in_layer = False  # an nn.Dropout
        self.fault = ""  # kept, since the module may catch what is raised
        self._rows, self._alive = len(x), [x]
        self._values = {x.data_ptr(): 0}
        self._names = {id(parameter): name for name, parameter in model.named_parameters()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is functional.dropout and kwargs["training"] and not kwargs["inplace"]:
            result = result.clone()  # at the rate 0, which a search may change, it is the input
        if func not in _QUESTIONS and not self.fault:
            try:
                self._note(func, args, dict(kwargs), result)
            except (NotRecordable, LookupError, TypeError):
                self.fault = f"the kernel lacks its use of '{function_name(func).strip('_')}'"
        return result

    def value_of(self, tensor: Any) -> int:
        if not isinstance(tensor, Tensor) or tensor.data_ptr() not in self._values:
            raise NotRecordable("its output does not come from plain torch functions")
        return self._values[tensor.data_ptr()]

    def _note(self, func: Any, args: Any, options: dict[str, Any], result: Any) -> None:
        is_rows = isinstance(result, Tensor) and self._rows in (1, *result.shape[:1])
        if not (is_rows and result.dtype is torch.float32 and torch.is_grad_enabled()):
            raise NotRecordable
        value, units = self.value_of(args[0]), result.numel() // self._rows
        options.pop("inplace", None)
        if step := self._step(func, args, options, Step(Kind.SCALE, units, (value,))):
            self.steps.append(step)
            value = len(self.steps)
        self._values[result.data_ptr()] = value
        self._alive.append(result)

    def _step(self, func: Any, args: Any, options: dict[str, Any], step: Step) -> Step | None:
        x, *rest = args
        if func in _RESHAPES:
            return None
        if func is functional.dropout:
            dropping = step._replace(kind=Kind.DROPOUT, constant=float(options["p"]))
            return dropping._replace(is_tuned=self.is_in_layer) if options["training"] else None
        if func in _WITH_A_CONSTANT:
            kind, name = _WITH_A_CONSTANT[func]
            return step._replace(kind=kind, constant=float(options[name]))
        if func is functional.linear and x.numel() == self._rows * x.shape[-1]:
            given = [part for part in (*rest, *options.values()) if part is not None]
            if [part.shape for part in given] == [(step.units, x.shape[-1]), (step.units,)][
                : len(given)
            ]:
                return step._replace(
                    kind=Kind.LINEAR, names=tuple(self._names[id(p)] for p in given)
                )
        elif options not in ({}, {"approximate": "none"}):
            pass
        elif func in _ACTIVATIONS and not rest:
            return step._replace(kind=_ACTIVATIONS[func])
        elif func in _SUMS and [getattr(part, "shape", None) for part in rest] == [x.shape]:
            return step._replace(kind=Kind.ADD, sources=(*step.sources, self.value_of(rest[0])))
        elif func in _PRODUCTS | _QUOTIENTS and type(rest[0]) in (int, float) and rest[0]:
            return step._replace(constant=rest[0] if func in _PRODUCTS else 1 / rest[0])
        raise NotRecordable


def record(model: nn.Module, x: Tensor, most_rows: int, sizes: Sequence[int] = ()) -> list[Step]:
    """The steps of `model` in training, on rows like `x`. Evaluation only lacks the dropout.

    They must be the same for batches of the further `sizes`.
    """
    _require_plain_parameters(model)
    model, passes = copy_model(model), []
    for rows in (*_ROWS, min(most_rows, LARGEST_TRIED_BATCH), *sizes):
        sample = x[torch.arange(rows) % len(x)]
        passes += [_record_pass(model.train(mode), sample.clone()) for mode in (True, False)]
    steps = passes[0]
    if any(other != steps for other in passes[2::2]):
        raise NotRecordable("its steps depend on the size of a batch")
    if any(other != _without_dropout(steps) for other in passes[1::2]):
        raise NotRecordable("it evaluates with other steps than it trains with")
    used = [name for step in steps for name in step.names]
    if sorted(used) != sorted(model.state_dict()):
        raise NotRecordable("not each entry of its state_dict serves one linear layer, once")
    return steps


def _require_plain_parameters(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if (
            parameter.dtype is not torch.float32
            or not parameter.requires_grad
            or not parameter.numel()
        ):
            raise NotRecordable(f"'{name}' is frozen, empty or not float32")
    hooked = any(m._backward_hooks or m._backward_pre_hooks for m in model.modules())  # noqa: SLF001
    if hooked or any(map(gradient_hooks, model.parameters())):
        raise NotRecordable("it has hooks on its gradients")
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
        raise NotRecordable("it holds TorchScript")


def _record_pass(model: nn.Module, x: Tensor) -> list[Step]:
    recorder = _Recorder(model, x)

    def dropout(layer: nn.Dropout, rows: Tensor) -> Tensor:
        recorder.is_in_layer = True
        result = nn.Dropout.forward(layer, rows)
        recorder.is_in_layer = False
        return result

    def watched(rows: Tensor) -> Any:
        with recorder:
            return model(x)

    for layer in dropout_layers(model):
        layer.forward = functools.partial(dropout, layer)  # type: ignore[method-assign]
    try:
        with all_seeded(0, x.device), torch.enable_grad():
            output = outputs_of(watched, x)
            if model.training and len(x) == _ROWS[0] and not recorder.fault:
                output.sum().backward()  # what autograd refuses cannot be held to it
    except Exception as error:  # whatever the user's code raises; another engine reports it
        raise NotRecordable(recorder.fault or f"a pass raises {type(error).__name__}") from None
    if recorder.fault:
        raise NotRecordable(recorder.fault)
    used = {source for step in recorder.steps for source in step.sources}
    if recorder.value_of(output) != len(recorder.steps) or len(used) < len(recorder.steps):
        raise NotRecordable("it computes values that its output does not use")
    return recorder.steps


def _without_dropout(steps: list[Step]) -> list[Step]:
    kept: list[Step] = []
    values = [0]  # what each value becomes
    for step in steps:
        sources = tuple(values[source] for source in step.sources)
        if step.kind is not Kind.DROPOUT:
            kept.append(step._replace(sources=sources))
        values.append(sources[0] if step.kind is Kind.DROPOUT else len(kept))
    return kept
