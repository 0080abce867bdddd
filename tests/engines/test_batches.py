import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedhpo.engines.batches import BatchPlan, list_pairs
from fedhpo.engines.dropout import KeyedDropout, step_seeds
from fedhpo.engines.streams import key
from tests.engines.rounds import federation, round_of


def planned(sizes, clients, **settings):
    """Each pair's batches, as lists of rows."""
    train = federation(sizes)["train"]
    pairs = list_pairs(round_of(clients, **settings), train)
    rows, counts = BatchPlan(pairs, train).batches(np.arange(pairs.steps.max()), max(sizes))
    return [
        [rows[step, pair, : counts[step, pair]].tolist() for step in range(steps)]
        for pair, steps in enumerate(pairs.steps)
    ]


@given(st.integers(1, 40), st.integers(1, 50), st.booleans())
def test_an_epoch_uses_each_row_once(rows, batch, drop_last):
    (batches,) = planned([3, rows], [[1]], batch_size=batch, drop_last=drop_last, epochs=True)
    lengths = [batch] * (rows // batch)
    if rows % batch and not (drop_last and lengths):
        lengths.append(rows % batch)
    assert [len(b) for b in batches] == lengths * 3
    for start in range(0, len(batches), len(lengths)):
        seen = np.concatenate(batches[start : start + len(lengths)]).tolist()
        assert len(set(seen)) == len(seen)
        assert set(seen) <= set(range(3, 3 + rows))


@given(st.integers(1, 30), st.integers(1, 12), st.integers(1, 9))
def test_batches_depend_on_neither_other_pairs_nor_later_steps(rows, batch, steps):
    (alone,) = planned([5, rows], [[1]], batch_size=batch, steps=steps)
    among = planned(
        [5, rows],
        [[0, 1], [1, 0], [1, -1]],
        batch_size=[[2, batch], [3, 2], [1, 1]],
        shuffle=[[True], [True], [False]],
        steps=20,
    )
    assert among[1][:steps] == alone
    assert among[4] == [[5 + step % rows] for step in range(20)]


def test_epochs_and_repeats_are_shuffled_anew():
    first, second = planned([20], [[0], [0]], repeats=[0, 1], batch_size=20, steps=2)
    assert len({tuple(order) for order in first + second}) == 4


def test_all_orders_are_about_equally_likely():
    (batches,) = planned([4], [[0]], steps=4800)
    _, counts = np.unique(batches, axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 49.7  # chi-squared, 23 degrees, p = 0.001


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_independent_across_steps_layers_rows_and_units(rate):
    layer = nn.Dropout(rate)
    dropout, outputs = KeyedDropout(layer), []
    for seed in step_seeds(np.array([key(1)], np.uint64), np.arange(2000))[:, 0]:
        with dropout.step(torch.tensor(seed), None):
            outputs.append(torch.stack([layer(torch.ones(4, 8)) for _ in range(2)]).flatten())
    outputs = torch.stack(outputs)  # [steps, 64]
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert ((outputs == 0).float().mean(0) - rate).abs().max() < 0.05
    with_next_step = torch.cat([outputs[1:], outputs[:-1]], 1)
    assert (torch.corrcoef(with_next_step.T) - torch.eye(128)).abs().max() < 0.12  # 5 deviations
