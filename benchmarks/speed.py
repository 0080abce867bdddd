"""Local steps per CPU second of whole searches, as a multiple of a plain PyTorch loop.

    python benchmarks/speed.py [WORKLOAD...]

A search goes through `fedhpo.tune`, with evaluation, the journal and all result files; only
imports are left out, by a short search beforehand. The plain loop trains the search's own
candidates, for fewer rounds. Both run on one thread, in turns, and each figure is a median.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from plain_loop import plain_course
from workloads import WORKLOADS

import fedhpo
from fedhpo.analysis.experiment import Experiment

PLAIN_ROUNDS = 10


def time_search(workload, data, overrides=()):
    """The search's steps per CPU second, and its candidates."""
    with tempfile.TemporaryDirectory() as scratch:
        cfg = fedhpo.load_config(workload.config(Path(scratch)), overrides)
        start = time.process_time()
        fedhpo.tune(cfg, data=data)
        seconds = time.process_time() - start
        ledger = Experiment.open(scratch).ledger
    return ledger.spent.local_steps / seconds, [g._stages[-1].params for g in ledger.groups]


def time_plain(workload, data, candidates):
    """The plain loop's steps per CPU second."""
    start = time.process_time()
    steps = sum(
        plain_course(workload.plain_model(params), data, params, PLAIN_ROUNDS)[0]
        for params in candidates
    )
    return steps / (time.process_time() - start)


def measure(workload, turns):
    data = workload.data()
    _, candidates = time_search(workload, data, ["federate.total_round_num", 2])
    time_plain(workload, data, candidates[:1])
    ours, plain = [], []
    for turn in range(turns):
        ours.append(time_search(workload, data)[0])
        plain.append(time_plain(workload, data, candidates[turn::turns]))
    return statistics.median(plain), statistics.median(ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| workload | plain loop, steps/s | fedhpo, steps/s | multiple |\n|---|---|---|---|")
    for name in arguments.workloads or WORKLOADS:
        plain, ours = measure(WORKLOADS[name], arguments.turns)
        print(
            f"| {WORKLOADS[name].title} | {plain:,.0f} | {ours:,.0f} | {ours / plain:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
