"""What a model's own code may do in a later pass that it did not do in its first."""

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

_OF_MODELS = {"huggingface_hub", "peft", "timm", "torch", "torchvision", "transformers"}
_LIBRARIES = {"fedhpo", "numpy", *_OF_MODELS, *sys.stdlib_module_names}
_OUTSIDE_A_PASS = {"__init__", "train", "reset_parameters"}
# By these, code reaches buffers without naming them.
_ALL_BUFFERS = {"buffers", "named_buffers", "_buffers", "state_dict", "load_state_dict", "train"}


def doubtful_buffers(model: nn.Module) -> set[str]:
    """The buffers that the model's own code names, if that code has a branch."""
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
        return buffers
    seen: set[int] = set()
    codes = [code for layer in model.modules() for code in _codes(layer, seen)] if buffers else []
    if not any("_IF_" in step.opname for code in codes for step in dis.get_instructions(code)):
        return set()
    words = {w for code in codes for w in (*code.co_names, *code.co_consts) if isinstance(w, str)}
    if words & _ALL_BUFFERS:
        return buffers
    return {name for name in buffers if name.rpartition(".")[2] in words}


def _is_own(thing: type | FunctionType) -> bool:
    return str(thing.__module__).partition(".")[0] not in _LIBRARIES


def _codes(value: Any, seen: set[int]) -> Iterator[CodeType]:
    """The code of `value`, its hooks and its helpers, but for that of libraries."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, CodeType):
        yield value
        parts = [const for const in value.co_consts if isinstance(const, CodeType)]
    elif isinstance(value, MethodType | staticmethod | classmethod):
        parts = [value.__func__]
    elif isinstance(value, FunctionType):
        parts = [vars(value).get("__wrapped__")]
        if _is_own(value):
            called = map(value.__globals__.get, value.__code__.co_names)
            parts += [value.__code__, *(f for f in called if isinstance(f, FunctionType))]
    elif isinstance(value, type):
        for own in filter(_is_own, value.__mro__):
            parts += [part for name, part in vars(own).items() if name not in _OUTSIDE_A_PASS]
    elif isinstance(value, nn.Module):
        hooks = (table for name, table in vars(value).items() if name.endswith("_hooks"))
        parts = [hook for table in hooks if isinstance(table, dict) for hook in table.values()]
        parts += [type(value), *vars(value).values()]
    else:
        parts = [type(value)]
    for part in parts:
        yield from _codes(part, seen)
