"""Local steps per CPU second of whole searches, as a multiple of a plain PyTorch loop.

    python benchmarks/speed.py [WORKLOAD...] [--others] [--jax]

A search goes through `fedhpo.tune`, with evaluation, the journal and all result files; only
imports are left out, by a short search beforehand. The plain loop trains the search's own
candidates, a third of them in a turn, for at most ten rounds: both sides evaluate after the same
share of their rounds. Both run on one thread, in turns, and each figure is a median.

The share of the peak is fedhpo's steps a second, times the FLOPs of the products and convolutions
in the plain algorithm's forward and backward passes, over the FLOP/s of a large matrix product.
Padding, evaluation and averaging count as time, but not as FLOPs.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import fedhpo
from fedhpo.analysis.experiment import Experiment
from speed_parts.plain_loop import batches, plain_course, size_and_steps
from speed_parts.workloads import WORKLOADS

PLAIN_ROUNDS = 10
OTHERS = ["pfl", "Flower"]
WITH_JAX = ("linear", "mlp")


def time_search(workload, data, overrides=()):
    """The search's steps per CPU second, and its candidates."""
    with tempfile.TemporaryDirectory() as scratch:
        cfg = fedhpo.load_config(workload.config(Path(scratch)), overrides)
        start = time.process_time()
        fedhpo.tune(cfg, data=data)
        seconds = time.process_time() - start
        ledger = Experiment.open(scratch).ledger
    clipping = {key: value for key, value in workload.overrides.items() if key == "grad.grad_clip"}
    return ledger.spent.local_steps / seconds, [
        g.stages[-1].params | clipping for g in ledger.groups
    ]


def time_plain(workload, data, candidates):
    """The plain loop's steps per CPU second."""
    rounds = min(PLAIN_ROUNDS, workload.rounds)
    start = time.process_time()
    steps = sum(
        plain_course(workload.plain_model(params), data, params, rounds)[0] for params in candidates
    )
    return steps / (time.process_time() - start)


def peak_flops(side=1536, tries=5):
    """FLOP per CPU second of the fastest of some large float32 matrix products."""
    left, right, product = torch.randn(3, side, side)
    seconds = []
    for _ in range(tries):
        start = time.process_time()
        torch.mm(left, right, out=product)
        seconds.append(time.process_time() - start)
    return 2 * side**3 / min(seconds)


def step_flops(workload, data, candidates):
    """The FLOPs of the plain loop's mean step; a short batch counts as short."""
    x = next(iter(data.values()))["train"][0][:2]
    with FlopCounterMode(display=False) as counter:
        workload.plain_model(candidates[0])(x).sum().backward()
    rows = [
        len(batch)
        for params in candidates
        for size in (len(client["train"][1]) for client in data.values())
        for batch in batches(size, *size_and_steps(size, params))
    ]
    return counter.get_total_flops() / len(x) * statistics.mean(rows)


def measure(workload, data, turns):
    """Steps per CPU second of the plain loop and of the search, and the search's candidates."""
    _, few = time_search(workload, data, ["federate.total_round_num", 2, "hpo.init_cand_num", 3])
    time_plain(workload, data, few[:1])
    ours, plain = [], []
    for turn in range(turns):
        rate, candidates = time_search(workload, data)
        ours.append(rate)
        plain.append(time_plain(workload, data, candidates[turn % 3 :: 3] or candidates))
    return statistics.median(plain), statistics.median(ours), candidates


def other_multiples(workload, data, candidates, plain):
    from speed_parts.others import rates

    found = rates(workload, data, candidates)
    return [f"{found[name] / plain:.2f}x" if found[name] else "not run" for name in OTHERS]


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def known_workload(name):
    if name not in WORKLOADS:
        known = ", ".join(WORKLOADS)
        raise argparse.ArgumentTypeError(f"unknown workload '{name}'. Known: {known}.")
    return name


def add_arguments(parser):
    parser.add_argument(
        "workloads", nargs="*", type=known_workload, help=f"of {', '.join(WORKLOADS)}; default: all"
    )
    parser.add_argument("--turns", type=int, help="default: each workload's own")
    parser.add_argument("--others", action="store_true", help=f"time {' and '.join(OTHERS)} too")
    parser.add_argument("--jax", action="store_true", help="time a JAX search of two of them too")


def main(workloads, turns, others, jax):
    torch.set_num_threads(1)
    peak = peak_flops()
    print(f"Peak of a matrix product on one core: {peak / 1e9:.0f} GFLOP/s\n")
    header = ["workload", "plain loop, steps/s", "fedhpo, steps/s", "multiple", "share of peak"]
    header += (OTHERS if others else []) + ["JAX"] * jax
    print_row(header)
    print_row(["---"] * len(header))
    for name in workloads or WORKLOADS:
        workload = WORKLOADS[name]
        try:
            data = workload.data()
        except FileNotFoundError as error:
            print_row([workload.title, f"skipped: {error}"] + [""] * (len(header) - 2))
            continue
        plain, ours, candidates = measure(workload, data, turns or workload.turns)
        share = ours * step_flops(workload, data, candidates) / peak
        cells = [f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.1f}x", f"{share:.0%}"]
        if others:
            cells += other_multiples(workload, data, candidates, plain)
        if jax and name in WITH_JAX:
            from speed_parts.jax_search import rate

            theirs, loss = rate(workload, data, candidates)
            cells.append(f"{theirs / plain:.1f}x (best loss {loss:.2f})")
        print_row([workload.title, *cells])
