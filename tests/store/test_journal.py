import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo.errors import FolderError
from fedhpo.store.journal import Journal


def written(path, values):
    path.unlink(missing_ok=True)
    journal = Journal(path)
    for value in values:
        journal.append({"event": "record", "value": value})
    return path.read_bytes()


def values_in(path):
    return [event["value"] for event in Journal.read(path).events]


@given(st.lists(st.text(max_size=5), min_size=1, max_size=4), st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path, values, share):
    path = tmp_path / "journal.jsonl"
    content = written(path, values)
    kept = content[: round(share * len(content))]
    path.write_bytes(kept)
    Journal.read(path).append({"event": "record", "value": "next"})
    assert values_in(path) == [*values[: kept.count(b"\n")], "next"]


@given(st.floats(0, 1))
def test_any_changed_byte_is_reported_with_its_line(tmp_path, share):
    path = tmp_path / "journal.jsonl"
    content = bytearray(written(path, [1.5, "two", [3]]))
    place = round(share * (len(content) - 2))
    line = content[:place].count(b"\n") + 1
    content[place] ^= 1
    path.write_bytes(content)
    with pytest.raises(FolderError, match=f"line {line}: the journal is damaged"):
        Journal.read(path)


def test_a_lost_line_is_reported(tmp_path):
    path = tmp_path / "journal.jsonl"
    first, _, third = written(path, [1, 2, 3]).splitlines(keepends=True)
    path.write_bytes(first + third)
    with pytest.raises(FolderError, match="line 2"):
        Journal.read(path)
