"""pFedHPO against the best shared learning rate, found by grid, on hospitals and schools.

Both choose on validation rows, from the same rates, and are compared on test rows, seed by seed.
Usage: FEDHPO_FIXTURES=... python benchmarks/methods.py pfedhpo-real heart|school SEEDS
Each line covers all the seeds so far.
"""

import logging
import os
import tempfile
from pathlib import Path

import numpy as np

import fedhpo

ROUNDS, TRIALS = 20, 300
TABLES = {"heart": ("heart-disease/heart.csv", "num"), "school": ("school/school.csv", "score")}
RATES = {"heart": [0.01, 0.03, 0.1, 0.3, 1.0], "school": [0.001, 0.003, 0.01, 0.03, 0.1]}
TEST = "client_summarized_weighted_avg.test_avg_loss"


def losses(name, seed, scheduler):
    """The test loss of the winner."""
    file, label = TABLES[name]
    path = Path(os.environ["FEDHPO_FIXTURES"], "data", file)
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": scheduler, "working_folder": folder, "metric": "val_avg_loss"}
        hpo["ss"] = {"train.optimizer.lr": RATES[name]}
        if scheduler == "pfedhpo":
            hpo["pfedhpo"] = {"discrete": True, "target_fl_total_round": ROUNDS}
        config = {
            "seed": seed,
            "data": {"type": "csv", "file_path": str(path), "label_column": label},
            "data.splits": [0.6, 0.2, 0.2],
            "federate.total_round_num": TRIALS if scheduler == "pfedhpo" else ROUNDS,
            "model.type": "lr",
            "dataloader.batch_size": 16,
            "train": {"local_update_steps": 4, "optimizer.lr": RATES[name][1]},
            "eval.freq": ROUNDS,
            "hpo": hpo,
        }
        fedhpo.tune(config)
        return fedhpo.train(Path(folder, "best_config.yaml"))[TEST]


def add_arguments(parser):
    parser.add_argument("name", choices=TABLES)
    parser.add_argument("seeds", type=int)


def main(name, seeds):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    pairs = []
    for seed in range(seeds):
        pairs.append([losses(name, seed, scheduler) for scheduler in ("grid", "pfedhpo")])
        shared, own = np.transpose(pairs)
        error = (own - shared).std(ddof=1) / np.sqrt(len(pairs)) if seed else np.nan
        print(
            f"{name}, {len(pairs)} seeds: test loss {shared.mean():.4f} shared, "
            f"{own.mean():.4f} pFedHPO; difference {(own - shared).mean():+.4f} ± {error:.4f}; "
            f"pFedHPO lower on {(own < shared).sum()}",
            flush=True,
        )
