"""The text of a user's file, as editors and spreadsheets encode it."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from hf_cot.core.errors import HfCotError, require

# The library's names and the codecs that drop a byte-order mark. Nearly any bytes are valid as the last.
_CODECS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
# The library's measure of how unlike text a reading is. Formulas reach 0.5, and Cyrillic read as Windows-1252 passes 2.
_MAX_CHAOS = 1
# What Windows-1252 makes of the accents and quotation marks in a file that is partly UTF-8, and of a word in
# another script.
_GARBLED = re.compile("â€|Ã[\xa0-\xbf]|[À-ÿ]{4}")
_SAMPLE_BYTES = 1 << 20


def _not_text(path: Path) -> HfCotError:
    return HfCotError(f"{path} is not all text in one of UTF-8, UTF-16 and Windows-1252. Save it as UTF-8.")


def _codec(file: BinaryIO, path: Path) -> str:
    """Judged by the first lines that are more than ASCII."""
    blocks = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    if len(sample) % 2:
        sample = sample.removesuffix(b"\n")  # in UTF-16, that is half a character
    readings = charset_normalizer.from_bytes(
        sample, cp_isolation=list(_CODECS), threshold=math.inf, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda each: list(_CODECS).index(each.encoding), default=None)
    if reading is None:
        raise _not_text(path)
    require(
        reading.encoding != "cp1252" or (reading.chaos < _MAX_CHAOS and not _GARBLED.search(str(reading))),
        f"{path} is not all UTF-8, and makes no sense as Windows-1252. Save it as UTF-8.",
    )
    return _CODECS[reading.encoding]


def decoded_lines(file: BinaryIO, path: Path) -> Iterator[str]:
    """The lines of a file in UTF-8, UTF-16 or Windows-1252, each of which ends in `\\n` on any system."""
    codec = _codec(file, path)
    file.seek(0)
    try:
        with io.TextIOWrapper(file, codec) as lines:
            for line in lines:
                if "\0" in line:
                    raise _not_text(path)
                yield line
    except UnicodeError:
        raise _not_text(path) from None
