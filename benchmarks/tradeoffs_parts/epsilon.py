"""Test accuracy against epsilon, with fixed and with adaptive clipping.

    python benchmarks/tradeoffs.py epsilon [EPSILON...] [--repeats N]

MNIST is dealt to 1,000 unlike clients, of which a tenth join each of 50 rounds of a linear model.
Every cell is a search of its own, with as many candidates, ranked by validation accuracy. Its
winner is retrained on fresh repeats, which give the mean and its 95% interval. FEDHPO_FIXTURES
names the folder with data/MNIST.
"""

import os
import tempfile
from pathlib import Path

import torch
from scipy import stats

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.summary import summarize

ACCURACY, LR = "client_summarized_weighted_avg.test_acc", "train.optimizer.lr"
CONFIG = {
    "data": {"type": "MNIST@torchvision", "splitter": "lda", "splitter_args": {"alpha": 1.0}},
    "federate": {"client_num": 1000, "sample_client_rate": 0.1, "total_round_num": 50},
    "train.local_update_steps": 3,
    "dataloader.batch_size": 16,
    "eval": {"freq": 50, "metrics": ["acc"]},
    "hpo": {"searcher": "sobol", "init_cand_num": 16, "metric": "val_acc"},
    "verbose": 0,
}
RATES = {LR: {"type": "float", "lower": 0.01, "upper": 3.0, "log": True}}
CLIPPING = {
    "fixed": {"privacy.clip": {"type": "float", "lower": 0.05, "upper": 10.0, "log": True}},
    "adaptive": {"privacy.adaptive_quantile": {"type": "float", "lower": 0.1, "upper": 0.9}},
}


def row(config, space):
    """The cells that follow a row's epsilon and clipping."""
    with tempfile.TemporaryDirectory() as folder:
        fedhpo.tune(config | {"hpo.ss": space, "hpo.working_folder": folder})
        summary = summarize(Experiment.open(folder))
    final, spent = summary["final"], summary.get("privacy")
    count = final["repeats"] - final["failed"]
    half = stats.t.ppf(0.975, count - 1) * final["test_std"][ACCURACY] / count**0.5
    params = summary["best"]["params"].items()
    return (
        f"{100 * final['test'][ACCURACY]:.1f} ± {100 * half:.1f}",
        f"{spent['noise_multiplier']:.2f}" if spent else "",
        f"{spent['search_epsilon']:.1f}" if spent else "",
        ", ".join(f"{key.rpartition('.')[2]} {value:.2g}" for key, value in params),
    )


def add_arguments(parser):
    parser.add_argument("epsilons", nargs="*", type=float, default=[0.25, 0.5, 1, 2, 8])
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    parser.set_defaults(refuse=parser.error)


def main(epsilons, repeats, refuse):
    root = Path(os.environ.get("FEDHPO_FIXTURES", ""), "data")
    if not (root / "MNIST").is_dir():
        refuse("FEDHPO_FIXTURES names no folder with data/MNIST")
    if repeats < 2:
        refuse("an interval needs --repeats of 2 or more")
    torch.set_num_threads(1)
    config = CONFIG | {"data.root": str(root), "hpo.final_repeats": repeats}
    print(
        "| epsilon | clipping | test accuracy, % | noise multiplier | search's epsilon | winner |"
    )
    print("|---|---|---|---|---|---|")
    for epsilon in epsilons:
        private = config | {"privacy": {"use": True, "epsilon": epsilon}}
        for name, space in CLIPPING.items():
            print(
                f"| {epsilon:g} | {name} | {' | '.join(row(private, RATES | space))} |", flush=True
            )
    print(f"| no privacy | | {' | '.join(row(config, RATES))} |")
