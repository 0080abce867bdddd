"""FTS against plain Thompson sampling on the 29 landmine fields, with 43 evaluations a field.

    FEDHPO_FIXTURES=FOLDER python benchmarks/methods.py fts-landmine [SEEDS]

FTS takes 20 local and 20 federated steps; plain Thompson sampling takes 40 local ones. A seed gives
both the same split and first points. The figure is the mean over fields of the best validation AUC.
"""

import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.summary import summarize

SPACE = {
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 10.0, "log": True},
    "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 0.1, "log": True},
}
KEYS = {"local_bo_epochs": 5, "schedule": "sqrt", "ls": 0.2, "var": 1.0}
KEYS |= {"g_var": 0.01, "obs_noise": 0.01}


def search(seed, local, federated):
    """Each field's best score, and the seconds that the search took."""
    path = Path(os.environ["FEDHPO_FIXTURES"], "data/landmine/landmine.csv")
    data = {"type": "csv", "file_path": str(path), "label_column": "label"}
    data |= {"client_column": "client", "drop_columns": ["split"], "splits": [0.5, 0.4, 0.1]}
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": "fts", "ss": SPACE, "metric": "val_roc_auc", "working_folder": folder}
        hpo["fts"] = KEYS | {"local_bo_max_iter": local, "fed_bo_max_iter": federated}
        config = {"seed": seed, "data": data, "model": {"type": "lr"}, "hpo": hpo}
        config |= {"federate": {"total_round_num": 20}, "train": {"local_update_steps": 4}}
        start = time.perf_counter()
        fedhpo.tune(fedhpo.load_config(config))
        seconds = time.perf_counter() - start
        scores = summarize(Experiment.open(folder))["fts"]["local_scores"]
    return np.array(list(scores.values()), dtype=float), seconds


def add_arguments(parser):
    parser.add_argument("seeds", nargs="?", type=int, default=4, help="default: %(default)s")


def main(seeds):
    """Print each seed's result, then the paired difference."""
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    differences = []
    for seed in range(seeds):
        (fts, seconds), (plain, _) = search(seed, 20, 20), search(seed, 40, 0)
        differences.append(np.nanmean(fts - plain))
        scores = f"FTS {np.nanmean(fts):.4f} in {seconds:.1f} s, plain {np.nanmean(plain):.4f}"
        print(f"seed {seed}, {np.isfinite(fts).sum()} fields: {scores}", flush=True)
    if seeds > 1:
        error = np.std(differences, ddof=1) / np.sqrt(seeds)
        print(f"FTS - plain: {np.mean(differences):+.4f}, paired standard error {error:.4f}")
