"""A search that counts its costs, as a multiple of one that does not.

    python benchmarks/speed.py counting

CPU time of `fedhpo.tune` with one thread, on the quickest kind of course, where counting would show
most. The three take turns, and the search against itself shows the noise.
"""

import contextlib
import tempfile
import time
from unittest import mock

import numpy as np
import torch

import fedhpo
from fedhpo.course import cohort

TURNS = 41
SEARCH = {
    "data": {"type": "digits", "splitter": "lda"},
    "model": {"type": "mlp", "hidden": 32},
    "federate": {"client_num": 20, "total_round_num": 20},
    "dataloader": {"batch_size": 16},
    "train": {"local_update_steps": 5},
    "eval": {"freq": 10},
    "hpo": {
        "metric": "val_avg_loss",
        "init_cand_num": 27,
        "ss": {"train.optimizer.lr": {"type": "float", "lower": 0.01, "upper": 0.3}},
    },
}


class NoMeter:
    def __init__(self, *arguments):
        pass

    add = __init__


def uncounted():
    return mock.patch.multiple(cohort, Meter=NoMeter, as_metrics=lambda *arguments: {})


def timed(context):
    with tempfile.TemporaryDirectory() as folder, context():
        cfg = fedhpo.load_config(SEARCH, {"hpo.working_folder": folder})
        start = time.process_time()
        fedhpo.tune(cfg)
        return time.process_time() - start


def main():
    torch.set_num_threads(1)
    contexts = uncounted, contextlib.nullcontext, uncounted
    turns = np.array([[*map(timed, contexts)] for _ in range(TURNS)][1:])  # the first imports
    print(f"without counting: {np.median(turns[:, 0]):.3f} s")
    for name, own in (("with counting", turns[:, 1]), ("without, again", turns[:, 2])):
        low, middle, high = np.quantile(own / turns[:, 0], [0.25, 0.5, 0.75])
        print(f"{name}: {middle:.3f}x (quartiles {low:.3f} to {high:.3f})")
