"""How a client of `hpo.personalize` chooses, on losses that are given."""

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedhpo.course.personalize.choice import EPOCHS, MIXES, MOST_RATES, Grid
from fedhpo.models.client_files import MixedModelsWriter, read_client_models


def grid_of(rows, means):
    """A row's shared loss is 1. `means` has each client's mean loss under all of a rate's."""
    rows = np.array(rows)
    grid = Grid(1.0, 1.0 * rows, rows, rows > 0)
    for rate, own in means.items():
        grid.losses[rate] = np.tile(np.multiply(own, rows), (len(EPOCHS), len(MIXES), 1))
    return grid


def test_few_rows_follow_the_others_and_many_rows_decide_alone():
    # The second and third both lose 0.1 for a row, where the pool gains about 0.2.
    choices = grid_of([100_000, 150, 250, 0], {0.1: [0.8, 1.1, 1.1, 0]}).choices()
    assert choices.lr.tolist() == [0.1, 0.1, 0, 0.1]
    assert choices.epochs.tolist() == [1, 1, 0, 1] and choices.mix.tolist() == [0.25, 0.25, 0, 0.25]


@pytest.mark.parametrize("lost", [np.nan, np.inf, 1e30])
def test_a_client_that_diverges_leaves_the_rate_to_the_others(lost):
    choices = grid_of([10] * 20, {0.1: [lost] + [0.8] * 19}).choices()
    assert choices.lr.tolist() == [0] + [0.1] * 19


@pytest.mark.parametrize("best", [3.0**-6, 3.0**-1, 3.0**5])
def test_the_rates_reach_the_best_one_from_either_side(best):
    def mean(rate):
        return 1 - 0.3 * min(rate / best, 1) if rate <= 1.01 * best else np.inf

    grid = grid_of([50], {})
    while rates := grid.next_rates():
        grid.losses |= grid_of([50], {rate: [mean(rate)] for rate in rates}).losses
    assert grid.choices().lr[0] == pytest.approx(best)
    assert len(grid.losses) <= MOST_RATES


def test_where_nothing_changes_no_further_rate_is_tried_and_none_fine_tunes():
    grid = grid_of([50], {rate: [1.0] for rate in grid_of([50], {}).next_rates()})
    assert grid.next_rates() == [] and not grid.choices().mix.any()


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_the_choices_never_raise_the_pooled_loss(seed, clients):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 300, clients)
    grid = grid_of(rows, {})
    grid.losses[0.1] = rows * rng.uniform(0.9, 2, (len(EPOCHS), len(MIXES), clients))
    choices = grid.choices()
    chosen = [
        grid.losses[0.1][EPOCHS.index(epochs), MIXES.index(mix), client] if mix else rows[client]
        for client, (epochs, mix) in enumerate(zip(choices.epochs, choices.mix, strict=True))
    ]
    assert sum(chosen) <= rows.sum()


@given(
    st.dictionaries(st.text(max_size=4), st.sampled_from([0.0, *MIXES]), max_size=5),
    st.lists(st.sampled_from([torch.bool, torch.bfloat16, torch.float32, torch.int64]), min_size=1),
    st.integers(1, 3),
    st.booleans(),
)
def test_models_written_in_blocks_are_a_safetensors_file(tmp_path, mix, types, block, gives_up):
    owners, path = [name for name in mix if mix[name]], tmp_path / "own.safetensors"
    shapes = [(), (3,), (2, 0), (1, 5)]
    like = {f"t{k}": torch.zeros(shapes[k % 4], dtype=kind) for k, kind in enumerate(types)}
    models = {n: torch.randint(3, (len(owners), *t.shape)).to(t.dtype) for n, t in like.items()}
    final = mix | dict.fromkeys(owners[:gives_up], 0.0)
    with path.open("wb") as file:
        writer = MixedModelsWriter(file, "hash")
        writer.begin(mix, like, False)
        for start in range(0, len(owners), block):
            writer.add({name: rows[start : start + block] for name, rows in models.items()})
        writer.finish(final)
    read = read_client_models(path)
    assert (read.mix, read.names) == (final, owners[gives_up:])
    assert len(safetensors.torch.load(path.read_bytes())) == len(like) * bool(read.names)
    for name in read.names:
        assert all(
            map(
                torch.equal,
                (read.of(name)[n] for n in like),
                (rows[owners.index(name)] for rows in models.values()),
            )
        )
