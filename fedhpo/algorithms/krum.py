"""Krum and Multi-Krum (Blanchard et al. 2017): take the updates that lie closest to the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round

if TYPE_CHECKING:
    from torch import Tensor


class Krum(Algorithm):
    enabled_by = "aggregator.robust_rule=krum"
    chain_order = 70

    def check(self, round: Round) -> None:
        own = self.cfg.aggregator
        require_clients(round, own.byzantine_node_num, 2)
        most = len(round.clients) - own.byzantine_node_num
        if not 1 <= own.BFT_args.krum_agg_num <= most:
            raise ConfigError(
                f"aggregator.BFT_args.krum_agg_num must be from 1 to {most}, a round's clients "
                f"less the faulty ones, not {own.BFT_args.krum_agg_num}."
            )

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        own = self.cfg.aggregator
        best = ranking(squared_distances(deltas), own.byzantine_node_num)
        chosen = best[: own.BFT_args.krum_agg_num].tolist()
        shares = round.shares[chosen]
        return (shares / shares.sum()) @ deltas[chosen]


def require_clients(round: Round, faulty: int, factor: int) -> None:
    """Refuse a round of fewer than `factor` * f + 3 clients."""
    if len(round.clients) < factor * faulty + 3:
        raise ConfigError(
            f"with aggregator.byzantine_node_num f = {faulty} it needs {factor}f + 3 = "
            f"{factor * faulty + 3} clients in a round, and has {len(round.clients)}. Lower f, or "
            "let more clients take part."
        )


def squared_distances(deltas: Tensor) -> np.ndarray:
    """[m, m]: infinite on the diagonal, and to an update that is not finite."""
    wide = deltas.double()
    products = (wide @ wide.T).numpy(force=True)
    with np.errstate(invalid="ignore", over="ignore"):
        squares = products.diagonal()
        distances = (squares[:, None] + squares) - (products + products.T)
    distances[~np.isfinite(distances) | np.eye(len(distances), dtype=bool)] = np.inf
    return distances.clip(0)


def ranking(distances: np.ndarray, faulty: int) -> np.ndarray:
    """The updates by their summed distances to the m - f - 2 nearest others; at a tie, by index."""
    neighbours = max(len(distances) - faulty - 2, 1)
    return np.sort(distances, 1)[:, :neighbours].sum(1).argsort(kind="stable")
