"""Searching a plugin's key, as a multiple of searching the learning rate.

    python benchmarks/speed.py declared-key

CPU time of `fedhpo.tune` with one thread, as medians of five turns.
"""

import statistics
import tempfile
import time

import torch

import fedhpo

SEARCH = {
    "data": {"type": "digits", "splitter": "lda"},
    "federate": {"client_num": 20, "total_round_num": 20},
    "dataloader": {"batch_size": 16},
    "train": {"local_update_steps": 5},
    "eval": {"freq": 10},
    "hpo": {"init_cand_num": 27},
}
KEYS = ("train.optimizer.lr", "mine.declared", "mine.assigned")


def keys(cfg):
    fedhpo.declare(cfg, "mine.declared", 0.1, "A weight.", varies="client", affects="step")
    cfg.mine.assigned = 0.1


def timed(key):
    space = {key: {"type": "float", "lower": 0.01, "upper": 0.3}}
    with tempfile.TemporaryDirectory() as folder:
        cfg = fedhpo.load_config(SEARCH, {"hpo.ss": space, "hpo.working_folder": folder})
        start = time.process_time()
        fedhpo.tune(cfg)
        return time.process_time() - start


def main():
    torch.set_num_threads(1)
    fedhpo.register_config("mine", keys)
    turns = [[timed(key) for key in KEYS] for _ in range(6)][1:]  # the first pays for imports
    seconds = [statistics.median(column) for column in zip(*turns, strict=True)]
    for key, own in zip(KEYS, seconds, strict=True):
        print(f"{key:<20} {own:.3f} s  {own / seconds[0]:.2f}x")
