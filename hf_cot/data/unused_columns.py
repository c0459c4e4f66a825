"""Columns that nothing reads, though the questions may need them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hf_cot.data import column_names as names
from hf_cot.data.cells import column_key, unpacked
from hf_cot.data.row_texts import RowTexts

_PROSE = re.compile(r"[^\W\d]{2}\S* \S+ \S+ \S|[^\W\d]{2} [^.?!]{1,40}[.?!]|[\u3040-\u9fff]{5}|\w ?[=<>] ?[-\w]")
_SENTENCE = re.compile(r"\w \w+[.?!](?:\s|$)|(?:\S+ ){10}")
_WORD = re.compile(r"[^\W\d_]+")
_NUMBERED_ANSWER = re.compile(r"answer_?\d+")
_LETTER = re.compile(r"\(?[A-Ja-j]\)?")
_SECOND_CHOICE = re.compile(r"\b(?:B\b|b[).:])")
# With fewer rows, that each has a value of its own says little.
_ROWS_TO_TELL_LABELS = 10

# A row's texts, and its value in one column.
Filled = list[tuple[RowTexts, Any]]


def is_filled(value: Any) -> bool:
    return value.strip() != "" if isinstance(value, str) else value not in (None, [], {})


def _words(column: str) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold())


def _ends_in(column: str, words: frozenset[str]) -> bool:
    return any(words & {column_key(part), *_words(part)[-1:]} for part in column.split("."))


def is_working(column: str) -> bool:
    named = {*_words(column), column_key(column)}
    is_other = named & set(names.CHOICES) or _ends_in(column, names.RECORD_KEEPING | names.LABELS)
    return bool(named & names.WORKING) and not is_other


def _leaves(column: str, value: Any, used: set[str]) -> Iterator[tuple[str, Any]]:
    """An object's values are columns too, named by their paths."""
    if column_key(column) in used:
        return
    if isinstance(value := unpacked(value), dict):
        for name, inner in value.items():
            yield from _leaves(f"{column}.{name}", inner, used)
    elif is_filled(value) and not any(name.startswith(f"{column_key(column)}.") for name in used):
        yield column, value


def unused_columns(rows: list[tuple[dict[str, Any], RowTexts]], used: list[str]) -> dict[str, Filled]:
    keys, unused = set(map(column_key, used)), defaultdict(list)
    for row, texts in rows:
        for name, whole in row.items():
            for column, value in _leaves(name, whole, keys):
                unused[column].append((texts, value))
    return unused


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [" ".join(value.split())] if isinstance(value, str) else []


def new_texts(filled: Filled) -> list[str]:
    """What the column says that the rest of the row does not. The question in a fixed template says nothing new."""
    new, templates = [], set()
    for texts, value in filled:
        question, reply = " ".join(texts.question.split()), " ".join((texts.reply or texts.answer or "").split())
        for text in _strings(value):
            if question in text:
                templates.add(text.replace(question, ""))
            elif text not in question and text != reply and not (len(text) > 40 and text in reply):
                new.append(text)
    return new + (list(templates) if len(templates) > 1 else [])


def _decides_the_answer(filled: Filled) -> bool:
    """Whether one question has several answers, which only this column tells apart."""
    by_question, by_both = defaultdict(set), defaultdict(set)
    for texts, value in filled:
        if texts.answer:
            answer = texts.answer.rpartition("\n")[2]
            by_question[texts.question].add(answer)
            by_both[texts.question, str(value)].add(answer)
    ambiguous = sum(len(answers) for answers in by_question.values() if len(answers) > 1)
    return 2 * ambiguous > len(by_both) and all(len(answers) == 1 for answers in by_both.values())


def _lacks_its_choices(texts: RowTexts) -> bool:
    return bool(_LETTER.fullmatch(texts.answer or "")) and not _SECOND_CHOICE.search(texts.question)


def may_be_needed(column: str, filled: Filled) -> bool:
    """Whether a question may be impossible to answer without the column."""
    if all(isinstance(value, bool) for _, value in filled):
        return False
    if names.ATTACHED.intersection(_words(column)):
        return True
    own_name, new = column_key(column.rpartition(".")[2]), new_texts(filled)
    if own_name in (*names.BEFORE_QUESTION, *names.CHOICES) or _NUMBERED_ANSWER.fullmatch(own_name):
        return bool(new)
    if _ends_in(column, names.RECORD_KEEPING):
        return False
    if _decides_the_answer(filled):
        return True
    if is_working(column):
        return False
    if _ends_in(column, names.LABELS):
        return 2 * len(set(filter(_SENTENCE.search, new))) > max(len(filled), 2)
    phrases = {text for text in new if " " in text}
    return (
        any(map(_PROSE.search, new))
        or 2 * len(phrases) > max(len(filled), _ROWS_TO_TELL_LABELS)
        or (bool(new) and all(_lacks_its_choices(texts) for texts, _ in filled))
    )
