"""The flags under which a GPU agrees with the CPU, and with itself after a resume."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

Flag = tuple[Any, str, Any]  # what holds it, its name, a value


def _wanted() -> list[Flag]:
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    # Some of cuDNN's backward passes add in any order, and its benchmark picks one by timing.
    flags: list[Flag] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    # TF32 keeps only ten bits of each factor.
    try:
        return flags + [(part, "allow_tf32", False) for part in (matmul, cudnn) if part.allow_tf32]
    except RuntimeError:  # torch refuses that name once the user has set an fp32_precision
        return flags + [(p, "fp32_precision", "ieee") for p in (matmul, cudnn.conv, cudnn.rnn)]


@contextlib.contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """On a GPU, compute in full precision and in a fixed order. The user's flags come back."""
    wanted = _wanted() if device.type == "cuda" else []
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    for flag in wanted:
        setattr(*flag)
    try:
        yield
    finally:
        for flag in before:
            setattr(*flag)
