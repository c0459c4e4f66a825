"""The values in a sentence. A value is all that stands between two words, so no piece of one is ever taken for it.

Every function here takes text that has been through `tidy`.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from hf_cot.tasks.math.numbers import CURRENCIES, MAX_ANSWER_LENGTH, SCALE, number_value
from hf_cot.tasks.shared.choices import choice_letter

_POWER = r"(?:\^(?:-?\d|\{-?\d\}|\(-?\d\)))?"
_TOKEN = re.compile(
    rf"(?P<text>\\(?:text[a-z]{{0,6}}|mbox|mathrm) ?\{{[^{{}}\d]*\}}{_POWER})"
    r"|(?P<stop>\n|[.?](?=\s|$)|(?<! ):(?=\s)|[\"`“”。、\u2600-\u27bf\U0001f300-\U0001faff]|(?:^|(?<=\s))\|(?=\s|$)"
    r"|</?[A-Za-z]+>|[=-]>|[→⇒]|\\(?:approx|[Rr]ightarrow|implies|therefore)| \((?=[^()=]{1,80}=))"
    rf"|\\(?:begin|end|operatorname)\{{[^{{}}]*\}}|\\[A-Za-z]+|\\.|(?:(?<=\d)|(?<=\d )){SCALE}"
    r"|(?P<letters>[A-Za-zÀ-ÖØ-öø-ɏ]+(?:['&][A-Za-z]+)*|μ[A-Za-z]+|[^\W\dA-Za-z_]+)"
    rf"(?=(?P<unit_end>{_POWER}(?:(?:/|\\cdot )[A-Za-z]+{_POWER}){{0,4}}))|[{{}}]"
)
_FUNCTION = re.compile(r"sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|csc|log|ln|exp|pi|mod|inf")
# After a number, any other one or two letters are variables, as in `2x` and `3 ab`.
_SHORT_UNIT = re.compile(
    r"[ckmnμ][mgsLlWJNV]|ft|yd|mi|lbs?|oz|hrs?|min|sec|mph|kph|[kKMGT][Bb]|k?Hz|Pa|eV|sq|cu|cc|US|st|nd|rd|th|(?i:[ap]m)"
)
_SHORT_WORDS = "an|as|at|be|by|He|he|if|in|is|it|of|on|or|do|go|no|so|to|up|we|de|du"
_LETTER_UNIT = re.compile(
    rf"(?:(?: [mshlNKACFΩ]| ?[gLJWV]){_POWER}(?:(?:/|\\cdot | )[mgshLNK]{_POWER})*|/[smhgL]{_POWER})/?$"
    r"|(?P<always> ?(?:° ?[CF]?|%)/?$)"
)
# A unit ends at the first word that goes on with the sentence.
_GOES_ON = f"{_SHORT_WORDS}|a|the|and|but|for|from|with|are|was|were|will|that|which|when|since|because|after|before"
_UNIT = re.compile(
    r"(?:(?:[ /-]|\\cdot)*+(?:\\[a-z]+ ?\{[^{}\d]*\}|in(?! ?\w)|to the(?= (?:nor|sou|eas|wes|lef|rig))"
    r"|(?:an?|each|every)(?= (?:second|minute|hour|day|week|month|year))"
    rf"|(?!(?:{_GOES_ON}|than|each|every|total|altogether|remain\w*|now)\b)[^\W\d_]++(?:['&]\w++)?){_POWER})*+"
)
_MATHS = re.compile(r"\d|\\(?:pi|infty|frac|sqrt|emptyset)")
_EQUALS = re.compile(r"(?<![<>!=])=(?![=>])(?![^{}]*\})")
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])")
_CLAUSE_END = re.compile(r"\.\s|[,;] (?!and |or )(?=[a-z]{2,} )| \((?=[A-Za-z]{2,}[ )]|[^()=]{1,80}=)")
# What parts the two cases of `5 if x is odd, and 6 otherwise`.
_CONDITION = re.compile(
    r",? \(?(?:if|when|unless) (?:(?!\.\s).){0,80}? (?:or (?=[-$\d\\])|(?=[-$]?\d\S* (?:\w+ )?(?:if|when|otherwise)\b))"
)
_EDGES = re.compile(r"^(?:[\s,;:!?*_#&~='•)\]\ufe0f]|\.(?!\d)|\\\\)+|(?:[\s.,;:?*_#&'(\[]|\\\\)++$")

# Beside these, a number is only part of a value: `more than 3`, `3 and a half`.
_CHANGED_BY_BEFORE = re.compile(r"(?i)(?:\b(?:not|than|twice|(?:root|half|square) of)|n't|[负負])[ }]*$")
_CHANGED_BY_AFTER = re.compile(
    r"(?i)(?:\\\w+\{)? *(?:squared|cubed|factorial|and (?:a|one|two|three)[ -](?:half|thirds?|quarters?)|halves|thirds"
    r"|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand)ths|(?:degrees )?below zero|at (?:most|least)"
    r"|(?:[mb]|tr)ill?[ij]?(?:[oó]n|o|ard)\w{0,2}|[a-z]{3,6}illion|bn|mio|grand"
    r"|or (?:more|less|fewer|one|two|three|four|five|six|seven|eight|nine|ten)"
    r"|-(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))\b"
)
# These make one value of two numbers: `3 or 5`, `2 out of 3`, `3 hours 20 minutes`.
_JOINS = re.compile(
    r"(?i)(?:\\\w+\{)? *(?:and|to|out of|over|point|plus|times|(?:\S+ ){0,2}(?:[a-z]+ ){0,3}or|[又点元]|分之|小?时"
    r"|(?:hours?|hrs?|minutes?|mins?|feet|foot|ft|pounds?|lbs?|dollars?|euros?|years?|weeks?|km|kg)(?: and)?)[ }]*"
)
# A loose operator has lost its other side, or is a dash that may be a sign.
_LOOSE = re.compile(r"^(?![-+]\S)(?:[-+^/—]|\\times|\\cdot|\\div)|(?:[-+^/—]|\\times|\\cdot|\\div)$")
_ODD_SEPARATOR = re.compile(r"-?[\d.]*\d[,'_]\d[\d,.']*")


def _is_word(letters: str, before: str, after: str) -> bool:
    attached = before[-1:].isdecimal()
    if _FUNCTION.fullmatch(letters) or (after[:1] in ("(", "_") and letters.isascii()):
        return False
    if _SHORT_UNIT.fullmatch(letters) or (letters in _SHORT_WORDS.split("|") and not attached):
        return True
    if len(letters) > 2 + attached or re.search(r"[^A-Za-z\u0370-\u03ff]", letters):
        return True
    # `18 a day`, `es 5` and `so x is`, but not `is x + 5`.
    in_prose = re.search(r"(?:^|[^\W\d] |[.,:\n] ?)$", before) or (letters == "a" and before.endswith(" "))
    goes_on = re.match(r",? (?![A-Za-z][^A-Za-z])[\w$]|, [-\\]", after) or (letters == "a" and after.startswith(" \\"))
    return bool(in_prose and goes_on) and not re.search(r"\\\w* $|[-+=] $", before)


def prose_words(text: str, stops: bool = False) -> Iterator[tuple[int, int]]:
    """The spans of the words that are no part of a formula and, with `stops`, of all else that parts two values."""
    depth = end = 0
    for token in _TOKEN.finditer(text):
        start, stop = token.span()
        depth = 0 if token[0] == "\n" else max(0, depth + {"{": 1, "}": -1}.get(token[0], 0))
        if depth or start < end:
            continue
        if token["letters"] and _is_word(token[0], text[max(0, start - 8) : start], text[stop : stop + 3]):
            yield start, (end := token.end("unit_end"))
        elif stops and (token["text"] or token["stop"]):
            yield token.span()


def has_words(text: str, besides: tuple[str, ...] = ()) -> bool:
    return any(text[start:end] not in besides for start, end in prose_words(text))


def has_value(text: str) -> bool:
    return bool(_MATHS.search(text))


def _values(text: str) -> list[tuple[str, str, str]]:
    """Each value between the prose before it and the prose after it."""
    edges = [0, *(edge for span in prose_words(text, stops=True) for edge in span), len(text)]
    cuts = [0]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if _MATHS.search(text, start, end):
            end -= bool(re.match(r"\d[-/][^\W\d]", text[end - 2 : end + 1]))  # `4-week`, `4/week`
            cuts[-1:] = [end] if len(cuts) > 1 and _JOINS.fullmatch(text, cuts[-1], start) else [cuts[-1], start, end]
    parts = [text[start:end] for start, end in pairwise([*cuts, len(text)])]
    return list(zip(parts[::2], parts[1::2], parts[2::2], strict=False))


def _bare(text: str) -> str:
    """Without the punctuation around it, or a bracket that the sentence opened."""
    text = _EDGES.sub("", text)
    unclosed = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    return _EDGES.sub("", text.removeprefix("(") if unclosed > 0 else text.removesuffix(")")) if unclosed else text


def _whole(before: str, text: str, after: str, in_prose: bool) -> str | None:
    """A value with its unit, or None if it is in doubt."""
    attached = re.search(r"[A-Za-z]$", before) and re.match(r"-?\d", text)
    if attached or _CHANGED_BY_BEFORE.search(before) or _CHANGED_BY_AFTER.match(after):
        return None
    value = _bare(text)
    digits = value.strip(f"%{CURRENCIES}")
    if in_prose and (_LOOSE.search(value) or (_ODD_SEPARATOR.fullmatch(digits) and number_value(digits) is None)):
        return None
    unit = _UNIT.match(text.rpartition(value)[2] + after) if 0 < len(value) <= MAX_ANSWER_LENGTH else None
    return unit and value + unit[0]


def split_unit(text: str) -> tuple[str, str]:
    """18 and `cm^2` for `18 \\text{ cm}^2`. Anything but one value and the words after it has no unit."""
    values = _values(text) if len(text) <= MAX_ANSWER_LENGTH else []
    if len(values) != 1 or values[0][0].strip() or not (whole := _whole(*values[0], in_prose=False)):
        return text, ""
    value = _bare(values[0][1])
    letters = _LETTER_UNIT.search(value)
    if letters and (letters["always"] or number_value(value[: letters.start()]) is not None):
        value = value[: letters.start()]
    unit = re.sub(r"\\[a-z]+|[{}.]|\bto the\b|-(?!\d)", " ", whole[len(value) :])
    unit = re.sub(r"\b(?:an?|each|every) ", "per ", unit).replace("%", "percent ").replace("°", "degree ")
    for sign in set(CURRENCIES) & set(value):
        name = unicodedata.name(sign).split()[-2].lower()  # `dollar` of `DOLLAR SIGN`
        value, unit = value.replace(sign, ""), unit if name in unit else f"{name} {unit}"
    return value.strip(), " ".join(unit.split())


def first_value(phrase: str) -> str | None:
    """What a phrase gives as the answer: `18 pens` for `18 pens in all.` One that has no value is the answer itself."""
    clause = _CLAUSE_END.split(_CONDITION.sub(" or ", phrase), maxsplit=1)[0].strip()
    if choice_letter(clause) and (")" in clause or not has_value(clause)):
        return _bare(clause if choice_letter(phrase) else phrase)
    *sums, result = _EQUALS.split(clause)
    # `3 + 4 = 7` states 7, but `y = 2x` is an answer as a whole.
    in_prose = has_words(clause, besides=("and", "or"))
    if " or " not in "".join(sums) and (in_prose or not _VARIABLE.search("".join(sums))):
        clause = result
    if not (values := _values(clause)):
        return _bare(clause.strip(' "`“”')) or None
    is_list = len(values) > 1 and re.match(r" *[^\W\d]+ ?(?:[,;]|,? and) *(?![ A-Za-z])", values[0][2] + values[1][1])
    return _bare(clause) if is_list else _whole(*values[0], in_prose)  # `3 cm, 5 cm` and `3 pens and 5 cats` are lists


def last_value(text: str) -> str | None:
    """The last number, or the formula that it is part of; of an equation, the result."""
    end = digits.end() if (digits := re.match(r"(?s).*\d", text)) else 0
    if not end or not (values := _values(text[max(0, end - 4 * MAX_ANSWER_LENGTH) : end + MAX_ANSWER_LENGTH])):
        return None
    before, span, after = values[-1]
    *sums, result = [span] if " or " in span else _EQUALS.split(span)
    if not after[:1].islower():  # an exclamation, unless the sentence goes on
        result = re.sub(r"!\s*$", "", result)
    if has_words(result, besides=("and", "or")):
        return None
    return _whole("" if sums else before, result, after, in_prose=not sums or "-" not in result[:2])
