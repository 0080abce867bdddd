"""CPU time and memory of loading a large CSV, against `pandas.read_csv` on the same file.

    python benchmarks/speed.py load-csv [--rows N] [--repeats N] [--gaps]

The file has 50 columns: a client, 48 inputs and a label. Each figure is the median over fresh
processes, and leaves out their imports. The exit status is 1 if loading takes over twice the time
of pandas, memory rises by over four times the table as float32, or a tenth of the rows takes under
a thirteenth of the time. Memory is read from /proc, so this runs on Linux.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = 50
DISTINCT_ROWS = 20_000
MEASURE = """import re, sys, time
import pandas
import fedhpo.data.tables.table
from fedhpo.config import load_config
from fedhpo.data import load_data

def memory(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

reader, path = sys.argv[1:]
cfg = load_config({"data": {"type": "csv", "file_path": path}})
before, start = memory("VmRSS"), time.process_time()
result = load_data(cfg) if reader == "fedhpo" else pandas.read_csv(path)
print(time.process_time() - start, memory("VmHWM") - before)"""


def write(path: Path, rows: int, gaps: bool) -> None:
    """Random rows, repeated to the full length since writing is slower than reading."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(DISTINCT_ROWS, COLUMNS - 2))
    if gaps:
        inputs[rng.random(inputs.shape) < 0.05] = np.nan
    frame = pd.DataFrame(inputs).add_prefix("x")
    frame.insert(0, "label", rng.integers(2, size=DISTINCT_ROWS))
    frame.insert(0, "client", [f"site_{k}" for k in rng.integers(100, size=DISTINCT_ROWS)])
    header, *lines = frame.to_csv(index=False, float_format="%.4f").splitlines(keepends=True)
    with path.open("w") as file:
        file.write(header)
        for start in range(0, rows, DISTINCT_ROWS):
            file.writelines(lines[: rows - start])


def measure(reader: str, path: Path) -> list[float]:
    command = [sys.executable, "-c", MEASURE, reader, str(path)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(word) for word in output.split()]


def add_arguments(parser):
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gaps", action="store_true", help="leave 5%% of the inputs empty")


def main(rows: int, repeats: int, gaps: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        write(large, rows, gaps)
        write(small, rows // 10, gaps)
        runs = [
            [measure("pandas", large), measure("fedhpo", large), measure("fedhpo", small)]
            for _ in range(repeats)
        ]
    (baseline, _), (seconds, rise), (tenth, _) = np.median(runs, axis=0)
    array = 4 * rows * COLUMNS
    print(f"load_data {seconds:.2f} s, read_csv {baseline:.2f} s: {seconds / baseline:.2f} times")
    print(f"memory rises by {rise / 1e6:.0f} MB: {rise / array:.2f} times the float32 table")
    print(f"a tenth of the rows {tenth:.2f} s: ten times the rows cost {seconds / tenth:.1f} times")
    return int(seconds > 2 * baseline or rise > 4 * array or seconds > 13 * tenth)
