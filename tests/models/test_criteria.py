from math import log

import pytest
import torch

from fedhpo.register import CRITERIA


@pytest.mark.parametrize(
    ("name", "output", "target", "expected"),
    [
        ("CrossEntropyLoss", [[0, log(3)], [0, log(3)]], [0, 1], [log(4), log(4 / 3)]),
        ("MSELoss", [[1, 2], [0, 0]], [[0.0, 5.0], [1.0, 1.0]], [5, 1]),
        ("MSELoss", [[1, 2], [1, 2]], [0, 1], [2, 1]),
        ("L1Loss", [[1, 2], [0, 0]], [[0.0, 5.0], [1.0, 1.0]], [2, 1]),
        ("BCEWithLogitsLoss", [[log(3)], [log(3)]], [0, 1], [log(4), log(4 / 3)]),
        ("BCEWithLogitsLoss", [[0, log(3)]], [0], [(log(2) + log(4)) / 2]),
    ],
)
def test_a_criterion_gives_each_row_its_loss(name, output, target, expected):
    losses = CRITERIA[name](torch.tensor(output, dtype=torch.float32), torch.tensor(target))
    assert losses.tolist() == pytest.approx(expected, rel=1e-6)
