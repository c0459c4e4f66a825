"""Numbers as people and models write them. A text is one number as a whole, or it is none."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from hf_cot.tasks.shared.choices import ALSO_RIGHT, HEDGE

# Longer text is not an answer, and would only run the symbolic comparison into its time limit.
MAX_ANSWER_LENGTH = 500
CURRENCIES = "$£€₹¥₩¢"

_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SCALES |= {"百": 2, "千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7, "亿": 8, "億": 8}
# 千米 and 千克 are the kilometre and the kilogram.
SCALE = rf"(?i:{'|'.join(sorted(_SCALES, key=len, reverse=True))})s?(?![A-Za-z米克瓦卡])"

WHOLE = r"(?:[1-9]\d{0,2}(?:(?:,\d{3})++|(?: \d{3})++)|\d++)"
_DECIMAL = rf"(?:{WHOLE}(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d{{1,3}})?"
_PLAIN = rf"(?P<sign>[-+]?)(?:(?P<whole>\d++) (?=\d++/\d++$))?(?P<top>{_DECIMAL})(?:/(?P<bottom>{_DECIMAL}))?"
_POWER_OF_TEN = r" *(?:\\times|\\cdot|[x*]) *10 ?\^ ?[{(]?(?P<power>[-+]?\d{1,3})[})]?"
_PERIOD = r"\.?\\(?:overline|bar)\{(?P<period>\d+)\}"
_NUMBER = re.compile(rf"{_PLAIN}(?:(?(bottom)(?!))(?:{_POWER_OF_TEN}|{_PERIOD}))?(?: ?(?P<scale>{SCALE}))?")

_SIGNS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-")
    | {"\u2044": "/", "\u2215": "/", "\u066b": ".", "\u066c": ",", "\uff0c": ", ", "º": "°", "\u2019": "'"}
    | {"×": "\\times ", "·": "\\cdot ", "⋅": "\\cdot ", "÷": "/", "±": "\\pm ", "∞": "\\infty ", "π": "\\pi "}
    | {"≤": "\\le ", "≥": "\\ge ", "≠": "\\ne ", "≈": "\\approx ", "∪": "\\cup ", "∈": "\\in "}  # noqa: RUF001
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff")
)
_TEXT = r"\\(?:text[a-z]{0,6}|mbox|math(?:rm|bf|it)) ?"
# Each pattern is one more spelling of its replacement. In `3¾` and `10²`, NFKC alone would join the digits.
_UNICODE_SPELLINGS = [
    (re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])"), " "),
    (re.compile(r"[⁰¹²³⁴-⁹⁺⁻ⁿ]+"), r"^{\g<0>}"),
    (re.compile(r"[₀-₉]+"), r"_{\g<0>}"),
    (re.compile(r"√ ?(?:(\d+(?:\.\d+)?|[A-Za-z])|\(([^()]*)\))"), r"\\sqrt{\1\2}"),
]
_SPELLINGS = [
    (re.compile(r"(?<=[\d)])\*\*(?=[\d(]|-\d)"), "^"),
    # A dollar sign before a number is money, unless the next one closes a formula.
    (re.compile(r"\*\*|(?<!\\)\$(?!\.?\d[^$\n]*+(?:\$\.?\d|\n|\Z))|\\!(?: (?=\d{3}))?|\\displaystyle"), ""),
    (re.compile(r"<<[^<>\n=]*=[^<>\n]*>>|\bRs\.? ?(?=\d)|\\(%)|\\(\$) ?|\{(,)\}"), r"\1\2\3"),
    (re.compile(r"(?<!\\)\\(?:[()\[\],;: ]|q?quad\b|(?:begin|end)\{(?:align|equation|gather)\w*\*?\})"), " "),
    (re.compile(r"\^ ?(?:\\circ|\{\\circ\})|\\degree"), "°"),
    (re.compile(r"\+/-"), r"\\pm "),
    (re.compile(r"(?<=\.\d)(\d*+)\.\.\."), r"\1\\overline{}"),
    (re.compile(rf"{_TEXT}\{{(\s*(?:[-+(]*\.?\d[^{{}}]*|(?:and|or|{SCALE}|[ap]\.?m)\b[^{{}}]*|[eix]))\}}"), r"\1"),
    (re.compile(r"(?i)(?<=\d) *+([ap])\.?m\b\.?"), r" \1m"),
    (re.compile(r"(?i)(?<![a-z])(?:negative|minus) (?=[\d\\$])"), "-"),
    (re.compile(r"[ \t]{2,}|\t|(?<=\bsq|\bcu)\. *"), " "),
    (re.compile(rf"[,;.]? \(?{HEDGE}(?=[-$]?\d|\\[bdfs])|[,;.] (?:\w+,? )?(?=[-$]?\d\S{{0,20}} {ALSO_RIGHT})"), " or "),
]


def tidy(text: str) -> str:
    """The text with one spelling for each sign, `or` for each hedge, and no bold marks or delimiters of formulas."""
    if not text.isascii():
        for pattern, replacement in _UNICODE_SPELLINGS:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def _number(text: str) -> dict[str, str] | None:
    """The parts of a number, without its currency or what parts its thousands."""
    number = len(text) <= MAX_ANSWER_LENGTH and _NUMBER.fullmatch(re.sub(f"[{CURRENCIES}]", "", tidy(text)).strip())
    return {name: re.sub("[, ]", "", part) for name, part in number.groupdict("").items()} if number else None


def plain_number(text: str) -> str | None:
    """`-$1,200.50` as `-1200.50`; None unless the text is one number, written out."""
    if not (number := _number(text)) or number["power"] or number["period"] or number["scale"]:
        return None
    return number["sign"] + "{whole} {top}/{bottom}".format_map(number).strip(" /")


def number_value(text: str) -> Fraction | None:
    if not (number := _number(text)) or not (divisor := Fraction(number["bottom"] or 1)):
        return None
    power = int(number["power"] or 0) + _SCALES.get(number["scale"].lower().removesuffix("s"), 0)
    size = Fraction(number["whole"] or 0) + Fraction(number["top"]) / divisor
    if period := number["period"]:
        size += Fraction(int(period), 10 ** len(period) - 1) / 10 ** len(number["top"].partition(".")[2])
    return (-size if number["sign"] == "-" else size) * Fraction(10) ** power


def last_place(text: str, at_least: int = 0) -> Fraction:
    """What the last digit of a decimal is worth. Zero unless it has `at_least` so many places and digits."""
    if not (number := _number(text)) or number["bottom"] or number["period"] or number["scale"]:
        return Fraction(0)
    _, digits, exponent = Decimal(number["top"]).as_tuple()
    place = int(exponent) + int(number["power"] or 0)
    return Fraction(10) ** place if not at_least or min(len(digits), -place) >= at_least else Fraction(0)
