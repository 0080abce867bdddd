"""Lands SIGKILLs at random moments on drawn searches: `python -m tests.soak [KILLS [FIRST DRAW]]`.

Each search is started again until it ends, and every file must then be the unbroken search's. A
kill counts only if the search held its folder's lock. No process may outlive one. To share the
work, give each process other draws: `500 0` and `500 500`.
"""

import gc
import itertools
import logging
import os
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch

from fedhpo.store import layout
from tests.cases.draws import FOLDER, draw, register_plugins, stream
from tests.commands import in_memory
from tests.crashing import contents, differing, kept

WITH_WORKERS = 60  # one search in so many, beside those that draw them: each start takes seconds


def survivors(group):
    """The living processes of a process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, own_group = stat.read_text().rpartition(")")[2].split()[:3]
            found += [stat.parent.name] * (int(own_group) == group and state != "Z")
    return found


def start(drawn, **more):
    """Run the search in a fork of this process, with a process group of its own."""
    gc.freeze()  # or the fork's collector would copy every page
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        drawn.run(**more)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def wait_until(condition, pid):
    while not (condition() or os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        time.sleep(0.002)


def is_searching():
    return layout.is_locked(Path(FOLDER))


def results_so_far():
    journals = Path(FOLDER).rglob(layout.JOURNAL)
    with suppress(FileNotFoundError):  # an extension moves one
        return sum(journal.read_bytes().count(b'"event":"results"') for journal in journals)


def kill(drawn, seconds, workers):
    """Start the search, and kill it `seconds` into its work. False if it ended before."""
    before, pid = results_so_far(), start(drawn, **{"hpo.num_workers": workers})
    wait_until((lambda: (results_so_far() or 0) > (before or 0)) if workers else is_searching, pid)
    deadline = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > deadline, pid)
    if is_searching():
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), "the search failed by itself"
    patience = time.monotonic() + 20
    while left := survivors(pid):
        assert time.monotonic() < patience, f"processes left behind: {left}"
        time.sleep(0.05)
    return status != 0


def soak(drawn, workers, rng):
    """How many kills landed on one search."""
    drawn.provide()
    drawn.run_earlier()
    if drawn.has("extension"):
        shutil.copytree(FOLDER, "earlier")
    began = time.monotonic()
    drawn.run()
    longest = time.monotonic() - began
    os.rename(FOLDER, "whole")
    if drawn.has("extension"):
        os.rename("earlier", FOLDER)
    kills, most = 0, 2 if workers else 6
    while kills < most and kill(
        drawn, rng.uniform(0, rng.choice([0.2, 0.4, 1])) * longest, workers
    ):
        kills += 1
    if kills == most or workers:  # the folder's config names the workers of its last run
        drawn.run()
    wrong = differing(*map(kept if workers else contents, (FOLDER, "whole")))
    assert not wrong, f"these files differ: {wrong}"
    return kills


def main(wanted=200, first=0):
    torch.set_num_threads(1)  # a fork cannot use its parent's threads
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    register_plugins()
    landed, failed, by_feature = 0, [], Counter()
    for number in itertools.count(first):
        drawn = draw(number)
        workers = 2 * (drawn.has("workers") or number % WITH_WORKERS == WITH_WORKERS - 1)
        try:
            with in_memory():
                kills = soak(drawn, workers, stream(number, "kills"))
        except Exception:
            print(f"Draw {number}: {drawn}\n{traceback.format_exc()}", file=sys.stderr)
            failed.append(number)
            kills = 1
        landed += kills
        names = [drawn.keys["hpo.scheduler"], *drawn.features, *["workers"] * bool(workers)]
        by_feature.update(dict.fromkeys(names, kills))
        if landed >= wanted:
            break
    if failed:
        sys.exit(f"These draws did not end with the unbroken results: {failed}")
    print("Kills:", ", ".join(f"{name} {count}" for name, count in by_feature.most_common()))
    print(f"{landed} kills on draws {first} to {number}: all ended with the unbroken results")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
