"""The cost of appending and of sampling a transition, in a small and in a large data set.

python benchmarks/speed.py trajectories
"""

import statistics
import time

import numpy as np

from fedhpo.trajectories import TrajectoryDataset

SMALL, LARGE = 10_000, 1_000_000


def costs(size):
    """Microseconds for each transition: to fill a data set of `size`, and to draw from it."""
    dataset, states = TrajectoryDataset(seed=0), np.random.default_rng(0).random((101, 4))
    steps = [
        {
            "observation": states[k],
            "action": k % 3,
            "reward": 1.0,
            "next_observation": states[k + 1],
        }
        | {"done": k == 99}
        for k in range(100)
    ]
    start = time.process_time()
    for index in range(size):
        dataset.append_sample_sequentially(steps[index % 100])
    filled = time.process_time()
    for _ in range(400):
        dataset.sample(256)
    return (filled - start) / size * 1e6, (time.process_time() - filled) / (400 * 256) * 1e6


def main():
    small = [
        statistics.median(cost) for cost in zip(*(costs(SMALL) for _ in range(5)), strict=True)
    ]
    print(f"| µs a transition | at {SMALL:,} | at {LARGE:,} | ratio |\n|---|---|---|---|")
    for name, few, many in zip(("append", "sample"), small, costs(LARGE), strict=True):
        print(f"| {name} | {few:.2f} | {many:.2f} | {many / few:.2f} |")
