import csv
import math

import numpy as np
import pytest

from fedhpo.errors import FolderError
from fedhpo.store.checkpoints import STATE_FILE, load_state, save_state
from fedhpo.store.trial_files import extend_lines, read_lines, write_progress


def test_a_checkpoint_comes_back_whole_or_is_reported(tmp_path):
    save_state(tmp_path, {"w": np.arange(6.0).reshape(2, 3).T, "n": np.array(3)}, {"round": 2})
    arrays, notes = load_state(tmp_path)
    assert (arrays["w"].tolist(), arrays["n"], notes) == ([[0, 3], [1, 4], [2, 5]], 3, {"round": 2})
    content = bytearray((tmp_path / STATE_FILE).read_bytes())
    content[-20] ^= 1
    (tmp_path / STATE_FILE).write_bytes(content)
    with pytest.raises(FolderError, match="damaged"):
        load_state(tmp_path)


def test_lines_that_the_journal_does_not_count_are_replaced(tmp_path):
    path = tmp_path / "result.json"
    extend_lines(path, 0, [{"a": 1}, {"a": "not journalled"}])
    extend_lines(path, 1, [{"a": 2}])
    assert read_lines(path, 2) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([{"a": 1, "b": math.nan}, {"a": -2.5, "b": 3}], [["a", "b"], ["1", ""], ["-2.5", "3"]]),
        ([{"a": 1}, {"b": "=1+1"}], [["a", "b"], ["1", ""], ["", "'=1+1"]]),
        ([{"a": [[1], [2]], "=b": "null"}], [["a", "'=b"], ["[[1],[2]]", "null"]]),
    ],
)
def test_progress_is_a_csv_in_which_text_stays_text(tmp_path, history, expected):
    write_progress(tmp_path / "progress.csv", history)
    assert list(csv.reader((tmp_path / "progress.csv").read_text().splitlines())) == expected
