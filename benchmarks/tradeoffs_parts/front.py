"""Whether searching for the front of accuracy and uploaded bytes beats random search.

Each scheduler gets the same budget, space and seeds. A seed also draws the clients and the splits.
The hypervolume of a search's front is taken in a unit square: accuracy from a constant's to 1, and
the logarithm of the bytes from the space's dearest corner to its cheapest. On test rows, it is that
of the same groups, which validation has chosen.
Usage: FEDHPO_FIXTURES=... python benchmarks/tradeoffs.py front
"""

import logging
import tempfile
from unittest import mock

import moocore
import numpy as np
from quality_parts.tasks import TASKS
from scipy import stats

import fedhpo
from fedhpo.api.tune import prepare
from fedhpo.metrics.costs import BYTES_UP, cost_in_words
from fedhpo.trials.work import Stage

NAMES = ("digits", "segment", "car")
SCHEDULERS = ("bo_gp", "auto", "bo_kde", "sha", "hb", "pbt")
ROUNDS, COURSES = 20, 40
SPACE = {
    "compression.share": {"type": "float", "lower": 0.01, "upper": 1.0, "log": True},
    "federate.sample_client_num": {"type": "int", "lower": 1, "upper": 10, "log": True},
    "train.local_update_steps": {"type": "int", "lower": 1, "upper": 10, "log": True},
    "train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True},
    "model.hidden": [8, 16, 32, 64],
}
CORNERS = [
    {"compression.share": share, "federate.sample_client_num": clients, "model.hidden": hidden}
    for share, clients, hidden in ((0.01, 1, 8), (1.0, 10, 64))
]
SPLITS = ("val", "test")


def own_keys(scheduler, courses):
    """Those under which a scheduler fills the budget, which cuts it short if need be."""
    if scheduler == "sha":  # three stages, to rounds 5, 10 and 20
        return {"init_cand_num": 2 * courses, "sha.elim_rate": 2, "sha.budgets": [5, 5, 10]}
    if scheduler == "hb":
        return {"sha.budgets": [2, ROUNDS], "sha.iter": courses}
    return {} if scheduler == "auto" else {"init_cand_num": courses}


def searched(name, data, scheduler, seed, courses):
    """The front as rows of bytes and accuracy on each split, and the bytes of the two corners."""
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": scheduler, "ss": SPACE, "objectives": ["val_acc", BYTES_UP]}
        hpo |= {"budget": courses * ROUNDS, "working_folder": folder} | own_keys(scheduler, courses)
        settings = {"federate.total_round_num": ROUNDS, "fedopt.use": False, "hpo": hpo}
        settings |= {"compression.method": "topk", "eval": {"freq": ROUNDS, "split": [*SPLITS]}}
        search = prepare(fedhpo.load_config(TASKS[name].config(seed), settings), data)
        with mock.patch("fedhpo.api.search.write_outputs"):  # which takes longer than the search
            front = search.run().ledger.front()
    names = [BYTES_UP, *(f"client_summarized_weighted_avg.{split}_acc" for split in SPLITS)]
    ends = [search.runner.least_costs((Stage(0, 0, end),), ROUNDS)[BYTES_UP] for end in CORNERS]
    return np.array([[group.metrics[name] for name in names] for group in front]), ends


def hypervolumes(front, ends, data):
    """On each split."""
    cheapest, dearest = np.log(ends)
    spent = (np.log(front[:, 0]) - cheapest) / (dearest - cheapest)
    usual, found = np.bincount(data.splits["train"].y).argmax(), []
    for column, split in enumerate(SPLITS, 1):
        errors = (1 - front[:, column]) / np.mean(data.splits[split].y != usual)
        found.append(moocore.hypervolume(np.column_stack([spent, errors]), ref=[1, 1]))
    return found


def within(front, most):
    """The test accuracy of the member that validates best, of those with at `most` these bytes."""
    allowed = front[front[:, 0] <= most]
    return allowed[allowed[:, 1].argmax(), 2] if len(allowed) else np.nan


def beside_random(own, random):
    """The mean, its paired gain with Student's 95% interval, and the seeds that gain."""
    gains = own - random
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains) if len(gains) > 1 else np.nan
    return f"{own.mean():.3f} ({gains.mean():+.3f} ± {half:.3f}) | {sum(gains > 0)} of {len(gains)}"


def print_accuracies(fronts):
    """Medians over the seeds. A front with nothing so cheap counts as the worst."""
    limits = (1e3, 3e3, 1e4, 3e4, 1e5, 1e6)
    header = " | ".join(cost_in_words(BYTES_UP, most) for most in limits)
    print(f"\n| test accuracy within | {header} |\n|---{'|---' * len(limits)}|")
    for (name, scheduler), own in fronts.items():
        table = np.nan_to_num([[within(front, most) for most in limits] for front in own])
        medians = np.quantile(table, 0.5, axis=0, method="lower")
        cells = (f"{median:.3f}" if median else "none" for median in medians)
        print(f"| {name}, {scheduler} | {' | '.join(cells)} |")


def add_arguments(parser):
    parser.add_argument("--tasks", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--schedulers", nargs="+", default=SCHEDULERS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="develop from 100 on")
    parser.add_argument("--courses", type=int, default=COURSES, help="the budget")


def main(tasks, schedulers, seeds, first_seed, courses):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    print("| task | scheduler | validation (gain on rs) | larger | test (gain on rs) | larger |")
    print("|---|---|---|---|---|---|")
    fronts = {}
    for name in tasks:
        data = {seed: TASKS[name].data(seed) for seed in range(first_seed, first_seed + seeds)}
        volumes = {}
        for scheduler in dict.fromkeys(["rs", *schedulers]):
            found = {seed: searched(name, data[seed], scheduler, seed, courses) for seed in data}
            fronts[name, scheduler] = [front for front, _ in found.values()]
            volumes[scheduler] = np.transpose([hypervolumes(*found[s], data[s]) for s in data])
            cells = map(beside_random, volumes[scheduler], volumes["rs"])
            if scheduler == "rs":
                cells = (f"{own.mean():.3f} | " for own in volumes["rs"])
            print(f"| {name} | {scheduler} | {' | '.join(cells)} |", flush=True)
    print_accuracies({key: own for key, own in fronts.items() if key[1] in ("rs", schedulers[0])})
