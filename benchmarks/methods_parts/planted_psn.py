"""How often personalised FedEx finds each client's own best rate, in real courses.

    python benchmarks/methods.py psn-planted [SEEDS]

The model is one weight. A client's loss is h (w - c)^2 / 2, so one step at the rate 1 / h lands on
its optimum. Four clients have h = 1 and four h = 4, so one rate for all suits at most four.
"""

import math
import tempfile

import torch

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.summary import summarize

RATE = "train.optimizer.lr"
CLIENTS = {f"c{k}": (1 if k < 4 else 4, (-1) ** k) for k in range(8)}  # h and c


def part(curvature, optimum):
    """One row whose squared error is curvature * (w - optimum)^2 / 2."""
    x = torch.full((1, 1), math.sqrt(curvature / 2))
    return x, x[:, 0] * optimum


def one_weight(model_cfg, input_shape):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model


def clients_right(seed, psn):
    """How many of the 8 clients end with 1 / h as their most likely rate."""
    data = {name: {"train": part(h, c), "val": part(1, c)} for name, (h, c) in CLIENTS.items()}
    with tempfile.TemporaryDirectory() as folder:
        cfg = {
            "seed": seed,
            "federate.total_round_num": 300,
            "criterion.type": "MSELoss",
            "eval": {"freq": 300, "split": ["val"]},
            "hpo": {"scheduler": "fedex", "working_folder": folder},
            "hpo.fedex": {"psn": psn, "ss": {RATE: [0.05, 0.25, 1.0]}},
        }
        fedhpo.tune(cfg, data=data, model=one_weight)
        summary = summarize(Experiment.open(folder))
    found = summary["per_client"] if psn else dict.fromkeys(CLIENTS, summary["fedex"]["params"])
    return sum(found[name][RATE] == 1 / h for name, (h, _) in CLIENTS.items())


def add_arguments(parser):
    parser.add_argument("seeds", nargs="?", type=int, default=20, help="default: %(default)s")


def main(seeds):
    for psn in (True, False):
        right = [clients_right(seed, psn) for seed in range(seeds)]
        print(
            f"psn {psn}: all 8 clients right on {right.count(8)} of {seeds} seeds; "
            f"{sum(right) / len(right):.1f} on average"
        )
