"""GCN on CiteSeer over 5 Louvain clients: its accuracy, and a search against a plain sparse loop.

The search is FederatedScope's example: successive halving of 81 candidates, scored on the uncut
graph in every round. The plain loop then trains the same candidates for the same rounds, on the
same subgraphs. It is given them ready, keeps its weights in memory and writes nothing, while
fedhpo's time includes reading, Louvain, checkpoints, the clients' own scores and the report.
"""

import logging
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

import fedhpo
from fedhpo.data import load_data
from fedhpo.data.graphs.nodes import as_dense

HIDDEN = 64
SPACE = {
    "train.optimizer.lr": {"type": "float", "lower": 0.01, "upper": 1.0, "log": True},
    "train.optimizer.weight_decay": [0.0, 0.001, 0.01, 0.1],
    "train.local_update_steps": {"type": "int", "lower": 1, "upper": 8},
    "model.dropout": [0.0, 0.5],
}


def add_arguments(parser):
    parser.add_argument("--seeds", type=int, default=5, help="courses for the accuracy")
    parser.add_argument("--candidates", type=int, default=81, help="of the search; 0 is none")
    text = "search on a made-up graph of 3,000 nodes with so many dense features"
    parser.add_argument("--dense", type=int, default=0, metavar="FEATURES", help=text)


def main(seeds, candidates, dense):
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        data = made_up(Path(scratch), dense) if dense else citeseer()
        base = {
            "verbose": 0,
            "data": data | {"splitter": "louvain"},
            "federate": {"client_num": 5, "make_global_eval": True},
            "model": {"type": "gcn", "hidden": HIDDEN},
            "eval": {"metrics": ["acc"]},
            "hpo": {"metric": "server_global_eval.val_avg_loss"},
        }
        if seeds and not dense:
            accuracy(base, seeds, scratch)
        if candidates:
            speed(base, candidates, scratch)


def citeseer():
    if "FEDHPO_FIXTURES" not in os.environ:
        raise SystemExit("Set FEDHPO_FIXTURES to a folder with data/citeseer, or pass --dense.")
    return {"type": "citeseer", "root": os.path.join(os.environ["FEDHPO_FIXTURES"], "data")}


def made_up(folder, features, nodes=3000, classes=6, edges=6000):
    rng = np.random.default_rng(0)
    y = np.arange(nodes) % classes
    x = rng.normal(size=(nodes, features)) + 0.1 * rng.normal(size=(classes, features))[y]
    table = pd.DataFrame(x.astype(np.float32)).add_prefix("x").assign(label=y)
    table.to_csv(folder / "nodes.csv", index=False, float_format="%.3f")
    first = rng.integers(nodes, size=edges)
    second = (first + classes * rng.integers(1, 20, edges) + (rng.random(edges) < 0.2)) % nodes
    np.savetxt(folder / "edges.txt", np.stack([first, second], 1), "%d")
    paths = {"file_path": str(folder / "nodes.csv"), "edges_path": str(folder / "edges.txt")}
    return {"type": "csv", "splits": [0.6, 0.2, 0.2], **paths}


def accuracy(base, seeds, scratch):
    """At the published settings, after 50 rounds of 4 steps."""
    scores = []
    for seed in range(seeds):
        settings = {"train.optimizer.lr": 0.25, "train.optimizer.weight_decay": 0.0005}
        settings |= {"train.local_update_steps": 4, "federate.total_round_num": 50, "seed": seed}
        cfg = fedhpo.load_config(base, settings | {"outdir": f"{scratch}/course{seed}"})
        scores.append(100 * fedhpo.train(cfg)["server_global_eval.test_acc"])
    print(f"test accuracy on the uncut graph: {', '.join(f'{s:.1f}' for s in scores)}")
    print(f"mean {statistics.mean(scores):.1f} ± {np.std(scores):.1f}; published 77.6 ± 1.5")


def speed(base, candidates, scratch):
    def config(count, rounds, folder):
        hpo = {"scheduler": "sha", "init_cand_num": count, "sha.budgets": [2, 4, 12, 36]}
        hpo |= {"ss": SPACE, "working_folder": f"{scratch}/{folder}"}
        changes = {f"hpo.{key}": value for key, value in hpo.items()}
        return fedhpo.load_config(base, changes | {"federate.total_round_num": rounds})

    fedhpo.tune(config(1, 1, "imports"))
    start = time.process_time()
    search = fedhpo.tune(cfg := config(candidates, 90, "search"))
    ours = time.process_time() - start
    trials = [(trial.config, trial.last_result["training_iteration"]) for trial in search.trials]
    steps = sum(5 * rounds * params["train.local_update_steps"] for params, rounds in trials)
    print(f"{len(trials)} trials, {sum(r for _, r in trials)} rounds, {steps:,} local steps")
    print(f"fedhpo: {ours:.1f} CPU seconds")
    data, last = load_data(cfg), max(range(len(trials)), key=lambda index: trials[index][1])
    for name, product in (("torch.sparse.mm", Plain), ("with transposes kept", KeptTranspose)):
        graphs = plain_graphs(data, product)
        start = time.process_time()
        losses = [plain_course(graphs, data.outputs, *trial) for trial in trials]
        theirs = time.process_time() - start
        print(f"plain loop, {name}: {theirs:.1f} CPU seconds, {theirs / ours:.1f} times as long")
    own = search.trials[last].last_result["server_global_eval.val_avg_loss"]
    print(f"the longest trial's validation loss: {own:.3f} here, {losses[last]:.3f} in the loop")


class Plain:
    """A sparse matrix as most would use it."""

    def __init__(self, dense):
        self.matrix = dense.to_sparse_csr()

    def __matmul__(self, other):
        return torch.sparse.mm(self.matrix, other)


class KeptTranspose(Plain):
    """Spares autograd from transposing the matrix in each backward pass."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, own, other):
            context.own = own
            return own.matrix @ other

        @staticmethod
        def backward(context, gradient):
            return None, context.own.transposed @ gradient

    def __init__(self, dense):
        self.matrix, self.transposed = dense.to_sparse_csr(), dense.T.to_sparse_csr()

    def __matmul__(self, other):
        return self.Product.apply(self, other)


def plain_graphs(data, product):
    """(features, adjacency, nodes, labels): the uncut graph's to score, then each client's."""
    source, train, graphs = data.source, data.splits["train"], []
    for index, graph in enumerate(source.graphs):
        x = torch.from_numpy(as_dense(source.features[graph.nodes]))
        adjacency = torch.eye(len(x))
        adjacency[tuple(graph.edges)] = 1
        scale = adjacency.sum(1).rsqrt()
        rows = slice(*train.offsets[index - 1 : index + 1]) if index else slice(None)
        split = train if index else source.uncut["val"]
        nodes, y = split.x[rows, 0] - source.starts[index], split.y[rows]
        matrices = (
            product(x) if source.is_sparse else x,
            product(scale[:, None] * adjacency * scale),
        )
        graphs.append((*matrices, torch.from_numpy(nodes), torch.from_numpy(y)))
    return data.input_shape[0], graphs


class GCN(nn.Module):
    def __init__(self, features, classes, dropout):
        super().__init__()
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(features, HIDDEN)))
        self.second = nn.Parameter(nn.init.xavier_uniform_(torch.empty(HIDDEN, classes)))
        self.biases = nn.ParameterList([torch.zeros(HIDDEN), torch.zeros(classes)])
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, adjacency):
        hidden = self.dropout(torch.relu(adjacency @ (x @ self.first) + self.biases[0]))
        return adjacency @ (hidden @ self.second) + self.biases[1]


def plain_course(given, classes, params, rounds):
    features, ((all_x, all_edges, val, val_y), *clients) = given
    model, total = GCN(features, classes, params["model.dropout"]), sum(len(c[3]) for c in clients)
    lr, decay = params["train.optimizer.lr"], params["train.optimizer.weight_decay"]
    optimizer = torch.optim.SGD(model.parameters(), lr, weight_decay=decay)
    server = {name: value.clone() for name, value in model.state_dict().items()}
    for _ in range(rounds):
        average = {name: torch.zeros_like(value) for name, value in server.items()}
        model.train()
        for x, adjacency, nodes, y in clients:
            model.load_state_dict(server)
            for _ in range(params["train.local_update_steps"]):
                optimizer.zero_grad()
                functional.cross_entropy(model(x, adjacency)[nodes], y).backward()
                optimizer.step()
            for name, value in model.state_dict().items():
                average[name].add_(value, alpha=len(y) / total)
        model.load_state_dict(server := average)
        with torch.no_grad():
            loss = functional.cross_entropy(model.eval()(all_x, all_edges)[val], val_y).item()
    return loss
