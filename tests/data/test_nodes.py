"""Node classification: Planetoid's files, a user's own graph, their splitters and their scores."""

import collections
import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch import nn

import fedhpo
from fedhpo.data import load_data
from fedhpo.data.graphs.edge_lists import read_edges
from fedhpo.data.graphs.splitters import NodeLabels, louvain
from fedhpo.errors import ConfigError, DataError
from tests.commands import cli, write_config

COUNT, FEATURES = 60, 5
RNG = np.random.default_rng(0)
Y = np.arange(COUNT) % 3
X = (RNG.normal(size=(COUNT, FEATURES)) + np.eye(3, FEATURES)[Y]).round(2).astype(np.float32)
EDGES = np.array([(a, (a + step) % COUNT) for a in range(COUNT - 1) for step in (3, 7)])
SITES = np.arange(COUNT) // 20
SPLITS = np.array(["train", "train", "val", "test"])[np.arange(COUNT) % 4]
GLOBAL = "server_global_eval.test_avg_loss"
CLIENTS = "client_summarized_weighted_avg.test_avg_loss"
COURSE = {
    "data": {"type": "csv", "file_path": "nodes.csv", "edges_path": "edges.csv"},
    "data.standardize": False,
    "federate": {"total_round_num": 2, "make_global_eval": True},
    "model": {"type": "gcn", "hidden": 4},
    "train": {"local_update_steps": 2, "optimizer": {"lr": 0.5}},
}


def course(**changes):
    return fedhpo.load_config(COURSE, {k.replace("__", "."): v for k, v in changes.items()})


@pytest.fixture
def table():
    table = pd.DataFrame(X).add_prefix("x").assign(label=Y, client=SITES, split=SPLITS)
    table.to_csv("nodes.csv", index=False)
    pd.DataFrame(EDGES, columns=["source", "target"]).to_csv("edges.csv", index=False)
    return table


def trained(cfg, **more):
    """The scores, and the model."""
    cfg = fedhpo.load_config(cfg, {"federate.save_to": "m.safetensors"})
    return fedhpo.train(cfg, **more), fedhpo.load_model("m.safetensors", more.get("model"))


def matrix(edges=EDGES):
    dense = torch.zeros(COUNT, COUNT)
    dense[edges[:, 0], edges[:, 1]] = dense[edges[:, 1], edges[:, 0]] = 1
    return dense


def by_the_paper(kind, state, edges):
    """The outputs of two layers, by dense matrices."""
    own, x = matrix(edges), torch.tensor(X)
    looped = own + torch.eye(COUNT)
    for layer in ("convs.0.", "convs.1."):
        w = {name.removeprefix(layer): value for name, value in state.items()}
        if kind == "gcn":
            scale = looped.sum(1) ** -0.5
            x = (scale[:, None] * looped * scale) @ x @ w["lin.weight"].T + w["bias"]
        elif kind == "sage":
            mean = own @ x / own.sum(1, keepdim=True).clamp(min=1)
            x = mean @ w["lin_l.weight"].T + w["lin_l.bias"] + x @ w["lin_r.weight"].T
        else:
            x = looped @ x @ w["nn.linears.0.weight"].T + w["nn.linears.0.bias"]
            names = "running_mean", "running_var", "weight", "bias"
            x = nn.functional.batch_norm(x, *(w[f"nn.norms.0.{name}"] for name in names)).relu()
            x = x @ w["nn.linears.1.weight"].T + w["nn.linears.1.bias"]
        x = x.relu() if layer == "convs.0." else x
    return x


def loss_of(outputs, split="test"):
    return nn.functional.cross_entropy(outputs[split == SPLITS], torch.tensor(Y[split == SPLITS]))


WITHIN = EDGES[SITES[EDGES[:, 0]] == SITES[EDGES[:, 1]]]


@pytest.mark.parametrize("kind", ["gcn", "sage", "gin"])
def test_clients_score_their_subgraphs_and_the_server_the_uncut_graph(table, kind):
    scores, model = trained(course(model__type=kind))
    state = model.module.state_dict()
    uncut = by_the_paper(kind, state, EDGES)
    assert scores[GLOBAL] == pytest.approx(loss_of(uncut).item(), rel=1e-5)
    assert scores[CLIENTS] == pytest.approx(
        loss_of(by_the_paper(kind, state, WITHIN)).item(), rel=1e-5
    )
    assert model.predict_proba("nodes.csv") == pytest.approx(uncut.softmax(1).numpy(), abs=1e-5)


@pytest.mark.parametrize(("method", "edges"), [("FedAvg", WITHIN), ("global", EDGES)])
def test_a_step_takes_the_whole_subgraph_whatever_the_batch_size(table, method, edges):
    one = {"model__dropout": 0.0, "federate__total_round_num": 1, "train__local_update_steps": 1}
    one |= {"dataloader__batch_size": 1, "federate__method": method}
    state = trained(course(**one, train__optimizer__lr=0.0))[1].module.state_dict()
    # Equal clients' steps average to one on all their nodes. Pooled, their steps add up.
    for _ in range(3 if method == "global" else 1):
        state = {name: value.detach().requires_grad_() for name, value in state.items()}
        loss_of(by_the_paper("gcn", state, edges), "train").backward()
        state = {name: value - 0.5 * value.grad for name, value in state.items()}
    torch.testing.assert_close(dict(trained(course(**one))[1].module.state_dict()), state)


def test_clients_own_models_are_scored_on_the_uncut_graph_as_they_predict(table):
    scores, model = trained(course(personalization__local_param=["convs.1"]))
    outputs = torch.tensor(model.predict_proba(table)).log()
    assert scores[GLOBAL] == pytest.approx(loss_of(outputs).item(), rel=1e-5)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 3)

    def forward(self, x, edge_index):
        x = self.linear(x.mul_(2))
        return x.index_add(0, edge_index[1], x[edge_index[0]])


class ByPosition(Own):
    def forward(self, h, edges):
        return super().forward(h, edges)


class OfData(Own):
    def forward(self, data):
        return super().forward(data.x, data.edge_index)


@pytest.mark.parametrize("kind", [Own, ByPosition, OfData])
def test_a_users_network_gets_features_and_edges(table, kind):
    scores, model = trained(course(), model=kind)
    with torch.no_grad():
        outputs = (matrix() + torch.eye(COUNT)) @ model.module.linear(2 * torch.tensor(X))
    assert scores[GLOBAL] == pytest.approx(loss_of(outputs).item(), rel=1e-5)
    assert model.predict((table, EDGES)).tolist() == outputs.argmax(1).tolist()


def test_lr_uses_the_features_alone(table):
    scores, model = trained(course(model__type="lr"))
    plain = fedhpo.train(course(model__type="lr", data__edges_path=""))
    assert scores[GLOBAL] == pytest.approx(plain[GLOBAL], rel=1e-5)
    assert len(model.predict(table[:7])) == 7


def test_nodes_without_a_label_pass_messages_and_ids_name_the_rows(table):
    table = table.assign(paper=[f"p {k}" for k in range(COUNT)], label=Y.astype(str))
    table.loc[SPLITS == "val", ["label", "split"]] = ""
    table.sample(frac=1, random_state=0).to_csv("nodes.csv", index=False)
    Path("edges.csv").write_text("".join(f"p {a}\tp {b}\n" for a, b in EDGES))
    scores, model = trained(course())
    uncut = by_the_paper("gcn", model.module.state_dict(), EDGES)
    assert scores[GLOBAL] == pytest.approx(loss_of(uncut).item(), rel=1e-5)
    table.to_csv("new.csv", index=False)
    written = cli("predict", "m.safetensors", "new.csv", "--edges", "edges.csv").stdout
    assert pd.read_csv(io.StringIO(written)).prediction.tolist() == uncut.argmax(1).tolist()
    with pytest.raises(DataError, match="Give its edges too"):
        model.predict(table.assign(x0=1.0))


def lines(form, first=0):
    return "".join(form.format(a + first, b + first, k) for k, (a, b) in enumerate(EDGES))


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


FORMS = {
    "no header": lines("{},{}\n").encode(),
    "excel": ("\ufeffFrom;To\r\n" + lines("{};{}\r\n") + ";\r\n").encode(),
    "title": ("Export of May,\n,\nSource,Target\n" + lines("{},{}\n")).encode(),
    "utf-16": ("a\tb\r\n" + lines("{}\t{}\r\n")).encode("utf-16"),
    "snap": gzip.compress(("# Nodes: 60, and edges\n\n" + lines("{}\t{}\n")).encode()),
    "networkx": lines("{} {} {{'weight': 1, 'kind': 2}}\n").encode(),
    "savetxt": lines("{:.18e}  {:.18e}\n").encode(),
    "quoted": lines('"{}", "{}"\n').encode(),
    "from 1": lines("{} {}\n", 1).encode(),
    "index": (",0,1\n" + lines("{2},{0},{1}\n")).encode(),
    "by name": ("weight,target,source\n" + lines("0.5,{},{}\n")).encode(),
    "twice, with loops": (lines("{},{}\n") + lines("{1},{0}\n") + "4,4\n").encode(),
    "edge_index": "\n".join(" ".join(map(str, ends)) for ends in EDGES.T).encode(),
    "npy": as_npy(EDGES.T),
}


@pytest.mark.parametrize("form", FORMS)
def test_edges_as_people_save_them(form):
    Path("edges").write_bytes(FORMS[form])
    assert read_edges("edges").numbered(COUNT).edges.T.tolist() == matrix().nonzero().tolist()


@given(st.text('01a,; \t"#\n\r.e-\0', max_size=20))
def test_any_text_gives_edges_or_a_message(text):
    Path("edges").write_text(text)
    try:
        edges = read_edges("edges").numbered(12).edges
    except DataError as error:
        assert str(error).startswith("edges")
    else:
        assert sorted(edges.T.tolist()) == sorted(edges[::-1].T.tolist())


@pytest.mark.parametrize(
    ("edges", "changes", "words"),
    [
        ("a,b\n0,1\n\n2,99\n", {}, "edges.csv, line 4: there is no node '99'"),
        ("98,99\n0,1\n", {}, "line 1: there is no node '98'"),
        ("0,1\n2\n", {}, "line 2: '2' is no edge"),
        ("", {"data__edges_path": "edge.csv"}, "no file of edges.*edges.csv"),
        ("", {"data__type": "wine"}, "joins the rows of a table"),
        ("0,1", {"model__task": "graph"}, "one graph with labelled nodes"),
        ("", {"data": {"type": "wine", "edges_path": "", "splitter": "louvain"}}, "cuts a graph"),
        ("", {"data": {"type": "cora", "edges_path": ""}}, "kimiyoung/planetoid"),
        ("", {"data__edges_path": ""}, "'gcn' needs a graph"),
    ],
)
def test_faults_are_named(table, edges, changes, words):
    Path("edges.csv").write_text(edges)
    with pytest.raises((ConfigError, DataError), match=words):
        fedhpo.train(course(**changes))


def test_a_first_column_of_counts_is_not_taken_for_ids(table):
    table.insert(0, "age", np.arange(COUNT)[::-1].clip(9))
    source = load_data(course(), table).source
    assert source.graphs[0].edges.T.tolist() == matrix().nonzero().tolist()


def test_a_client_may_get_no_node(table):
    data = {"splitter": "random", "splitter_args": {"sampling_rate": "0,0.5"}}
    scores = fedhpo.train(course(data=data, federate__client_num=2))
    assert scores["server_global_eval.test_total"] == (SPLITS == "test").sum()


def test_an_id_may_not_recur(table):
    table.assign(id=[*range(COUNT - 1), 5]).to_csv("nodes.csv", index=False)
    with pytest.raises(DataError, match=r"row 61.*'5' is also that of.*row 7"):
        load_data(course())


@given(st.lists(st.integers(1, 9), min_size=4, max_size=9), st.integers(1, 4), st.integers(0, 3))
def test_louvain_deals_out_every_node_even_if_a_piece_fits_nowhere(sizes, clients, delta):
    cliques = np.arange(len(sizes)).repeat(sizes)
    labels = cliques.view(NodeLabels)
    labels.edge_index = np.array(np.nonzero(cliques[:, None] == cliques))
    parts = louvain(labels, clients, np.random.default_rng(0), delta)
    assert sorted(np.concatenate(parts)) == [*range(len(cliques))]
    assert all(map(len, parts))
    if max(sizes) <= len(cliques) // clients - delta:
        assert sum(len(set(cliques[part])) for part in parts) == len(sizes)


def test_random_gives_shares_an_overlap_and_drops_edges_within_that(table):
    args = {"sampling_rate": "0.1,0.3", "overlapping_rate": 0.5, "drop_edge": 1.0}
    cfg = course(
        data={"splitter": "random", "splitter_args": args, "drop_columns": ["client"]},
        federate__client_num=2,
    )
    _, first, second = load_data(cfg).source.graphs
    common = np.intersect1d(first.nodes, second.nodes)
    assert (len(first.nodes), len(second.nodes), len(common)) == (36, 48, 30)
    held = torch.zeros(COUNT, COUNT)
    for graph in (first, second):
        held[tuple(graph.nodes[graph.edges])] += 1
    assert held[common][:, common].equal(matrix()[common][:, common])
    assert fedhpo.train(cfg)["server_global_eval.test_total"] == (SPLITS == "test").sum()


def write_planetoid(folder, name="cora", protocol=4):
    """Node 50 is passed over, as some of CiteSeer's are."""
    tested = RNG.permutation([node for node in range(40, COUNT) if node != 50])
    graph = collections.defaultdict(list)
    for a, b in EDGES.tolist():
        graph[a].append(b)
    x, y = sparse.csr_matrix(X), np.eye(3)[Y]
    parts = {"allx": x[:40], "ally": y[:40], "tx": x[tested], "ty": y[tested], "graph": graph}
    Path(folder).mkdir(parents=True)
    for part, value in parts.items():
        Path(folder, f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol))
    Path(folder, f"ind.{name}.test.index").write_text("\n".join(map(str, tested)))
    return course(data={"type": name, "file_path": "", "edges_path": ""}, federate__client_num=2)


@pytest.mark.parametrize(
    ("folder", "protocol"), [("data", 2), ("data/cora/raw", 4), ("data/Planetoid/Cora/raw", 5)]
)
def test_planetoid_puts_each_row_at_its_node(folder, protocol):
    source = load_data(write_planetoid(folder, protocol=protocol)).source
    is_there = np.arange(COUNT) != 50
    assert np.array_equal(source.features, X * is_there[:, None])
    assert source.graphs[0].edges.T.tolist() == matrix().nonzero().tolist()
    for split in source.uncut.values():
        assert np.array_equal(split.y, (Y * is_there)[split.x[:, 0]])


def test_planetoid_refuses_a_pickle_that_names_anything_else():
    class Makes:
        def __reduce__(self):
            return os.mkdir, ("made",)

    cfg = write_planetoid("data")
    for part in ("x", "graph"):
        Path(f"data/ind.cora.{part}").write_bytes(pickle.dumps(Makes()))
        with pytest.raises(DataError, match=rf"ind.cora.{part} is refused.*mkdir"):
            load_data(cfg)
    assert not Path("made").exists()
    Path("data/ind.cora.allx").write_bytes(Path("data/ind.cora.allx").read_bytes()[:200])
    with pytest.raises(DataError, match=r"ind\.cora\.allx cannot be read"):
        load_data(cfg)


def test_a_search_on_planetoid_resumes_retrains_and_predicts():
    search = {"hpo": {"scheduler": "grid", "ss": {"model.dropout": [0.0, 0.5]}}}
    cfg = fedhpo.load_config(write_planetoid("data"), search)
    best = fedhpo.tune(cfg).best_result[GLOBAL]
    assert fedhpo.tune(cfg).best_result[GLOBAL] == best
    assert fedhpo.train("hpo/best_config.yaml")[GLOBAL] == pytest.approx(best)
    written = pd.read_csv(io.StringIO(cli("predict", "hpo", "data").stdout))
    test = load_data(cfg).source.uncut["test"]
    chances = written.set_index("node").filter(like="probability").to_numpy()
    assert -np.log(chances[test.x[:, 0], test.y]).mean() == pytest.approx(best, rel=1e-4)


def test_other_edges_are_other_data(table):
    name = write_config(COURSE | {"hpo": {"scheduler": "grid", "ss": {"model.dropout": [0.0]}}})
    cli("tune", name)
    Path("edges.csv").write_text("0,1")
    assert "data" in cli("tune", name, status=2).output


def test_citeseer_reaches_the_published_accuracy(fixtures):
    data = {"type": "citeseer", "root": str(fixtures / "data"), "splitter": "louvain"}
    scores = fedhpo.train(
        {
            "data": data,
            "federate": {"client_num": 5, "total_round_num": 50, "make_global_eval": True},
            "model": {"type": "gcn", "hidden": 64},
            "train": {"local_update_steps": 4, "optimizer": {"lr": 0.25, "weight_decay": 5e-4}},
            "eval": {"freq": 50, "metrics": ["acc"], "split": ["train", "val", "test"]},
        }
    )
    totals = [scores[f"server_global_eval.{split}_total"] for split in ("train", "val", "test")]
    assert totals == [1924, 665, 738]
    assert scores["server_global_eval.test_acc"] == pytest.approx(0.776, abs=0.03)
