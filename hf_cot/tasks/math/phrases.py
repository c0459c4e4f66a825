"""The values in a sentence. A value is all that stands between two words, so no piece of one is ever taken for it.

Every function here takes text that has been through `tidy`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, SCALE, number_value

# `\textbf{(C)} 42` gives a choice's letter and its value.
CHOICE = re.compile(r"(?:\\text[a-z]{0,2}\{ *)?\(([A-E])\) *\}? *([^\s}].*)")

_POWER = r"(?:\^(?:-?\d|\{-?\d\}|\(-?\d\)))?"
_UNIT_END = re.compile(rf"{_POWER}(?:(?:/|\\cdot )[A-Za-z]+{_POWER})*")
_TOKEN = re.compile(
    rf"(?P<text>\\(?:text[a-z]{{0,6}}|mbox|mathrm) ?\{{[^{{}}\d]*\}}{_POWER})"
    r"|(?P<stop>\n|[.?](?=\s|$)|(?<! ):(?=\s)|[\"`“”。、\u2600-\u27bf\U0001f300-\U0001faff]|(?:^|(?<=\s))\|(?=\s|$)"
    r"|</?[A-Za-z]+>|[=-]>|[→⇒]|\\(?:approx|[Rr]ightarrow|implies|therefore)| \((?=[^()=]{1,80}=))"
    rf"|\\(?:begin|end|operatorname)\{{[^{{}}]*\}}|\\[A-Za-z]+|\\.|(?:(?<=\d)|(?<=\d )){SCALE}"
    r"|(?P<letters>[A-Za-zÀ-ÖØ-öø-ɏ]+(?:['&][A-Za-z]+)*|[^\W\dA-Za-z_]+[A-Za-z]?(?<=μ[A-Za-z])|[^\W\dA-Za-z_]+)|[{}]"
)
_FUNCTION = re.compile(r"sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|csc|log|ln|exp|pi|mod|inf")
# After a number, any other one or two letters are variables, as in `2x` and `3 ab`.
_SHORT_UNIT = re.compile(r"[ckmnμ][mgsLlWJNV]|ft|yd|mi|lbs?|oz|hrs?|min|sec|mph|kph|[kKMGT][Bb]|k?Hz|Pa|sq|st|nd|rd|th")
_SHORT_WORD = re.compile(r"a[nst]|b[ey]|[Hh]e|i[fnst]|o[fnr]|[dgnst]o|up|we|d[eu]")
_LETTER_UNIT = re.compile(rf"(?: [mgshLNJWVΩ]{_POWER}(?:(?:/|\\cdot | )[mgshLN]{_POWER})*|/[smhgL]{_POWER})/?$")
_DEGREES = re.compile(r" ?° ?[CF]?$")
_MATHS = re.compile(r"\d|\\(?:pi|infty|frac|sqrt|emptyset)")
_EQUALS = re.compile(r"(?<![<>!=])=(?![=>])(?![^{}]*\})")
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])")
_CLAUSE_END = re.compile(r"\.\s|[,;] (?!and |or )(?=[a-z]{2,} )| \((?=[A-Za-z]{2,}[ )]|[^()=]{1,80}=)")
_EDGES = re.compile(r"^(?:[\s,;:!?*_#&~='•)\]\ufe0f]|\.(?!\d)|\\\\)+|(?:[\s.,;:?*_#&'(\[]|\\\\)++$")

_IN_ONE_LIST = re.compile(r" *(?:and|or) *")
# Beside these, a number is only part of a value: `more than 3`, `3 and a half`, `2 out of 3`, `3 hours 20 minutes`.
_CHANGED_BY_BEFORE = re.compile(r"(?i)(?:\b(?:not|than|twice|(?:root|half|square) of)|n't|[负負])[ }]*$")
_CHANGED_BY_AFTER = re.compile(
    r"(?i)(?:\\\w+\{)? *(?:squared|cubed|factorial|and (?:a|one|two|three)[ -](?:half|thirds?|quarters?)|halves|thirds"
    r"|(?:ten|hundred|thousand)ths|(?:degrees )?below zero|(?:[mb]|tr)ill?[ij]?(?:[oó]n|o|ard)\w{0,2}|bn|mio"
    r"|(?:four|fif|six|seven|eigh|nin|twelf)ths|[a-z]{3,6}illion|grand|or (?:more|less|fewer)|at (?:most|least)"
    r"|-(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))\b"
)
_JOINS = re.compile(
    r"(?i)(?:\\\w+\{)? *(?:to|out of|over|point|plus|times|\w+ or|[又点元]|分之|小?时"
    r"|(?:hours?|hrs?|minutes?|mins?|feet|foot|ft|pounds?|lbs?|dollars?|euros?|years?|weeks?|km|kg)(?: and)?)[ }]*"
)
_OPERATOR = r"(?:[-+^/—]|\\times|\\cdot|\\div)"
# A loose operator has lost its other side, or is a dash that may be a sign.
_LOOSE = re.compile(rf"^(?![-+]\S){_OPERATOR}|{_OPERATOR}$")
_ODD_SEPARATOR = re.compile(r"-?[\d.]*\d[,'_]\d[\d,.']*%?")


class _Value(NamedTuple):
    before: str
    """The prose since the value before it."""

    text: str
    after: str


def _is_word(letters: str, before: str, after: str) -> bool:
    attached = before[-1:].isdecimal()
    if _FUNCTION.fullmatch(letters) or (after[:1] in ("(", "_") and letters.isascii()):
        return False
    if _SHORT_UNIT.fullmatch(letters) or (_SHORT_WORD.fullmatch(letters) and not attached):
        return True
    if len(letters) > 2 + attached or re.search(r"[^A-Za-z\u0370-\u03ff]", letters):
        return True
    # `18 a day`, `es 5` and `so x is`, but not `is x + 5`.
    in_prose = re.search(r"(?:^|[^\W\d] |[.,:\n] ?)$", before) or (letters == "a" and before.endswith(" "))
    return bool(in_prose and re.match(r",? \w|, [-\\]" + (r"| \\" if letters == "a" else ""), after)) and not re.search(
        r"\\\w* $|[-+=] $", before
    )


def prose_words(text: str, stops: bool = False) -> Iterator[tuple[int, int]]:
    """The spans of the words that are no part of a formula and, with `stops`, of all else that parts two values."""
    depth = end = 0
    for token in _TOKEN.finditer(text):
        start = token.start()
        depth = 0 if token[0] == "\n" else max(0, depth + {"{": 1, "}": -1}.get(token[0], 0))
        if depth or start < end:
            continue
        if token["letters"] and _is_word(
            token[0], text[max(0, start - 8) : start], text[token.end() : token.end() + 3]
        ):
            unit = _UNIT_END.match(text, token.end())
            yield start, (end := unit.end() if unit else token.end())
        elif stops and (token["text"] or token["stop"]):
            yield token.span()


def has_words(text: str) -> bool:
    return next(prose_words(text), None) is not None


def has_value(text: str) -> bool:
    return bool(_MATHS.search(text))


def _values(text: str) -> list[_Value]:
    edges = [0, *(edge for span in prose_words(text, stops=True) for edge in span), len(text)]
    spans: list[tuple[int, int]] = []
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if _MATHS.search(text, start, end):
            if spans and _IN_ONE_LIST.fullmatch(text, spans[-1][1], start):
                start = spans.pop()[0]
            spans.append((start, end - bool(re.match(r"\d[-/][^\W\d]", text[end - 2 : end + 1]))))  # `4-week`, `4/week`
    ends, starts = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)]
    return [
        _Value(text[ends[index] : start], text[start:end], text[end : starts[index + 1]])
        for index, (start, end) in enumerate(spans)
    ]


def _bare(text: str) -> str:
    """Without the punctuation around it, a bracket that the sentence opened, or a unit of one letter."""
    text = _EDGES.sub("", text)
    unclosed = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    if unclosed:
        text = _EDGES.sub("", text.removeprefix("(") if unclosed > 0 else text.removesuffix(")"))
    number = _LETTER_UNIT.sub("", text)
    return _DEGREES.sub("", number if number_value(number) is not None else text)


def _whole(values: list[_Value], index: int, text: str, in_prose: bool) -> str | None:
    """`text`, which ends one of the values, or None if it is in doubt."""
    before, span, after = values[index]
    joined = (index > 0 and _JOINS.fullmatch(before)) or (index + 1 < len(values) and _JOINS.fullmatch(after))
    attached = re.search(r"[A-Za-z]$", before) and re.match(r"-?\d", span)
    if _CHANGED_BY_AFTER.match(after) or (text == span and (joined or attached or _CHANGED_BY_BEFORE.search(before))):
        return None
    value = _bare(text)
    if in_prose and (
        _LOOSE.search(value) or (_ODD_SEPARATOR.fullmatch(value) and number_value(value.rstrip("%")) is None)
    ):
        return None
    return value if 0 < len(value) <= MAX_ANSWER_LENGTH else None


def without_unit(text: str) -> str:
    """18 for `18 eggs` or `18 \\text{ cm}^2`. Anything but one value and the words after it stays as it is."""
    values = _values(text) if len(text) <= MAX_ANSWER_LENGTH else []
    if len(values) != 1 or values[0].before.strip():
        return text
    return _whole(values, 0, values[0].text, in_prose=False) or text


def first_value(phrase: str) -> str | None:
    """What a phrase gives as the answer: 18 for `18 dollars a day.` One that has no value is the answer itself."""
    clause = _CLAUSE_END.split(phrase, maxsplit=1)[0].strip()
    if CHOICE.fullmatch(clause):
        return _bare(clause)
    *sums, result = _EQUALS.split(clause)
    # `3 + 4 = 7` states 7, but `y = 2x` is an answer as a whole.
    in_prose = any(clause[start:end] not in ("and", "or") for start, end in prose_words(clause))
    if in_prose or not _VARIABLE.search("".join(sums)):
        clause = result
    if not (values := _values(clause)):
        return _bare(clause.strip(' "`“”')) or None
    if len(values) > 1 and re.fullmatch(r" *\w+(?:,|,? and) *", values[0].after):  # `3 pens and 5 cats`
        return None
    return _whole(values, 0, values[0].text, in_prose)


def last_value(text: str) -> str | None:
    """The last number, or the formula that it is part of; of an equation, the result."""
    digits = re.match(r"(?s).*\d", text)
    end = digits.end() if digits else 0
    values = _values(text[max(0, end - 4 * MAX_ANSWER_LENGTH) : end + MAX_ANSWER_LENGTH]) if digits else []
    if not values:
        return None
    span, after = values[-1].text, values[-1].after
    if not re.search(r"[^,] or ", span):
        span = _EQUALS.split(span)[-1]
    if not after[:1].islower():  # an exclamation, unless the sentence goes on
        span = re.sub(r"!\s*$", "", span)
    return _whole(values, len(values) - 1, span, in_prose=not _EQUALS.search(values[-1].text) or "-" not in span[:2])
