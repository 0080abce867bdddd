"""The peak memory of a whole search on a lazy Dataset, and on one ten times as large.

Each search runs in a process of its own. The same searches without `data.lazy` show what holding
the rows takes.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_CLIENTS, _IMAGE = 4, (3, 96, 96)
_SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}


class _Images:
    """Makes each image when it is asked for, as reading a file would, and flips it at random."""

    def __init__(self, rows: int, seed: int) -> None:
        self._rows, self._seed = rows, seed

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch

        generator = torch.Generator().manual_seed(self._seed * 10**6 + index)
        image = torch.rand(_IMAGE, generator=generator) + 0.2 * (index % 2)
        return image.flip(2) if torch.rand(()) < 0.5 else image, index % 2


def _search(rows: int, lazy: bool) -> tuple[float, float]:
    """The peak in MB, and the CPU seconds."""
    from torch import nn

    import fedhpo

    data = {
        client: {
            split: _Images(round(rows * share / _CLIENTS), 3 * client + number)
            for number, (split, share) in enumerate(_SHARES.items())
        }
        for client in range(_CLIENTS)
    }
    layers = nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.03, 0.3]}}
        cfg = {"data.lazy": lazy, "federate.total_round_num": 4, "dataloader.batch_size": 16}
        cfg |= {"eval.freq": 2, "hpo": hpo | {"working_folder": folder}}
        fedhpo.tune(cfg, data, nn.Sequential(*layers, nn.Linear(32, 2)))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.process_time() - start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=500, help="of the smaller data set")


def main(rows: int) -> None:
    print(f"Images of {' x '.join(map(str, _IMAGE))}; 2 trials, with the closing assessment.")
    for lazy in (True, False):
        peaks = []
        for count in (rows, 10 * rows):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peak, seconds = pool.submit(_search, count, lazy).result()
            peaks.append(peak)
            print(f"  data.lazy {lazy!s:5}  {count:7,} rows  {peak:6,.0f} MB  {seconds:5.1f} CPU s")
        print(f"  ten times the rows take {peaks[1] / peaks[0]:.2f} times the memory")
