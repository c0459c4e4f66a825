"""Long addition and long multiplication, tested on more digits than were trained.

A row holds decimal numbers. The steps of `653 + 149` are its columns' sums with their carries: 12, 10, 8 and 0. Those
of `53 * 49` are the partial products and, from the second on, each running total: 477, 2120 and 2597.

The symbol styles write operands as they are read, and results lowest digit first, padded to the width that any result
of that size has: `6 5 3 + 1 4 9 <start>` is followed by `=12 =10 =8 =0 <answer> 2 0 8 0`.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any, Literal

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Reading
from hf_cot.tasks.math.phrases import first_value
from hf_cot.tasks.shared.symbol_task import SymbolTask

MAX_DIGITS = 200
_SIGNS = {"add": "+", "multiply": "*"}
_OPERATIONS = {"+": operator.add, "*": operator.mul}
_QUESTION = re.compile(rf"([0-9]{{1,{MAX_DIGITS}}})([+*])([0-9]{{1,{MAX_DIGITS}}})")

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ArithmeticSettings:
    operation: Literal["add", "multiply"] = "add"
    """Of two numbers that have equally many digits."""
    digits: int = setting(10, at_least=1, limit=MAX_DIGITS)
    """The most digits of an operand in training."""
    min_digits: int = setting(1, at_least=1, limit=MAX_DIGITS)
    """The fewest."""
    test_digits: tuple[int, ...] = setting((), at_least=1, limit=MAX_DIGITS)
    """A further size to test, as test_ood; repeats. Default: one more than --digits, and twice as many."""
    train_rows: int | None = None
    """Distinct training questions, shared among the sizes. Default: 50,000, or all that there are."""
    test_rows: int | None = None
    """Test questions of each size. Default: 200. A trained size gives at most a tenth of its own."""

    def __post_init__(self) -> None:
        if self.min_digits > self.digits:
            raise HfCotError(f"--min-digits {self.min_digits} is above --digits {self.digits}. Lower it.")


def _parts(question: str) -> tuple[str, str, str]:
    """The operands, padded to one length, and the sign between them."""
    found = _QUESTION.fullmatch(re.sub(r" *([+*]) *", r"\1", question.strip()))
    if not found:
        raise HfCotError(f"A question is two whole numbers with + or * between them, and not {question!r:.60}.")
    width = max(len(found[1]), len(found[3]))
    return found[1].zfill(width), found[2], found[3].zfill(width)


def _working(a: str, sign: str, b: str, given: Sequence[int] = ()) -> list[tuple[str, int]]:
    """What each step works out, and its value. The first steps have the `given` values, right or wrong."""
    steps: list[tuple[str, int]] = []

    def step(asked: str, value: int) -> int:
        steps.append((asked, given[len(steps)] if len(steps) < len(given) else value))
        return steps[-1][1]

    carry = total = 0
    for place, (x, y) in enumerate(zip(a[::-1], b[::-1], strict=True)):
        if sign == "+":
            carry = step(f"{x}+{y}+{carry}", int(x) + int(y) + carry) // 10
        else:
            product = step(f"{int(a)}*{y}{'0' * place}", int(a) * int(y) * 10**place)
            total = step(f"{total}+{product}", total + product) if place else product
    if sign == "+":
        step(f"0+0+{carry}", carry)
    return steps


def _answer_after(row: Row, steps: Sequence[str]) -> str | None:
    a, sign, b = _parts(row["question"])
    if len(steps) > len(row["steps"]) or not all(step.isdecimal() and len(step) <= 4 * len(a) for step in steps):
        return None
    values = [value for _, value in _working(a, sign, b, list(map(int, steps)))]
    return str(values[-1]) if sign == "*" else "".join(str(value % 10) for value in values[::-1]).lstrip("0") or "0"


@lru_cache
def _widths(sign: str, digits: int) -> list[int]:
    """The digits of each step's largest value, and of the largest answer. A column's sum is one word."""
    if sign == "+":
        return [1] * (digits + 1) + [digits + 1]
    return [digits + 1, *(digits + 1 + place for place in range(1, digits) for _ in range(2)), 2 * digits]


def _in_order(of_each_step: list[Any], row: Row) -> list[Any]:
    """For the steps that the row has, which a form may have skipped or reversed."""
    return [of_each_step[place] for place in row["step_places"]] if "step_places" in row else of_each_step


def _lowest_first(number: str, width: int) -> str:
    return " ".join(number.zfill(width)[::-1]) if number.isdecimal() else number


def _number(words: str) -> str:
    """The value of digits that are written lowest first. Anything else stays as it is, and so is wrong."""
    return (words[::-2].lstrip("0") or "0") if re.fullmatch(r"\d( \d)*", words) else words


def _stated(answer: str) -> str:
    """The number that an answer in words states, as `609 + 738 = 1,347` does. Anything else stays as it is."""
    value = answer if answer.isdecimal() else first_value(answer) or ""
    return value.replace(",", "") if re.fullmatch(r"[0-9]+|[0-9]{1,3}(,[0-9]{3})+", value) else answer


def _without_carries(row: Row) -> str:
    a, _, b = _parts(row["question"])
    return "".join(str((int(x) + int(y)) % 10) for x, y in zip(a, b, strict=True)).lstrip("0") or "0"


class Arithmetic(SymbolTask):
    """Long addition or multiplication, tested on more digits than were trained."""

    name = "arithmetic"
    styles = ("symbols", "coupled", "words")
    size_unit = "digit"
    Settings = ArithmeticSettings

    def build(self, settings: ArithmeticSettings, rng: Random) -> Any:
        sign = _SIGNS[settings.operation]

        def operands(digits: int) -> tuple[int, int]:
            """The smallest, and how many there are."""
            return (0, 10) if digits == 1 else (10 ** (digits - 1), 9 * 10 ** (digits - 1))

        def row(digits: int, number: int) -> Row:
            smallest, count = operands(digits)
            a, b = (str(smallest + index) for index in divmod(number, count))
            value, steps = str(_OPERATIONS[sign](int(a), int(b))), [str(step) for _, step in _working(a, sign, b)]
            return {"question": f"{a} {sign} {b}", "steps": steps, "answer": value, "a": a, "b": b, "value": value}

        trained = range(settings.min_digits, settings.digits + 1)
        tested = settings.test_digits or [min(size, MAX_DIGITS) for size in (settings.digits + 1, 2 * settings.digits)]
        return self.splits_by_size(
            row, lambda digits: operands(digits)[1] ** 2, trained, tested, rng, settings.train_rows, settings.test_rows
        )

    def size(self, row: Row) -> int:
        return len(row["a"])

    def write(self, row: Row, reasoning: Any, style: str) -> tuple[str, str]:
        (a, sign, b), steps = _parts(row["question"]), row["steps"] if reasoning == "cot" else ()
        if style == "words":
            working = _in_order(_working(a, sign, b), row)
            lines = [f"{asked}={step}" for (asked, _), step in zip(working, steps, strict=False)]
            return super().write({**row, "question": f"{int(a)} {sign} {int(b)}", "steps": lines}, reasoning, style)
        *widths, answer_width = _widths(sign, len(a))
        if sign == "+":
            chain = "".join(f" ={step}" for step in steps)
        else:
            chain = f" {self.STEP}".join(f" {text}" for text in map(_lowest_first, steps, _in_order(widths, row)))
        prompt = " ".join([*a, sign, *b, self.START])
        return prompt, f"{chain} {self.ANSWER} {_lowest_first(row['answer'], answer_width)}"

    def read(self, output: str, style: str) -> Reading:
        steps, answer = super().read(output, style)
        if style == "words":
            return Reading([step.rpartition("=")[2].strip() for step in steps], answer and _stated(answer))
        if len(steps) == 1 and re.fullmatch(r"=\d+( =\d+)*", steps[0]):
            return Reading(steps[0].replace("=", "").split(), answer and _number(answer))
        return Reading(list(map(_number, steps)), answer and _number(answer))

    def verdicts(self, output: str, row: Row, reasoning: Any, style: str) -> dict[str, bool]:
        """In words, a chain is right only if what each step works out is, which the steps' values do not show."""
        if style != "words":
            return {}
        own = self.write(row, reasoning, style)[1]
        return {"chain": super().read(output, style) == super().read(own, style)}

    def symbols(self, train: Any, style: str) -> list[str]:
        if style == "words":
            return []
        own = (
            ["+", *(f"={column}" for column in range(20))] if "+" in train["question"][0].as_py() else ["*", self.STEP]
        )
        return [self.START, self.ANSWER, *map(str, range(10)), *own]

    def positions(self, prompt: Sequence[str], reasoning: Any) -> list[int]:
        """Digits of one significance share a position: units are at 2, tens at 3, and so on, in the operands and in
        each number that is written. A separator before a number is at 1. The sign and `<start>` are at 0, except that
        `<start>` is at 1 before a chain.

        Addition with a chain differs: each token has the position of what it has to read next. `<start>` is at 2, with
        the units, and each column's sum is with the next column. `+` stands for the column after the last.
        `<answer>` is at 3, with the first sum, and the answer's digits count up from 4.
        """
        digits, sign = (len(prompt) - 2) // 2, "+" if "+" in prompt else "*"
        operand, widths = list(range(digits + 1, 1, -1)), _widths(sign, digits)
        if reasoning == "direct":
            return [*operand, 0, *operand, 0, *range(1, widths[-1] + 2)]
        if sign == "+":
            return [*operand, digits + 2, *operand, *range(2, digits + 4), *range(3, digits + 5)]
        return [*operand, 0, *operand, *(place for width in widths for place in range(1, width + 2))]

    def answer_after(self, train: Any) -> Callable[[Row, Sequence[str]], str | None]:
        return _answer_after

    def shuffles_positions(self, row: Row, reasoning: Any) -> bool:
        return reasoning == "cot" and "+" in row["question"]

    def corrupter(self, train: Any, ratio: float, target: Any) -> Callable[[Row, Random], tuple[list[str], str]]:
        """A wrong value differs in one digit, so that it is as long as the true one, and as plausible."""

        def wrong(number: str, rng: Random) -> str:
            at, by = rng.randrange(len(number)), rng.randrange(1, 10)
            return str(int(f"{number[:at]}{(int(number[at]) + by) % 10}{number[at + 1 :]}"))

        def made_wrong(row: Row, rng: Random) -> tuple[list[str], str]:
            is_sum = "+" in row["question"]
            steps = [str((int(s) + rng.randrange(1, 20)) % 20) if is_sum else wrong(s, rng) for s in row["steps"]]
            return steps, wrong(row["answer"], rng)

        return self.corrupting(made_wrong, ratio, target)

    def shortcuts(self, train: Any) -> dict[str, Callable[[Row], str]]:
        trained = set(train["question"].to_pylist())

        def swapped(row: Row) -> str:
            return row["value"] if " ".join(row["question"].split()[::-1]) in trained else ""

        carries = {"no carries": _without_carries} if "+" in train["question"][0].as_py() else {}
        return {"recalled with the operands swapped": swapped, **carries}

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        own = {"test_id": "unseen questions of the trained sizes", "test_ood": "questions with other numbers of digits"}
        return own.get(split) or super().describe_split(split, settings)


register_task(Arithmetic())
