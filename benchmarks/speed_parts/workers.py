"""A CNN search with two workers, as a multiple of the same search with one.

    python benchmarks/speed.py workers

Wall time of `fedhpo.tune`, the workers' start-up included. Every worker has one thread.
"""

import os
import tempfile
import time

import fedhpo

SEARCH = {
    "data": {"type": "digits"},
    "federate": {"client_num": 10, "total_round_num": 10},
    "model": {"type": "convnet2", "hidden": 256},
    "dataloader": {"batch_size": 32},
    "train": {"local_update_steps": 5},
    "eval": {"freq": 10},
    "hpo": {
        "init_cand_num": 16,
        "ss": {"train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 0.1, "log": True}},
    },
}


def timed(workers):
    os.environ["OMP_NUM_THREADS"] = str(workers)  # which the workers divide among them
    with tempfile.TemporaryDirectory() as folder:
        cfg = fedhpo.load_config(SEARCH, {"hpo.num_workers": workers, "hpo.working_folder": folder})
        start = time.perf_counter()
        winner = fedhpo.tune(cfg).best_group
        return time.perf_counter() - start, winner["mean"]


def main():
    import torch  # noqa: F401  (so that neither search pays for the import)

    (one, score), (two, again) = timed(1), timed(2)
    print(f"one worker: {one:.1f} s; two: {two:.1f} s; {one / two:.2f} times as fast")
    print(f"the winner's score: {score:.6f} and {again:.6f}")
