"""Lands random SIGKILLs on searches of every scheduler: `python -m tests.soak [KILLS]`.

Each search is started again until it ends, and must then have the unbroken one's results.csv. Each
runs in a fork of this process; every tenth has two workers. No process may outlive a kill.
"""

import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from contextlib import chdir, suppress
from pathlib import Path

import fedhpo
from tests.contract import NAMES, config


def survivors(group):
    """The living processes of a process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, own_group = stat.read_text().rpartition(")")[2].split()[:3]
            found += [stat.parent.name] * (int(own_group) == group and state != "Z")
    return found


def killed_after(cfg, seconds):
    """Start the search, and kill its main process after `seconds`. False if it ended before."""
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            fedhpo.tune(cfg)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    time.sleep(seconds)
    os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), f"{cfg.hpo.scheduler} failed by itself"
    patience = time.monotonic() + 20
    while left := survivors(pid):
        assert time.monotonic() < patience, f"processes left behind: {left}"
        time.sleep(0.05)
    return status != 0


def soak(name, workers, rng):
    """How many kills landed on one search."""
    start = time.monotonic()
    fedhpo.tune(config(name, "whole"))
    longest = time.monotonic() - start + (8 if workers else 0)  # workers first import torch
    cfg = fedhpo.load_config(config(name, "broken"), {"hpo.num_workers": workers})
    kills = 0
    while kills < (2 if workers else 12) and killed_after(cfg, rng.uniform(0, 0.7) * longest):
        kills += 1
    fedhpo.tune(config(name, "broken"))
    assert Path("broken/results.csv").read_bytes() == Path("whole/results.csv").read_bytes(), name
    return kills


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)  # a fork cannot use its parent's threads
    os.environ["OMP_NUM_THREADS"] = "1"
    wanted, landed, rng = int(sys.argv[1]) if sys.argv[1:] else 200, 0, random.Random(0)
    for count, name in enumerate(itertools.cycle(NAMES), 1):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            landed += soak(name, 0 if count % 10 else 2, rng)
        if landed >= wanted:
            print(f"{landed} kills on {count} searches: all ended with the unbroken results")
            break
