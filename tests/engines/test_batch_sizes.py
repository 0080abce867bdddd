"""A model may branch on the size of its batch, and trains on every engine as on the loop."""

import numpy as np
import pytest
import torch
from torch import nn

import fedhpo

LOSS = "client_summarized_weighted_avg.val_avg_loss"
BRANCHES = {
    "large batches": lambda y: y / 2 if len(y) > 20 else y,
    "full batches": lambda y: y / 2 if y.size(0) == 24 else y,
    "what vmap refuses": lambda y: y / y.abs().max().item() if y.shape[0] > 20 else y,
}


class Branching(nn.Linear):
    def __init__(self, branch):
        super().__init__(3, 2)
        self.branch = branch

    def forward(self, x):
        return self.branch(super().forward(x))


def part(rows):
    x = np.random.default_rng(rows).normal(size=(rows, 3)).astype("float32")
    return x, (x[:, 0] > 0).astype("int64")


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_the_batch_size_is_followed(name):
    data = {f"c{rows}": {"train": part(rows), "val": part(9)} for rows in (29, 35)}
    keys = {"federate.total_round_num": 2, "dataloader.batch_size": 24}
    keys |= {"train.local_update_steps": 2, "train.optimizer.lr": 1.0}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Branching(BRANCHES[name])
    expected, found = (
        fedhpo.train(keys | {"federate.engine": engine}, data=data, model=model)[LOSS]
        for engine in ("loop", "auto")
    )
    assert found == pytest.approx(expected, abs=1e-5)
