"""Whether two answers have the same value: numbers exactly, units by pint, other formulas by math-verify."""

import re
import threading
from fractions import Fraction
from functools import lru_cache
from typing import Any

from hf_cot.core.errors import require
from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, WHOLE, last_place, number_value, tidy
from hf_cot.tasks.math.phrases import has_value, split_unit
from hf_cot.tasks.math.units import conversions
from hf_cot.tasks.shared.choices import choice_letter

TIME_LIMIT_SECONDS = 5
# math-verify takes a difference for zero when it is below this many decimal places.
_PLACES = 1000

# `\textbf{(C)} 42` gives a choice's letter and its value.
_CHOICE = re.compile(r"(?:\\text[a-z]{0,2}\{ *)?\(([A-J])\) *\}? *([^\s}].*)")
# A name for the value, as in `x_1 = 5` and `a:b = 4:9`.
_LABEL = re.compile(r"(?:[^\d=<>!+^,-]|(?<=[_({])\d)+= ?(?=[^=]+$)")
_UNIT_OR_VARIABLE = re.compile(r"(-?[\d.]+) ?([mshNKM])")
_WORDS = re.compile(r"(?:\\(?:text|textbf|mbox|mathrm)\{)? *\(?([A-Za-z][A-Za-z ]*)\)?\}?")
_LIST_PARTS = re.compile(rf"(?<![\d,.^]){WHOLE}(?!,?\d)|[][(){{}}]|(?P<comma>(?:[,;] ?|,? (?=and |or ))(?:and |or )?)")
_SET = re.compile(r"\\(?:\{|pm|cup|infty|[lg]e(?!ft))|[<>]")
_BRACKETED = re.compile(r"(?:\\left)?[({](.*?)(?:\\right)?[)}]")
# Times, ratios, dates, ranges, bases, repeating decimals and `5 ft 3 in`. math-verify would work out `4:20` and `3-5`,
# add up `(3 5)`, and drop the rest.
_NO_ARITHMETIC = re.compile(
    r"^\d+(?: ?: ?[\d.]+|-\d+|(?:[./]\d+){2})+$|^[\dA-F.]+_\{?\d+\}?$|\.\d*\\(?:overline|bar|dot)"
    r"|(?<![\w^])(?<!frac )(?<!sqrt )\d+ \d+(?![\d/])|^\d+ (?:(?!sqrt|sin|cos|tan|log|ln|pi)[a-z]{2,} )+\d"
)
_LAYOUT = re.compile(r"[{}]| (?!\d)|(?<!\d) |^0(?=\d:)")


def _items(text: str) -> list[str]:
    """The items of a list that has no brackets around it. Any other text is its own one item."""
    if re.fullmatch(r"-?[\d.]+(?: -?[\d.]+)+", text) and number_value(text) is None:
        return text.split()
    items, depth, start = [], 0, 0
    for part in _LIST_PARTS.finditer(text):
        depth += (part[0] in "([{") - (part[0] in ")]}")
        if part["comma"] and not depth:
            items.append(text[start : part.start()])
            start = part.end()
    return [*items, text[start:]] if text[start:] else items or [text]


def _same_list(answer: str, gold: str, ordered: bool) -> bool:
    """A list that `or` joins may spell one value twice, as `0.5 or 1/2` does. Any other hedge is wrong."""
    answers, golds = _items(answer), _items(gold)
    for text, offered, other in ((answer, answers, golds), (gold, golds, answers)):
        if " or " in text and len(other) == 1 and all(_same(each, offered[0]) for each in offered):
            return any(_same(each, other[0]) for each in offered)
    # Brackets give a list an order, and so do spaces alone, and names such as x and y that the other side lacks.
    names = [len({item[0] for item in side if "=" in item}) for side in (answers, golds)]
    ordered = ordered or (max(names) > 1 and not min(names))
    for text, items in ((answer, answers), (gold, golds)):
        ordered = ordered or len(items) == 1 or items == text.split()
        if len(items) == 1 and (inner := _BRACKETED.fullmatch(text)):
            items[:] = _items(inner[1].strip())
    for item in answers:
        if (match := next((each for each in golds[: 1 if ordered else None] if _same(item, each)), None)) is None:
            return False
        golds.remove(match)
    return not golds


def _parsed(text: str) -> Any:
    """A SymPy object whose decimals are exact. It raises if the text is no formula."""
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse
    from sympy import Float, Rational, evaluate

    if (value := number_value(text)) is not None:
        return Rational(value.numerator, value.denominator)
    # Its own units include `h` and `t`, so `2t` would be 2. Without the box, it reads `2\sqrt{3}` as 2.
    reading = LatexExtractionConfig(normalization_config=LatexNormalizationConfig(malformed_operators=True, nits=True))
    latex = text.replace("%", "\\%").replace("°", "^\\circ")
    found = parse(f"$\\boxed{{{latex}}}$", [reading], "no_fallback", "first_match", TIME_LIMIT_SECONDS, True)[0]
    with evaluate(False):
        return found.xreplace({decimal: Rational(str(decimal)) for decimal in found.atoms(Float)})


def _same_formula(answer: str, gold: str, within: Fraction) -> bool:
    require(
        threading.current_thread() is threading.main_thread(),
        "math-verify's time limit works only in the main thread. Score there, or in processes instead of threads.",
    )
    from math_verify import verify  # imports SymPy, which most comparisons do not need
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    @timeout(TIME_LIMIT_SECONDS)
    def same_number(given: Any, expected: Any) -> bool:
        given, expected = given.doit(), expected.doit()
        for decimal, exact in ((answer, expected), (gold, given)):
            never_ends = not (exact.is_Rational and 10 ** exact.q.bit_length() % exact.q == 0)
            if margin := within or never_ends * last_place(decimal, at_least=6) / 2:
                return bool(abs(given - expected).evalf(50) < margin)
        # `is_zero` goes by relative size, and so tells any two small numbers apart.
        difference = given - expected
        return given == expected or (difference.is_zero is not False and difference.evalf(_PLACES, chop=True) == 0)

    try:
        given, expected = _parsed(answer), _parsed(gold)
        if all(getattr(side, "is_number", False) for side in (given, expected)):
            return same_number(given, expected)
        limits = {"numeric_precision": _PLACES, "timeout_seconds": TIME_LIMIT_SECONDS}
        return verify(expected, given, allow_set_relation_comp=True, raise_on_error=True, **limits)
    except TimeoutException as error:
        raise TimeoutError from error
    except Exception:  # SymPy raises anything on an expression that it cannot read or compare
        return False


def _same_amount(answer: str, factor: Fraction, gold: str, rounded: bool) -> bool:
    given, expected, within = number_value(answer), number_value(gold), rounded * last_place(answer) * factor
    if given is not None and expected is not None:
        return given * factor == expected or abs(given * factor - expected) < within
    if any(_NO_ARITHMETIC.search(text) for text, value in ((answer, given), (gold, expected)) if value is None):
        return factor == 1 and _LAYOUT.sub("", answer) == _LAYOUT.sub("", gold)
    scaled = answer if factor == 1 else f"({answer}) \\cdot \\frac{{{factor.numerator}}}{{{factor.denominator}}}"
    return scaled == gold or _same_formula(scaled, gold, within)


def _same(answer: str, gold: str, ordered: bool = False, rounded: bool = False) -> bool:
    answer, gold = answer.strip(), gold.strip()
    if answer == gold or max(len(answer), len(gold)) > MAX_ANSWER_LENGTH:
        return answer == gold != ""
    if (letter := choice_letter(gold)) and not has_value(gold) and choice_letter(answer):
        return choice_letter(answer) == letter
    if choice := _CHOICE.fullmatch(answer):
        other = _CHOICE.fullmatch(gold)
        return choice[1] == other[1] and _same(choice[2], other[2]) if other else _same(choice[2], gold, ordered)
    # To math-verify `on` and `no` are one product.
    words = _WORDS.fullmatch(answer), _WORDS.fullmatch(gold)
    if words[0] and words[1] and ("\\" in answer + gold or len(gold) > 1):
        return words[0][1].replace(" ", "").casefold() == words[1][1].replace(" ", "").casefold()
    # A list against a set, an interval or `\pm` is for math-verify.
    singles = [text for text in (answer, gold) if _items(text) == [text]]
    if len(singles) < 2 and not any(map(_SET.search, singles)):
        return _same_list(answer, gold, ordered)
    if len(singles) == 2 and ("=" in answer) != ("=" in gold):
        answer, gold = (text[label.end() :] if (label := _LABEL.match(text)) else text for text in (answer, gold))
    sides = [split_unit(answer), split_unit(gold)]
    if any(unit for _, unit in sides):  # beside a unit, the letter of `5m` is one too
        sides = [(hit[1], hit[2]) if (hit := _UNIT_OR_VARIABLE.fullmatch(side[0])) else side for side in sides]
    (answer, unit), (gold, gold_unit) = sides
    return any(_same_amount(answer, factor, gold, rounded) for factor in conversions(unit, gold_unit))


@lru_cache(maxsize=1 << 16)
def compare_values(answer: str, gold: str, ordered: bool = False, rounded: bool = False) -> bool | None:
    """None if time ran out. An `ordered` list keeps its order, and a `rounded` answer is right to its last place."""
    try:
        return _same(" ".join(tidy(answer).split()), " ".join(tidy(gold).split()), ordered, rounded)
    except TimeoutError:
        return None


def same_value(answer: str | None, gold: str, ordered: bool = False) -> bool:
    return answer is not None and bool(compare_values(answer, gold, ordered))
