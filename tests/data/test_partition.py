import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import ConfigError, DataError, register_splitter
from fedhpo.register import SPLITTERS


def numbered(rows, classes=10, **more):
    """Each row's input is its index."""
    return {"x": np.arange(rows, dtype=float), "y": np.arange(rows) % classes, **more}


def rows_of(data, split, client):
    part = data.splits[split]
    return part.x[part.offsets[client] : part.offsets[client + 1], 0].astype(int)


def every_row(data):
    return sorted(np.concatenate([split.x[:, 0] for split in data.splits.values()]))


@given(
    st.sampled_from([("iid", {}), ("lda", {"alpha": 0.01}), ("shard", {"shards_per_client": 1})]),
    st.integers(1, 20),
    st.integers(0, 50),
    st.sampled_from([int, float]),
)
def test_splitters_use_each_row_once_and_leave_no_client_empty(splitter, clients, spare, kind):
    rng = np.random.default_rng(spare)
    labels = rng.integers(4, size=clients + spare).astype(kind)
    parts = SPLITTERS[splitter[0]](labels, clients, rng, **splitter[1])
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert len(parts) == clients
    assert min(map(len, parts)) > 0


def test_lda_skews_clients_but_a_clients_parts_share_one_mix(load_npz):
    data = load_npz(numbered(10_000), clients=10, splitter="lda", splitter_args=[{"alpha": 0.1}])
    assert every_row(data) == list(range(10_000))
    commonest = []
    for client in range(10):
        parts = [rows_of(data, split, client) % 10 for split in data.splits]
        mixes = [np.bincount(part, minlength=10) / len(part) for part in parts]
        assert np.ptp(mixes, axis=0).max() <= 3 / len(parts[1])
        commonest.append(mixes[0].max())
    assert np.mean(commonest) > 0.4


def test_extreme_lda_on_few_rows_gives_each_client_all_three_parts(load_npz):
    data = load_npz(numbered(100), clients=20, splitter="lda", splitter_args={"alpha": 0.01})
    assert every_row(data) == list(range(100))
    assert all(np.diff(split.offsets).min() >= 1 for split in data.splits.values())


def test_two_shards_give_a_client_at_most_two_classes(load_npz):
    data = load_npz(numbered(1000), splitter="shard")
    assert max(len(set(rows_of(data, "train", client) % 10)) for client in range(10)) == 2


def test_small_clients_train_first_then_validate_then_test(load_npz):
    data = load_npz(numbered(106, client=np.repeat([1, 2, 10, 20], [1, 2, 3, 100])))
    assert data.names == ("1", "2", "10", "20")
    sizes = [np.diff(split.offsets).tolist() for split in data.splits.values()]
    assert sizes == [[1, 1, 1, 80], [0, 1, 1, 10], [0, 0, 1, 10]]


def test_a_files_test_rows_are_kept_and_val_rows_come_from_train(load_npz):
    split = np.repeat(["train", "Test"], [80, 20])
    data = load_npz(numbered(100, split=split), clients=1, splits=[0.6, 0.2, 0.2])
    assert rows_of(data, "test", 0).tolist() == list(range(80, 100))
    assert len(rows_of(data, "val", 0)) == 20
    assert every_row(data) == list(range(100))


def test_the_partition_follows_the_data_seed_and_never_the_repeat(load):
    def fingerprint(more, **data):
        return load(type="wine", more=more, **data).fingerprint()

    first = fingerprint({"seed": 1})
    assert first == fingerprint({"seed": 1, "hpo": {"trial_index": 3}})
    assert first == fingerprint({"seed": 2}, seed=1)
    assert first != fingerprint({"seed": 2})


def test_client_num_and_subsample_choose_among_the_datas_clients(load_npz, caplog):
    arrays = numbered(1000, client=np.arange(1000) // 10)
    data = load_npz(arrays, clients=2)
    assert (data.names, every_row(data)) == (("0", "1"), list(range(20)))
    assert "first 2 of 100" in caplog.text
    assert [len(load_npz(arrays, subsample=share).names) for share in (0.07, 0.071)] == [7, 8]
    with pytest.raises(DataError, match="101, but the data has 100"):
        load_npz(arrays, clients=101)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"clients": 21}, "20 rows cannot be dealt to 21"),
        ({"clients": 20}, "20 rows for 20 clients"),
        ({"clients": 11, "splitter": "shard"}, "need 22 rows"),
        ({"splitter": "lda", "splitter_args": {"alpha": 0}}, "alpha must be a number above 0"),
        ({"splitter": "lda", "splitter_args": {"alfa": 1}}, "'alfa'.*takes alpha"),
    ],
)
def test_an_impossible_request_is_refused_with_its_numbers(load_npz, keys, message):
    with pytest.raises((DataError, ConfigError), match=message):
        load_npz(numbered(20), **keys)


def test_a_registered_splitter_gets_labels_and_arguments(load_npz):
    @register_splitter("by_label")
    def by_label(labels, client_num, rng, first):
        return [np.flatnonzero(labels == first + client) for client in range(client_num)]

    data = load_npz(numbered(100), clients=2, splitter="by_label", splitter_args={"first": 3})
    assert data.splits["train"].y.tolist() == [3] * 8 + [4] * 8


@pytest.mark.parametrize("parts", [[[0, 1]], [[0, 1], [1, 2]], [[0], [20]], [[0.5], [1]], None])
def test_a_splitters_faulty_answer_is_refused(load_npz, parts):
    register_splitter("faulty", lambda labels, client_num, rng: parts)
    with pytest.raises(DataError, match="splitter 'faulty' returned"):
        load_npz(numbered(20), clients=2, splitter="faulty")
