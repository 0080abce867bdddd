"""Graph classification, on TUDataset's files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import fedhpo
from fedhpo import ConfigError, DataError
from fedhpo.register import DATA, SPLITTERS
from tests.commands import cli, cli_json, write_config

COUNT = 40
LOSS = "server_global_eval.val_avg_loss"


def write_set(folder="shapes", name="SHAPES", **parts):
    """Paths and then stars, whose nodes' labels say nothing. `parts` replace or remove files."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(5, 9, COUNT)
    edges = [
        (first + (0 if graph >= COUNT // 2 else node - 1), first + node)
        for graph, first in enumerate(sizes.cumsum() - sizes + 1)
        for node in range(1, sizes[graph])
    ]
    usual = {
        "A": [f"{a}, {b}" for edge in edges for a, b in (edge, edge[::-1])],
        "graph_indicator": np.arange(1, COUNT + 1).repeat(sizes),
        "graph_labels": [-1] * (COUNT // 2) + [1] * (COUNT // 2),
        "node_labels": rng.choice([0, 3], sizes.sum()),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for part, lines in (usual | parts).items():
        lines = lines(list(usual.get(part, usual["node_labels"]))) if callable(lines) else lines
        if lines is not None:
            Path(folder, f"{name}_{part}.txt").write_text("".join(f"{n}\n" for n in lines))
    return folder


def config(**more):
    base = {"data.type": "tu", "data.file_path": "shapes", "data.splits": [0.6, 0.2, 0.2]}
    base |= {"federate.client_num": 2, "federate.total_round_num": 2, "hpo.metric": LOSS}
    base |= {"model.type": "gin", "model.hidden": 8, "dataloader.batch_size": 8}
    return base | {key.replace("__", "."): value for key, value in more.items()}


def trained(model=None, **more):
    shutil.rmtree("exp", ignore_errors=True)
    scores = fedhpo.train(config(**more), model=model)
    return scores, fedhpo.load_model(next(Path("exp").rglob("model.safetensors")), model=model)


def checked(**more):
    return cli("check", write_config(config(hpo__ss={"seed": [0, 1]}, **more))).stdout


def test_gin_tells_stars_from_paths_and_predicts_for_a_folder_without_labels():
    write_set()
    steps = {"train.local_update_steps": 8, "train.optimizer.lr": 0.1, "model.dropout": 0}
    trained(federate__total_round_num=10, **steps)
    new = write_set("new", "OTHER", graph_labels=None)
    lines = cli("predict", next(Path("exp").rglob("model.safetensors")), new).stdout.splitlines()
    assert lines[0] == "graph,prediction,probability_-1,probability_1"
    wanted = [[str(graph + 1), "-1" if graph < COUNT // 2 else "1"] for graph in range(COUNT)]
    assert [line.split(",")[:2] for line in lines[1:]] == wanted


@pytest.mark.parametrize(("kind", "pooling"), [("gcn", "mean"), ("gin", "add"), ("sage", "max")])
def test_a_model_computes_its_formula_on_each_graph_alone(kind, pooling):
    write_set()
    model = trained(model__type=kind, model__graph_pooling=pooling, model__layer=1)[1]
    w = {name: value.double().numpy() for name, value in model.module.state_dict().items()}
    edges = np.loadtxt("shapes/SHAPES_A.txt", int, delimiter=",") - 1
    graph_of, labels = (
        np.loadtxt(f"shapes/SHAPES_{part}.txt") for part in ("graph_indicator", "node_labels")
    )
    whole = np.zeros((len(labels), len(labels)))
    whole[tuple(edges.T)] = 1

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def probabilities(own):
        a, h = whole[own][:, own], linear("encoder", labels[own, None] == [0, 3])
        looped, at = a + np.eye(len(a)), "gnn.convs.0"
        if kind == "gcn":
            h = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1))) @ linear(f"{at}.lin", h)
            h += w[f"{at}.bias"]
        elif kind == "sage":
            h = linear(f"{at}.lin_l", a @ h / a.sum(1)[:, None]) + linear(f"{at}.lin_r", h)
        else:
            h, norm = linear(f"{at}.nn.linears.0", looped @ h), f"{at}.nn.norms.0"
            h = (h - w[f"{norm}.running_mean"]) / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
            h = linear(f"{at}.nn.linears.1", (h * w[f"{norm}.weight"] + w[f"{norm}.bias"]).clip(0))
        h = {"mean": h.mean(0), "add": h.sum(0), "max": h.max(0)}[pooling]
        odds = np.exp(linear("clf", linear("linear.0", h).clip(0)))
        return odds / odds.sum()

    wanted = [probabilities(graph_of == graph + 1) for graph in range(COUNT)]
    np.testing.assert_allclose(model.predict_proba("shapes"), wanted, atol=1e-5)


class Degrees(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 2)

    def forward(self, features, edges, graph_of):
        assert (graph_of[edges[0]] == graph_of[edges[1]]).all() and len(features) == len(graph_of)
        most = torch.zeros(int(graph_of.max()) + 1).scatter_reduce(
            0, graph_of, torch.bincount(edges[0]).float(), "amax"
        )
        return self.head(most[:, None] - 3)


def test_a_users_own_network_gets_batches_of_whole_graphs():
    write_set()
    model = trained(Degrees, train__optimizer__lr=2.0, train__local_update_steps=5)[1]
    assert model.predict("shapes").tolist() == [-1] * 20 + [1] * 20


def test_a_network_of_nodes_is_refused():
    class OfNodes(Degrees):
        def forward(self, x, edge_index):
            return x

    write_set()
    with pytest.raises(ConfigError, match=r"takes \(x, edge_index\).*needs \(x, edge_index, batch"):
        trained(OfNodes)
    with pytest.raises(ConfigError, match=r"model\.task is node, but .* whole graphs"):
        trained(model__task="node")
    with pytest.raises(ConfigError, match="rows are not whole graphs"):
        trained(model__task="graph", data__type="wine")


def test_a_linear_model_regresses_on_the_mean_of_scaled_attributes():
    graph_of = np.loadtxt(f"{write_set()}/SHAPES_graph_indicator.txt", int) - 1
    values = np.random.default_rng(1).normal(500, 100, len(graph_of))
    targets = (np.bincount(graph_of, values) / np.bincount(graph_of) - 500) / 50
    parts = {"node_attributes": [f"{value}, 7" for value in values], "graph_attributes": targets}
    write_set("sized", graph_labels=None, node_labels=None, **parts)
    steps = {"train.local_update_steps": 30, "train.optimizer.lr": 0.5}
    model = trained(data__file_path="sized", model__type="lr", **steps)[1]
    np.testing.assert_allclose(model.predict("sized").ravel(), targets, atol=0.01)


@pytest.mark.parametrize("folder", ["MUTAG/raw", "mutag", "MUTAG/MUTAG", "."])
def test_a_named_set_is_found_under_the_root_and_its_attributes_are_left_out(folder):
    write_set(f"root/{folder}", "MUTAG", node_attributes=lambda nodes: nodes)
    said = checked(data__type="MUTAG", data__root="root", data__file_path="")
    assert "input shape: 2\n" in said and "files left out: MUTAG_node_attributes.txt" in said


def test_nodes_without_labels_get_a_constant_and_classes_may_be_words():
    write_set(node_labels=None, graph_labels=["path"] * 20 + ["star "] * 20)
    said = checked()
    assert "input shape: 1\n" in said and "classes: 2 (path, star)" in said


def test_a_missing_set_names_its_source():
    with pytest.raises(DataError, match=r"IMDB-BINARY_graph_indicator.*/IMDB-BINARY\.zip"):
        trained(data__type="imdb-binary")


def test_files_as_people_save_them_give_the_same_course():
    write_set()
    clean = trained()[0]
    # One direction only, with tabs, a repeated edge and a self-loop.
    write_set("saved", A=lambda own: [n.replace(", ", "\t") for n in [*own[::2], own[0], "2, 2"]])
    for path, encoding in zip(
        sorted(Path("saved").iterdir()), ["utf-8-sig", "utf-16"] * 2, strict=True
    ):
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    assert trained(data__file_path="saved/SHAPES_A.txt")[0] == clean


def test_nodes_may_be_in_any_order():
    graphs = [2, 1, 2, 1, 2]
    write_set()
    write_set("mixed", graph_indicator=graphs, node_labels=[0, 3, 3, 3, 0], A=["5, 1", "2, 4"])
    inputs = trained()[1].encode("mixed")
    assert inputs["batch"].tolist() == [0, 0, 1, 1, 1]
    assert inputs["x"].argmax(1).tolist() == [1, 1, 0, 1, 0]
    assert inputs["edge_index"].T.tolist() == [[0, 1], [1, 0], [2, 4], [4, 2]]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("A", None, r"SHAPES_A\.txt cannot be read"),
        ("A", lambda own: ["from, to", *own], "line 1: 'from, to' is not 2 whole numbers"),
        ("A", lambda own: [*own[:4], "1.5, 2"], "line 5: '1.5, 2' is not 2 whole numbers"),
        ("A", ["1, 2", "0, 1"], r"line 2: the nodes count from 1 .* \(0, 1\) is no edge"),
        ("A", ["1, 12"], "line 1: the edge joins the graphs 1 and 2"),
        ("graph_indicator", None, "holds no set of graphs"),
        ("graph_indicator", [], "is empty"),
        ("graph_indicator", lambda own: [n - 1 for n in own], "line 1: graphs count from 1"),
        ("graph_indicator", lambda own: [*own, 10**12], "graph 41 has no node"),
        ("graph_labels", lambda own: own[1:], "has 39 lines, but .* has 40 graphs"),
        ("graph_labels", lambda own: [1, "", *own[2:]], "line 2: the row has no label"),
        ("graph_labels", [1] * COUNT, "every row has the label '1'"),
        ("node_labels", lambda own: [0, "", *own], "line 2: '' is not 1 whole number"),
        ("node_attributes", lambda own: ["nan", *own[1:]], "line 1: 'nan' is not 1 number"),
    ],
)
def test_a_fault_is_named_with_its_line(part, change, message):
    write_set(**{part: change})
    with pytest.raises(DataError, match=message):
        trained()


@settings(max_examples=25)
@given(
    st.sampled_from(["A", "graph_indicator", "graph_labels", "node_labels", "node_attributes"]),
    st.integers(0, 39),
    st.text("012 ,.-e\tnaif#\x0c", max_size=5),
)
def test_any_line_is_read_or_refused(part, row, line):
    shutil.rmtree("shapes", ignore_errors=True)
    write_set(**{part: lambda own: [*own[:row], line, *own[row + 1 :]]})
    try:
        data = DATA["tu"](fedhpo.load_config(config()))
    except DataError as error:
        assert "SHAPES_" in str(error)
    else:
        assert sum(len(split.y) for split in data.splits.values()) == COUNT


def test_new_graphs_must_have_what_the_model_was_trained_with(caplog):
    write_set()
    model = trained()[1]
    with pytest.raises(DataError, match=r"node_labels\.txt is missing"):
        model.predict(write_set("bare", node_labels=None))
    with pytest.raises(DataError, match="takes graphs, not a ndarray"):
        model.predict(np.zeros((3, 2)))
    inputs = model.encode(write_set("new", node_labels=lambda own: [9, *own[1:]]))
    assert inputs["x"][0].tolist() == [0, 0] and "has not seen the labels 9" in caplog.text


def test_a_search_resumes_and_notices_other_edges():
    write_set()
    space = {"model.graph_pooling": ["mean", "max"]}
    search = write_config(config(hpo__scheduler="grid", hpo__ss=space))
    cli("tune", search)
    best = cli_json("show", "hpo")["best"]
    assert fedhpo.train("hpo/best_config.yaml")[LOSS] == pytest.approx(best["performance"])
    cli("tune", search)
    write_set(A=lambda own: own[2:])
    assert "fingerprint" in cli("tune", search, status=2).stderr


@given(st.integers(1, 400), st.integers(1, 12))
def test_rand_chunk_deals_every_row_and_gives_each_client_its_chunk(rows, clients):
    clients = min(clients, rows)
    parts = SPLITTERS["rand_chunk"](np.zeros(rows), clients, np.random.default_rng(0))
    assert len(parts) == clients and sorted(np.concatenate(parts)) == list(range(rows))
    assert min(map(len, parts)) >= min(50, rows // clients)


def test_rand_chunk_mixes_the_classes_of_a_sorted_set():
    labels = np.arange(200) // 100
    parts = SPLITTERS["rand_chunk"](labels, 4, np.random.default_rng(0))
    assert all(0.3 < labels[part].mean() < 0.7 for part in parts)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("proteins", ["rows: 1,113", "43,471 nodes and 81,044 edges", "input shape: 3\n"]),
        ("mutag", ["rows: 188", "3,371 nodes and 3,721 edges", "input shape: 7\n"]),
    ],
)
def test_the_real_sets_have_their_published_sizes(fixtures, name, facts):
    said = checked(data__type=name, data__root=str(fixtures / "data"), data__file_path="")
    assert [fact for fact in facts if fact not in said] == []
