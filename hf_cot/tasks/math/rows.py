"""The steps and the answer in a solution of MetaMathQA, GSM8K or MATH."""

import re
from typing import NamedTuple

import pyarrow as pa

from hf_cot.core.replies import split_thinking
from hf_cot.core.traces import THINKING_STEPS, chain_text
from hf_cot.data.chains import row_batches
from hf_cot.data.row_texts import RowTexts
from hf_cot.plugins.task import Task
from hf_cot.tasks.math.answers import ANSWER_MARKER, announced_answer, last_box
from hf_cot.tasks.math.gold_answers import EMPTY, MISSING, damage, marks_missing
from hf_cot.tasks.math.numbers import CURRENCIES, MAX_ANSWER_LENGTH, plain_number
from hf_cot.tasks.math.phrases import prose_words

_CALCULATOR_NOTE = re.compile(r"<<(?=[^<>\n=]*=)[^<>\n]*>>")
_HASHED_ANSWER = re.compile(r"(?<!#)####(?!#)([^\n#]*)\Z")


class Solution(NamedTuple):
    steps: list[str]
    answer: str | None
    unfit: tuple[str, str] | None = None
    """If the row's answer is missing by its own word, or damaged: the cause, and the text that shows it."""


def without_calculator_notes(text: str) -> str:
    return _CALCULATOR_NOTE.sub("", text) if "<<" in text else text


def _is_bare_answer(text: str) -> bool:
    """A formula, one word, or a number with its unit."""
    words = [text[start:end] for start, end in prose_words(text)]
    return all(re.fullmatch("[A-Za-z]", word) for word in words) or bool(re.fullmatch(r"(?:\S*\d\S* )?\S+", text))


def plain_answer(answer: str) -> str:
    """1200 for `1,200`. A formula, or a number with a unit, stays as it was written."""
    is_kept = re.search(rf"\\[A-Za-z]|[{CURRENCIES}]", answer) or damage(answer)
    return answer if is_kept else plain_number(answer) or answer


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


def unfit_answer(reference: str) -> str | None:
    """Why a solution, or a bare answer, gives no gold answer: it ends in a mark such as `notfound`, or is damaged."""
    ending = reference.rpartition(ANSWER_MARKER)[2].rpartition("####")[2].strip()
    return MISSING if marks_missing(ending) else damage(ending)


def read_solution(texts: RowTexts) -> Solution:
    thinking, reference = split_thinking((texts.answer if texts.reply is None else texts.reply) or "")
    working, answer = split_solution(reference)
    if texts.reply is not None and texts.answer is not None:
        if not working and re.search(r"^[^#]*\d *=", reference):
            working, answer = reference, None  # beside an answer, a bare sum is the working
        if (stated := texts.answer) and not (answer and EMPTY.fullmatch(stated)):
            reference, answer = stated, split_solution(stated)[1] or " ".join(stated.split())
    if not (answer or "").isdecimal() and (cause := unfit_answer(reference)):
        return Solution([], None, (cause, reference))
    lines = without_calculator_notes(f"{thinking}\n{working}").split("\n")
    # A marker among the steps would teach the model to answer, and be scored, before its chain ends.
    steps = [step for line in lines if (step := line.partition(ANSWER_MARKER)[0].strip())]
    return Solution([step for step in steps if not (step.startswith("####") and plain_number(step[4:]))], answer)


def other_endings(task: Task, train: pa.Table) -> list[str]:
    """A warning, if the replies of some traces box another answer than their rows have. They are wrong attempts."""
    traces = (row for rows in row_batches(train.filter(train[THINKING_STEPS].is_valid())) for row in rows)
    boxes = ((row, last_box(chain_text(row["steps"][row[THINKING_STEPS] :]))) for row in traces)
    others = [
        (row["answer"], box) for row, box in boxes if box and box != row["answer"] and not task.is_right(box, row)
    ]
    return [
        f"Warning: {len(others):,} of {len(train):,} training traces reach another answer than their row has, such as "
        f"{box!r:.40} for {answer!r:.40}. Each is trained as it is, and then the row's answer. To train on right "
        "traces alone, remove the others from the source."
        for answer, box in others[:1]
    ]
