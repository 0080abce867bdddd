"""The keys that say what the data is and how it is cut up."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import (
    Arguments,
    Count,
    FilePath,
    Kind,
    ListOf,
    Number,
    OneOf,
    Registered,
    Text,
    Whole,
    refusal,
    structure,
)
from fedhpo.config.node import CN
from fedhpo.config.places import at, place_of
from fedhpo.config.yaml_text import Bare


class _Shares(ListOf):
    def check(self, value: list[Any]) -> list[Any]:
        # The tolerance lets thirds be written as 0.333.
        if len(value) != 3 or abs(sum(value) - 1) > 2e-3 or value[0] <= 0:
            raise refusal(value, "three shares (train, val, test) that sum to 1, train above 0")
        return super().check(value)


class _Cell(Text):
    """What a table's cell may hold. Nothing stands for an empty cell."""

    def convert(self, value: Any) -> str:
        if value is None or (isinstance(value, Bare) and value in ("null", "~")):
            return ""
        return str(value) if isinstance(value, bool) else super().convert(value)


class _Columns(Text):
    """A column's name, or a list of several. A name may itself be in brackets."""

    def convert(self, value: Any) -> Any:
        spells_list = isinstance(value, Bare) and value.startswith("[") and "," in value
        if not (spells_list or isinstance(value, list | tuple)):
            return super().convert(value)
        names = ListOf(Text()).convert(value)
        return names if len(names) > 1 else "".join(names)


@dataclass(frozen=True)
class ByName(Kind):
    """A mapping from users' texts, such as names of columns, to values of the kind `item`."""

    item: Kind
    example: str

    def convert(self, value: Any) -> dict[str, Any]:
        found = structure(value)
        if not isinstance(found, Mapping):
            raise refusal(value, f"a mapping such as {self.example}")
        converted = {}
        for name, item in found.items():
            with at(place_of(found, name), str(name)):
                converted[str(name)] = self.item.check(self.item.convert(item))
        return converted


def _declare_table(cfg: CN) -> None:
    key = declarer(cfg, "data")
    key("label_column", "", "The column to predict, or a list of several.", _Columns())
    key("client_column", "", "The column that names each row's client.")
    key("split_column", "", "The column that says train, val or test.")
    key("group_column", "", "Rows that agree in this column stay in one split. It is no input.")
    key("time_column", "", "By this column, each client's earliest rows train and its latest test.")
    key("drop_columns", [], "Columns to leave out.", ListOf(Text()))
    types = ByName(OneOf("number", "category", "date", "log", "text"), "{zip: category}")
    key("column_types", {}, "By column: number, category, date, text, or log (long tails).", types)
    text = "impute: a blank is the mean or the commonest text. mark: an input also tells of it."
    key("missing", "impute", text, OneOf("impute", "mark"))
    key("missing_values", [], "Further cells that mean a missing one.", ListOf(_Cell()))
    key("rename", {}, "New names of columns, by their old ones.", ByName(Text(), "{gender: sex}"))
    values = ByName(ByName(_Cell(), "{M: male}"), "{sex: {M: male}}")
    key("recode", {}, "By column: new values, by the old ones; '' is a missing cell.", values)
    key("sheet", "", "The sheet of an xlsx file, or each: a client for each sheet.")
    key("skip_unlabelled", False, "Pass over the rows that have no label.")


def extend_data(cfg: CN) -> None:
    key = declarer(cfg, "data")
    splitters = Registered("SPLITTERS", optional=True)
    key("type", "toy", "A registered data type.", Registered("DATA"))
    key("seed", -1, "Seed of the partition and the splits; -1 follows seed.", Whole(-1))
    # The data's fingerprint covers what these point to.
    path = partial(key, kind=FilePath(), affects="nothing")
    path("root", "data", "Folder that holds the standard data sets.")
    path("file_path", "", "The data's file, or a folder or glob with one file a client.")
    path("edges_path", "", "Edges between the rows of a table, which are then a graph's nodes.")
    _declare_table(cfg)
    key("standardize", True, "Scale numbers by the training rows' mean and deviation.")
    text = "Train on a standardised regression target. Predictions and errors keep its unit."
    key("standardize_label", False, text)
    key("splits", [0.8, 0.1, 0.1], "Each client's train, val and test shares.", _Shares(Number(0)))
    key(
        "independent_splits", False, "Draw each client's splits without regard to the others' rows."
    )
    text = "Set by a method for its probes: each client encodes its own values, or all its columns."
    key("local_encoding", "", text, OneOf("", "values", "all"), varies="never", affects="data")
    key("splitter", "", "A registered splitter, which deals rows to clients.", splitters)
    key("splitter_args", {}, "The splitter's arguments, such as {alpha: 0.5}.", Arguments())
    key(
        "subsample",
        1.0,
        "Share of clients, or of MNIST's or CIFAR's images, to keep.",
        Number(0, 1, open_low=True),
    )
    key("transform", [], "Image transforms: [[ToTensor], [Normalize, {mean: ..., std: ...}]].")

    key = declarer(cfg, "dataloader", varies="client", affects="step")
    rows = Count(1, limits.BATCH_ROWS)
    key("batch_size", 64, "Rows in a batch; data.batch_size is the same key.", rows)
    key("shuffle", True, "Shuffle a client's rows for each epoch.")
    key("drop_last", False, "Leave out an epoch's short last batch.")
