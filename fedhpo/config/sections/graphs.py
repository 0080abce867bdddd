"""The keys of graphs and their networks."""

from fedhpo.config.declaring import declare
from fedhpo.config.kinds import FilePath, OneOf
from fedhpo.config.node import CN

# All but the first three are FederatedScope's, and say nothing that the labels do not.
_TASKS = OneOf(
    *("", "node", "graph", "classification", "regression"),
    *("SequenceClassification", "graphClassification"),
)


def extend_graphs(cfg: CN) -> None:
    text = "Edges between the rows of a table, which are then a graph's nodes."
    declare(cfg, "data.edges_path", "", text, FilePath(), affects="nothing")
    text = "What a graph network classifies, node or graph; '' is from the data."
    declare(cfg, "model.task", "", text, _TASKS, varies="never", affects="nothing")
    text = "How a graph's nodes are pooled: mean, add or max."
    declare(cfg, "model.graph_pooling", "mean", text, OneOf("mean", "add", "max"))
