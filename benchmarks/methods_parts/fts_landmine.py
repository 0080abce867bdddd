"""What a new client gains by borrowing, on the test rows of the 29 landmine fields.

    FEDHPO_FIXTURES=FOLDER python benchmarks/methods.py fts-landmine [SEEDS] [--first SEED]

In turn, a third of the fields are new and the others are peers that have made 23 evaluations. A new
field starts from 3 random points, and keeps the point with its best validation AUC. Alone, it takes
steps of plain Thompson sampling from the same points. The figure is the test AUC of the point that
it keeps, as a mean over the fields. Private searches have secret noise, so their figures vary.
"""

import logging
import os
import tempfile
from pathlib import Path

import numpy as np

import fedhpo
from fedhpo.api.tune import prepare
from fedhpo.course.runner import FederatedRunner
from fedhpo.methods.fts import privacy
from fedhpo.trials.work import Job, Stage

from ._intervals import add_seeds, interval

FIELDS, FOLDS, PEER_STEPS, EPOCHS, STEPS = 29, 3, 20, 5, 4
COUNTS = range(3, 9)  # of a new field's evaluations
TEST = "client_summarized_weighted_avg.test_roc_auc"
SPACE = {
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 10.0, "log": True},
    "train.optimizer.weight_decay": {"type": "float", "lower": 1e-5, "upper": 0.1, "log": True},
}
KEYS = {"local_bo_epochs": EPOCHS, "ls": 0.2, "var": 1.0, "g_var": 0.01, "obs_noise": 0.01}
PRIVATE = {"use": True, "regions": 1, "clip": 3.0, "sample_rate": 1.0, "noise_multiplier": 2.0}
PRIVATE["delta"] = 0.01


def config(seed, more):
    path = Path(os.environ["FEDHPO_FIXTURES"], "data/landmine/landmine.csv")
    data = {"type": "csv", "file_path": str(path), "label_column": "label"}
    data |= {"client_column": "client", "drop_columns": ["split"], "splits": [0.4, 0.3, 0.3]}
    base = {"seed": seed, "data": data, "model.type": "lr", "federate.total_round_num": 1}
    return fedhpo.load_config(base | {"train.local_update_steps": STEPS}, more)


def search(seed, folder, **keys):
    """Each target's steps."""
    hpo = {"scheduler": "fts", "metric": "val_roc_auc", "ss": SPACE, "fts": KEYS | keys}
    hpo |= {"working_folder": folder, "init_cand_num": 1}  # the closing courses are not judged
    record = prepare(config(seed, {"hpo": hpo})).run().records("fts")[-1]
    return {name: target["steps"] for name, target in record["targets"].items()}


def tested(seed, steps, overrides):
    """For each of `COUNTS`, the mean test AUC of the points that validate best by then.

    The last figure is that of the fourth point, which under borrowing is the peers' common choice.
    """
    kept = []
    for name, own in steps.items():
        best = [max(own[:count], key=lambda step: step["score"] or 0) for count in COUNTS]
        kept += [(name, step["params"]) for step in (*best, own[3])]
    runner = FederatedRunner(config(seed, {"eval.metrics": ["roc_auc"]}))
    more = overrides | {"train.local_update_steps": STEPS * EPOCHS}
    jobs = [
        Job("test", 0, (Stage(0, 0, params | more, (name,)),), 0, None) for name, params in kept
    ]
    scores = [outcome.results[-1][TEST] for outcome in runner.advance(jobs, 1)]
    # A point that diverged is a model that guesses.
    return np.nan_to_num(scores, nan=0.5).reshape(len(steps), -1).mean(0)


def curves(seed, private):
    """The test AUC at each of `COUNTS`, alone and with peers."""
    own = {"dp": PRIVATE} if private else {"schedule": "constant"}
    overrides = {"data.independent_splits": True, "data.local_encoding": "all"} if private else {}
    with tempfile.TemporaryDirectory() as root:
        alone = search(seed, f"{root}/alone", local_bo_max_iter=5, fed_bo_max_iter=0, **own)
        own |= {"new_targets": True, "local_bo_max_iter": PEER_STEPS, "fed_bo_max_iter": 5}
        helped = {}
        for fold in range(FOLDS):
            new = list(range(1 + fold, FIELDS + 1, FOLDS))
            helped |= search(seed, f"{root}/helped", target_clients=new, **own)
    return [tested(seed, steps, overrides) for steps in (alone, helped)]


def add_arguments(parser):
    add_seeds(parser)
    parser.add_argument("--private", action="store_true", help="borrow from noisy broadcasts")


def main(seeds, first, private):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    found = np.array([curves(seed, private) for seed in range(first, first + seeds)])
    alone, helped = found[:, 0], found[:, 1]  # [seeds, counts]
    print("| evaluations | alone | with peers | gain |\n|---|---|---|---|")
    for count, one, other in zip(COUNTS, alone.T[:-1], helped.T[:-1], strict=True):
        print(f"| {count} | {one.mean():.4f} | {other.mean():.4f} | {interval(other - one)} |")
    print(f"5 to 8 evaluations: {interval((helped - alone)[:, 2:-1].mean(1))}")
    print(f"the peers' common point, taken without validation: {helped[:, -1].mean():.4f}")
    if private:
        mechanism = privacy.mechanism_of(fedhpo.load_config({"hpo.fts.dp": PRIVATE}))
        print(f"epsilon of one run: {mechanism.epsilon(5, PRIVATE['delta']):.2f}")
