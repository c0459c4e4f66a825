"""One row of MetaMathQA, its Alpaca form, GSM8K or MATH as a question, steps and an answer."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError
from hf_cot.data.cells import SPOILT, TOTALS, is_total, spreadsheet_error
from hf_cot.tasks.math import bare_question
from hf_cot.tasks.math.answers import ANSWER_MARKER, announced_answer, last_box
from hf_cot.tasks.math.gold_answers import EMPTY, MISSING, SPREADSHEET_DATE, check_separators, marks_missing
from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, plain_number, tidy
from hf_cot.tasks.math.phrases import prose_words, without_unit

QUESTION_COLUMNS = ("question", "query", "problem", "instruction", "prompt")
_SOLUTION_COLUMNS = ("response", "full_response", "solution", "output", "answer")
_CALCULATOR_NOTE = re.compile(r"<<(?=[^<>\n=]*=)[^<>\n]*>>")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_HASHED_ANSWER = re.compile(r"(?<!#)####(?!#)([^\n#]*)\Z")


class Problem(NamedTuple):
    question: str
    steps: list[str]
    answer: str | None
    type: str | None
    original_question: str | None
    """What MetaMathQA rephrased to get the question."""

    void: tuple[str, str] | None = None
    """If the row itself says that it has no answer: the cause, and the text that says so."""


@lru_cache(maxsize=64)
def _by_name(keys: tuple[str, ...]) -> dict[str, str]:
    return {str(key).strip().lower(): key for key in keys}


def column_names(row: Any, place: str) -> dict[str, str]:
    """The row's own keys, by their names in lower case."""
    if not isinstance(row, dict):
        raise HfCotError(f"{place} is not an object with columns. Give one object a line, or one array of them.")
    names = _by_name(tuple(row))
    if len(names) < len(row):
        raise HfCotError(f"{place} has a column twice ({', '.join(row)}). Keep one of each.")
    return names


def cell_text(row: dict[str, Any], key: str, place: str) -> str:
    """A text or a number as text, and a null as no text."""
    value = row[key]
    if isinstance(value, str):
        return value.replace("\r\n", "\n") if "\r" in value else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise HfCotError(f"{place} has a {type(value).__name__} in `{key}`, not one text. Fix or remove the row.")
    return str(value)


def question_key(question: str) -> str:
    """The same for two questions that differ only in spacing, letter case or the kind of apostrophe."""
    return "".join(question.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def _is_bare_answer(text: str) -> bool:
    """A formula, one word, or a number with its unit."""
    words = [text[start:end] for start, end in prose_words(text)]
    return all(re.fullmatch("[A-Za-z]", word) for word in words) or bool(re.fullmatch(r"(?:\S*\d\S* )?\S+", text))


def plain_answer(answer: str) -> str:
    """1200 for `$1,200` or `1 200 eggs`. A formula stays as it was written."""
    if re.search(r"\\[A-Za-z%]|\$(?!\.?\d)", answer) or SPREADSHEET_DATE.fullmatch(answer):
        return answer
    value = without_unit(tidy(answer))
    return value if value.endswith("%") and plain_number(value[:-1]) else plain_number(value) or answer


def split_solution(solution: str) -> tuple[str, str | None]:
    """A reference's working and its final answer. A bare answer has no working."""
    working, marker, answer = solution.rpartition(ANSWER_MARKER)
    if not marker:
        working, answer = solution, ""
    if "####" in working and (hashed := _HASHED_ANSWER.search(working.rstrip())):
        working, marker, answer = working[: hashed.start()], "####", answer.strip() or hashed[1]
    if marker or "\\boxed" in solution or "\\fbox" in solution:
        answer = last_box(answer) or answer.strip() or last_box(working) or ""
    elif len(solution) <= MAX_ANSWER_LENGTH and _is_bare_answer(solution):
        working, answer = "", solution
    elif re.search(r"\d", closing := announced_answer(solution.rpartition("\n")[2]) or ""):
        answer = closing
    if not answer.isdecimal():
        if marks_missing(answer) and "\\boxed" not in solution:
            return working, None
        if len(answer) > MAX_ANSWER_LENGTH or ("\n" in answer and len(list(prose_words(answer))) > 1):
            return working, None
        answer = plain_answer(re.sub(r"(?<!\.)(?<!\\right)\.$", "", " ".join(answer.split())).rstrip())
    return working, answer or None


def says_no_answer(reference: str) -> bool:
    """Whether a solution, or a bare answer, ends in a mark such as `notfound`."""
    return marks_missing(reference.rpartition(ANSWER_MARKER)[2].rpartition("####")[2].strip())


def used_columns(row: dict[str, Any], place: str) -> list[str]:
    """The question's, the solution's, and the others that are read."""
    names = column_names(row, place)
    asked = next((name for name in QUESTION_COLUMNS if name in names), None)
    solved = next((name for name in _SOLUTION_COLUMNS if name in names), None)
    if asked is None or solved is None:
        raise HfCotError(
            f"{place} has the columns {', '.join(row) or 'none'}. It needs a question ({', '.join(QUESTION_COLUMNS)}) "
            f"and a solution ({', '.join(_SOLUTION_COLUMNS)}). Rename them, or use `hf-cot data chains`."
        )
    return [asked, solved, "input", "answer", "type", "original_question"]


def read_problem(place: str, row: Any) -> Problem:
    names = column_names(row, place)

    def text(name: str) -> str:
        value = cell_text(row, names[name], place) if name in names else ""
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise HfCotError(f"{place} has half a character in `{name}`. Fix or remove the row.")
        return value.strip()

    asked, solved, *_ = used_columns(row, place)
    if error := spreadsheet_error(map(text, (asked, solved, "input", "answer"))):
        return Problem("", [], None, None, None, (SPOILT, error))
    check_separators(place, row, names.get("answer", names[solved]))
    question, given = bare_question(text(asked)), text("input")
    if not question:
        raise HfCotError(f"{place} has no text in `{asked}`. Fix or remove the row.")
    if is_total(question):
        return Problem("", [], None, None, None, (TOTALS, question))
    if given and given not in question:
        question += f"\n\n{given}"
    reference, stated = text(solved), text("answer")
    working, answer = split_solution(reference)
    if solved != "answer" and "answer" in names and not working and re.search(r"^[^#]*\d *=", reference):
        working, answer = reference, None  # beside an answer, a bare sum is the working
    if solved != "answer" and stated and not (answer and EMPTY.fullmatch(stated)):
        reference, answer = stated, split_solution(stated)[1] or " ".join(stated.split())
    if not (answer or "").isdecimal() and says_no_answer(reference):
        return Problem(question, [], None, None, None, (MISSING, reference[-80:]))
    if "<<" in working:
        working = _CALCULATOR_NOTE.sub("", working)
    # A marker among the steps would teach the model to answer, and be scored, before its chain ends.
    steps = [step for line in working.split("\n") if (step := line.partition(ANSWER_MARKER)[0].strip())]
    if "####" in working:
        steps = [step for step in steps if not (step.startswith("####") and plain_number(step[4:]))]
    return Problem(question, steps, answer, text("type") or None, text("original_question") or None)
