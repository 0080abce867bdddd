import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn import datasets
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import fedhpo
from fedhpo import ConfigError, DataError, register_data
from fedhpo.data.sets import bundled

X = np.arange(20.0).reshape(10, 2)
Y = np.array([0, 3] * 5)


@pytest.mark.parametrize("name", ["digits", "breast_cancer", "wine", "diabetes"])
def test_bundled_sets_equal_scikit_learns_however_they_are_read(load, name, monkeypatch):
    unscaled = {"scaled": False} if name == "diabetes" else {}
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, **unscaled)
    data = load(1, type=name, standardize=False, splits=[1.0, 0.0, 0.0])
    np.testing.assert_allclose(data.splits["train"].x, x, rtol=1e-6)
    np.testing.assert_array_equal(data.splits["train"].y.ravel(), y)
    assert (data.classes is None) == (name == "diabetes")
    in_place = load(type=name).fingerprint()
    monkeypatch.setattr(bundled, "_read_in_place", lambda name: None)
    assert load(type=name).fingerprint() == in_place


def test_the_demos_data_needs_no_heavy_import():
    code = (
        "import sys; from fedhpo import load_config; from fedhpo.data import load_data\n"
        "load_data(load_config({'data': {'type': 'digits'}}))\n"
        "print([m for m in ('pandas', 'sklearn', 'scipy', 'torch') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_toy_is_one_linear_function_with_growing_training_inputs(load):
    data = load(type="toy")
    train, test = data.splits["train"], data.splits["test"]
    assert data.names == tuple(f"client_{k}" for k in range(1, 6))
    np.testing.assert_allclose(train.x.reshape(5, 5000).std(1), [0.5, 1, 1.5, 2, 2.5], rtol=0.05)
    fit = np.linalg.lstsq(np.c_[train.x, np.ones(5000)], train.y)[0]
    np.testing.assert_allclose(np.c_[test.x, np.ones(5000)] @ fit, test.y, atol=1e-4)


def test_synthetic_has_the_papers_covariance_and_its_arguments_matter(load):
    def train(clients, **args):
        return load(clients, type="synthetic", splitter_args=args).splits["train"]

    variances = train(1, rows=20_000, features=4).x.var(0)
    np.testing.assert_allclose(variances, np.arange(1, 5) ** -1.2, rtol=0.15)
    assert (train(600, rows=5, alpha=0).y != train(600, rows=5, alpha=25).y).mean() > 0.1
    assert train(600, rows=5, beta=25).x.mean(1).std() == pytest.approx(5, rel=0.15)


def test_a_key_without_effect_gets_a_notice(load, caplog):
    load(type="wine", splitter="lda", standardize=False)
    assert "no effect" not in caplog.text
    load(type="toy", label_column="y", splitter="lda")
    assert "data.label_column has no effect" in caplog.text
    assert "data.splitter has no effect" in caplog.text
    load(given={"a": {"train": (X, Y)}}, standardize=False)
    assert "data.standardize has no effect" in caplog.text


@pytest.mark.parametrize(("shape", "channels"), [((30, 5, 6), 1), ((30, 5, 6, 3), 3)])
def test_uint8_images_are_scaled_channels_first_and_normalised(load_npz, shape, channels):
    arrays = {"x": np.full(shape, 51, np.uint8), "y": np.arange(30) % 2}
    data = load_npz(arrays)
    assert data.input_shape == (channels, 5, 6)
    np.testing.assert_allclose(data.splits["val"].x, 0.2)
    steps = [["ToTensor"], ["Normalize", {"mean": [0.1], "std": [0.05]}]]
    np.testing.assert_allclose(load_npz(arrays, transform=steps).splits["val"].x, 2, rtol=1e-6)
    with pytest.raises(ConfigError, match="RandomCrop"):
        load_npz(arrays, transform=[["RandomCrop"]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": X, "y": Y}, "has the arrays data, y"),
        ({"x": X, "y": Y[:9]}, r"'y' has the shape \(9,\)"),
        ({"x": X, "y": Y.astype(object)}, "not of objects"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, r"row 3: the input at position \[1\] is nan"),
        ({"x": X, "y": Y, "split": Y % 2}, "row 0: '0' is not a split"),
        ({"x": X, "y": Y, "client": np.where(Y, np.nan, 1)}, "row 1: the row has no client"),
    ],
)
def test_a_faulty_archive_is_refused_with_the_place(load_npz, arrays, message):
    with pytest.raises(DataError, match=message):
        load_npz(arrays)


def test_real_femnist_keeps_its_writers(load, fixtures):
    data = load(type="npz", file_path=str(fixtures / "data/femnist_105_writers.npz"))
    assert (len(data.names), data.outputs, data.input_shape) == (105, 62, (1, 28, 28))
    assert sum(len(split.y) for split in data.splits.values()) == 16_317


class Stream(IterableDataset):
    def __iter__(self):
        return ({"x": x, "y": y} for x, y in zip(X, Y, strict=True))


TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))


@pytest.mark.parametrize(
    "part",
    [(X, Y), {"x": X.tolist(), "y": Y[:, None]}, TENSORS, Subset(TENSORS, range(10)), Stream()],
)
def test_every_form_of_part_gives_the_same_rows(load, part):
    register_data("mine", lambda cfg: {10: {"train": part}, 9: {"train": part, "val": part}})
    data = load(type="mine")
    val = data.splits["val"]
    assert (data.names, data.classes) == (("9", "10"), ("0", "1", "2", "3"))
    assert (val.x.tolist(), val.y.tolist()) == (X.tolist(), Y.tolist())
    assert (val.x.dtype, val.y.dtype, val.offsets.tolist()) == (np.float32, np.int64, [0, 10, 10])


def test_data_in_memory_keeps_tokens_and_order_and_gets_val_rows(load):
    part = {"train": (X.astype(np.int32), Y + 0.5), "test": ([], [])}
    data = load(given={"west": part, "east": part})
    assert (data.names, data.classes) == (("west", "east"), None)
    assert data.splits["train"].x.dtype == np.int64
    assert [split.y.shape for split in data.splits.values()] == [(18, 1), (2, 1), (0, 1)]


@pytest.mark.parametrize(
    ("y", "more", "classes"),
    [
        (np.sign(Y - 1), {}, ("-1", "1")),
        (np.where(Y, "b", "a"), {}, ("a", "b")),
        (Y * 1.0, {}, None),
        (Y / 3, {"criterion": {"type": "BCEWithLogitsLoss"}}, ("0", "1")),
        (Y, {"criterion": {"type": "L1Loss"}}, None),
    ],
)
def test_array_labels_follow_their_type_unless_the_criterion_says(load, y, more, classes):
    assert load(given={"a": {"train": (X, y)}}, more=more).classes == classes


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ((X, Y), "client 'b' is a tuple"),
        ({"eval": (X, Y)}, "'eval' is not a split"),
        ({"train": (X, Y[:3])}, "one label for each row"),
        ({"train": (X[:, :1], Y)}, r"client 'b', train.*\(1,\).*\(2,\)"),
        ({"train": ([[1, 2], [3]], [0, 1])}, "differ in shape"),
        ({"train": DataLoader(TENSORS)}, "DataLoader"),
        ({"test": (X, np.where(Y, np.inf, 0))}, "client 'b', test, row 1: the label is inf"),
    ],
)
def test_faulty_parts_are_refused_with_the_place(load, parts, message):
    with pytest.raises(DataError, match=message):
        load(given={"a": {"train": (X, Y)}, "b": parts})


def test_the_fingerprint_sees_inputs_labels_and_names(load):
    variants = [("a", X, Y), ("b", X, Y), ("a", X + (X == 7), Y), ("a", X, Y[::-1])]
    hashes = {load(given={n: {"train": (x, y)}}).fingerprint() for n, x, y in variants * 2}
    assert len(hashes) == 4


def test_plugins_with_federatedscopes_arguments_are_told_the_right_ones():
    fedhpo.register_data("theirs", lambda config, client_cfgs: None)
    with pytest.raises(fedhpo.ConfigError, match="'theirs' must take one argument, the config"):
        fedhpo.load_data({"data.type": "theirs"})
    fedhpo.register_metric("theirs", lambda types: 0.0, larger_better=True)
    with pytest.raises(fedhpo.ConfigError, match=r"must take \(y_true, y_pred, y_prob\)"):
        fedhpo.train({"data.type": "wine", "eval.metrics": ["theirs"]})
