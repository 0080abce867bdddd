"""A LoRA search's CPU time and peak memory, against a plain peft loop that does the same work.

Both train all-MiniLM-L6-v2 at each rank on the three sites of sentiment-sentences, by FedAvg with
AdamW, score the validation and test rows, and save what they trained. Each runs in a process of
its own, on one thread. The search also assesses its winner and writes its report.
"""

import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, BATCH, RATE, ALPHA, LENGTH, EVERY = 8, 16, 2e-3, 16, 64, 4


def add_arguments(parser):
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 8])


def ours(sites, ranks, rounds, folder):
    import fedhpo

    data = {"type": "csv", "file_path": str(sites), "column_types": {"column_0": "text"}}
    analysis = fedhpo.tune(
        {
            "data": data | {"label_column": "column_1", "max_length": LENGTH},
            "model": {"type": f"{MODEL}@transformers", "lora": {"rank": ranks[0], "alpha": ALPHA}},
            "dataloader.batch_size": BATCH,
            "train": {"local_update_steps": STEPS, "optimizer": {"type": "AdamW", "lr": RATE}},
            "federate.total_round_num": rounds,
            "eval": {"freq": EVERY, "metrics": ["acc"]},
            "hpo": {"scheduler": "grid", "working_folder": str(folder / "hpo")},
            "hpo.ss": {"model.lora.rank": ranks},
        }
    )
    return max(
        size_of(Path(trial.checkpoint.path)) for trial in analysis.trials if trial.checkpoint
    )


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def plain(sites, ranks, rounds, folder):
    import peft
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    clients, held_out = [], []
    for file in sorted(sites.glob("*.txt")):
        texts, labels = zip(*(line.split("\t") for line in file.open()), strict=True)
        tokens = tokenizer(list(texts), truncation=True, max_length=LENGTH)["input_ids"]
        rows = [(tokens[row], int(labels[row])) for row in torch.randperm(len(texts))]
        clients.append(rows[: len(rows) * 8 // 10])
        held_out += rows[len(clients[-1]) :]
    held_out.sort(key=lambda row: len(row[0]))

    def loss_on(model, rows):
        batch = tokenizer.pad({"input_ids": [row[0] for row in rows]}, return_tensors="pt")
        return model(**batch, labels=torch.tensor([row[1] for row in rows])).loss

    def course(rank):
        base = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
        model = peft.get_peft_model(
            base, peft.LoraConfig(task_type="SEQ_CLS", r=rank, lora_alpha=ALPHA)
        )
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        shared = {name: p.detach().clone() for name, p in trained.items()}
        for number in range(1, rounds + 1):
            model.train()
            average = {name: torch.zeros_like(weight) for name, weight in shared.items()}
            for rows in clients:
                model.load_state_dict(shared, strict=False)
                optimizer = torch.optim.AdamW(trained.values(), RATE, weight_decay=0)
                for batch in torch.randperm(len(rows)).split(BATCH)[:STEPS]:
                    optimizer.zero_grad()
                    loss_on(model, [rows[row] for row in batch]).backward()
                    optimizer.step()
                for name, weight in trained.items():
                    average[name] += weight.detach() / len(clients)
            shared = average
            if number % EVERY == 0 or number == rounds:
                model.eval().load_state_dict(shared, strict=False)
                with torch.no_grad():
                    for start in range(0, len(held_out), 32):
                        loss_on(model, held_out[start : start + 32])
        torch.save(shared, folder / f"{rank}.pt")
        return size_of(folder / f"{rank}.pt")

    return max(map(course, ranks))


def measured(work, *arguments):
    """In a fresh process. The libraries that both need are imported before the clock starts."""
    import peft  # noqa: F401
    from transformers import AutoTokenizer, BertForSequenceClassification  # noqa: F401

    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = work(*arguments, Path(folder))
    return {
        "cpu_seconds": round(time.process_time() - start, 1),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
        "checkpoint_mb": round(checkpoint / 2**20, 2),
    }


def main(rounds, ranks):
    if "FEDHPO_FIXTURES" not in os.environ:
        return "Set FEDHPO_FIXTURES to the folder that holds data/sentiment-sentences."
    os.environ["OMP_NUM_THREADS"] = "1"
    sites, results = Path(os.environ["FEDHPO_FIXTURES"], "data/sentiment-sentences"), {}
    for work in (plain, ours):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[work] = pool.submit(measured, work, sites, ranks, rounds).result()
        print(work.__name__, json.dumps(results[work]), flush=True)
    for key in ("cpu_seconds", "peak_mb"):
        print(f"{key}, ours over plain: {results[ours][key] / results[plain][key]:.2f}")
    return 0
