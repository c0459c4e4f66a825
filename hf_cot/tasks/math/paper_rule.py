"""The scoring rule of Yao et al."""

import math
import re

from hf_cot.tasks.math.numbers import number_value, tidy
from hf_cot.tasks.math.phrases import split_unit
from hf_cot.tasks.shared.lines import ANSWER_MARKER


def paper_answer(output: str) -> int | None:
    """The `paper` rule (Table 4): the first number after the last marker anywhere, rounded.

    It keeps the authors' faults: at most one comma, point or slash is read, and 6.7 counts as 7.
    """
    _, marker, rest = output.rpartition(f"{ANSWER_MARKER} ")
    number = re.search(r"[-+]?\d*[.,/]?\d+", rest) if marker else None
    if number is None:
        return None
    numerator, _, denominator = number[0].replace(",", "").partition("/")
    if not numerator.strip("+-"):
        return None
    value = float(numerator) / (float(denominator or 1) or 1)
    return round(value) if math.isfinite(value) else None


def paper_gold(gold: str) -> int | None:
    """The whole number that the `paper` rule looks for. It knows no units, and no LaTeX or percentages."""
    value = number_value(gold if re.search(r"\\[A-Za-z]|%", gold) else split_unit(tidy(gold))[0])
    return int(value) if value is not None and value.denominator == 1 else None
