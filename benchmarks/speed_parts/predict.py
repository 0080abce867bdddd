"""Predicting a large CSV file, against `pandas.read_csv` on the same file.

    python benchmarks/speed.py predict [--rows N] [--repeats N]

The table has an id, a site, 8 columns of numbers and 2 of text; the model is an MLP of width 128.
Figures are medians over turns. pandas may read with several threads, so CPU and wall time are both
given. The exit status is 1 if `predict` on the path takes over three times the CPU time of pandas.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import fedhpo
from fedhpo.cli.predictions import write_predictions


def table(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 8)).round(4)).add_prefix("x")
    frame.insert(0, "site", rng.choice(["north", "south", "east"], rows))
    frame.insert(0, "id", range(rows))
    frame["smoker"] = rng.choice(["yes", "no", "former"], rows)
    frame["ward"] = rng.choice([f"ward {k}" for k in range(8)], rows)
    frame.loc[::20, "x3"] = np.nan
    return frame


def seconds(work):
    def clocks():
        return np.array([sum(os.times()[:4]), time.perf_counter()])

    start = clocks()
    work()
    return clocks() - start


def process(*words):
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def add_arguments(parser):
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)


def main(rows, repeats):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        known = table(3000)
        known["label"] = np.where(known.x0 > 0, "sick", "well")
        data = {"client_column": "site", "drop_columns": ["id"]}
        fedhpo.train({"data": data, "model": {"type": "mlp", "hidden": 128}}, data=known)
        table(rows).to_csv("new.csv", index=False)
        model = "exp/train_1"
        ways = {
            "pandas.read_csv": lambda: pd.read_csv("new.csv"),
            "load_model and predict": lambda: fedhpo.load_model(model).predict("new.csv"),
            "the same, and writing the CSV": lambda: write_predictions(
                model, "new.csv", "o.csv", None
            ),
            "a process that reads with pandas": lambda: process(
                "-c", "import pandas; pandas.read_csv('new.csv')"
            ),
            "the command `predict`": lambda: process(
                "-m", "fedhpo", "predict", model, "new.csv", "-o", "o.csv"
            ),
        }
        times = np.median([[seconds(work) for work in ways.values()] for _ in range(repeats)], 0)
        assert len(Path("o.csv").read_bytes().splitlines()) == rows + 1
    for place, (name, own) in enumerate(zip(ways, times, strict=True)):
        cpu, wall = own / times[0 if place < 3 else 3]
        print(f"{name}: CPU {own[0]:.2f} s, {cpu:.1f}x pandas; wall {own[1]:.2f} s, {wall:.1f}x")
    return int(times[1, 0] > 3 * times[0, 0])
