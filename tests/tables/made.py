"""Made-up tables of three sites, and short courses on them."""

import numpy as np
import pandas as pd

import fedhpo

POOLED = "server_global_eval.test_"
COURSE = {
    "data.client_column": "site",
    "federate": {"total_round_num": 6, "make_global_eval": True},
    "dataloader.batch_size": 16,
    "train": {"local_update_steps": 6, "optimizer.lr": 0.1},
}


def patients(rows=300, seed=0):
    """The label follows `marker` and `age`, with little noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"site": rng.choice(["north", "south", "east"], rows)})
    table["age"] = rng.integers(25, 85, rows)
    table["marker"] = rng.normal(5, 1, rows).round(3)
    return table.assign(label=np.where(risk(table) + rng.normal(0, 0.2, rows) > 0, "yes", "no"))


def risk(table):
    return table.marker - 5 + (table.age - 55) / 40


def amounts(table, unit=1.0):
    """The same rows with a number to predict."""
    noise = np.random.default_rng(1).normal(0, 0.1, len(table))
    return table.assign(label=(3 + risk(table) + noise) * unit)


def with_splits(table):
    return table.assign(split=np.resize(["train", "train", "train", "val", "test"], len(table)))


def searched(table, keys=(), rates=(0.03, 0.1), **given):
    """A grid of rates on the table as the file t.csv, into the folder hpo."""
    table.to_csv("t.csv", index=False)
    hpo = {"scheduler": "grid", "metric": "val_avg_loss", "ss": {"train.optimizer.lr": [*rates]}}
    cfg = COURSE | {"data.type": "csv", "data.file_path": "t.csv", "hpo": hpo}
    return fedhpo.tune(fedhpo.load_config(cfg, dict(keys)), **given)


def trained(data, keys=(), **given):
    return fedhpo.train(fedhpo.load_config(COURSE, dict(keys)), data=data, **given)
