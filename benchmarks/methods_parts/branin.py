"""How close each searcher comes to the minimum of the Branin function, and in what time.

OMP_NUM_THREADS=1 python benchmarks/methods.py branin
"""

import math
import time

import numpy as np

from fedhpo import Space
from fedhpo.register import SEARCHERS

MINIMUM = 5 / (4 * math.pi)
SPACE = {
    "x": {"type": "float", "lower": -5.0, "upper": 10.0},
    "y": {"type": "float", "lower": 0.0, "upper": 15.0},
}
SEEDS, EVALUATIONS, BATCH = 20, 48, 4


def branin(x: float, y: float) -> float:
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def regret(name: str, seed: int) -> float:
    """The best value that a search finds, less the minimum."""
    searcher = SEARCHERS[name](Space(SPACE), seed)
    searcher.metric, searcher.mode = "loss", "min"
    losses = []
    for first in range(0, EVALUATIONS, BATCH):
        batch = {str(k): searcher.suggest(str(k)) for k in range(first, first + BATCH)}
        for trial_id, params in batch.items():
            losses.append(branin(**params))
            searcher.on_trial_complete(trial_id, {"loss": losses[-1]})
    return min(losses) - MINIMUM


def main() -> None:
    print("| searcher | median regret | quartiles | seeds better than `random` | ms a proposal |")
    print("|---|---|---|---|---|")
    regrets = {}
    for name in ("random", "tpe", "gp", "rf"):
        regret(name, 0)  # keeps imports out of the time
        start = time.process_time()
        regrets[name] = np.array([regret(name, seed) for seed in range(SEEDS)])
        each = 1000 * (time.process_time() - start) / (SEEDS * EVALUATIONS)
        low, median, high = np.quantile(regrets[name], [0.25, 0.5, 0.75])
        wins = f"{sum(regrets[name] < regrets['random'])} of {SEEDS}" if name != "random" else ""
        print(f"| `{name}` | {median:.2g} | {low:.2g} to {high:.2g} | {wins} | {each:.0f} |")
