"""Whether the federated algorithms show what their papers report, once each side is tuned.

    python benchmarks/methods.py algorithms [CLAIM...] [--seeds N]

Each side is a grid search on validation rows, and its winner is scored on test rows. A seed decides
the split and the training. Differences are paired by seed.
"""

import os
import statistics
import tempfile
from pathlib import Path

import torch

import fedhpo

LR, MEAN = "train.optimizer.lr", "client_summarized_weighted_avg"
BASE = {"data.splits": [0.6, 0.2, 0.2], "hpo.scheduler": "grid", "verbose": 0}


def searched(config, seed):
    """Each trial's history, and the winner's last result."""
    with tempfile.TemporaryDirectory() as folder:
        analysis = fedhpo.tune(BASE | config | {"seed": seed, "hpo.working_folder": folder})
        return list(analysis.trial_dataframes.values()), analysis.best_result


def tested(config, metric):
    def score(seed):
        own = {"eval.freq": 10**6, "hpo.metric": "val_avg_loss"}
        result = searched(own | config, seed)[1]
        return result[f"{MEAN}.test_{metric}"] * (100 if metric == "acc" else 1)

    return score


def fedprox():
    """Synthetic(1, 1) with 90% stragglers, after 200 rounds: test accuracy, %"""
    config = {
        "data.type": "synthetic",
        "federate": {"client_num": 30, "sample_client_num": 10, "total_round_num": 200},
        "train": {"local_update_steps": 20, "batch_or_epoch": "epoch"},
        "dataloader.batch_size": 10,
        "stragglers.share": 0.9,
        "eval.metrics": ["acc"],
        "hpo.ss": {LR: [0.001, 0.003, 0.01, 0.03]},
    }
    pulled = {
        "federate.method": "FedProx",
        "hpo.ss": config["hpo.ss"] | {"fedprox.mu": [0.01, 0.1, 1.0]},
    }
    return {
        "FedAvg, which drops them": tested(config | {"stragglers.work": "drop"}, "acc"),
        "FedAvg on their partial work": tested(config, "acc"),
        "FedProx": tested(config | pulled, "acc"),
    }


def scaffold():
    """Digits, two shards a client, 50 local steps: rounds to a test accuracy of 94%"""
    config = {
        "data": {"type": "digits", "splitter": "shard"},
        "federate": {"client_num": 20, "sample_client_num": 5, "total_round_num": 200},
        "train.local_update_steps": 50,
        "dataloader.batch_size": 16,
        "eval.metrics": ["acc"],
        "hpo.metric": "val_avg_loss",
        "hpo.ss": {LR: [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]},
    }

    def rounds_until(history, split):
        reached = history[history[f"{MEAN}.{split}_acc"] >= 0.94]["training_iteration"]
        return int(reached.min()) if len(reached) else 200

    def side(method):
        def score(seed):
            histories, _ = searched(config | {"federate.method": method}, seed)
            quickest = min(
                histories, key=lambda h: (rounds_until(h, "val"), -h[f"{MEAN}.val_acc"].max())
            )
            return rounds_until(quickest, "test")

        return score

    return {method: side(method) for method in ("FedAvg", "SCAFFOLD")}


def ditto():
    """School, a linear model after 100 rounds: squared error on test rows"""
    file = Path(os.environ.get("FEDHPO_FIXTURES", ""), "data/school/school.csv")
    config = {
        "data": {"type": "csv", "file_path": str(file), "label_column": "score"},
        "federate.total_round_num": 100,
        "train.local_update_steps": 5,
        "dataloader.batch_size": 32,
        "hpo.ss": {LR: [0.0003, 0.001, 0.003, 0.01, 0.03]},
    }
    space = config["hpo.ss"] | {"personalization.regular_weight": [0.1, 0.3, 1.0, 3.0, 10.0]}
    return {
        "FedAvg": tested(config, "avg_loss"),
        "each school alone": tested(config | {"federate.method": "local"}, "avg_loss"),
        "Ditto": tested(config | {"federate.method": "Ditto", "hpo.ss": space}, "avg_loss"),
    }


def median():
    """Digits, 4 of 20 clients send their update times -10: the others' test accuracy, %"""
    config = {
        "data": {"type": "digits", "splitter": "lda", "splitter_args": {"alpha": 1.0}},
        "federate": {"client_num": 20, "total_round_num": 100},
        "train.local_update_steps": 5,
        "dataloader.batch_size": 16,
        "eval.metrics": ["acc"],
        "faults": {"kind": "negate", "share": 0.2, "strength": 10},
        "hpo.ss": {LR: [0.001, 0.01, 0.03, 0.1, 0.3, 1.0]},
    }
    # Scaling by 1 harms nothing, and leaves the same clients to be scored.
    harmless = {"faults": {"kind": "scale", "share": 0.2, "strength": 1}}
    return {
        "the mean, without faults": tested(config | harmless, "acc"),
        "the mean": tested(config, "acc"),
        "the median": tested(config | {"aggregator.robust_rule": "median"}, "acc"),
    }


CLAIMS = {claim.__name__: claim for claim in (fedprox, scaffold, ditto, median)}


def add_arguments(parser):
    parser.add_argument("claims", nargs="*", help=f"of {', '.join(CLAIMS)}; default: all")
    parser.add_argument("--seeds", type=int, default=10)


def main(claims, seeds):
    torch.set_num_threads(1)
    for claim in [CLAIMS[name] for name in claims or CLAIMS]:
        print(
            f"\n{claim.__doc__}\n\n| side | mean | less the first ± standard error |\n|---|---|---|"
        )
        first = None
        for side, score in claim().items():
            scores = [score(seed) for seed in range(seeds)]
            gain = ""
            if first:
                gains = [own - other for own, other in zip(scores, first, strict=True)]
                gain = f"{statistics.mean(gains):+.1f} ± {statistics.stdev(gains) / seeds**0.5:.1f}"
            first = first or scores
            print(f"| {side} | {statistics.mean(scores):.1f} | {gain} |", flush=True)
