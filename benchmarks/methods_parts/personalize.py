"""What hpo.personalize gains over the tuned shared model, on test rows, seed by seed.

Each search is `auto` on the tasks and the space of quality.py, and the stage closes it. The gain is
the fall of the mean test loss, and the cost is the stage's local steps over the search's.
Usage: FEDHPO_FIXTURES=... python benchmarks/methods.py personalize
"""

import logging
import tempfile

import numpy as np
from quality_parts.tasks import ROUNDS, SAMPLED, SPACE, TASKS
from scipy import stats

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.summary import summarize

NAMES = ("school", "landmine", "heart", "femnist")
MODELS = ("lr", "mlp")
LOSS = "client_summarized_weighted_avg.test_avg_loss"


def measured(name, model, seed, data, courses):
    """The gain in percent, and the cost."""
    config = TASKS[name].config(seed)
    space = dict(SPACE)
    if model == "lr":
        config["model"] = {"type": "lr"}
        del space["model.dropout"]
    config["federate"]["sample_client_num"] = min(SAMPLED, len(data.names))
    config["eval"]["split"] = ["val", "test"]
    with tempfile.TemporaryDirectory() as folder:
        hpo = {"scheduler": "auto", "budget": courses * ROUNDS, "ss": space, "personalize": True}
        fedhpo.tune(
            config | {"hpo": hpo | {"metric": "val_avg_loss", "working_folder": folder}}, data
        )
        summary = summarize(Experiment.open(folder))
    found = summary["personalized"]
    gain = 100 * (1 - found["test"][LOSS] / summary["best"]["test"][LOSS])
    return gain, found["spent"]["local_steps"] / summary["spent"]["local_steps"]


def with_interval(values):
    """The mean over seeds, with Student's 95% interval."""
    mean = np.mean(values)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:.1f} ({mean - half:.1f} to {mean + half:.1f})"


def add_arguments(parser):
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--courses", type=int, default=30, help="the budget of each search")


def main(seeds, first_seed, courses):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    found = np.empty((len(NAMES), len(MODELS), seeds, 2))
    for place, name in enumerate(NAMES):
        for seed in range(first_seed, first_seed + seeds):
            data = TASKS[name].data(seed)
            found[place, :, seed - first_seed] = [
                measured(name, model, seed, data, courses) for model in MODELS
            ]
    columns = [f"{m}: {what}" for m in MODELS for what in ("gain, %", "seeds that gain", "cost")]
    print(f"| task | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, own in zip([*NAMES, "mean"], [*found, found.mean(0)], strict=True):
        cells = [
            f"{with_interval(gains)} | {(gains > 0).sum()} | {costs.mean():.2f}"
            for gains, costs in own.swapaxes(1, 2)
        ]
        print(f"| {name} | {' | '.join(cells)} |")
