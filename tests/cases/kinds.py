"""The wines as each kind of data, each with its model, for the drawn combinations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_wine

import fedhpo

SPLITS = ("train", "train", "train", "val", "test")


@dataclass(frozen=True)
class Kind:
    weight: float  # about its share of the draws; the kinds that only the loop trains are dear
    keys: dict  # a tuple is a choice
    engines: tuple = ("auto",)  # beside the loop
    traits: tuple = ()  # what decides which features fit
    write: Callable = lambda keys: None  # its files, to the current folder
    arguments: Callable = field(default=lambda keys: {})  # of `tune`, `train` and `compare`
    val_rows: Callable | None = None  # {client: (new rows, their classes' indices)}


@cache
def wines():
    x, y = load_wine(return_X_y=True, as_frame=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x.iloc[order].reset_index(drop=True), y.to_numpy()[order]


def scaled():
    x, _ = wines()
    return ((x - x.mean()) / x.std()).to_numpy(np.float32)


def notes():
    """For each wine, the names of its high columns."""
    x, _ = wines()
    return [" ".join(f"high{k}" for k in np.flatnonzero(row)) for row in (x > x.median()).values]


def wine_parts(cfg, change):
    keys = {"seed": cfg.seed, "data.splits": cfg.data.splits, "data.type": "wine"}
    clients = fedhpo.load_data(keys | {"federate.client_num": cfg.federate.client_num})
    return {
        name: {split: change(split, *part) for split, part in parts.items()}
        for name, parts in clients.items()
    }


def loaded_val_rows(keys):
    return {name: parts["val"] for name, parts in fedhpo.load_data(keys).items()}


def wine_val_rows(keys):
    raw = fedhpo.load_data(keys | {"data.standardize": False})
    return {name: parts["val"] for name, parts in raw.items()}


def at_sites(table, keys):
    """With a column of clients, and one of splits."""
    clients, rows = keys["federate.client_num"], np.arange(len(table))
    sites = [f"site {k}" for k in rows % clients]
    return table.assign(site=sites, split=np.take(SPLITS, rows // clients % len(SPLITS)))


def val_rows_of(table_of):
    def val_rows(keys):
        table = table_of(keys).assign(index=wines()[1]).query("split == 'val'")
        return {site: (rows, rows["index"].to_numpy()) for site, rows in table.groupby("site")}

    return val_rows


def messy_table(keys):
    x, y = wines()
    rows = np.arange(len(y))
    table = x.iloc[:, [0, 6, 12]].assign(
        colour=np.where(rows % 11, np.where(x["hue"] > 1, "pale", "dark, red"), "?"),
        bottled=(pd.Timestamp("2020-01-01") + pd.to_timedelta(x["magnesium"], "D")).astype(str),
        remark="none",
        Sort=np.take(["Barbera", "Barolo", "Grignolino"], y),
    )
    table.loc[rows % 7 == 0, "alcohol"] = np.nan
    return at_sites(table, keys)


def write_messy(keys):
    form = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
    messy_table(keys).to_csv("messy.csv", index=False, **form)


def text_table(keys):
    return at_sites(pd.DataFrame({"notes": notes(), "label": wines()[1]}), keys)


def write_text(keys):
    text_table(keys).to_csv("text.csv", index=False)


def write_transformer(keys):
    import tokenizers
    import transformers

    write_text(keys)
    words = ["[PAD]", "[UNK]", *(f"high{k}" for k in range(13))]
    numbers = {word: index for index, word in enumerate(words)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "[UNK]"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]")
    tokenizer.save_pretrained("tiny")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=len(words),
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.3,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained("tiny")


def write_targets(keys):
    x, y = wines()
    labels = {"first": (y == 0) * 1, "second": (y == 1) * 1, "level": scaled()[:, 6]}
    x.iloc[:, :6].assign(**labels).to_csv("targets.csv", index=False)


def write_nodes(keys):
    x, y = wines()
    x.assign(label=y).to_csv("nodes.csv", index_label="id")
    ids = np.argsort(y, kind="stable")
    edges = {"source": [*ids[:-1], *ids[:-3]], "target": [*ids[1:], *ids[3:]]}
    pd.DataFrame(edges).to_csv("edges.csv", index=False)


def write_graphs(keys):
    """Each wine is a path of four nodes."""
    y, nodes = wines()[1], np.arange(4 * len(wines()[1]))
    starts = nodes[nodes % 4 < 3] + 1
    files = {"A": np.c_[starts, starts + 1], "graph_indicator": nodes // 4 + 1, "graph_labels": y}
    files["node_attributes"] = scaled()[:, :12].reshape(-1, 3)
    Path("graphs").mkdir()
    for name, values in files.items():
        np.savetxt(f"graphs/wine_{name}.txt", values, fmt="%g", delimiter=",")


def as_images():
    return np.pad(scaled(), [(0, 0), (0, 3)]).reshape(-1, 1, 4, 4)


def write_arrays(keys):
    np.savez("images.npz", x=as_images(), y=wines()[1])


def write_images(keys):
    pixels = np.clip(128 + 40 * as_images()[:90, 0], 0, 255).astype(np.uint8)
    for number, (image, label) in enumerate(zip(pixels, wines()[1], strict=False)):
        Path(f"photos/sort {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/sort {label}/{number}.png")


def write_speeches(keys):
    table = at_sites(pd.DataFrame({"text": notes()[:28]}), keys)
    table.rename(columns={"site": "client"})[["client", "text"]].to_csv("speeches.csv", index=False)


def in_two_parts(split, x, y):
    return {"left": x[:, :6], "right": x[:, 6:]}, y


def as_tokens(split, x, y):
    tokens = 3 * np.arange(5) + np.digitize(x[:, :5], [-0.5, 0.5])
    return tokens, np.where(np.arange(5) < 2 + y[:, None], y[:, None], -100)


def as_ragged_rows(split, x, y):
    tokens = torch.from_numpy(as_tokens(split, x, y)[0] + 1)
    return [(row[: 3 + k % 3], int(y[k])) for k, row in enumerate(tokens)]


def padded(rows):
    ids = torch.nn.utils.rnn.pad_sequence([x for x, _ in rows], batch_first=True)
    return {"ids": ids, "mask": ids > 0}, torch.tensor([y for _, y in rows])


def ragged_arguments(keys):
    plain = {key: keys[key] for key in ("seed", "data.splits", "federate.client_num")}
    parts = wine_parts(fedhpo.load_config(plain), as_ragged_rows)
    return {"data": parts, "model": Bag, "collate": padded}


class Noisy(torch.utils.data.Dataset):
    def __init__(self, split, x, y):
        self.x, self.y, self.noise = torch.from_numpy(x), y, 0.1 * (split == "train")

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index] + self.noise * torch.randn(13), self.y[index]


class Gated(torch.nn.Module):
    def __init__(self, model_cfg, input_shape):
        super().__init__()
        self.inner = torch.nn.Linear(input_shape[0], 2 * model_cfg.hidden)
        self.outer = torch.nn.Linear(model_cfg.hidden, model_cfg.out_channels)

    def forward(self, x):
        value, gate = self.inner(x).chunk(2, dim=-1)
        return self.outer(value.tanh() * gate.sigmoid())


class OfTwoParts(torch.nn.Module):
    def __init__(self, model_cfg, input_shape):
        super().__init__()
        self.left, self.right = torch.nn.Linear(6, 3), torch.nn.Linear(7, 3)

    def forward(self, left, right):
        return {"logits": self.left(left) + self.right(right)}


class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.fc = torch.nn.Embedding(16, 4), torch.nn.Linear(4, 3)

    def forward(self, ids, mask):
        return self.fc((self.words(ids) * mask[..., None]).sum(1))


def small_conv(model_cfg, input_shape):
    return torch.nn.Sequential(
        torch.nn.Unflatten(1, (1, 1, input_shape[0])),
        torch.nn.Conv2d(1, 2, (1, 3)),
        torch.nn.Tanh(),
        torch.nn.Flatten(),
        torch.nn.Linear(2 * (input_shape[0] - 2), model_cfg.out_channels),
    )


def normed_conv(model_cfg, input_shape):
    return torch.nn.Sequential(
        torch.nn.Conv2d(1, 2, 3, bias=False),
        torch.nn.BatchNorm2d(2),
        torch.nn.Tanh(),
        torch.nn.Flatten(),
        torch.nn.Linear(8, model_cfg.out_channels),
    )


def tagger(model_cfg, input_shape):
    return torch.nn.Sequential(torch.nn.Embedding(15, 4), torch.nn.Linear(4, 3))


def register_kinds():
    for name, change in (("two_parts", in_two_parts), ("tagged", as_tokens), ("noisy", Noisy)):
        fedhpo.register_data(name, lambda cfg, change=change: wine_parts(cfg, change))
    for model in (Gated, OfTwoParts, small_conv, normed_conv, tagger):
        fedhpo.register_model(model.__name__, model)


FAST, DENSE = ("auto", "fused"), ("auto", "fused", "native")
DENSE_MODELS = {"model.type": ("lr", "mlp"), "model.dropout": 0.2}
SITES = {"data.type": "csv", "data.client_column": "site", "data.split_column": "split"}
MESSY = {
    "data.label_column": "sort",
    "data.rename": {"Sort": "sort"},
    "data.recode": {"colour": {"pale": "light"}},
    "data.drop_columns": ["remark"],
    "data.column_types": {"proline": "log", "bottled": "date"},
    "data.missing": ("impute", "mark"),
}
TEXT = SITES | {"data.file_path": "text.csv", "data.column_types": {"notes": "text"}}
TRANSFORMER = TEXT | {"model.type": "tiny@transformers", "data.max_length": 6}
TARGETS = DENSE_MODELS | {"data.type": "csv", "data.file_path": "targets.csv"}
NODES = {"data.type": "csv", "data.file_path": "nodes.csv", "data.edges_path": "edges.csv"}
GRAPHS = {"data.type": "tu", "data.file_path": "graphs"}
AUGMENT = [["RandomHorizontalFlip"], ["RandomCrop", {"padding": 1}]]
# dealt: a splitter makes the clients. classes: the three sorts. array: the model takes one array.
# buffers: it has batch norm. regression and labels: no metric of single classes fits.
PLAIN = ("dealt", "classes", "array")
KINDS = {
    "dense": Kind(0.42, DENSE_MODELS | {"data.type": "wine"}, DENSE, PLAIN, val_rows=wine_val_rows),
    "own module": Kind(
        0.12,
        {"data.type": "wine", "model.type": ("Gated", "small_conv")},
        FAST,
        PLAIN,
        val_rows=wine_val_rows,
    ),
    "frozen layer": Kind(
        0.04,
        {"data.type": "wine", "model.type": "mlp", "model.layer": 3}
        | {"model.freeze": ["linears.0"], "model.dropout": (0.0, 0.2)},
        traits=PLAIN,
        val_rows=wine_val_rows,
    ),
    "messy file": Kind(
        0.05,
        DENSE_MODELS | SITES | MESSY | {"data.file_path": "messy.csv"},
        DENSE,
        ("classes", "array"),
        write_messy,
        val_rows=val_rows_of(messy_table),
    ),
    "DataFrame": Kind(
        0.02,
        DENSE_MODELS | MESSY | {"data.client_column": "site", "data.split_column": "split"},
        DENSE,
        ("classes", "array"),
        arguments=lambda keys: {"data": messy_table(keys)},
        val_rows=val_rows_of(messy_table),
    ),
    "regression": Kind(
        0.05,
        TARGETS
        | {"data.label_column": "level", "criterion.type": ("MSELoss", "L1Loss")}
        | {"data.standardize_label": (False, True)},
        FAST,
        ("dealt", "regression", "array"),
        write_targets,
    ),
    "several labels": Kind(
        0.03,
        TARGETS | {"data.label_column": ["first", "second"]},
        FAST,
        ("labels", "array"),
        write_targets,
    ),
    "two classes": Kind(
        0.03,
        TARGETS | {"data.label_column": "first", "criterion.type": "BCEWithLogitsLoss"},
        FAST,
        ("dealt", "array"),
        write_targets,
    ),
    "word counts": Kind(
        0.025,
        TEXT | {"data.text_features": 64, "model.type": "lr"},
        traits=("classes", "array"),
        write=write_text,
        val_rows=val_rows_of(text_table),
    ),
    "transformer with LoRA": Kind(
        0.015,
        TRANSFORMER | {"model.lora.rank": 2, "model.lora.alpha": 4},
        traits=("classes",),
        write=write_transformer,
        val_rows=val_rows_of(text_table),
    ),
    "transformer's head": Kind(
        0.015,
        TRANSFORMER | {"model.freeze": ["backbone"]},
        traits=("classes",),
        write=write_transformer,
        val_rows=val_rows_of(text_table),
    ),
    "characters": Kind(
        0.01,
        {"data.type": "shakespeare", "data.file_path": "speeches.csv", "model.type": "lstm"}
        | {"data.splitter_args": {"window": 4, "stride": 6}, "model.layer": 1},
        write=write_speeches,
    ),
    "mapping": Kind(
        0.02,
        {"data.type": "two_parts", "model.type": "OfTwoParts"},
        traits=("classes",),
        val_rows=loaded_val_rows,
    ),
    "labels for each token": Kind(
        0.02, {"data.type": "tagged", "model.type": "tagger"}, traits=("classes",)
    ),
    "lazy": Kind(
        0.015, {"data.type": "noisy", "data.lazy": True, "model.type": "mlp"}, traits=("classes",)
    ),
    "collate": Kind(
        0.015, {"data.lazy": (False, True)}, traits=("classes",), arguments=ragged_arguments
    ),
    "augmented images": Kind(
        0.02,
        {"data.type": "npz", "data.file_path": "images.npz", "data.augment": AUGMENT}
        | {"model.type": "normed_conv"},
        traits=(*PLAIN, "buffers"),
        write=write_arrays,
        val_rows=loaded_val_rows,
    ),
    "folder of images": Kind(
        0.015,
        {"data.type": "imagefolder", "data.file_path": "photos", "data.lazy": (False, True)}
        | {"data.transform": [["Normalize", {"mean": [0.5], "std": [0.25]}]]}
        | {"data.augment": ([], AUGMENT), "model.type": ("lr", "normed_conv")},
        traits=("classes", "array", "buffers"),
        write=write_images,
    ),
    "nodes": Kind(
        0.04,
        NODES | {"model.type": ("gcn", "gcn", "sage"), "data.splitter": ("louvain", "random")},
        traits=("classes",),
        write=write_nodes,
    ),
    "graphs": Kind(
        0.015,
        GRAPHS | {"model.type": ("gcn", "sage"), "model.graph_pooling": ("mean", "add", "max")},
        traits=("dealt", "classes"),
        write=write_graphs,
    ),
    "graphs with gin": Kind(
        0.01, GRAPHS | {"model.type": "gin"}, traits=("classes", "buffers"), write=write_graphs
    ),
}
