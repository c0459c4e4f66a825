"""Whether two answers have the same value: numbers exactly, lists in order, and other formulas by math-verify."""

import re
import threading
from fractions import Fraction
from functools import lru_cache
from itertools import permutations
from typing import Any

from hf_cot.core.errors import require
from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, last_place, number_value, tidy
from hf_cot.tasks.math.phrases import CHOICE, without_unit

TIME_LIMIT_SECONDS = 5
# math-verify takes a difference for zero when it is below this many decimal places.
_PLACES = 1000

_WORDS = re.compile(r"(?:\\(?:text|textbf|mbox|mathrm)\{)? *\(?([A-Za-z][A-Za-z ]*)\)?\}?")
_LIST_PARTS = re.compile(r"[(\[{]|[)\]}]|(?P<comma>(?:[,;] ?|,? (?=and |or ))(?:and |or )?)")
_SET = re.compile(r"\\(?:\{|pm|cup|infty|[lg]e(?!ft))|[<>]")
_BRACKETED = re.compile(r"(?:\\left)?[({](.*?)(?:\\right)?[)}]")
_MOST_ALTERNATIVES = 4
_SPACED_NUMBERS = re.compile(r"-?[\d.]+(?: -?[\d.]+)+")
# Times, ratios, dates, ranges, numbers in a base and repeating decimals. math-verify would work out `4:20` and `3-5`,
# add up `(3 5)`, and drop the rest.
_NO_ARITHMETIC = re.compile(
    r"^\d+(?: ?: ?[\d.]+|-\d+|(?:[./]\d+){2})+$|^[\dA-F.]+_\{?\d+\}?$|\.\d*\\(?:overline|bar|dot)"
    r"|(?<![\w^])(?<!frac )(?<!sqrt )\d+ \d+(?![\d/])"
)
_LAYOUT = re.compile(r"[{}]| (?!\d)|(?<!\d) ")
_HOUR = re.compile(r"0?(\d[\d:]*)([ap]m)?")
_REPEATING = re.compile(r"(-?)(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")


def _number(text: str) -> Fraction | None:
    if repeating := _REPEATING.fullmatch(text):
        sign, whole, once, period = repeating.groups()
        size = int(f"0{whole}{once}") + Fraction(int(period), 10 ** len(period) - 1)
        return (-size if sign else size) / 10 ** len(once)
    return number_value(text.removesuffix("%"))


def _items(text: str) -> list[str]:
    """The items of a list that has no brackets around it. Any other text is its own one item."""
    if _number(text) is not None:
        return [text]
    if _SPACED_NUMBERS.fullmatch(text):
        return text.split()
    items, depth, start = [], 0, 0
    for part in _LIST_PARTS.finditer(text):
        depth += 0 if part["comma"] else 1 if part[0] in "([{" else -1
        if part["comma"] and not depth:
            items.append(text[start : part.start()])
            start = part.end()
    return [*items, text[start:]]


def _in_order(answers: list[str], golds: list[str]) -> bool | None:
    if len(answers) != len(golds):
        return False
    verdicts = (compare_values(*pair) for pair in zip(answers, golds, strict=True))
    return next((verdict for verdict in verdicts if not verdict), True)


def _same_list(answers: list[str], golds: list[str], alternatives: bool) -> bool | None:
    """In order, unless the items are joined by `or`: then `0.5 or 1/2` is also one value."""
    if alternatives and len(answers) <= _MOST_ALTERNATIVES:
        count = min(_MOST_ALTERNATIVES, max(len(answers), len(golds)))
        answers, golds = (side * count if len(side) == 1 else side for side in (answers, golds))
        return any(_in_order(list(order), golds) for order in permutations(answers))
    sides = (_BRACKETED.fullmatch(side[0]) if len(side) == 1 else None for side in (answers, golds))
    answers, golds = (
        _items(inner[1].strip()) if inner else side for inner, side in zip(sides, (answers, golds), strict=True)
    )
    return _in_order(answers, golds)


def _parsed(text: str) -> Any:
    """A SymPy object whose decimals are exact, or None."""
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse
    from sympy import Float, Rational, evaluate

    if (value := _number(text)) is not None and not text.endswith("%"):
        return Rational(value.numerator, value.denominator)
    # Its own units include `h` and `t`, so `2t` would be 2. Without the box, it reads `2\sqrt{3}` as 2.
    reading = LatexExtractionConfig(normalization_config=LatexNormalizationConfig(malformed_operators=True, nits=True))
    latex = text.replace("%", "\\%").replace("°", "^\\circ")
    found = parse(f"$\\boxed{{{latex}}}$", [reading], "no_fallback", "first_match", TIME_LIMIT_SECONDS, True)
    if not found or not (decimals := found[0].atoms(Float)):
        return found[0] if found else None
    with evaluate(False):
        return found[0].xreplace({decimal: Rational(str(decimal)) for decimal in decimals})


def _same_formula(answer: str, gold: str) -> bool | None:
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
            if never_ends and (place := last_place(decimal)):
                return bool(abs(given - expected).evalf(50) <= place / 2)
        # `is_zero` goes by relative size, and so tells any two small numbers apart.
        difference = given - expected
        return given == expected or (difference.is_zero is not False and difference.evalf(_PLACES, chop=True) == 0)

    try:
        given, expected = _parsed(answer), _parsed(gold)
        if given is None or expected is None:
            return False
        if all(getattr(side, "is_number", False) for side in (given, expected)) and "%" not in answer + gold:
            return same_number(given, expected)
        limits = {"numeric_precision": _PLACES, "timeout_seconds": TIME_LIMIT_SECONDS}
        return verify(expected, given, allow_set_relation_comp=True, raise_on_error=True, **limits)
    except TimeoutException:
        return None
    except Exception:  # SymPy raises anything on an expression that it cannot compare
        return False


@lru_cache(maxsize=1 << 16)
def compare_values(answer: str, gold: str) -> bool | None:
    """None if the comparison ran out of time."""
    answer, gold = (without_unit(" ".join(tidy(text).split())) for text in (answer, gold))
    if answer == gold:
        return bool(gold)
    if max(len(answer), len(gold)) > MAX_ANSWER_LENGTH:
        return False
    if choice := CHOICE.fullmatch(answer):
        if gold_choice := CHOICE.fullmatch(gold):
            return _in_order(list(choice.groups()), list(gold_choice.groups()))
        return compare_values(choice[1 if _WORDS.fullmatch(gold) and not _WORDS.fullmatch(choice[2]) else 2], gold)

    given, expected = _number(answer), _number(gold)
    if given is not None and expected is not None:
        # `25%` answers both "what percentage?" (25) and "what share?" (0.25).
        return given == expected or given / 100 ** answer.endswith("%") == expected / 100 ** gold.endswith("%")
    # To math-verify `on` and `no` are one product.
    words = _WORDS.fullmatch(answer), _WORDS.fullmatch(gold)
    if words[0] and words[1] and ("\\" in answer + gold or len(gold) > 1):
        return words[0][1].replace(" ", "").casefold() == words[1][1].replace(" ", "").casefold()
    hours = _HOUR.fullmatch(answer), _HOUR.fullmatch(gold)
    if hours[0] and hours[1]:
        return hours[0][1] == hours[1][1] and len({hour[2] for hour in hours if hour} - {None}) < 2

    answers, golds = _items(answer), _items(gold)
    # A list against a set, an interval or `\pm` is for math-verify, to which any list is a set.
    if len(answers) + len(golds) > 2 and not any(_SET.search(one) for one in (answer, gold) if _items(one) == [one]):
        return _same_list(answers, golds, " or " in answer + gold)
    if any(_NO_ARITHMETIC.search(text) for text, value in ((answer, given), (gold, expected)) if value is None):
        return _LAYOUT.sub("", answer) == _LAYOUT.sub("", gold)
    return _same_formula(answer, gold)


def same_value(answer: str | None, gold: str) -> bool:
    return answer is not None and bool(compare_values(answer, gold))
