"""What algorithms cost: a whole search's CPU time as a multiple of FedAvg's, and their memory.

    python benchmarks/speed.py algorithms

The search is the small MLP of `searches`, on one thread, as medians of five turns. Memory is the
peak of a new process that trains one course on 100,000 clients, 50 a round.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import fedhpo
from speed_parts.workloads import WORKLOADS

TURNS = 5
SIDES = {
    "FedAvg": {},
    "SCAFFOLD, as a plugin": {"federate.method": "plugged"},
    "FedProx": {"federate.method": "FedProx", "fedprox.mu": 0.1},
    "FedAdam": {"federate.method": "FedOpt", "fedopt.optimizer.type": "Adam"},
    "FedNova": {"federate.method": "FedNova"},
    "Ditto": {"federate.method": "Ditto"},
    "a local last layer": {"personalization.local_param": ["linears.1"]},
    "fine-tuning for an epoch": {"finetune.before_eval": True},
    "median": {"aggregator.robust_rule": "median"},
}
COURSE = """
import json, resource, sys, fedhpo
fedhpo.train(json.loads(sys.argv[1]))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
MANY = {
    "data": {"type": "synthetic", "splitter_args": {"rows": 5, "features": 20}},
    "model": {"type": "mlp", "hidden": 160},
    "federate": {"client_num": 100_000, "sample_client_num": 50},
    "eval": {"freq": 1000, "sample_client_num": 50},
    "train.optimizer.lr": 0.01,
}


@fedhpo.register_algorithm("plugged")
class Scaffold(fedhpo.Algorithm):
    def local(self, round):
        return fedhpo.Local(shift=round.server["c"] - round.states["c"])

    def upload(self, round, deltas):
        change = -round.server["c"] - deltas / (round.steps * round.lr)[:, None]
        round.states["c"] += change
        round.server["c"] += change.sum(0) / round.population
        return deltas


def seconds_a_round(workload, data, overrides):
    """By the rounds that were trained, since a trial that diverges ends early."""
    with tempfile.TemporaryDirectory() as folder:
        cfg = fedhpo.load_config(workload.config(folder), overrides)
        start = time.process_time()
        analysis = fedhpo.tune(cfg, data=data)
        return (time.process_time() - start) / analysis.stats()["rounds"]


def peak_memory(method, rounds):
    with tempfile.TemporaryDirectory() as folder:
        federate = MANY["federate"] | {"method": method, "total_round_num": rounds}
        config = json.dumps(MANY | {"federate": federate, "outdir": folder})
        words = [sys.executable, "-c", COURSE, config]
        return float(subprocess.run(words, capture_output=True, check=True).stdout)


def main():
    torch.set_num_threads(1)
    print("| peak MiB after | 1 round | 20 rounds | 100 rounds |\n|---|---|---|---|")
    for method in ("FedAvg", "SCAFFOLD", "Ditto"):
        peaks = " | ".join(f"{peak_memory(method, rounds):.0f}" for rounds in (1, 20, 100))
        print(f"| {method} | {peaks} |", flush=True)
    workload = WORKLOADS["mlp"]
    data = workload.data()
    seconds_a_round(workload, data, {"federate.total_round_num": 2})
    turns = [[seconds_a_round(workload, data, own) for own in SIDES.values()] for _ in range(TURNS)]
    seconds = [statistics.median(column) for column in zip(*turns, strict=True)]
    print("\n| algorithm | multiple of FedAvg's time |\n|---|---|")
    for name, own in zip(SIDES, seconds, strict=True):
        print(f"| {name} | {own / seconds[0]:.2f} |")
