"""Whole commands on the config that `init` writes, as multiples of importing torch.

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

TURNS = 7
COMMANDS = {
    "import torch": ["-c", "import torch"],
    "fedhpo check": ["-m", "fedhpo", "check", "tune.yaml"],
    "fedhpo tune": ["-m", "fedhpo", "tune", "tune.yaml", "--overwrite"],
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
        turns = [[cpu_seconds(words, folder) for words in COMMANDS.values()] for _ in range(TURNS)]
    seconds = [statistics.median(column) for column in zip(*turns, strict=True)]
    print("| command | CPU seconds | multiple |\n|---|---|---|")
    for name, own in zip(COMMANDS, seconds, strict=True):
        print(f"| `{name}` | {own:.2f} | {own / seconds[0]:.2f} |")
