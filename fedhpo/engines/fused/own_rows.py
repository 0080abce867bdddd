"""Outputs of many clients' own models on their own rows."""

from collections.abc import Callable

import numpy as np
import torch

from fedhpo.engines.device import DeviceSplit, gather, upload
from fedhpo.engines.fused.dense import DensePasses
from fedhpo.engines.fused.vmapped import FunctionalPasses
from fedhpo.engines.interface import Weights

_NARROWEST = 16


def own_outputs(
    passes: DensePasses | FunctionalPasses,
    weights: Weights,
    split: DeviceSplit,
    clients: np.ndarray,
    rows_at_once: Callable[[int, int], int],
) -> torch.Tensor:
    """As `Engine.predict_own`. Clients of like sizes are padded to one width, if that is safe."""
    packed, sizes, device = passes.pack(weights), split.sizes[clients], split.x.device
    trials, firsts = len(next(iter(packed.values()))) // len(clients), np.cumsum(sizes) - sizes
    kinds = np.frexp(np.maximum(sizes, _NARROWEST) - 1)[1] if passes.padding else sizes
    parts, places = [], []
    for kind in np.unique(kinds[sizes > 0]).tolist():
        lanes = np.flatnonzero((kinds == kind) & (sizes > 0))
        own = packed
        if len(lanes) < len(clients):
            pairs = (lanes[:, None] * trials + np.arange(trials)).ravel()
            own = {name: gather(value, pairs) for name, value in packed.items()}
        longest, most = int(sizes[lanes].max()), rows_at_once(len(lanes) * trials, len(lanes))
        for start in range(0, longest, most):
            within = np.arange(start, min(start + most, longest))
            rows = split.offsets[clients[lanes], None] + np.minimum(within, sizes[lanes, None] - 1)
            outputs = passes.outputs(own, gather(split.x, rows))  # [lanes * trials, outputs, width]
            by_row = outputs.reshape(len(lanes), -1, len(within)).transpose(0, 1).flatten(1)
            real = np.flatnonzero(within < sizes[lanes, None])
            parts.append(by_row.index_select(1, upload(real, device)))
            places.append((firsts[lanes, None] + within).ravel()[real])
    order = upload(np.concatenate(places).argsort(), device)
    return torch.cat(parts, 1).index_select(1, order).view(trials, -1, len(order)).mT
