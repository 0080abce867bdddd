"""Text files give the text that was saved, whatever it says."""

import io

import pytest

from fedhpo.data.decoding import encoding_of
from fedhpo.errors import DataError

TEXTS = ["", "a,b", "ä", "coding: cp1252\nµg,°C", "±§€¿" * 900, "a,1\n" * 300_000 + "Müller"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_the_saved_text_is_read(encoding):
    for text in TEXTS:
        saved = text.encode(encoding)
        assert saved.decode(encoding_of(io.BytesIO(saved), "t.csv")) == text


@pytest.mark.parametrize(
    "saved",
    [
        "a,、".encode("shift_jis"),
        b"\xef\xbb\xbfa,M\xfcller",
        *("\ufeffa,b".encode(f"utf-{n}-{end}")[:-1] for n in (16, 32) for end in ("le", "be")),
    ],
)
def test_other_bytes_are_refused(saved):
    with pytest.raises(DataError, match=r"t\.csv is not UTF-8"):
        encoding_of(io.BytesIO(saved), "t.csv")
