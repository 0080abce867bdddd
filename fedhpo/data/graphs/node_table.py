"""A user's own graph: a table with a row for each node, and `data.edges_path`."""

import functools
import os
from dataclasses import replace
from typing import Any

import numpy as np

from fedhpo.data.dataset import FederatedData
from fedhpo.data.graphs.cutting import cut, require_node_task
from fedhpo.data.graphs.edge_lists import read_edges
from fedhpo.data.graphs.new_nodes import features_of, identity_of
from fedhpo.data.holdout import Ties
from fedhpo.data.labels import Labels
from fedhpo.data.partition import Clients, Partition
from fedhpo.data.parts import is_table
from fedhpo.data.settings import PARTITION_KEYS, TABLE_KEYS, DataSettings
from fedhpo.data.tables.aligning import Alignment
from fedhpo.data.tables.cells import Cells
from fedhpo.data.tables.encoding import Column
from fedhpo.data.tables.table import Table, table, table_of
from fedhpo.errors import ConfigError
from fedhpo.register import DATA


def node_table(cfg: Any, given: Any = None) -> FederatedData:
    """The graph whose nodes are the rows of the table `given`, or else of `data.file_path`."""
    settings = replace(DataSettings.read(cfg), skip_unlabelled=True, local_encoding="")
    require_node_task(cfg)
    if not (DATA[cfg.data.type] is table if given is None else is_table(given)):
        found = f"data.type is '{cfg.data.type}'" if given is None else "the data passed in is none"
        raise ConfigError(
            f"data.edges_path joins the rows of a table, but {found}. Give a table of nodes, as "
            "with data.type: csv and data.file_path, or leave the edges out."
        )
    if settings.pretrained:
        raise ConfigError(
            "data.edges_path: a transformer reads no edges. Leave them out, or use gcn, which "
            "takes a text column as word counts."
        )
    if given is None:
        settings.reads_only("file_path", "sheet", *TABLE_KEYS, *PARTITION_KEYS)
        given = settings.path()
    return table_of(given, settings, functools.partial(_NodeTable, given, cfg.data.edges_path))


class _NodeTable(Table):
    """The rows with a label are read as any table's. The others only pass messages."""

    def __init__(
        self, given: Any, path: str, cells: Cells, alignment: Alignment, settings: DataSettings
    ) -> None:
        super().__init__(cells, alignment, settings)
        self._given, self._path, edges = given, path, read_edges(path)
        self._id = edges.id_column(cells, [name for own in self.roles.values() for name in own])
        self._graph, self._all = edges.graph_of(cells, self._id), cells
        self.dropped.append(self._id)
        self.notes.append(f"node ids: {f'the column {self._id}' if self._id else 'row numbers'}")
        self._owners, self._labelled = super()._clients(), self._graph.nodes

    def _pass_over(self, unlabelled: np.ndarray) -> None:
        self._labelled = np.flatnonzero(~unlabelled)
        self.cells = self.cells.only(self._labelled)

    def _clients(self) -> Clients | None:
        return self._owners

    def _dealt(
        self, labels: Labels, clients: Clients | None, splits: np.ndarray | None, ties: Ties
    ) -> Partition:
        self._cut = cut(self._graph, labels, self._labelled, clients, splits, self.settings, ties)
        return self._cut.dealt

    def _ids(self) -> list[Column]:
        return []

    def data(self) -> FederatedData:
        data = super().data()
        rows = np.concatenate(list(self._cut.dealt.rows.values()))
        if len(rows) == self._all.rows and not data.source:
            features = np.concatenate([split.x for split in data.splits.values()])[np.argsort(rows)]
        else:
            features, _ = features_of(self._given, data.encoding())
        nodes = {
            "id_column": self._id,
            "edges_path": os.path.abspath(self._path),
            "identity": identity_of(features, self._graph),
        }
        preparation = data.preparation | {"reader": "nodes", "nodes": nodes}
        return replace(self._cut.fill(features, data), preparation=preparation)
