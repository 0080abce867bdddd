"""The keys of the model and its loss."""

from collections.abc import Mapping
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import (
    Count,
    Kind,
    ListOf,
    Number,
    OneOf,
    Registered,
    Text,
    refusal,
    structure,
)
from fedhpo.config.node import CN
from fedhpo.config.sections.data import ByName

# All but the first three are FederatedScope's, and say nothing that the labels do not.
_TASKS = OneOf(
    *("", "node", "graph", "classification", "regression"),
    *("SequenceClassification", "graphClassification"),
)


class _ClassWeights(Kind):
    def convert(self, value: Any) -> Any:
        found = structure(value)
        if isinstance(found, Mapping):
            return ByName(Number(0), "{yes: 5}").convert(found) or ""
        if isinstance(found, list):
            return ListOf(Number(0)).check(ListOf(Number(0)).convert(found)) or ""
        if (word := Text().convert("" if found is None else found).lower()) in ("", "balanced"):
            return word
        raise refusal(value, "balanced, a list with a weight for each class, or a mapping")


def extend_model(cfg: CN) -> None:
    key = declarer(cfg, "model", affects="model")
    key("type", "lr", "A registered model.", Registered("MODELS"))
    key("hidden", 256, "Width of the hidden layers.", Count(1, limits.UNITS))
    key("layer", 2, "Number of linear layers of mlp, or of LSTM layers.", Count(1, limits.LAYERS))
    key("dropout", 0.5, "Dropout probability.", Number(0, 1), varies="client", affects="step")
    key("out_channels", 0, "Number of outputs; 0 is from the data.", Count(0, limits.UNITS))
    key("use_bias", True, "Give the layers a bias.")
    key("embed_size", 8, "Size of lstm's character embedding.", Count(1, limits.UNITS))
    text = "Parameters with one of these in their name do not train; [backbone] leaves the head."
    key("freeze", [], text, ListOf(Text()))
    text = "What a graph network classifies, node or graph; '' is from the data."
    key("task", "", text, _TASKS, varies="never", affects="nothing")
    text = "How a graph's nodes are pooled: mean, add or max."
    key("graph_pooling", "mean", text, OneOf("mean", "add", "max"))
    losses = Registered("CRITERIA", optional=True)
    key = declarer(cfg, "criterion", affects="model")
    key("type", "", "A registered loss; '' is from the labels.", losses)
    text = "balanced, or a weight for each class: as a list, or by the classes' names."
    key("class_weight", "", text, _ClassWeights())
