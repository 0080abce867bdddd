"""How a search's cost grows with the clients and with the trials, and what starting up costs.

    python benchmarks/speed.py scale

Each search runs in a new process on one thread, after a short one that does the imports.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 3
SPACE = {"train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 0.1, "log": True}}
COMMON = {"dataloader.batch_size": 16, "train.local_update_steps": 5, "eval.freq": 10}


def seconds_of(cfg, folder):
    """The CPU time of a search, without loading the data."""
    from fedhpo import load_config
    from fedhpo.api.tune import prepare

    search = prepare(load_config(cfg | {"hpo.ss": SPACE, "hpo.working_folder": str(folder)}))
    start = time.process_time()
    search.run()
    return time.process_time() - start


def measure(cfg):
    import torch

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        seconds_of({"data.type": "synthetic", "federate.total_round_num": 2}, Path(scratch, "warm"))
        seconds = seconds_of(COMMON | cfg, Path(scratch, "timed"))
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def in_new_process(cfg):
    done = subprocess.run(
        [sys.executable, __file__, json.dumps(cfg)], capture_output=True, check=True
    )
    return json.loads(done.stdout)


def compare(small, large):
    """Median (seconds, MiB) of each config, measured in turns."""
    turns = [(in_new_process(small), in_new_process(large)) for _ in range(TURNS)]
    return [[statistics.median(turn[size][k] for turn in turns) for k in (0, 1)] for size in (0, 1)]


def clients(count):
    data = {"data.type": "synthetic", "data.splitter_args": {"rows": 20}, "hpo.init_cand_num": 27}
    sampled = {"federate.sample_client_num": 50, "eval.sample_client_num": 50}
    return data | sampled | {"federate.client_num": count, "federate.total_round_num": 100}


def trials(count):
    model = {"model.type": "mlp", "model.hidden": 64, "model.dropout": 0.0}
    course = {"data.type": "digits", "federate.client_num": 5, "federate.total_round_num": 10}
    return model | course | {"hpo.init_cand_num": count}


def wall(*words):
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], cwd=scratch, capture_output=True, check=True)
        return time.perf_counter() - start


def print_row(title, small, large):
    print(f"| {title} | {small:.3g} | {large:.3g} | {large / small:.2f} |", flush=True)


def main():
    print("| what grows | small | large | ratio |\n|---|---|---|---|")
    (few, _), (many, _) = compare(clients(1_000), clients(100_000))
    print_row("1,000 to 100,000 clients: ms a round", few * 10, many * 10)
    (few, least), (many, most) = compare(trials(200), trials(2_000))
    print_row("200 to 2,000 trials: seconds", few, many)
    print_row("200 to 2,000 trials: peak MiB", least, most)
    commands = [
        ("-c", "import torch"),
        ("-m", "fedhpo", "demo", "federate.total_round_num=1"),
        ("-m", "fedhpo", "demo"),
    ]
    turns = [[wall(*words) for words in commands] for _ in range(TURNS)]
    bare, started, demo = (statistics.median(column) for column in zip(*turns, strict=True))
    print(f"\nimport torch: {bare:.1f} s; demo of one round: {started:.1f} s; demo: {demo:.1f} s")


if __name__ == "__main__":  # as `in_new_process` starts it
    measure(json.loads(sys.argv[1]))
