import ast
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import ConfigError, DataError


@pytest.fixture
def load_text(load):
    def load_text(table, window=3, stride=1, **keys):
        Path("texts.csv").write_text(table, encoding="utf-8")
        sizes = {"window": window, "stride": stride}
        return load(type="shakespeare", file_path="texts.csv", splitter_args=sizes, **keys)

    return load_text


def spelled(data, name):
    """Each row of a split as its window followed by its label."""
    letters, split = [ast.literal_eval(text) for text in data.classes], data.splits[name]
    return ["".join(letters[t] for t in [*x, y]) for x, y in zip(split.x, split.y, strict=True)]


def test_a_clients_texts_are_joined_and_cut_into_stretches(load_text):
    data = load_text('Client, text\nNA,"ab,"\nNA,cdefgh\n', splits=[0.6, 0.2, 0.2])
    assert data.names == ("NA",)
    assert spelled(data, "train") == ["\n\nab", "\nab,", "ab,\n", "b,\nc", ",\ncd"]
    assert (spelled(data, "val"), spelled(data, "test")) == (["\n\nef"], ["\n\ngh"])


@given(st.lists(st.integers(30, 90), min_size=1, max_size=3), st.integers(1, 20), st.integers(1, 5))
def test_no_character_is_in_two_splits_and_windows_are_runs_of_text(
    load_text, sizes, window, stride
):
    texts = [
        "".join(chr(0x4E00 + 100 * client + n) for n in range(size))
        for client, size in enumerate(sizes)
    ]
    table = "client,text\n" + "".join(f"c{n},{text}\n" for n, text in enumerate(texts))
    data = load_text(table, window, stride)
    rows = [[row.lstrip("\n") for row in spelled(data, name)] for name in data.splits]
    assert all(any(row in text for text in texts) for split in rows for row in split)
    used = [set("".join(split)) for split in rows]
    assert all(used)
    assert sum(map(len, used)) == len(set().union(*used))


def test_a_files_own_split_is_kept(load_text):
    data = load_text("client,text,split\nx,aaaaaaabb,train\nx,ccc,test\n", splits=[0.7, 0.2, 0.1])
    letters = [set("".join(spelled(data, name))) - {"\n"} for name in data.splits]
    assert letters == [{"a"}, {"b"}, {"c"}]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("speaker,text\na,hello\n", "no column 'client', only speaker, text"),
        ("client,text\na,hello\n,you\n", "text 2: the row has no client"),
        ("client,text\na,well, well\n", "cannot be read"),
        ('client,text\na,"hello\n', "cannot be read"),
        ("client,text\n", "no rows"),
        ("", "cannot be read"),
        ("client,text\na,hi\n", "leave no client a window for val"),
    ],
)
def test_a_bad_table_is_refused(load_text, table, cause):
    with pytest.raises(DataError, match=cause):
        load_text(table)


def test_a_window_needs_a_length(load_text):
    with pytest.raises(ConfigError, match="window must be a whole number of at least 1"):
        load_text("client,text\na,hello\n", window=0)
