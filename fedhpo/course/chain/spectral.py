"""Spectral norm in a private course, where no buffer of the clients reaches the server.

Its vectors follow from the weights alone, so the server finds them from the noised ones.
"""

from typing import NamedTuple

from torch import nn
from torch.nn.functional import normalize
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

from fedhpo.course.plan.shared import Shared
from fedhpo.engines.interface import Weights

_ITERATIONS = 15  # as torch takes for a new layer


class Norm(NamedTuple):
    """The names of a weight and of its singular vectors, and the weight's axis that `u` spans."""

    weight: str
    u: str
    v: str
    axis: int


def spectral_norms(shared: Shared) -> list[Norm]:
    """Those of both of torch's kinds, whose weight and vectors are the server's."""
    buffers, found = shared.task.buffer_sizes.keys() - {*shared.local}, []
    for path, layer in shared.task.model.named_modules(remove_duplicate=False) if buffers else ():
        found += _norms_of(layer, f"{path}." if path else "")
    return [n for n in found if n.weight in shared.vector.names and {n.u, n.v} <= buffers]


def _norms_of(layer: nn.Module, prefix: str) -> list[Norm]:
    if isinstance(layer, ParametrizationList) and type(layer[0]).__name__ == "_SpectralNorm":
        axis = vars(layer[0])["dim"]
        return [Norm(f"{prefix}original", f"{prefix}0._u", f"{prefix}0._v", axis)]
    return [
        Norm(f"{name}_orig", f"{name}_u", f"{name}_v", hook.dim)
        for hook in vars(layer).get("_forward_pre_hooks", {}).values()
        if isinstance(hook, SpectralNorm) and (name := prefix + hook.name)
    ]


def singular_vectors(shared: Shared, weights: Weights) -> Weights:
    """The vectors that go with each trial's `weights`, by power iteration from its last ones."""
    vectors: Weights = {}
    for norm in spectral_norms(shared):
        matrix = weights[norm.weight].movedim(norm.axis + 1, 1).flatten(2)  # [trials, u, v]
        u, v = weights[norm.u][..., None], weights[norm.v][..., None]
        for _ in range(_ITERATIONS):
            v = normalize(matrix.mT @ u)
            u = normalize(matrix @ v)
        vectors |= {norm.u: u[..., 0], norm.v: v[..., 0]}
    return vectors
