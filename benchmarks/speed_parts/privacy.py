"""What private training costs: CPU time as a multiple of the same training without privacy.

    python benchmarks/speed.py privacy

The small MLP of `searches` on one thread, as one course and as a search of 27, in medians of five
turns. The accounting for a rate and an epsilon is done once in a process, so each turn asks for
another epsilon and runs twice: first with that work, then again without. Importing dp-accounting
is timed apart.
"""

import importlib
import statistics
import tempfile
import time

import torch

import fedhpo
from speed_parts.workloads import WORKLOADS

TURNS = 5
HALF = {"federate.sample_client_rate": 0.5}
# The settings of both sides, and those of the private one.
SIDES = {
    "all clients": ({}, {}),
    "all clients, adaptive clipping": ({}, {"privacy.adaptive_quantile": 0.5}),
    "half of them": (HALF, {}),
    "half of them, by PLD": (HALF, {"privacy.accountant": "pld"}),
}


def seconds(run, workload, data, overrides):
    with tempfile.TemporaryDirectory() as folder:
        cfg = fedhpo.load_config(workload.config(folder), overrides | {"outdir": folder})
        start = time.process_time()
        run(cfg, data=data)
        return time.process_time() - start


def main():
    torch.set_num_threads(1)
    workload, turn = WORKLOADS["mlp"], 0
    data = workload.data()
    seconds(fedhpo.tune, workload, data, {"federate.total_round_num": 2})
    start = time.process_time()
    importlib.import_module("dp_accounting")
    print(f"Importing dp-accounting takes {time.process_time() - start:.2f} s.\n")
    print("| in a round | of | plain, s | ratio, first | ratio, again |\n|---|---|---|---|---|")
    for name, (both, own) in SIDES.items():
        for kind, run in (("a course", fedhpo.train), ("a search", fedhpo.tune)):
            turns = []
            for _ in range(TURNS):
                turn += 1
                private = both | own | {"privacy": {"use": True, "epsilon": 8 + turn / 1000}}
                turns.append([seconds(run, workload, data, s) for s in (both, private, private)])
            plain, first, again = map(statistics.median, zip(*turns, strict=True))
            row = f"{name} | {kind} | {plain:.3f} | {first / plain:.2f} | {again / plain:.2f}"
            print(f"| {row} |", flush=True)
