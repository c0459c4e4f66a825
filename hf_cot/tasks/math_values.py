"""Numbers as people and models write them, and whether two answers have the same value."""

import re
import threading
from fractions import Fraction
from functools import lru_cache

from hf_cot.errors import require

# Longer text is not an answer, and would only run the symbolic comparison into its time limit.
MAX_ANSWER_LENGTH = 500
TIME_LIMIT_SECONDS = 5

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?"
NUMBER = re.compile(rf"(?:(?<![\w)])-)?(?:\\?\$|[£€])?(?<![\d.])(?:\d+ \d+/\d+|{_DECIMAL}(?:/{_DECIMAL})?)")
_THOUSANDS = re.compile(r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))")
_WORDS = re.compile(r"(?:\\(?:text|textbf|mbox|mathrm)\{)? *\(?([A-Za-z][A-Za-z ]*)\)?\}?")
_IN_A_BASE = re.compile(r"([0-9A-F.]+)_\{?(\d+)\}?")


def tidy(text: str) -> str:
    """With one kind of minus sign, and plain commas between thousands."""
    return _THOUSANDS.sub(",", text.replace("−", "-").replace("\N{EN DASH}", "-"))


def plain_number(text: str) -> str | None:
    """`-$1,200.50` as `-1200.50`; None unless the text is one number."""
    text = tidy(text.strip())
    return re.sub(r"[\\$£€,]", "", text) if NUMBER.fullmatch(text) else None


def number_value(text: str) -> Fraction | None:
    number = plain_number(text) if len(text) <= MAX_ANSWER_LENGTH else None
    if number is None:
        return None
    whole, _, fraction = number.removeprefix("-").rpartition(" ")
    numerator, _, denominator = fraction.partition("/")
    divisor = Fraction(denominator or 1)
    sign = -1 if number.startswith("-") else 1
    return sign * (Fraction(whole or 0) + Fraction(numerator) / divisor) if divisor else None


def _without_percent(text: str) -> tuple[Fraction | None, bool]:
    return number_value(text.removesuffix("%").removesuffix("\\")), text.endswith("%")


def _symbolically_equal(answer: str, gold: str) -> bool | None:
    require(
        threading.current_thread() is threading.main_thread(),
        "math-verify's time limit works only in the main thread. Score there, or in processes instead of threads.",
    )
    from math_verify import parse, verify  # imports SymPy, which most comparisons do not need
    from math_verify.errors import TimeoutException

    def parsed(text: str) -> list[object]:
        value = number_value(text)
        # Without the box, math-verify reads `2\sqrt{3}` as 2.
        latex = f"\\frac{{{value.numerator}}}{{{value.denominator}}}" if value and "/" in text else plain_number(text)
        boxed = f"$\\boxed{{{latex or text}}}$"
        return parse(boxed, extraction_mode="first_match", parsing_timeout=TIME_LIMIT_SECONDS, raise_on_error=True)

    try:
        return verify(parsed(gold), parsed(answer), timeout_seconds=TIME_LIMIT_SECONDS, raise_on_error=True)
    except TimeoutException:
        return None
    except Exception:  # SymPy raises anything on an expression that it cannot compare
        return False


@lru_cache(maxsize=1 << 16)
def compare_values(answer: str, gold: str) -> bool | None:
    """Exact arithmetic for two plain numbers, math-verify for expressions. None if that ran out of time."""
    answer, gold = (tidy(text).strip("$ \n") for text in (answer, gold))
    if answer == gold:
        return bool(gold)
    if max(len(answer), len(gold)) > MAX_ANSWER_LENGTH:
        return False
    (given, given_percent), (expected, expected_percent) = _without_percent(answer), _without_percent(gold)
    if given is not None and expected is not None:
        # `25%` answers both "what percentage?" (25) and "what share?" (0.25).
        return given == expected or given / 100**given_percent == expected / 100**expected_percent
    # To math-verify `on` and `no` are one product, and a number's base is a subscript to drop.
    words = _WORDS.fullmatch(answer), _WORDS.fullmatch(gold)
    if words[0] and words[1] and ("\\" in answer + gold or len(gold) > 1):
        return words[0][1].replace(" ", "").casefold() == words[1][1].replace(" ", "").casefold()
    bases = _IN_A_BASE.fullmatch(answer), _IN_A_BASE.fullmatch(gold)
    if bases[0] and bases[1]:
        return bases[0].groups() == bases[1].groups()
    return _symbolically_equal(answer, gold)


def same_value(answer: str, gold: str) -> bool:
    return bool(compare_values(answer, gold))
