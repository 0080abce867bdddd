"""A large search on two threads against one, on a machine that is otherwise idle.

    python benchmarks/speed.py threads

The small MLP of `searches` with 81 trials and 20 local steps: wall time, as medians of five turns.
"""

import statistics
import tempfile
import time
from pathlib import Path

import torch

import fedhpo
from speed_parts.workloads import WORKLOADS

LARGER = {"hpo.init_cand_num": 81, "train.local_update_steps": 20, "federate.total_round_num": 50}


def timed(data, threads):
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        cfg = fedhpo.load_config(WORKLOADS["mlp"].config(folder), LARGER)
        start = time.perf_counter()
        fedhpo.tune(cfg, data=data)
        seconds = time.perf_counter() - start
        return seconds, [
            Path(folder, n).read_bytes() for n in ("results.csv", "best_model.safetensors")
        ]


def main():
    data = WORKLOADS["mlp"].data()
    turns = [[timed(data, threads) for threads in (1, 2)] for _ in range(5)]
    one, two = (statistics.median(own[0] for own in column) for column in zip(*turns, strict=True))
    same = all(first[1] == second[1] for first, second in turns)
    print(f"one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f}x; the same bits: {same}")
