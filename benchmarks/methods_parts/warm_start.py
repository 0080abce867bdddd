"""Whether a warm start from a like task reaches a cold search's result in half its budget.

The clients of a task of quality.py are dealt into two halves. A search on the first is the source,
and the second is tuned, cold and warm, with other draws. Each figure is the winner's test loss, in
percent above that of the cold search with the whole budget, as a geometric mean over seeds.
Usage: FEDHPO_FIXTURES=... python benchmarks/methods.py warm-start
"""

import logging
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from quality_parts.tasks import ROUNDS, SAMPLED, SPACE, TASKS
from scipy import stats

import fedhpo

NAMES = ("digits", "heart", "school", "landmine", "credit-g")
LOSS = "client_summarized_weighted_avg.test_avg_loss"


def loss_of(config, data, clients, folder, courses, **hpo):
    """The test loss of a search's winner on `clients`."""
    federate = {"only_clients": list(clients), "sample_client_num": min(SAMPLED, len(clients))}
    hpo |= {"ss": SPACE, "metric": "val_avg_loss", "working_folder": str(folder)}
    hpo |= {"budget": courses * ROUNDS} | (
        {"init_cand_num": courses} if hpo["scheduler"] == "rs" else {}
    )
    cfg = fedhpo.load_config(
        config, {"federate": federate, "eval.split": ["val", "test"], "hpo": hpo}
    )
    with mock.patch("fedhpo.api.search.write_outputs"):  # the report takes longer than the search
        return fedhpo.tune(cfg, data).best_result[LOSS]


def measured(name, scheduler, seed, courses):
    """The logarithm of the cold and the warm loss at half the budget, over the whole cold one."""
    config, data = TASKS[name].config(seed), TASKS[name].data(seed)
    like, own = data.names[::2], data.names[1::2]
    with tempfile.TemporaryDirectory() as temporary:
        folder, method = Path(temporary), {"scheduler": scheduler}
        loss_of(config | {"seed": seed + 10_000}, data, like, folder / "like", courses, **method)
        whole = loss_of(config, data, own, folder / "whole", courses, **method)
        cold = loss_of(config, data, own, folder / "cold", courses // 2, **method)
        method["warm_start"] = [str(folder / "like")]
        warm = loss_of(config, data, own, folder / "warm", courses // 2, **method)
    return np.log([cold / whole, warm / whole])


def with_interval(logs):
    """In percent, with Student's 95% interval over the seeds."""
    half = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    mean, low, high = 100 * np.expm1(np.mean(logs) + np.array([0, -half, half]))
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def add_arguments(parser):
    parser.add_argument("--scheduler", default="auto", choices=["auto", "rs"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--courses", type=int, default=10, help="the whole budget")


def main(scheduler, seeds, first_seed, courses):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    print(f"| task | cold, {courses // 2} courses | warm, {courses // 2} courses |\n|---|---|---|")
    found = []
    for name in NAMES:
        runs = range(first_seed, first_seed + seeds)
        found.append(np.array([measured(name, scheduler, seed, courses) for seed in runs]))
        print(f"| {name} | {' | '.join(map(with_interval, found[-1].T))} |", flush=True)
    print(f"| mean | {' | '.join(map(with_interval, np.mean(found, axis=0).T))} |")
