"""The steps and the answer in a reply of someone's CoT dataset."""

from hf_cot.core.replies import split_thinking
from hf_cot.data.row_texts import RowTexts
from hf_cot.tasks.shared.choices import choice_letter
from hf_cot.tasks.text.answers import lines_of, normalised, split_reply


def _all_steps(reply: str) -> list[str]:
    return lines_of("\n".join(split_thinking(reply)))


def _agree(stated: str, answer: str) -> bool:
    return any(form(stated) == (form(answer) or "") for form in (normalised, choice_letter))


def _split(reply: str) -> tuple[list[str], str | None]:
    thinking, rest = split_thinking(reply)
    steps, answer = split_reply(rest)
    if rest != reply and answer is None and len(steps) == 1:
        return lines_of(thinking), steps[0]
    return lines_of(thinking) + steps, answer


def steps_and_answer(texts: RowTexts) -> tuple[list[str], str | None]:
    """The answer is None unless the row has one, of one line."""
    steps, answer = _split(texts.reply or "")
    if texts.answer is not None:
        working, stated = _split(texts.answer)  # GSM8K's `answer` is a whole solution
        if answer and not _agree(answer, stated or texts.answer):  # then it is more than a repeat of the answer
            steps = _all_steps(texts.reply or "")
        steps, answer = steps or (working if stated else []), stated or texts.answer
    return steps, answer if answer and "\n" not in answer else None
