"""GIN and GCN on PROTEINS over 5 clients: test accuracy, and CPU time against a plain loop.

For each seed, the pooled validation loss chooses among the published rates and the evaluations.
The data is read from $FEDHPO_FIXTURES/data.
"""

import copy
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import fedhpo

PUBLISHED = {"gin": "73.74 ± 5.71", "gcn": "73.54 ± 4.48"}
RATES = [0.01, 0.05, 0.25]
CLIENTS, HIDDEN, BATCH, DECAY, EVERY = 5, 64, 64, 0.0005, 5


def add_arguments(parser):
    parser.add_argument("--seeds", type=int, default=5, help="0 measures only the CPU time")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--steps", type=int, default=4, help="local steps of a round")


def config(root, kind, seed, rounds, steps):
    return {
        "seed": seed,
        "verbose": 0,
        "data": {"type": "proteins", "root": str(root), "splitter": "rand_chunk"},
        "federate": {"client_num": CLIENTS, "total_round_num": rounds},
        "model": {"type": kind, "hidden": HIDDEN, "dropout": 0.5},
        "dataloader": {"batch_size": BATCH},
        "train": {"local_update_steps": steps, "optimizer": {"lr": 0.05, "weight_decay": DECAY}},
        "eval": {"freq": EVERY, "metrics": ["acc"]},
        "hpo": {"metric": "server_global_eval.val_avg_loss"},
    }


def accuracy(cfg, folder):
    search = {"hpo.scheduler": "grid", "hpo.ss": {"train.optimizer.lr": RATES}}
    search |= {"hpo.working_folder": folder, "early_stop.keep_best": True}
    best = fedhpo.tune(fedhpo.load_config(cfg, search)).best_result
    return 100 * best["server_global_eval.test_acc"]


class PlainGIN(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(3, HIDDEN)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(HIDDEN, HIDDEN),
                nn.BatchNorm1d(HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, HIDDEN),
            )
            for _ in range(2)
        )
        self.between = nn.Sequential(nn.Dropout(0.5), nn.ReLU())
        self.head = nn.Sequential(
            nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Dropout(0.5), nn.Linear(HIDDEN, 2)
        )

    def forward(self, graphs):
        sizes = torch.tensor([len(x) for x, _ in graphs])
        firsts = (sizes.cumsum(0) - sizes).tolist()
        edges = torch.cat([own + first for (_, own), first in zip(graphs, firsts, strict=True)], 1)
        x = self.encoder(torch.cat([x for x, _ in graphs]))
        ones, shape = torch.ones(edges.shape[1]), (len(x), len(x))
        matrix = torch.sparse_coo_tensor(edges, ones, shape, is_coalesced=True).to_sparse_csr()
        x = self.between(self.layers[0](x + matrix @ x))
        x = self.layers[1](x + matrix @ x)
        sums = torch.zeros(len(graphs), HIDDEN).index_add(0, torch.repeat_interleave(sizes), x)
        return self.head(sums / sizes[:, None])


def plain_course(root, rounds, steps):
    """FedAvg with the same sizes, batches and evaluations. Gives the last test accuracy."""

    def read(part):
        return np.loadtxt(root / f"PROTEINS/raw/PROTEINS_{part}.txt", np.int64, delimiter=",")

    graph_of, edges = read("graph_indicator") - 1, np.unique(read("A") - 1, axis=0)
    y, x = torch.tensor(read("graph_labels") - 1), torch.eye(3)[read("node_labels")]
    nodes = np.searchsorted(graph_of, np.arange(len(y) + 1))
    links = np.searchsorted(edges[:, 0], nodes)
    graphs = [
        (x[nodes[n] : nodes[n + 1]], torch.tensor(edges[links[n] : links[n + 1]].T - nodes[n]))
        for n in range(len(y))
    ]
    torch.manual_seed(0)
    train, val, test = torch.randperm(len(y)).split([891, 111, 111])
    server = PlainGIN().eval()
    model = copy.deepcopy(server).train()
    for round in range(1, rounds + 1):
        total = dict.fromkeys(server.state_dict(), 0)
        for own in train.tensor_split(CLIENTS):
            model.load_state_dict(server.state_dict())
            optimizer = torch.optim.SGD(model.parameters(), 0.05, weight_decay=DECAY)
            epochs = (own[torch.randperm(len(own))].split(BATCH) for _ in range(steps))
            for rows in [rows for epoch in epochs for rows in epoch][:steps]:
                optimizer.zero_grad()
                nn.functional.cross_entropy(
                    model([graphs[n] for n in rows.tolist()]), y[rows]
                ).backward()
                optimizer.step()
            for name, value in model.state_dict().items():
                total[name] = total[name] + value * len(own) / len(train)
        server.load_state_dict(total)
        if round % EVERY == 0 or round == rounds:
            with torch.no_grad():
                outputs = [server([graphs[n] for n in rows.tolist()]) for rows in (val, test)]
    return float((outputs[1].argmax(1) == y[test]).float().mean())


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main(seeds, rounds, steps):
    root = Path(os.environ["FEDHPO_FIXTURES"], "data")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Sparse")
    print(f"{rounds} rounds of {steps} steps")
    with tempfile.TemporaryDirectory() as folder:
        for kind in PUBLISHED if seeds else ():
            found = [
                accuracy(config(root, kind, seed, rounds, steps), f"{folder}/{kind}{seed}")
                for seed in range(seeds)
            ]
            mean, deviation = statistics.mean(found), statistics.pstdev(found)
            print(
                f"{kind}: test accuracy {mean:.1f} ± {deviation:.1f} "
                f"({', '.join(f'{own:.1f}' for own in found)}); published {PUBLISHED[kind]}",
                flush=True,
            )

        def course(length):
            return fedhpo.train(config(root, "gin", 0, length, steps) | {"outdir": folder})

        course(1), plain_course(root, 1, steps)  # the imports
        own = cpu_seconds(lambda: course(rounds))
        plain = cpu_seconds(lambda: plain_course(root, rounds, steps))
    print(
        f"A course of GIN: {own:.1f} CPU seconds; a plain loop {plain:.1f}; ratio {own / plain:.2f}"
    )
