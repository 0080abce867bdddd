"""The CPU time of 100 trials that train only a head, against one pass of the backbone.

The search is `fedhpo.tune` from reading the files to writing the report: all-MiniLM-L6-v2 with
`model.freeze: [backbone]`, on the three sites of sentiment-sentences. The pass is timed without
loading or tokenizing, under no_grad in batches of 32 that are padded to their longest row: once in
the files' order, and once with the rows sorted by length. All run on one thread.
"""

import os
import tempfile
import time
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LENGTH = 32, 64
ACCURACY = "client_summarized_weighted_avg.test_acc"


def add_arguments(parser):
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=50)


def passes(sites):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    backbone = transformers.AutoModel.from_pretrained(MODEL).eval()
    texts = [line.split("\t")[0] for file in sorted(sites.glob("*.txt")) for line in file.open()]
    rows = tokenizer(texts, truncation=True, max_length=LENGTH)["input_ids"]
    for name, ordered in (("in the files' order", rows), ("sorted", sorted(rows, key=len))):
        batches = [
            tokenizer.pad({"input_ids": ordered[first : first + BATCH]}, return_tensors="pt")
            for first in range(0, len(rows), BATCH)
        ]
        start = time.process_time()
        with torch.no_grad():
            for batch in batches:
                backbone(**batch)
        yield name, time.process_time() - start


def search(sites, trials, rounds, folder):
    import fedhpo

    data = {"type": "csv", "file_path": str(sites), "column_types": {"column_0": "text"}}
    space = {
        "train.optimizer.lr": {"type": "float", "lower": 0.01, "upper": 30.0, "log": True},
        "train.optimizer.weight_decay": {
            "type": "float",
            "lower": 1e-6,
            "upper": 0.01,
            "log": True,
        },
    }
    return fedhpo.tune(
        {
            "data": data | {"label_column": "column_1", "max_length": LENGTH},
            "model": {"type": f"{MODEL}@transformers", "freeze": ["backbone"]},
            "dataloader.batch_size": BATCH,
            "train.local_update_steps": 10,
            "federate.total_round_num": rounds,
            "eval": {"freq": 10, "metrics": ["acc"]},
            "hpo": {"scheduler": "rs", "init_cand_num": trials, "ss": space},
            "hpo.working_folder": str(folder / "hpo"),
        }
    )


def main(trials, rounds):
    if "FEDHPO_FIXTURES" not in os.environ:
        return "Set FEDHPO_FIXTURES to the folder that holds data/sentiment-sentences."
    import torch

    torch.set_num_threads(1)
    sites = Path(os.environ["FEDHPO_FIXTURES"], "data/sentiment-sentences")
    baselines = dict(passes(sites))
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        analysis = search(sites, trials, rounds, Path(folder))
        seconds = time.process_time() - start
        print(f"{len(analysis.trials)} trials of {rounds} rounds: {seconds:.1f} s", end="; ")
        print(f"the winner's test accuracy is {analysis.best_result[ACCURACY]:.3f}")
    for name, baseline in baselines.items():
        print(f"One pass, {name}: {baseline:.1f} s; the search over it: {seconds / baseline:.2f}")
    return 0
