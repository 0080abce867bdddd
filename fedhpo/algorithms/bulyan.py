"""Bulyan (El Mhamdi, Guerraoui and Rouault 2018): repeated Krum, then a mean near the median."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedhpo.algorithms.krum import ranking, require_clients, squared_distances
from fedhpo.algorithms.median import median
from fedhpo.hooks import Algorithm, Round

if TYPE_CHECKING:
    from torch import Tensor


class Bulyan(Algorithm):
    enabled_by = "aggregator.robust_rule=bulyan"
    chain_order = 70

    def check(self, round: Round) -> None:
        require_clients(round, self.cfg.aggregator.byzantine_node_num, 4)

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        m, f = len(deltas), self.cfg.aggregator.byzantine_node_num
        distances, pool, chosen = squared_distances(deltas), list(range(m)), []
        for _ in range(max(m - 2 * f, 1)):
            chosen.append(pool.pop(ranking(distances[np.ix_(pool, pool)], f)[0]))
        values = deltas[chosen]
        nearest = (values - median(values)).abs().argsort(dim=0, stable=True)
        return values.gather(0, nearest[: max(m - 4 * f, 1)]).mean(0)
