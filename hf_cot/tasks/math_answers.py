"""Finding the final answer in a worked solution, and comparing two answers by value."""

import re
from fractions import Fraction

ANSWER_MARKER = "The answer is:"
# Longer text is not an answer, and would only run the symbolic comparison into its time limit.
MAX_ANSWER_LENGTH = 500
TIME_LIMIT_SECONDS = 5

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(rf"(?:(?<![\w)])-)?(?:\\?\$)?(?<![\d.])(?:{_DIGITS})(?:/\d+)?")
_MARKED = re.compile(r"(?:[Tt]he (?:final )?answer is:|(?<!#)#### )[ \t]*(\S[^\n]*)")
_IN_A_SENTENCE = re.compile(r"[Tt]he (?:final )?answer is[ \t]+(\S[^\n]*)")
_NEXT_QUESTION = re.compile(r"\n(?:### Instruction|Below is an instruction|Question:|Q:)")
_WORD = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{3,}(?![(A-Za-z])")


def _own_text(output: str) -> str:
    """The output up to where the model starts a question of its own."""
    return _NEXT_QUESTION.split(output, maxsplit=1)[0].replace("−", "-")


def has_answered(output: str) -> bool:
    """Whether further text could no longer change `final_answer`."""
    finished_lines = output[: output.rfind("\n") + 1]
    return bool(_MARKED.search(finished_lines) or _NEXT_QUESTION.search(output))


def _last_box(text: str) -> str | None:
    start = text.rfind("\\boxed{")
    if start < 0:
        return None
    start, depth = start + len("\\boxed{"), 1
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start : start + brace.start()]
    return None


def _last_number(text: str) -> str | None:
    numbers = _NUMBER.findall(text)
    return numbers[-1] if numbers else None


def _stated(phrase: str) -> str:
    """The answer in what follows a marker: `18 dollars a day.` gives 18, and an expression stays whole."""
    if (box := _last_box(phrase)) is not None:
        return box
    phrase = phrase.strip().rstrip(".").strip("* ")
    result = phrase.rpartition("=")[2].strip()
    number = _NUMBER.search(result)
    if number and (_WORD.search(result) or number[0] == result.rstrip("%")):
        return number[0]
    return phrase


def final_answer(output: str) -> str | None:
    """The answer however it is written: the first marked line, else the last box, `the answer is`, the last number."""
    text = _own_text(output)
    if marked := _MARKED.search(text):
        return _stated(marked[1])
    if (box := _last_box(text)) is not None:
        return box
    if (sentences := _IN_A_SENTENCE.findall(text)) and _NUMBER.search(sentences[-1]):
        return _stated(sentences[-1])
    return _last_number(text)


def plain_number(text: str) -> str | None:
    """`-$1,200.50` as `-1200.50`; None unless the text is one number."""
    text = text.strip().replace("−", "-")
    return re.sub(r"[\\$,]", "", text) if _NUMBER.fullmatch(text) else None


def _value(text: str) -> Fraction | None:
    number = plain_number(text)
    if number is None:
        return None
    numerator, _, denominator = number.partition("/")
    divisor = int(denominator or 1)
    return Fraction(numerator) / divisor if divisor else None


def same_value(answer: str, gold: str) -> bool:
    """Exact arithmetic for two plain numbers, math-verify for anything else. Call it from the main thread."""
    if answer == gold:
        return True
    if max(len(answer), len(gold)) > MAX_ANSWER_LENGTH:
        return False
    values = _value(answer), _value(gold)
    if None not in values:
        return values[0] == values[1]

    from math_verify import parse, verify  # imports SymPy, which most comparisons do not need

    # Without the box, math-verify reads `2\sqrt{3}` as 2.
    expected, given = (
        parse(f"$\\boxed{{{plain_number(text) or text.strip('$ ')}}}$", parsing_timeout=TIME_LIMIT_SECONDS)
        for text in (gold, answer)
    )
    return verify(expected, given, timeout_seconds=TIME_LIMIT_SECONDS)
