"""Whole searches on a GPU, as a multiple of the same searches on one CPU core.

    python benchmarks/speed.py gpu

Rates are local steps per second of wall time. Each search follows a short one on its device.
"""

import tempfile
import time

import torch

import fedhpo
from fedhpo.analysis.experiment import Experiment
from speed_parts.workloads import RATE_AND_DECAY, clusters

COMMON = {"dataloader.batch_size": 16, "train.local_update_steps": 5, "eval.freq": 10}
MLP = {"model.type": "mlp", "model.hidden": 64, "model.dropout": 0.0}


def images():
    def square(part):
        return part[0].reshape(-1, 1, 28, 28), part[1]

    return {
        name: {k: square(part) for k, part in own.items()}
        for name, own in clusters(784, 10).items()
    }


SEARCHES = {  # data, settings, trials, rounds on the GPU, rounds on the CPU
    "linear, 64 to 10": (lambda: clusters(64, 100), {"model.type": "lr"}, 128, 100, 10),
    "MLP 64-64-10": (lambda: clusters(64, 100), MLP, 128, 100, 5),
    "MLP 784-64-10": (lambda: clusters(784, 100), MLP, 128, 50, 2),
    "convnet2": (images, {"model.type": "convnet2", "model.hidden": 128}, 8, 10, 1),
}


def rate(data, settings, trials, rounds, gpu):
    with tempfile.TemporaryDirectory() as folder:
        search = {
            "hpo.init_cand_num": trials,
            "hpo.ss": RATE_AND_DECAY,
            "hpo.working_folder": folder,
        }
        cfg = COMMON | settings | search | {"federate.total_round_num": rounds, "use_gpu": gpu}
        start = time.perf_counter()
        fedhpo.tune(cfg, data=data)
        return Experiment.open(folder).ledger.spent.local_steps / (time.perf_counter() - start)


def main():
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU.")
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| workload | trials x clients | one core | GPU | multiple |\n|---|---|---|---|---|")
    for title, (make, settings, trials, on_gpu, on_cpu) in SEARCHES.items():
        data = make()
        rate(data, settings, 2, 1, gpu=True)
        cpu, gpu = (
            rate(data, settings, trials, on_cpu, False),
            rate(data, settings, trials, on_gpu, True),
        )
        print(
            f"| {title} | {trials} x {len(data)} | {cpu:,.0f} | {gpu:,.0f} | {gpu / cpu:.1f}x |",
            flush=True,
        )
