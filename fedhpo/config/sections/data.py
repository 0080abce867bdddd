"""The keys that say what the data is and how it is cut up."""

from functools import partial
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import (
    Arguments,
    Count,
    FilePath,
    ListOf,
    Number,
    Registered,
    Text,
    Whole,
    refusal,
)
from fedhpo.config.node import CN


class _Shares(ListOf):
    def check(self, value: list[Any]) -> list[Any]:
        # The tolerance lets thirds be written as 0.333.
        if len(value) != 3 or abs(sum(value) - 1) > 2e-3 or value[0] <= 0:
            raise refusal(value, "three shares (train, val, test) that sum to 1, train above 0")
        return super().check(value)


def extend_data(cfg: CN) -> None:
    key = declarer(cfg, "data")
    splitters = Registered("SPLITTERS", optional=True)
    key("type", "toy", "A registered data type.", Registered("DATA"))
    key("seed", -1, "Seed of the partition and the splits; -1 follows seed.", Whole(-1))
    # The data's fingerprint covers what these point to.
    path = partial(key, kind=FilePath(), affects="nothing")
    path("root", "data", "Folder that holds the standard data sets.")
    path("file_path", "", "The data's file, or a folder or glob with one file a client.")
    key("label_column", "", "The column to predict.")
    key("client_column", "", "The column that names each row's client.")
    key("split_column", "", "The column that says train, val or test.")
    key("drop_columns", [], "Columns to leave out.", ListOf(Text()))
    key("standardize", True, "Scale numbers by the training rows' mean and deviation.")
    key("splits", [0.8, 0.1, 0.1], "Each client's train, val and test shares.", _Shares(Number(0)))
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
