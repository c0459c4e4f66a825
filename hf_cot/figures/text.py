"""Users' text in a figure. It is drawn as it was typed, in any script: `$x$` is no formula, and nothing is a box."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from hf_cot.core.notices import notify


@cache
def _installed() -> list[str]:
    """Plain sans-serif fonts come first."""
    paths = sorted(font_manager.findSystemFonts())
    return sorted(paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower()))


_found: dict[str, FT2Font] = {}


@cache
def _family_with(character: str) -> str | None:
    """The name of an installed font that can draw it."""
    for family, font in _found.items():
        if font.get_char_index(ord(character)):
            return family
    for path in _installed():
        with suppress(OSError, RuntimeError):  # matplotlib cannot read every font, such as one of coloured bitmaps
            if (font := FT2Font(path)).get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)
                _found[font.family_name] = font
                return font.family_name
    _ask_for_a_font()
    return None


@cache
def _ask_for_a_font() -> None:
    notify(r"Note: no font has some of the characters, so figures show codes such as \u6771. Install Noto Sans CJK.")


def _with_fonts(text: str) -> tuple[str, list[str]]:
    """The text, with a code for each character that no font has, and the further fonts that it needs."""
    if text.isascii():
        return text, []
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families = {each: _family_with(each) for each in text if each != "\n" and not usual.get_char_index(ord(each))}
    shown = "".join(each if families.get(each, True) else ascii(each)[1:-1] for each in text)
    return shown, list(dict.fromkeys(filter(None, families.values())))


def as_typed(artist: Text) -> Text:
    text, families = _with_fonts(artist.get_text())
    artist.set(text=text, parse_math=False, usetex=False, fontfamily=[*artist.get_fontfamily(), *families])
    return artist


def set_ticks(axis: Any, places: Iterable[float], labels: Sequence[str], **look: Any) -> None:
    found = list(map(_with_fonts, labels))
    families = dict.fromkeys([*font_manager.FontProperties().get_family(), *(name for _, own in found for name in own)])
    texts = [text for text, _ in found]
    axis.set_ticks(list(places), texts, parse_math=False, usetex=False, fontfamily=list(families), **look)
