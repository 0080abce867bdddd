import json
from pathlib import Path

import numpy as np
import pytest

from fedhpo import DataError


def write(name, users, folder="data/femnist"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    user_data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    path.write_text(json.dumps({"users": list(users), "user_data": user_data}))


def shaded(count, shade, width=784):
    return [[shade] * width] * count, [row % 2 for row in range(count)]


def test_femnist_joins_files_by_writer_and_keeps_their_split(load):
    write("train/0.json", {"w10": shaded(10, 1.0)})
    write("train/1.json", {"w2": shaded(20, 0.75)})
    write("test/0.json", {"w10": shaded(3, 0.0), "w2": ([], [])})
    steps = [["Normalize", {"mean": [0.5], "std": [0.5]}]]
    data = load(type="femnist", splits=[0.8, 0.2, 0], transform=steps)
    assert (data.names, data.input_shape) == (("w2", "w10"), (1, 28, 28))
    offsets = [split.offsets.tolist() for split in data.splits.values()]
    assert offsets == [[0, 16, 24], [0, 4, 6], [0, 0, 3]]
    assert data.splits["train"].x[:, 0, 9, 9].tolist() == [0.5] * 16 + [1] * 8
    assert (data.splits["test"].x == -1).all()


def test_subsample_keeps_a_share_of_the_users_rounded_up(load):
    write("train/0.json", {f"u{n}": shaded(10, 0.5, 3) for n in range(5)}, "set")
    data = load(type="leaf", file_path="set", subsample=0.3)
    assert (len(data.names), data.input_shape) == (2, (3,))
    assert [len(split.y) for split in data.splits.values()] == [16, 2, 2]


@pytest.mark.parametrize(("y", "classes"), [([0.0, 1.0], ("0", "1")), ([0.5, 1.0], None)])
def test_whole_floats_are_classes_and_fractions_are_targets(load, y, classes):
    write("train/0.json", {"u": ([[1.0]] * 10, y * 5)})
    assert load(type="leaf").classes == classes


def test_windows_of_text_and_their_labels_share_a_vocabulary(load):
    write("train/0.json", {"u": (["abc", "bcd"] * 5, ["d", "e"] * 5)})
    train = load(type="leaf").splits["train"]
    assert set(map(tuple, np.c_[train.x, train.y].tolist())) == {(0, 1, 2, 3), (1, 2, 3, 4)}


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (([[1.0], [2.0]], [0]), "has 2 inputs and 1 labels"),
        (([[1.0], [2.0, 3.0]], [0, 1]), "differ in shape"),
        (([[1.0, 2.0]], [0]), r"numbers of shape \[2\]"),
        (([[None]], [0]), "numbers alone"),
        (([[1.0], [float("nan")]], [0, 1]), "row 1: the input is nan"),
    ],
)
def test_bad_rows_are_refused_with_their_file_and_user(load, part, cause):
    write("train/0.json", {"good": shaded(10, 0.5, 1), "bad": part})
    with pytest.raises(DataError, match=f"0.json, user 'bad'.*{cause}"):
        load(type="leaf")


def test_missing_damaged_and_foreign_files_are_refused(load):
    with pytest.raises(DataError, match=r"no \.json file in .*femnist/train.*TalwalkarLab"):
        load(type="femnist")
    write("train/0.json", {"u": shaded(10, 0.5, 60)})
    with pytest.raises(DataError, match="has 60 values, but a FEMNIST image has 784"):
        load(type="femnist")
    for text, cause in [('{"users": [', "cannot be read as JSON"), ("[1]", "has no 'user_data'")]:
        Path("data/femnist/train/1.json").write_text(text)
        with pytest.raises(DataError, match=f"1.json {cause}"):
            load(type="femnist")
