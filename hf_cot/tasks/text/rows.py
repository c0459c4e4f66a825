"""Question, steps and answer from a row of someone's CoT dataset: in columns, chat messages, tags or a box."""

import re
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.cells import SPOILT, TOTALS, as_text, column_key, is_total, spreadsheet_error, unpacked
from hf_cot.tasks.math import bare_question
from hf_cot.tasks.text.answers import choice_letter, lines_of, normalised, split_reply

_MESSAGES = ("messages", "conversations")
_QUESTION = ("question", "problem", "query", "instruction", "prompt", "input")
_CHOICES = ("choices", "options")
_REASONING = ("steps", "reasoning", "rationale", "cot", "chain_of_thought", "thinking", "explanation")
_REPLY = ("solution", "response", "output", "completion")
_ANSWER = ("final_answer", "answer", "target")
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_THINK_TAG = re.compile("</?think>")
_SEVERAL_TURNS = "it is not one user message and one reply"
_LABEL = re.compile(r"\(?[A-Za-z] ?[).:]")


class Parts(NamedTuple):
    question: str
    steps: list[str]
    answer: str
    problem: str | None = None
    """Why the row cannot be a chain."""


@dataclass(frozen=True)
class Columns:
    """Which of a source's columns hold what. Several in one place are joined by line breaks."""

    question: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    answer: str | None = None
    messages: str | None = None
    choices: tuple[str, ...] = ()
    """One column of lists, or the columns A, B and so on."""

    @property
    def used(self) -> list[str]:
        return [name for name in (*self.question, *self.steps, self.answer, self.messages, *self.choices) if name]

    def __str__(self) -> str:
        asked = self.question + self.choices
        question, steps = ("` and `".join(filter(None, (self.messages, *names))) for names in (asked, self.steps))
        return f"questions are in `{question}`, steps in `{steps or self.answer}`, answers in `{self.answer or steps}`"


def find_columns(source: str, present: list[str], named: Columns, lenient: bool) -> Columns:
    """The named columns, and the usual ones for the rest. With `lenient`, also for named ones that are absent."""
    keys = {column_key(name): name for name in present}
    has = f"It has {', '.join(present)!r:.300}"
    require(len(keys) == len(present), f"{source} has columns that differ only in case or spacing. {has}. Rename one.")

    def given(flag: str, names: tuple[str, ...]) -> tuple[str, ...]:
        absent = [name for name in names if column_key(name) not in keys]
        require(lenient or not absent, f"{source} has no column {''.join(absent[:1])!r}. {has}. Fix {flag}.")
        return () if absent else tuple(keys[column_key(name)] for name in names)

    question, steps = given("--question-column", named.question), given("--steps-column", named.steps)
    answer = given("--answer-column", (named.answer,) if named.answer else ())
    taken = {*question, *steps, *answer}

    def usual(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(keys[name] for name in names if name in keys and keys[name] not in taken)[:1]

    messages = () if question else usual(_MESSAGES)
    if not question and not messages:
        question = usual(_QUESTION)
        require(question, f"{source} has no column of questions or messages. {has}. Name one with --question-column.")
        question += usual(("input",)) if column_key(question[0]) == "instruction" else ()
    letters = tuple(takewhile(lambda letter: letter in present and letter not in taken, ascii_uppercase))
    choices = () if messages else usual(_CHOICES) or (letters if len(letters) > 1 else ())
    if not steps and not messages:
        steps = usual(_REASONING) + usual(_REPLY)
    answer = answer or usual(_ANSWER)
    require(
        steps or answer or messages,
        f"{source} has no column of steps or answers. {has}. Name them with --steps-column and --answer-column.",
    )
    return Columns(question, steps, next(iter(answer), None), next(iter(messages), None), choices)


def _content(place: str, column: str, value: Any) -> str:
    """The text of a value, a list of values, a message or the parts of one."""
    if isinstance(value, list):
        return "\n".join(filter(None, (_content(place, column, item) for item in value)))
    if isinstance(value, dict) and (key := next((k for k in ("content", "value", "text") if k in value), None)):
        text = _content(place, column, value[key])
        thinking = as_text(
            place, column, value.get("reasoning_content") or value.get("reasoning") or value.get("thinking")
        )
        return f"<think>{thinking}</think>{text}" if thinking else text
    return as_text(place, column, value)


def _choices(place: str, column: str, value: Any) -> str:
    """A list of choices gets its letters."""
    value, labels = unpacked(value), list(ascii_uppercase)
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):
        labels, value = value["label"], value["text"]
    elif isinstance(value, dict) and all(len(key) == 1 for key in value):
        labels = [key for key in value if value[key] not in (None, "")]
        value = [value[key] for key in labels]
    if not isinstance(value, list):
        return as_text(place, column, value)
    choices = [as_text(place, column, item) for item in value]
    require(len(choices) <= len(labels), f"{place} has more choices than letters in `{column}`. Remove the row.")
    lettered = list(zip(labels, choices, strict=False))
    if all(_LABEL.match(text) and text.lstrip("(")[0].upper() == label for label, text in lettered):
        return "\n".join(choices)
    return "\n".join(f"({label}) {text}" for label, text in lettered)


def _exchange(place: str, column: str, value: Any) -> tuple[str, str] | None:
    """The question, after any system message, and the reply. None for any other conversation."""
    messages = unpacked(value) or []
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise HfCotError(f"{place} needs a list of objects with `role` and `content` in `{column}`. Fix the row.")
    speakers = (str(message.get("role") or message.get("from")).lower() for message in messages)
    roles = [_SPEAKERS.get(speaker, speaker) for speaker in speakers]
    texts = [_content(place, column, message) for message in messages]
    reply = texts.pop() if roles[-1:] == ["assistant"] else ""
    if roles[: len(texts)] not in (["user"], ["system", "user"]):
        return None
    asked = bare_question(texts.pop())
    return "\n\n".join(filter(None, (*texts, asked))) if asked else "", reply


def _question_part(place: str, column: str, value: Any) -> str | None:
    """Without Alpaca's wrapping, which the task adds. None for a prompt of several turns."""
    if column_key(column) in _CHOICES:
        return _choices(place, column, value)
    items = unpacked(value)
    if isinstance(items, list) and any(isinstance(item, dict) and item.keys() & {"role", "from"} for item in items):
        exchange = _exchange(place, column, items)
        return exchange[0] if exchange and not exchange[1] else None
    return bare_question(_content(place, column, value if isinstance(value, list) else as_text(place, column, value)))


def _is_index(answer: str, choices: str) -> bool:
    """Whether the answer may be a position among choices that are not labelled by numbers."""
    return choices.startswith(("(A", "A")) and answer in map(str, range(choices.count("\n") + 2))


def _all_steps(reply: str) -> list[str]:
    return lines_of(_THINK_TAG.sub("\n", reply))


def _agree(stated: str, answer: str) -> bool:
    return any(form(stated) == (form(answer) or "") for form in (normalised, choice_letter))


def _steps_and_answer(reply: str) -> tuple[list[str], str | None]:
    thinking, closed, rest = reply.rpartition("</think>")
    if "<think>" in rest:  # cut off while thinking: what it says so far is not final
        return _all_steps(reply), None
    steps, answer = split_reply(rest)
    if closed and answer is None and len(steps) == 1:
        return _all_steps(thinking), steps[0]
    return _all_steps(thinking) + steps, answer


def read_parts(place: str, row: dict[str, Any], columns: Columns) -> Parts:
    if error := spreadsheet_error(map(row.get, columns.used)):
        return Parts("", [], error, SPOILT)
    questions = [_question_part(place, name, row.get(name)) for name in columns.question]
    if None in questions:
        return Parts("", [], str(row.get(columns.question[questions.index(None)])), _SEVERAL_TURNS)
    first = questions[0] if questions else ""
    if first and "### Input:" in str(row.get(columns.question[0])):  # the wrapping held the `input` column already
        questions[1:] = [part for part in questions[1:] if part and part not in first]
    cells = {name: row.get(name) for name in columns.choices}
    choices = _choices(place, ", ".join(cells), cells if len(cells) > 1 else next(iter(cells.values()), None))
    replies = [_content(place, name, unpacked(row.get(name))) for name in columns.steps]
    if columns.messages:
        if (exchange := _exchange(place, columns.messages, row.get(columns.messages))) is None:
            return Parts("", [], str(row.get(columns.messages)), _SEVERAL_TURNS)
        questions.append(exchange[0])
        replies.append(exchange[1])
    question, reply = "\n".join(filter(None, questions)), "\n".join(replies).strip()
    steps, answer = _steps_and_answer(reply)
    if columns.answer:
        cell = as_text(place, columns.answer, row.get(columns.answer))
        working, stated = _steps_and_answer(cell)  # GSM8K's `answer` is a whole solution
        if answer and not _agree(answer, stated or cell):  # then it is more than a repeat of the answer
            steps = _all_steps(reply)
        steps, answer, reply = steps or (working if stated else []), stated or cell, cell or reply
    if not question or is_total(question):
        return Parts("", steps, reply, TOTALS if question else "no question")
    question += f"\n{choices}" if choices else ""
    if not answer or "\n" in answer:
        return Parts(question, steps, reply or question, "no final answer of one line")
    named = (part for name, part in zip(columns.question, questions, strict=False) if column_key(name) in _CHOICES)
    if _is_index(answer, choices or next(named, None) or ""):
        return Parts(question, steps, answer, "the answer may be an index of the choices, and not a letter")
    return Parts(question, steps, answer)
