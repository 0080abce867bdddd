"""The wines as each kind of input, for the drawn combinations."""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_wine

import fedhpo

# The keys of each kind, which take the place of a draw's data and model.
KINDS = {
    "mapping": {"data.type": "two_parts", "model.type": "of_two_parts"},
    "tokens": {"data.type": "tagged", "model.type": "tagger"},
    "lazy": {"data.type": "noisy", "data.lazy": True, "model.type": "mlp"},
    "frozen": {"model.type": "mlp", "model.layer": 3, "model.freeze": ["linears.0"]},
    "words": {
        "data.type": "csv",
        "data.file_path": "words.csv",
        "data.column_types": {"notes": "text"},
        "data.text_features": 64,
        "model.type": "lr",
    },
    "nodes": {
        "data.type": "csv",
        "data.file_path": "nodes.csv",
        "data.edges_path": "edges.csv",
        "model.type": "gcn",
    },
}


def wine_parts(cfg, change):
    keys = {"seed": cfg.seed, "data.splits": cfg.data.splits, "data.type": "wine"}
    clients = fedhpo.load_data(keys | {"federate.client_num": cfg.federate.client_num})
    return {
        name: {split: change(split, *part) for split, part in parts.items()}
        for name, parts in clients.items()
    }


def in_two_parts(split, x, y):
    return {"left": x[:, :6], "right": x[:, 6:]}, y


def as_tokens(split, x, y):
    tokens = 3 * np.arange(5) + np.digitize(x[:, :5], [-0.5, 0.5])
    return tokens, np.where(np.arange(5) < 2 + y[:, None], y[:, None], -100)


class Noisy(torch.utils.data.Dataset):
    def __init__(self, split, x, y):
        self.x, self.y, self.noise = torch.from_numpy(x), y, 0.1 * (split == "train")

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index] + self.noise * torch.randn(13), self.y[index]


class OfTwoParts(torch.nn.Module):
    def __init__(self, model_cfg, input_shape):
        super().__init__()
        self.left, self.right = torch.nn.Linear(6, 3), torch.nn.Linear(7, 3)

    def forward(self, left, right):
        return {"logits": self.left(left) + self.right(right)}


def tagger(model_cfg, input_shape):
    return torch.nn.Sequential(torch.nn.Embedding(15, 4), torch.nn.Linear(4, 3))


def provide_kinds():
    """Register their data and models, and write their files to the current folder."""
    for name, change in (("two_parts", in_two_parts), ("tagged", as_tokens), ("noisy", Noisy)):
        fedhpo.register_data(name, lambda cfg, change=change: wine_parts(cfg, change))
    fedhpo.register_model("of_two_parts", OfTwoParts)
    fedhpo.register_model("tagger", tagger)
    x, y = load_wine(return_X_y=True, as_frame=True)
    high = (x > x.median()).to_numpy()
    notes = [" ".join(x.columns[row]) for row in high]
    pd.DataFrame({"notes": notes, "label": y}).to_csv("words.csv", index=False)
    x.assign(label=y).to_csv("nodes.csv", index_label="id")
    ids = np.arange(len(y) - 3)
    edges = {"source": [*ids, *ids], "target": [*(ids + 1), *(ids + 3)]}
    pd.DataFrame(edges).to_csv("edges.csv", index=False)
