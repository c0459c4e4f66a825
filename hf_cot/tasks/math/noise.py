"""The two kinds of noise in a worked solution (D.8): a skipped result, and a wrong one."""

import re
from functools import lru_cache

SKIPPED = "..."
# How many of a step's last `=` are tried. It keeps the cost of a step in line with its length.
_EQUATIONS_TRIED = 8

_EQUALS = re.compile(r"=(?<![<>!=]=)(?![=>])[ &]*+(?:\$(?=\\))?")
_EXPRESSION = re.compile(
    r"(?:\d++(?:[.,]\d++)*+|[-−+*/^_×÷%(){}£€ ]|\\?\$(?=\.?\d)|\.(?=\d)|(?<=[\d)])!|\\%"
    r"|\\(?!end|begin|text|mbox|q?quad)[A-Za-z]++|[A-Za-z](?![A-Za-z'])"
    r"|[A-Z]{2,4}(?![A-Za-z])|(?<=\{)[^{}]++)++"
)
_BRACKET = re.compile(r"[(){}]")
_BOX = re.compile(r"\\(?:boxed|fbox)")
_SUBSCRIPT = re.compile(r"_\{[^{}]*$")
_WHOLE_PART = re.compile(r"(?<![\d._])(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,30}(?!\d)|(?=\.\d))")
_LATEX = re.compile(r"[\\{}$](?<!\$(?=\.?\d))")


def _balanced(expression: str) -> str:
    """The longest start of the expression that closes every bracket it opens, and no other."""
    if not _BRACKET.search(expression):
        return expression
    depth = end = 0
    for bracket in _BRACKET.finditer(expression):
        if depth == 0:
            end = bracket.start()
        depth += 1 if bracket[0] in "({" else -1
        if depth < 0:
            break
    return expression[:end] if depth else expression


@lru_cache(maxsize=256)  # a row's steps are counted, then corrupted
def result_span(step: str) -> tuple[int, int] | None:
    """Where the right-hand side of a step's last equation is. One that holds a number is preferred."""
    # A line that ends in `;` is the code of a drawing.
    if "=" not in step or step.rstrip().endswith(";"):
        return None
    # A box holds the final answer, which stays as it is.
    latex = "\\" in step or "{" in step
    end = box.start() if latex and (box := _BOX.search(step)) else len(step)
    found, at = None, end
    for _ in range(_EQUATIONS_TRIED):
        if (at := step.rfind("=", 0, at)) < 0:
            break
        equals = _EQUALS.match(step, at, end)
        expression = equals and _EXPRESSION.match(step, equals.end(), end)
        if not expression or (latex and _SUBSCRIPT.search(step, max(0, at - 20), at)):
            continue
        result, start = _balanced(expression[0]).rstrip("-−+*/^_×÷ "), expression.start()
        span = start, start + len(result)
        if _WHOLE_PART.search(result):
            return span
        found = found or (span if result else None)
    return found


def off_by_little(text: str, draw: float) -> str:
    """One of the text's numbers moved by 1 or 2, but not below 0. `draw`, from 0 to below 1, makes every choice."""
    numbers = list(_WHOLE_PART.finditer(text))
    if not numbers:
        return text
    which, move = divmod(int(draw * 4 * len(numbers)), 4)
    number, shift = numbers[which], (-2, -1, 1, 2)[move]
    value = int(number[0].replace(",", "") or 0)
    value += shift if value + shift >= 0 else -shift
    return f"{text[: number.start()]}{value:{',' if ',' in number[0] else ''}}{text[number.end() :]}"


def noisy_step(step: str, draw: float) -> str:
    """The step with its result skipped (a draw below one half, or no number to move) or wrong."""
    span = result_span(step)
    if span is None:
        return step
    before, result, after = step[: span[0]], step[span[0] : span[1]], step[span[1] :]
    if draw >= 0.5 and (wrong := off_by_little(result, 2 * draw - 1)) != result:
        return before + wrong + after
    # The line ends at the dots, as in D.8, unless that would leave a formula open or lose a boxed answer.
    kept = after if _LATEX.search(after) else after[len(after.rstrip()) :]
    return before + (" " if before.endswith("=") else "") + SKIPPED + kept
