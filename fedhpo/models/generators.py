"""The generators that a user's model may draw from."""

import contextlib
import copy
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for a model on `device`, and put them back afterwards."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextlib.contextmanager
def all_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """As `seeded`, with NumPy's and Python's generators too, which take longer."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        with seeded(seed, device):
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


@contextlib.contextmanager
def generators_spared(model: nn.Module) -> Iterator[None]:
    """Let `model` draw from copies of the generators that its layers hold."""
    held = [
        (layer, name, value)
        for layer in model.modules()
        for name, value in vars(layer).items()
        if isinstance(value, _GENERATORS)
    ]
    for layer, name, value in held:
        setattr(layer, name, copy.deepcopy(value))
    try:
        yield
    finally:
        for layer, name, value in held:
            setattr(layer, name, value)
