"""Seconds that a new process takes to open a large search and name its best config.

    python benchmarks/speed.py open-folder [--trials N] [--folder PATH]

The search is a real one, of tiny courses. The time includes starting Python and all imports, and is
also given as a multiple of a process that only parses the journal's lines. A folder that is given
is kept, and used again. The exit status is 1 if opening takes over 3 s or imports torch.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fedhpo

LIMIT_SECONDS = 3.0
OPEN = """import sys, fedhpo
analysis = fedhpo.ExperimentAnalysis(sys.argv[1])
print(len(analysis.trials), "torch" in sys.modules, analysis.best_config)"""
PARSE = """import sys, json
events = [json.loads(line) for line in open(sys.argv[1] + "/journal.jsonl")]"""


def search(folder: Path, trials: int) -> None:
    """Run a random search of one-round courses on two clients."""
    rng = np.random.default_rng(0)

    def part() -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(16, 3)).astype("float32")
        return x, (x[:, 0] > 0).astype("int64")

    data = {client: {split: part() for split in ("train", "val", "test")} for client in "ab"}
    space = {"train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}}
    hpo = {"scheduler": "rs", "init_cand_num": trials, "ss": space, "working_folder": str(folder)}
    fedhpo.tune({"federate": {"total_round_num": 1}, "model": {"type": "lr"}, "hpo": hpo}, data)


def timed(code: str, folder: Path) -> tuple[float, str]:
    """The wall time of a new interpreter that runs `code`, and what it printed."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code, str(folder)], text=True)
    return time.perf_counter() - start, printed


def add_arguments(parser):
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--folder", type=Path)


def main(trials: int, folder: Path | None) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch) / "search"
        search(folder, trials)
        turns = [(*timed(OPEN, folder), timed(PARSE, folder)[0]) for _ in range(3)]
    opening, printed, parsing = zip(*turns, strict=True)
    seconds = statistics.median(opening)
    opened, torch, best = printed[0].strip().split(maxsplit=2)
    print(f"{opened} trials, best {best}, torch imported: {torch}")
    print(f"{seconds:.2f} s, {seconds / statistics.median(parsing):.1f} times parsing the journal")
    return int(seconds > LIMIT_SECONDS or torch == "True")
