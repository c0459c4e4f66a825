"""The question, the reply and the stated answer of a user's row, from its columns or its chat messages."""

import re
from string import ascii_uppercase
from typing import Any, NamedTuple

from hf_cot.core.alpaca import bare_question
from hf_cot.core.errors import HfCotError, require
from hf_cot.data.cells import (
    SPOILT,
    TOTALS,
    as_list,
    as_text,
    cell,
    column_key,
    is_total,
    spreadsheet_error,
    unpacked,
)
from hf_cot.data.column_names import CHOICES
from hf_cot.data.columns import Columns

NO_QUESTION = "no question"
_SEVERAL_TURNS = "it is not one user message and one reply"
_INDEX = "the answer may be an index of the choices, and not a letter"
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_LABEL = re.compile(r"\(?[A-Za-z] ?[).:]")
_SECTION_TAG = re.compile(r"</?(?:reasoning|thought|solution)>")
# A shorter text may occur in a question by chance.
_REPEATED_CHARACTERS = 20


class RowTexts(NamedTuple):
    question: str
    reply: str | None = None
    answer: str | None = None
    """These two are None if the source has no column for them."""

    original: str | None = None
    """The question that this one rephrases."""

    unfit: tuple[str, str] | None = None
    """Why the row cannot be a chain, and the text that shows it."""


def content(place: str, column: str, value: Any) -> str:
    """The text of a value, a list of values, a message or the parts of one."""
    if isinstance(value, list):
        return "\n".join(filter(None, (content(place, column, item) for item in value)))
    if isinstance(value, dict) and (key := next((k for k in ("content", "value", "text") if k in value), None)):
        text = content(place, column, value[key])
        thinking = as_text(
            place, column, value.get("reasoning_content") or value.get("reasoning") or value.get("thinking")
        )
        return f"<think>{thinking}</think>{text}" if thinking else text
    return as_text(place, column, value)


def _choices(place: str, column: str, value: Any) -> str:
    """A list of choices gets its letters."""
    value, labels = unpacked(value), list(ascii_uppercase)
    if isinstance(value, list) and value and all(isinstance(item, dict) and "text" in item for item in value):
        pairs = zip(value, labels, strict=False)
        value = {"label": [item.get("label", label) for item, label in pairs], "text": [item["text"] for item in value]}
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):
        labels, value = value["label"], value["text"]
    elif isinstance(value, dict) and all(len(key) == 1 for key in value):
        labels = [key for key in value if as_text(place, column, value[key])]
        value = [value[key] for key in labels]
    if not isinstance(value, list):
        return as_text(place, column, value)
    choices = [as_text(place, column, item) for item in value]
    require(len(choices) <= len(labels), f"{place} has more choices than letters in `{column}`. Remove the row.")
    lettered = list(zip(labels, choices, strict=False))
    if all(_LABEL.match(text) and text.lstrip("(")[0].upper() == label for label, text in lettered):
        return "\n".join(choices)
    return "\n".join(f"({label}) {text}" for label, text in lettered)


def _holds_choices(column: str) -> bool:
    return column_key(column).rpartition(".")[2] in CHOICES


def _row_choices(place: str, row: dict[str, Any], columns: tuple[str, ...]) -> str:
    values = [cell(row, name) for name in columns]
    lettered = dict(zip(ascii_uppercase, values, strict=False))
    return _choices(place, ", ".join(columns), lettered if len(values) > 1 else values[0]) if values else ""


def _exchange(place: str, column: str, value: Any) -> tuple[str, str] | None:
    """The question, after any system message, and the reply. None for any other conversation."""
    messages = unpacked(value) or []
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise HfCotError(f"{place} needs a list of objects with `role` and `content` in `{column}`. Fix the row.")
    speakers = (str(message.get("role") or message.get("from")).lower() for message in messages)
    roles = [_SPEAKERS.get(speaker, speaker) for speaker in speakers]
    texts = [content(place, column, message) for message in messages]
    reply = texts.pop() if roles[-1:] == ["assistant"] else ""
    if roles[: len(texts)] not in (["user"], ["system", "user"]):
        return None
    asked = bare_question(texts.pop())
    return "\n\n".join(filter(None, (*texts, asked))) if asked else "", reply


def _question_part(place: str, column: str, value: Any) -> str | None:
    """Without Alpaca's wrapping, which the task adds. None for a prompt of several turns."""
    if _holds_choices(column):
        return _choices(place, column, value)
    items = unpacked(value)
    if isinstance(items, list) and any(isinstance(item, dict) and item.keys() & {"role", "from"} for item in items):
        exchange = _exchange(place, column, items)
        return exchange[0] if exchange and not exchange[1] else None
    return bare_question(content(place, column, value))


def _is_index(answer: str, choices: str) -> bool:
    """Whether the answer may be a position among choices that are not labelled by numbers."""
    return choices.startswith(("(A", "A")) and answer in map(str, range(choices.count("\n") + 2))


def _lacking(parts: list[str], question: str, is_whole_prompt: bool) -> list[str]:
    """The parts that the question does not hold already, as a whole prompt is likely to."""
    shortest = 0 if is_whole_prompt else min(len(question), _REPEATED_CHARACTERS)
    return [part for part in parts if part and not (len(part) >= shortest and part in question)]


def read_texts(place: str, row: dict[str, Any], columns: Columns, gap: str) -> RowTexts:
    cells = {name: cell(row, name) for name in columns.used}
    if error := spreadsheet_error(cells.values()):
        return RowTexts("", unfit=(SPOILT, error))
    parts = {}
    for name in (*columns.before, *columns.question, *columns.after):
        if (part := _question_part(place, name, cells[name])) is None:
            return RowTexts("", unfit=(_SEVERAL_TURNS, str(cells[name])))
        parts[name] = part
    asked = [parts[name] for name in columns.question]
    replies = [content(place, name, as_list(cells[name])) for name in columns.steps]
    if columns.messages:
        if (exchange := _exchange(place, columns.messages, cells[columns.messages])) is None:
            return RowTexts("", unfit=(_SEVERAL_TURNS, str(cells[columns.messages])))
        asked.append(exchange[0])
        replies.append(exchange[1])
    reply = _SECTION_TAG.sub("\n", "\n".join(replies)).strip() if replies else None
    answer = None
    if columns.answer:
        stated = cells[columns.answer]
        answer = as_text(place, columns.answer, as_list(stated) if columns.answer_is_listed else stated)

    is_whole_prompt = bool(columns.messages) or "### Input:" in str(cells[columns.question[0]])
    if is_whole_prompt:
        asked[1:] = _lacking(asked[1:], asked[0], is_whole_prompt)
    question = gap.join(filter(None, asked))
    if is_total(question):
        return RowTexts("", unfit=(TOTALS, question))
    before, after = (
        _lacking([parts[name] for name in side], question, is_whole_prompt) for side in (columns.before, columns.after)
    )
    if not question and not after:
        return RowTexts("", unfit=(NO_QUESTION, answer or reply or ""))
    choices = _row_choices(place, row, columns.choices)
    listed = choices or next((parts[name] for name in columns.question if _holds_choices(name)), "")
    if answer and _is_index(answer, listed):
        return RowTexts("", unfit=(_INDEX, answer))
    if is_whole_prompt and all(_LABEL.sub("", line, count=1).strip() in question for line in choices.split("\n")):
        choices = ""
    question = gap.join(filter(None, (*before, question, *after))) + (f"\n{choices}" if choices else "")
    original = as_text(place, columns.original, cells[columns.original]) if columns.original else ""
    return RowTexts(question, reply, answer, original or None)
