"""What `init`'s config reaches on real tables, beside scikit-learn on the same rows pooled.

    python benchmarks/tables.py [--seeds N] [TABLE ...]

It runs the commands as a user does, with no edit but `seed`. The tables are under data/ in the
folder that FEDHPO_FIXTURES names. docs/benchmarks.md has the figures.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sklearn import ensemble, linear_model, metrics

import fedhpo
from fedhpo.data import load_data

# Each table's file, and the flags for `init`.
TABLES = {
    "bank": ["tabular/bank.csv"],
    "bank_churn": ["tabular/bank_churn.csv", "--client", "Geography", "--label", "Exited"],
    "car": ["tabular/car.arff"],
    "credit-g": ["tabular/credit.g.arff"],
    "insurance": ["tabular/insurance.csv", "--client", "region", "--label", "charges"],
    "kc1": ["tabular/kc1.arff"],
    "mammography": ["tabular/mammography.csv"],
    "segment": ["tabular/segment.arff"],
    "sick": ["tabular/sick.arff"],
    "stroke": ["tabular/stroke.csv", "--label", "stroke"],
    "telco": ["tabular/telco.csv", "--label", "Churn"],
    "transfusion": ["tabular/transfusion.data"],
    "vehicle": ["tabular/vehicle.arff"],
    "heart": ["heart-disease/heart.csv", "--label", "num"],
    "school": ["school/school.csv", "--label", "score"],
    "landmine": ["landmine/landmine.csv"],
}
BEHIND_LINEAR, BEHIND_BOOSTING = 0.01, 0.03


def command(folder, *words):
    """The output of one command, and its seconds."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "fedhpo", *map(str, words)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - start


def pooled(config, seed):
    """The metric's name, and the test scores of the linear model and of boosting.

    Both have their default settings. Each is given the inputs as `init` encodes them, and as plain
    standardised and one-hot columns, and keeps the better of its two validation scores.
    """
    cfg = fedhpo.load_config(config, {"seed": seed})
    plain = cfg.with_params({"data.column_types": {}, "data.missing": "impute"})
    encodings = [load_data(plain), load_data(cfg)]
    classes = len(encodings[0].classes or ())
    name = {0: "r2", 2: "roc_auc"}.get(classes, "acc")
    models = [linear_model.Ridge(), ensemble.HistGradientBoostingRegressor(random_state=0)]
    if classes:
        linear = linear_model.LogisticRegression(max_iter=2000)
        models = [linear, ensemble.HistGradientBoostingClassifier(random_state=0)]

    def scores(model, data):
        train, *held_out = (data.splits[split] for split in ("train", "val", "test"))
        model.fit(train.x, train.y.ravel())
        if classes == 2:
            return [metrics.roc_auc_score(s.y, model.predict_proba(s.x)[:, 1]) for s in held_out]
        return [model.score(split.x, split.y.ravel()) for split in held_out]

    return name, *(max((scores(m, d) for d in encodings), key=lambda s: s[0])[1] for m in models)


def measure(name, seed):
    file, *flags = TABLES[name]
    path = Path(os.environ["FEDHPO_FIXTURES"], "data", file).absolute()
    with tempfile.TemporaryDirectory() as folder:
        steps = [
            command(folder, "init", path, *flags),
            command(folder, "tune", "tune.yaml", f"seed={seed}"),
            command(folder, "predict", "hpo", path, "-o", "scored.csv"),
        ]
        _, explaining = command(folder, "explain", "hpo")
        test = json.loads(command(folder, "show", "hpo", "--json")[0])["best"]["test"]
        metric, linear, boosting = pooled(Path(folder, "tune.yaml"), seed)
    edge = steps[1][0].partition("at the edge of the space: ")[2].partition("\n")[0]
    seconds = sum(own for _, own in steps)
    return (
        metric,
        test[f"server_global_eval.test_{metric}"],
        linear,
        boosting,
        edge,
        seconds,
        explaining,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=1, help="from 0; each draws its own splits")
    arguments = parser.parse_args()
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    print(
        "| table | seed | metric | fedhpo | linear | boosting | at the edge | seconds | `explain` |"
    )
    print("|---" * 9 + "|")
    counts = []
    for seed in range(arguments.seeds):
        for name in arguments.tables:
            metric, ours, linear, boosting, edge, seconds, explaining = measure(name, seed)
            print(
                f"| {name} | {seed} | {metric} | {ours:.3f} | {linear:.3f} | {boosting:.3f} | "
                f"{edge} | {seconds:.0f} | {explaining:.0f} |",
                flush=True,
            )
            counts.append(
                [linear - ours > BEHIND_LINEAR, boosting - ours > BEHIND_BOOSTING, bool(edge)]
            )
    linear, boosting, edge = map(sum, zip(*counts, strict=True))
    print(
        f"\nOf {len(counts)}: {linear} over {BEHIND_LINEAR} behind the linear model, "
        f"{boosting} over {BEHIND_BOOSTING} behind boosting, {edge} at an edge."
    )


if __name__ == "__main__":
    main()
