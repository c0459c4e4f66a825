"""The text of a user's file, as editors and spreadsheets encode it."""

import math
import re
from pathlib import Path

import charset_normalizer

from hf_cot.core.errors import HfCotError, require

# In order of preference: nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# The library's measure of how unlike text a reading is. Formulas reach 0.5, and Cyrillic read as Windows-1252 passes 2.
_MAX_CHAOS = 1
# What Windows-1252 makes of the accents and quotation marks in a file that is partly UTF-8.
_GARBLED = re.compile("â€|Ã[\xa0-\xbf]")


def decoded(content: bytes, path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252 as text, with no byte-order mark and with `\\n` for the end of a line."""
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if reading is None or "\0" in (text := str(reading)):
        raise HfCotError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    require(
        reading.encoding != "cp1252" or (reading.chaos < _MAX_CHAOS and not _GARBLED.search(text)),
        f"{path} is not all UTF-8, and makes no sense as Windows-1252. Save it as UTF-8.",
    )
    return text.replace("\r\n", "\n").replace("\r", "\n")
