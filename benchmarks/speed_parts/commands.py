"""Whole commands, as multiples of importing torch, on the config of `init` and on that of 0.1.0.

    python benchmarks/speed.py commands [TABLE]

CPU time of new processes, as medians of seven turns. Without a table, it is heart.csv under
FEDHPO_FIXTURES.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

TURNS = 7
FIRST_RELEASE = {
    "federate.total_round_num": 81,
    "model": {"type": "mlp", "hidden": 32, "dropout": 0.0},
    "dataloader.batch_size": 16,
    "train.local_update_steps": 5,
    "grad.grad_clip": 10.0,
    "eval": {"freq": 9, "metrics": ["acc", "f1"]},
    "hpo": {"scheduler": "auto", "budget": 2500, "repeat": 3, "metric": "val_avg_loss"},
    "hpo.ss": {
        "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True},
        "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 0.1, "log": True},
    },
}
COMMANDS = {
    "import torch": ["-c", "import torch"],
    **{
        f"fedhpo {command} {name}": ["-m", "fedhpo", command, name, *flags]
        for name in ("first.yaml", "tune.yaml")
        for command, *flags in (["check"], ["tune", "--overwrite"])
    },
}


def cpu_seconds(words, folder):
    def so_far():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = so_far()
    subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, check=True)
    return so_far() - before


def add_arguments(parser):
    heart = Path(os.environ.get("FEDHPO_FIXTURES", ""), "data/heart-disease/heart.csv")
    parser.add_argument("table", nargs="?", type=Path, default=heart)


def main(table):
    with tempfile.TemporaryDirectory() as folder:
        cpu_seconds(["-m", "fedhpo", "init", str(table.resolve())], folder)
        data = yaml.safe_load(Path(folder, "tune.yaml").read_text())["data"]
        data = {key: value for key, value in data.items() if key not in ("missing", "column_types")}
        Path(folder, "first.yaml").write_text(yaml.safe_dump(FIRST_RELEASE | {"data": data}))
        turns = [[cpu_seconds(words, folder) for words in COMMANDS.values()] for _ in range(TURNS)]
    seconds = [statistics.median(column) for column in zip(*turns, strict=True)]
    print("| command | CPU seconds | multiple |\n|---|---|---|")
    for name, own in zip(COMMANDS, seconds, strict=True):
        print(f"| `{name}` | {own:.2f} | {own / seconds[0]:.2f} |")
