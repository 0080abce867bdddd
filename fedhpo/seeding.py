"""The global random generators, which users' code draws from: Python's, NumPy's and torch's."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np


@contextmanager
def seeded_globals(*parts: int) -> Iterator[None]:
    """Seed them by `parts`, and put them back afterwards. torch's only if that is imported."""
    seed, before = int(np.random.SeedSequence(parts).generate_state(1)[0]), random.getstate()
    with ExitStack() as stack:
        stack.callback(random.setstate, before)
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
            for generator in (torch.default_generator, *gpus):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield


def global_states() -> dict[str, Any]:
    """Where the generators of the CPU stand, as JSON data."""
    name, words, *rest = np.random.get_state()
    states = {"python": random.getstate(), "numpy": [name, np.asarray(words).tolist(), *rest]}
    torch = sys.modules.get("torch")
    return states | ({"torch": torch.get_rng_state().numpy().tobytes().hex()} if torch else {})


def set_global_states(states: dict[str, Any]) -> None:
    """Put the generators where `global_states` found them."""
    version, words, spare = states["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(tuple(states["numpy"]))
    if "torch" in states and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(states["torch"]), dtype=torch.uint8))
