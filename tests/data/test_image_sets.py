import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import DataError
from fedhpo.data.sets.image_files import read_idx

MNIST, CIFAR = "MNIST@torchvision", "CIFAR10@torchvision"


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx_set(name="MNIST", packed=True):
    """Every pixel of an image is 25 times its label."""
    folder = Path("data", name, "raw")
    folder.mkdir(parents=True)
    for prefix, rows in (("train", 100), ("t10k", 20)):
        y = np.arange(rows) % 10
        x = np.broadcast_to(25 * y[:, None, None], (rows, 6, 6))
        for file, array in ((f"{prefix}-images-idx3-ubyte", x), (f"{prefix}-labels-idx1-ubyte", y)):
            content = gzip.compress(idx(array)) if packed else idx(array)
            (folder / (file + ".gz" * packed)).write_bytes(content)
    return folder


def write_cifar(names, protocol=None):
    """An image's channels are its label, 100 and 200."""
    folder = Path("data", "cifar-10-batches-py" if protocol else "cifar-10-batches-bin")
    folder.mkdir(parents=True)
    y = np.arange(20) % 10
    x = np.repeat([[label, 100, 200] for label in y], 1024, axis=1).astype(np.uint8)
    for name in names:
        if protocol:
            batch = {b"data": x, b"labels": y.tolist(), b"batch_label": b"one"}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            (folder / f"{name}.bin").write_bytes(np.c_[y, x].astype(np.uint8).tobytes())
    return folder


def rows(data):
    return [len(split.y) for split in data.splits.values()]


@pytest.mark.parametrize(("name", "packed"), [("MNIST", True), ("FashionMNIST", False)])
def test_idx_images_keep_their_labels_and_split_and_are_normalised(load, name, packed):
    write_idx_set(name, packed)
    steps = [["ToTensor"], ["Normalize", {"mean": [0.5], "std": [0.25]}]]
    data = load(2, type=f"{name}@torchvision", transform=steps, splits=[0.8, 0.2, 0])
    assert (data.input_shape, data.outputs) == ((1, 6, 6), 10)
    assert (sum(rows(data)[:2]), rows(data)[2]) == (100, 20)
    for split in data.splits.values():
        assert split.x[:, 0, 2, 3] == pytest.approx((split.y * 25 / 255 - 0.5) * 4, abs=1e-5)


def test_subsample_keeps_a_share_of_the_images_for_all_clients(load):
    write_idx_set()
    data = load(3, type=MNIST, subsample=0.33)
    assert (len(data.names), sum(rows(data)[:2]), rows(data)[2]) == (3, 33, 7)


def test_missing_files_are_named_with_their_source(load):
    (write_idx_set() / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(DataError, match=r"lacks t10k-labels-idx1-ubyte \(.*https://"):
        load(type=MNIST)
    write_cifar(["data_batch_1"])
    with pytest.raises(DataError, match=r"test_batch.bin' is missing.*https://"):
        load(type=CIFAR)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(idx(np.zeros(20)), mtime=0)[:-9], "cannot be unpacked"),
        (b"<html>Not found</html>", "does not start as an IDX file"),
        (idx(np.zeros(20))[:-1], "19 bytes follow"),
        (idx(np.zeros(19)), "19 labels for the 20 images"),
        (idx(np.full(20, 11)), "image 0 has the label 11"),
    ],
    ids=["cut archive", "web page", "cut file", "other count", "stray label"],
)
def test_a_damaged_idx_file_is_named(load, content, cause):
    (write_idx_set() / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(DataError, match=f"t10k-labels-idx1-ubyte.gz is damaged: .*{cause}"):
        load(type=MNIST)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.data())
def test_an_idx_file_is_read_whole_and_refused_if_cut_anywhere(shape, draws):
    array, path = np.arange(np.prod(shape)).reshape(shape), Path("array")
    path.write_bytes(idx(array))
    assert read_idx(path, len(shape)).tolist() == array.tolist()
    path.write_bytes(idx(array)[: draws.draw(st.integers(0, len(idx(array)) - 1))])
    with pytest.raises(DataError, match="damaged"):
        read_idx(path, len(shape))


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_is_read_from_the_batches_that_exist(load, protocol):
    write_cifar(["data_batch_1", "data_batch_4", "test_batch"], protocol)
    data = load(2, type=CIFAR)
    assert (data.input_shape, sum(rows(data)[:2]), rows(data)[2]) == ((3, 32, 32), 40, 20)
    test = data.splits["test"]
    assert np.rint(test.x[:, :, 31, 0] * 255).tolist() == [[y, 100, 200] for y in test.y]


def test_a_cut_cifar_batch_is_named(load):
    (write_cifar(["data_batch_1", "test_batch"]) / "test_batch.bin").write_bytes(bytes(4000))
    with pytest.raises(DataError, match=r"test_batch\.bin is damaged: its 4,000 bytes"):
        load(type=CIFAR)


def test_a_pickled_batch_with_other_objects_is_refused(load):
    folder = write_cifar(["data_batch_1", "test_batch"], protocol=4)
    (folder / "test_batch").write_bytes(pickle.dumps({"data": Path("a"), "labels": [1]}))
    with pytest.raises(DataError, match=r"asks for pathlib.*which is not loaded"):
        load(type=CIFAR)
