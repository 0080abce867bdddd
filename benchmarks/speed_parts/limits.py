"""Refusals just past each limit, and growth at ten times a usual size.

    python benchmarks/speed.py limits [refusals | growth]

Each figure is of a new process. The exit status is 1 if a refusal takes over 10 s of CPU
time or 1 GB.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir

from oversized import CASES, SEARCH

MOST_SECONDS, MOST_MEGABYTES = 10, 1000
PBT = {"hpo.scheduler": "pbt", "federate.total_round_num": 500}
AUTO = {"hpo.scheduler": "auto", "federate.total_round_num": 20}
CEM = {"hpo.scheduler": "cem", "hpo.cem.interval": 1}
GROWING = {
    "pricing pbt, generations": ("price", PBT, "hpo.pbt.max_stage", 25),
    "pricing cem, stretches": ("price", CEM, "federate.total_round_num", 10),
    "pricing rs, candidates": ("price", {}, "hpo.init_cand_num", 1000),
    "pricing rs, repeats": ("price", {}, "hpo.repeat", 200),
    "rs under a budget of 40, candidates": ("tune", {"hpo.budget": 40}, "hpo.init_cand_num", 10**5),
    "auto, budget": ("tune", AUTO, "hpo.budget", 300),
    "auto, larger budget": ("tune", AUTO, "hpo.budget", 1000),
}
# Imports are paid before the clock starts: they are the same at any size.
TIMED = """
import json, sys, time
import scipy.stats, sklearn.gaussian_process
import fedhpo
from fedhpo.api.tune import prepare

search, proposing = prepare(fedhpo.load_config(json.loads(sys.argv[2]))), []
suggest = search.searcher.suggest

def timed(trial_id):
    start, params = time.process_time(), suggest(trial_id)
    proposing.append(time.process_time() - start)
    return params

search.searcher.suggest, start = timed, time.process_time()
search.cost() if sys.argv[1] == "price" else search.run()
print(time.process_time() - start, sum(proposing))
"""


def child(*words):
    """Its exit status, output, CPU seconds and peak megabytes."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *words], text=True, env=environment, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    return os.waitstatus_to_exitcode(status), output, seconds, usage.ru_maxrss * 1024 / 1e6


def refusals():
    sound = True
    for name, (limit, write) in CASES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write()
            status, output, seconds, megabytes = child("-m", "fedhpo", "check", "tune.yaml")
        refused = status == 2 and limit.things in output
        sound &= refused and seconds <= MOST_SECONDS and megabytes <= MOST_MEGABYTES
        print(f"{name:<36} {seconds:5.1f} s {megabytes:5.0f} MB", "" if refused else output)
    return sound


def growth():
    for name, (task, keys, key, usual) in GROWING.items():
        cells = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                config = json.dumps(SEARCH | keys | {key: size})
                _, output, _, megabytes = child("-c", TIMED, task, config)
            seconds, proposing = map(float, output.splitlines()[-1].split())
            share = f" ({proposing / seconds:.0%} proposing)" if keys is AUTO else ""
            cells.append(f"{size:,}: {seconds:.2f} s{share}, {megabytes:.0f} MB")
        print(f"{name:<36} {'; '.join(cells)}", flush=True)


def add_arguments(parser):
    parser.add_argument("part", nargs="?", choices=["refusals", "growth"])


def main(part):
    if part != "refusals":
        growth()
    return 0 if part == "growth" or refusals() else 1
