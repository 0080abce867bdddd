"""pFedHPO against the best shared learning rate, found by grid, on test rows.

    FEDHPO_FIXTURES=FOLDER python benchmarks/methods.py pfedhpo-real TABLE [SEEDS] [--first SEED]

Both choose on validation rows, from the same five rates. `heart` and `school` are real. `scales` is
generated: half of its 8 clients have inputs ten times as large as the others', and each half
measures columns of its own, so the halves truly need different rates.
"""

import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedhpo
from fedhpo.api.tune import prepare

from ._intervals import add_seeds, interval

ROUNDS, TRIALS = 20, 200
TABLES = {"heart": ("heart-disease/heart.csv", "num"), "school": ("school/school.csv", "score")}
RATES = {"heart": [0.01, 0.03, 0.1, 0.3, 1.0], "school": [0.001, 0.003, 0.01, 0.03, 0.1]}
RATES["scales"] = [0.001, 0.003, 0.01, 0.1, 0.3]
TEST = "client_summarized_weighted_avg.test_avg_loss"


def two_scales(seed):
    """One linear function with noise, of which each half of the clients sees three columns."""
    rng, clients = np.random.default_rng(seed), {}
    for number in range(8):
        scale, x = (1, 10)[number % 2], np.zeros((150, 2, 3))
        x[:, number % 2] = rng.normal(0, scale, (150, 3))
        y = x.sum(1) @ [1.0, -1.0, 0.5] / scale + rng.normal(0, 0.5, 150)
        clients[f"site{number}"] = pd.DataFrame(x.reshape(150, 6)).add_prefix("x").assign(label=y)
    return clients


def search(name, seed, scheduler, discrete=True):
    """The search's winner and its last course, which under pFedHPO has each client's own rate."""
    rows, data = two_scales(seed), {"standardize": False}
    if name in TABLES:
        path = Path(os.environ["FEDHPO_FIXTURES"], "data", TABLES[name][0])
        rows, data = None, {"type": "csv", "file_path": str(path), "label_column": TABLES[name][1]}
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": scheduler, "working_folder": folder, "metric": "val_avg_loss"}
        hpo["ss"] = {"train.optimizer.lr": RATES[name]}
        if scheduler == "pfedhpo":
            hpo["pfedhpo"] = {"discrete": discrete, "target_fl_total_round": ROUNDS}
        if not discrete:
            ends = {"lower": RATES[name][0], "upper": RATES[name][-1]}
            hpo["ss"] = {"train.optimizer.lr": {"type": "float", "log": True} | ends}
        config = {
            "seed": seed,
            "data": data | {"splits": [0.6, 0.2, 0.2]},
            "federate.total_round_num": TRIALS if scheduler == "pfedhpo" else ROUNDS,
            "model.type": "lr",
            "dataloader.batch_size": 16,
            "train": {"local_update_steps": 4, "optimizer.lr": RATES[name][1]},
            "eval.freq": ROUNDS,
            "hpo": hpo,
        }
        experiment = prepare(fedhpo.load_config(config), rows).run()
        return experiment.winner, experiment.groups[-1]


def losses(name, seed, discrete):
    """The test losses of the shared rate and of pFedHPO's winner, and whether it fell back."""
    shared, _ = search(name, seed, "grid")
    winner, own = search(name, seed, "pfedhpo", discrete)
    return shared.metrics[TEST], winner.metrics[TEST], winner is not own


def add_arguments(parser):
    parser.add_argument("name", choices=RATES)
    add_seeds(parser)
    parser.add_argument("--continuous", action="store_true", help="pFedHPO takes the whole range")


def main(name, seeds, first, continuous):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    found = [losses(name, first + k, not continuous) for k in range(seeds)]
    shared, own, fell_back = np.transpose(found)
    print("| table | shared | pFedHPO | difference, % | fell back |\n|---|---|---|---|---|")
    print(
        f"| {name} | {shared.mean():.4g} | {own.mean():.4g} | "
        f"{interval(100 * (own / shared - 1), 2)} | {fell_back.sum():.0f} of {seeds} |"
    )
