"""The encoding of a text file."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE
from functools import partial
from io import BytesIO
from typing import IO

from charset_normalizer import from_bytes

from fedhpo.errors import DataError, logger

# charset_normalizer's names, and the codecs that read them. Of those that fit, the first counts.
_CODECS = {"utf_32": "utf-32", "utf_16": "utf-16", "utf_8": "utf-8-sig", "cp1252": "cp1252"}
_MARKS = (BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE, BOM_UTF32_BE)  # UTF-32 LE's starts as UTF-16 LE's


def encoding_of(file: IO[bytes], source: object) -> str:
    """The codec that reads all of `file`, which messages call `source`."""
    # Blocks of ASCII tell nothing, so a large table need not be held in memory.
    blocks = iter(partial(file.read, 2**20), b"")
    telling = b"".join(block for block in blocks if not block.isascii())
    is_unicode = telling.startswith(_MARKS)
    # No text is refused for looking odd, or taken at its word where it names an encoding.
    matches = from_bytes(
        telling,
        cp_isolation=[name for name in _CODECS if name != "cp1252" or not is_unicode],
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    fitting = {name for match in matches for name in match.could_be_from_charset}
    if not (codecs := [codec for name, codec in _CODECS.items() if name in fitting]):
        raise DataError(f"{source} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    if codecs[0] == "cp1252":
        logger.info("%s is not UTF-8, so it is read as Windows-1252.", source)
    return codecs[0]


def text_of(content: bytes, source: object) -> str:
    """The text of a file that has been read whole."""
    return content.decode(encoding_of(BytesIO(content), source))
