"""Graph classification on TUDataset's sets, and on any folder in their format."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.data.arrays import is_number
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.graphs.graph_set import GraphSet
from fedhpo.data.graphs.tu_files import Files, files_at, files_under
from fedhpo.data.labels import Labels, array_labels, column_labels
from fedhpo.data.partition import partition
from fedhpo.data.readers import NewInputs
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.source import handles_of
from fedhpo.errors import ConfigError, DataError, logger

_LABELS, _ATTRIBUTES = "node_labels", "node_attributes"


def tu(cfg: Any) -> FederatedData:
    """The set that `data.type` names, or under `tu` that of `data.file_path`."""
    settings = DataSettings.read(cfg)
    _require_fitting(cfg)
    is_own = settings.type == "tu"
    settings.reads_only(*(["file_path", "standardize"] if is_own else ["root"]), *PARTITION_KEYS)
    name, root = settings.type.upper(), Path(settings.root)
    files = files_at(settings.path()) if is_own else files_under(root, name)
    graph_of = files.graph_of_nodes()
    dealt = partition(_labels(files, graph_of.max() + 1, settings), None, None, settings)
    # The published results of the named sets are without attributes, wherever there are labels.
    parts = [part for part in (_LABELS, _ATTRIBUTES) if files.has(part)][: 2 if is_own else 1]
    nodes = _read_nodes(files, parts, len(graph_of))
    training = np.isin(graph_of, dealt.rows["train"])
    encoding = _encoding(files, nodes, training, settings.standardize)
    source = GraphSet(_encoded(nodes, encoding), files.edges(graph_of), graph_of, encoding)
    used = " and ".join(part.removeprefix("node_") for part in parts)
    understood = [
        f"each row is a graph; in all, {len(graph_of):,} nodes and {source.edge_count:,} edges",
        f"a node's inputs: {f'its {used}' if used else 'the constant 1'}",
    ]
    optional = (_ATTRIBUTES, "edge_labels", "edge_attributes")
    if unused := [
        files.path(part).name for part in optional if files.has(part) and part not in parts
    ]:
        understood.append(f"files left out: {listing(unused)}")
    return replace(dealt.fill(handles_of, understood), source=source)


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """The graphs of a folder, which need no labels."""
    if not isinstance(rows, Path):
        raise DataError(
            f"rows: the model takes graphs, not a {type(rows).__name__}. Give the path of a folder "
            "with TUDataset's files."
        )
    files, encoding = files_at(rows), about["nodes"]
    graph_of = files.graph_of_nodes()
    widths = {_LABELS: len(encoding["labels"]), _ATTRIBUTES: len(encoding["mean"])}
    for part in filter(widths.get, widths):
        if not files.has(part):
            raise DataError(f"{files.path(part)} is missing, and the model was trained with such.")
    nodes = _read_nodes(files, [*filter(widths.get, widths)], len(graph_of), widths)
    for column, known in enumerate(encoding["labels"]):
        if len(unknown := np.setdiff1d(nodes[_LABELS][:, column], known)):
            logger.warning(
                "%s: the model has not seen the labels %s, so such a node counts as of none.",
                *(files.path(_LABELS), listing([*map(str, unknown)])),
            )
    source = GraphSet(_encoded(nodes, encoding), files.edges(graph_of), graph_of, encoding)
    graphs = np.arange(graph_of.max() + 1)
    return NewInputs(handles_of(graphs), source, names={"graph": [*map(str, graphs + 1)]})


def _require_fitting(cfg: Any) -> None:
    rows = f"the rows of data.type '{cfg.data.type}' are whole graphs"
    if cfg.model.task == "node":
        raise ConfigError(f"model.task is node, but {rows}. Set it to graph, or remove it.")
    if cfg.data.edges_path:
        logger.info("data.edges_path has no effect: %s.", rows)


def _labels(files: Files, graphs: int, settings: DataSettings) -> Labels:
    """Classes, or else the targets of a regression."""
    is_regression = files.has("graph_attributes") and (
        not files.has("graph_labels") or settings.wants_classes()[0] is False
    )
    part = "graph_attributes" if is_regression else "graph_labels"
    source, place = str(files.path(part)), partial(files.place, part)
    if is_regression:
        targets = files.numbers(part, whole=False)
        files.require_count(part, len(targets), graphs, "graphs")
        return array_labels(targets, source, place, settings)
    words = [line.strip() for line in files.lines(part)]
    files.require_count(part, len(words), graphs, "graphs")
    values = np.array(words).astype(float if all(map(is_number, words)) else str)
    if values.dtype.kind != "f" or (values % 1).any() or settings.wants_classes()[0] is False:
        return column_labels(values, source, place, settings)
    labels = column_labels(values, source, place, replace(settings, criterion="CrossEntropyLoss"))
    return replace(labels, understood="labels: classes")


def _read_nodes(
    files: Files, parts: list[str], count: int, widths: dict[str, int] | None = None
) -> dict[str, np.ndarray]:
    """The labels and the attributes, each [nodes, columns]; what is not among `parts` has none."""
    nodes = {_LABELS: np.empty((count, 0), np.int64), _ATTRIBUTES: np.empty((count, 0))}
    for part in parts:
        nodes[part] = files.numbers(
            part, whole=part == _LABELS, width=widths[part] if widths else 0
        )
        files.require_count(part, len(nodes[part]), count, "nodes")
    return nodes


def _encoding(
    files: Files, nodes: dict[str, np.ndarray], training: np.ndarray, standardize: bool
) -> dict[str, Any]:
    """The values of each column of labels, and the statistics of the attributes, as JSON data."""
    labels = [np.unique(column).tolist() for column in nodes[_LABELS].T]
    width, place = sum(map(len, labels)), str(files.path(_LABELS))
    for limit, count in [
        (limits.ONE_HOT_INPUTS, width),
        (limits.ONE_HOT_CELLS, width * len(training)),
    ]:
        replace(limit, way_out="If they are ids, remove the file.").require(count, place, DataError)
    known = nodes[_ATTRIBUTES][training]
    mean, std = known.mean(0) * standardize, known.std(0) * standardize
    return {"labels": labels, "mean": mean.tolist(), "std": np.where(std > 0, std, 1.0).tolist()}


def _encoded(nodes: dict[str, np.ndarray], encoding: dict[str, Any]) -> np.ndarray:
    """[nodes, inputs]: one-hot labels, then attributes; without either, a constant."""
    columns = zip(nodes[_LABELS].T, encoding["labels"], strict=True)
    blocks = [column[:, None] == np.array(known) for column, known in columns]
    blocks.append((nodes[_ATTRIBUTES] - encoding["mean"]) / encoding["std"])
    x = np.concatenate(blocks, 1, dtype=np.float32)
    return x if x.shape[1] else np.ones((len(x), 1), np.float32)
