"""Any text as LaTeX that prints it, with no package, in the old font encoding and in the newer ones."""

# ruff: noqa: RUF001

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# Takes a character that LaTeX's own fonts lack, and its code. Unless the paper defines it, it prints the code.
FALLBACK = r"\providecommand{\hfcotchar}[2]{\texttt{\symbol{92}#2}}"

_ASCII = {
    **{character: "\\" + character for character in "#%&_{}"},
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    "$": r"\symbol{36}",  # \$ comes from a font that a small installation has only as a bitmap
    # In the old encoding, only the typewriter font has these.
    **{character: rf"\texttt{{\symbol{{{ord(character)}}}}}" for character in '"^~'},
}
_TEXT = {
    **{"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "ı": "i"},
    **{"–": "textendash", "—": "textemdash", "…": "ldots", "¡": "textexclamdown", "¿": "textquestiondown"},
    **{"‘": "textquoteleft", "’": "textquoteright", "“": "textquotedblleft", "”": "textquotedblright"},
    **{"€": "texteuro", "£": "pounds", "¥": "textyen", "¢": "textcent", "§": "S", "¶": "P", "†": "dag"},
    **{"©": "copyright", "®": "textregistered", "™": "texttrademark"},
}
# The old encoding lacks these, so they are set in T1, which every LaTeX has.
_T1 = {
    **{"ð": r"\dh", "Ð": r"\DH", "þ": r"\th", "Þ": r"\TH", "đ": r"\dj", "Đ": r"\DJ", "„": r"\quotedblbase"},
    **{"«": r"\guillemotleft", "»": r"\guillemotright"},
    **{unicodedata.normalize("NFC", f"{letter}\u0328"): rf"\k{{{letter}}}" for letter in "aeiuAEIU"},
}
_MATHS = {
    **{"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "ζ": "zeta", "η": "eta"},
    **{"θ": "theta", "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "µ": "mu", "ν": "nu", "ξ": "xi", "π": "pi"},
    **{"ρ": "rho", "σ": "sigma", "ς": "varsigma", "τ": "tau", "υ": "upsilon", "φ": "varphi", "χ": "chi", "ψ": "psi"},
    **{"ω": "omega", "Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma"},
    **{"Υ": "Upsilon", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega"},
    **{"±": "pm", "×": "times", "÷": "div", "·": "cdot", "•": "bullet", "∘": "circ", "√": "surd", "∞": "infty"},
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "≡": "equiv", "∈": "in", "¬": "neg", "⊕": "oplus"},
    **{"→": "rightarrow", "←": "leftarrow", "↔": "leftrightarrow", "⇒": "Rightarrow", "↑": "uparrow"},
    **{"↓": "downarrow", "∧": "wedge", "∨": "vee", "∩": "cap", "∪": "cup", "∀": "forall", "∃": "exists"},
}
_KNOWN = {
    **_ASCII,
    **{character: rf"\{name}{{}}" for character, name in _TEXT.items()},
    **{character: rf"{{\fontencoding{{T1}}\selectfont{command}}}" for character, command in _T1.items()},
    **{character: rf"$\{name}$" for character, name in _MATHS.items()},
    **{"−": "$-$", "°": r"$^\circ$", "²": "$^2$", "³": "$^3$", "\xa0": "~"},
}
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": "."},
    **{"\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0327": "c"},
}
# TeX's fonts join two of one of these into another sign.
_JOINED = "-',"


class Glyph(NamedTuple):
    code: str
    width: int = 1
    """In letters."""


def _glyph(character: str) -> Glyph:
    if character in _KNOWN:
        return Glyph(_KNOWN[character])
    if " " <= character <= "~":
        return Glyph(character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and (accent := _ACCENTS.get(marks[0])):
        loses_dot = letter in "ij" and accent not in "cd"
        return Glyph("\\" + accent + "{" + "\\" * loses_dot + letter + "}")
    code = ascii(character)[2:-1]  # as figures show it
    if not character.isprintable():  # it must not be in the file at all
        return Glyph(rf"\texttt{{\symbol{{92}}{code}}}", 1 + len(code))
    return Glyph(rf"\hfcotchar{{{character}}}{{{code}}}", 1 + len(code))


def _joined(glyphs: list[Glyph]) -> Glyph:
    code = re.sub(rf"([{_JOINED}])(?=\1)", r"\1\\/", "".join(glyph.code for glyph in glyphs))
    return Glyph(code, sum(glyph.width for glyph in glyphs))


def _wrapped(line: str, width: int) -> list[Glyph]:
    """It is broken at a space, and within a word only where that is longer than a line."""
    lines: list[Glyph] = []
    glyphs: list[Glyph] = []
    for glyph in map(_glyph, re.sub(" +", " ", line).strip(" ")):
        glyphs.append(glyph)
        while sum(each.width for each in glyphs) > width and len(glyphs) > 1:
            space = max((at for at, each in enumerate(glyphs) if each.code == " "), default=0)
            lines.append(_joined(glyphs[: space or -1]))
            glyphs = glyphs[space + 1 :] if space else glyphs[-1:]
    return [*lines, _joined(glyphs)]


@lru_cache(maxsize=4096)
def latex_lines(text: str, width: int) -> list[Glyph]:
    """At least one line, and none of more letters than the width."""
    if len(text) <= width and re.fullmatch(r"[A-Za-z0-9.]*", text):  # most cells of a large table
        return [Glyph(text, len(text))]
    lines = re.split(r"\r\n|[\r\n]", unicodedata.normalize("NFC", text).strip("\r\n"))
    return [wrapped for line in lines for wrapped in _wrapped(line, width)]
