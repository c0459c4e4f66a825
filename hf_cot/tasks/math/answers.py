"""Finding the final answer in a worked solution, by three rules. Each takes time in line with the text."""

import math
import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hf_cot.core.replies import BLANK, QUESTION_LABEL, is_quoted, own_turn
from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, number_value, tidy
from hf_cot.tasks.math.phrases import first_value, has_value, has_words, last_value, without_unit
from hf_cot.tasks.shared.lines import ANSWER_MARKER

_PHRASE = rf"(?=(\S[^\n]{{0,{4 * MAX_ANSWER_LENGTH}}}))"
_MARKER = re.compile(rf"(?:{ANSWER_MARKER}[\s*]*+|(?<!#)####(?!#) *+){_PHRASE}")
_ANNOUNCED = re.compile(rf"(?i:answer)\*?(?: (?i:is)\b\*?:?|(:))[\s*]*+{_PHRASE}")
_HEADING = re.compile(
    r"[^\w\\(\[{<-]*+(?:[A-Za-z](?! *=)|\d+[.):]\s+\S|\(\w{1,3}\)\W{1,4}[A-Za-z]{2}|\d[\d.]*+\W{1,5}[A-Z][a-z]{2})"
    r"|.*:\s*$"
)
_MID_SENTENCE = re.compile(r"(?:[^\W\d][,:]? \(?|[\"'`“(])$")
_ASKS = re.compile(r"\?|^\W*(?:Find|Solve|Compute|Calculate|Evaluate|Simplify)\b")
_BOX = re.compile(r"\\(?:boxed|fbox) *(?:\{|([\w.-]+))")
_BETWEEN_BOXES = re.compile(
    r"[\s$]*(?:\\[(),]|[,;$ ]|\\quad|(?:\\text\{ *)?(?:and|(?P<or>or))(?: *\})?)+(?:[a-z]\S{0,4} ?= ?)?"
)
_SIGNS_OF_AN_END = ("###", ANSWER_MARKER, "<", "[", "◁", "**", "Below is an", "You are an", "assistantfinal")
_PAPER_NUMBER = re.compile(r"[-+]?\d*[.,/]?\d+")


class _Box(NamedTuple):
    start: int
    end: int
    content: str


def _boxes(text: str) -> list[_Box]:
    """Those that are closed, and hold more than a blank to fill in."""
    boxes, depth, opening = [], 0, None
    for token in re.finditer(rf"{_BOX.pattern}|\\.|[{{}}]", text):
        if token[1] and not depth:
            boxes.append(_Box(*token.span(), token[1].rstrip(".")))
        elif token[0].endswith("{") and token[0] != "\\{" and (depth or len(token[0]) > 1):
            opening, depth = opening if depth else token, depth + 1
        elif token[0] == "}" and opening and depth and not (depth := depth - 1):
            boxes.append(_Box(opening.start(), token.end(), text[opening.end() : token.start()].strip()))
    stated = [
        box
        for box in boxes
        if box.content and not (BLANK.fullmatch(box.content) or BLANK.fullmatch(f"[{box.content}]"))
    ]
    return [box for box in stated if not is_quoted(text, box.start, box.end)] or stated


def last_box(text: str) -> str | None:
    """The last box. With those that stand in one list with it, as in `\\boxed{4} and \\boxed{9}`, the list."""
    boxes = _boxes(text) if "box" in text else []
    if not boxes:
        return None
    listed, separator = [boxes.pop()], ", "
    while boxes and (between := _BETWEEN_BOXES.fullmatch(text, boxes[-1].end, listed[-1].start)):
        listed.append(boxes.pop())
        separator = " or " if between["or"] else separator
    contents = [box.content for box in reversed(listed)]
    return contents[0] if len(set(contents)) == 1 else separator.join(contents)


def _stated(phrase: str) -> str | None:
    box = last_box(phrase)
    return without_unit(box) if box else first_value(phrase)


def _markers(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each marker that an answer follows, and whether it opens a line or a sentence. Any other may be a quotation."""
    for marker in _MARKER.finditer(text):
        if not BLANK.match(marker[1]) and not (marker[0].startswith("#") and _HEADING.match(marker[1])):
            yield marker, not _MID_SENTENCE.search(text, max(0, marker.start() - 4), marker.start())


def _marked_phrase(text: str) -> str | None:
    """What follows the first marker. One within a sentence counts only where it ends the reply."""
    closing = None
    for marker, opens in _markers(text):
        if opens:
            return marker[1]
        closing = marker
    ends = closing and closing.end(1) >= len(text.rstrip()) and not re.search(r"[\"`”]|, [A-Za-z]{1,} ", closing[1])
    return closing[1] if closing and ends else None


def _announced_phrase(text: str) -> str | None:
    """What follows the last `answer is` or `Answer:`, unless that only opens the working."""
    stated = (words for words in _ANNOUNCED.finditer(text) if not BLANK.match(words[2]))
    words = next(iter(deque(stated, maxlen=1)), None)
    if words is None:
        return None
    sentence, *rest = re.split(r"\.\s|\n", text[words.end() :], maxsplit=1)
    goes_on = has_value("".join(rest))
    quoted = re.search(r"[\"`“][A-Za-z ]{0,12}$", text[max(0, words.start() - 13) : words.start()])
    if goes_on and (quoted or (words[1] and number_value(without_unit(sentence.strip(" ."))) is None)):
        return None
    one_word = len(sentence.split()) == 1 and not has_value(text)
    return sentence[: 4 * MAX_ANSWER_LENGTH] if has_value(sentence) or not has_words(sentence) or one_word else None


def announced_answer(text: str) -> str | None:
    phrase = _announced_phrase(tidy(text))
    return phrase and _stated(phrase)


def _next_question(text: str) -> int | None:
    """Where the model starts a question of its own.

    After a stated answer, any line such as `Q:` does. Before that it may be part of the working, unless it asks
    something new: with numbers of its own, or in a new paragraph.
    """
    labels = list(QUESTION_LABEL.finditer(text))
    if not labels:
        return None
    markers = (marker for marker, opens in _markers(text) if opens)
    others = (
        found for found in _ANNOUNCED.finditer(text) if has_value(found[2]) and not (found[1] and has_words(found[2]))
    )
    answers = next(markers, None), next(others, None), re.search("</answer>", text)
    starts = [*(found.start() for found in answers if found), *(box.start for box in _boxes(text))]
    answered = min(starts, default=len(text))
    working = re.search(r"\d|\\[a-z]", text)
    for label in labels:
        apart = text[max(0, label.start() - 2)] == "\n" or has_value(label["line"])
        is_new = label["speaker"] or (apart and _ASKS.search(label["line"]))
        if answered < label.start() or (is_new and working and working.start() < label.start()):
            return label.start()
    return None


@lru_cache(maxsize=8)  # each rule reads the same output
def _own_text(output: str) -> tuple[str, bool]:
    """The model's reply to the question that it was asked, and whether the output goes past its end."""
    reply, ended = own_turn(output)
    # A label in bold is the model's heading for the real question, until it has answered that.
    text = tidy(re.sub(r"(?m)^\*\*((?:Question|Q|Problem)\**:)(?:\*\*)?", r"\1\n", reply))
    end = _next_question(text)
    return text[:end], ended or end is not None


def is_plain_working(steps: str) -> bool:
    """A quick test, for large datasets, that steps hold nothing that could be taken for an answer or an end."""
    return not any(sign in steps for sign in _SIGNS_OF_AN_END) and not QUESTION_LABEL.search(steps)


def has_answered(output: str) -> bool:
    """Whether generation may stop. `#### N` is not enough, since MetaMathQA's form puts the marker after it."""
    text, ended = _own_text(output)
    markers = _markers(text[: text.rfind("\n") + 1])
    return ended or any(opens and marker[0].startswith(ANSWER_MARKER) for marker, opens in markers)


def is_settled(output: str) -> bool:
    """Whether the answer stands even if the token limit cut the output here: a finished `#### N` line is enough."""
    text, ended = _own_text(output)
    return ended or any(opens for _, opens in _markers(text[: text.rfind("\n") + 1]))


def marked_answer(output: str) -> str | None:
    """The `strict` rule: the first `The answer is:` or `####` of the reply."""
    phrase = _marked_phrase(_own_text(output)[0])
    return phrase and _stated(phrase)


def final_answer(output: str) -> str | None:
    """The `flexible` rule: the marked answer, else the last answer tags, box, `the answer is` or value.

    The first of these that the reply has decides. If what it gives is in doubt, there is no answer.
    """
    text = _own_text(output)[0]
    if phrase := _marked_phrase(text):
        return _stated(phrase)
    _, tagged, inside = text.rpartition("</answer>")[0].rpartition("<answer>")
    if tagged and (inside := inside.strip()) and not BLANK.fullmatch(inside):
        if "\n" not in inside and not has_words(inside):
            return _stated(inside[: 4 * MAX_ANSWER_LENGTH])
        text = inside
    if box := last_box(text):
        return without_unit(box)
    if phrase := _announced_phrase(text):
        return _stated(phrase)
    return last_value(text)


def paper_answer(output: str) -> int | None:
    """The `paper` rule (Table 4): the first number after the last marker anywhere, rounded.

    It keeps the authors' faults: at most one comma, point or slash is read, and 6.7 counts as 7.
    """
    _, marker, rest = output.rpartition(f"{ANSWER_MARKER} ")
    number = _PAPER_NUMBER.search(rest) if marker else None
    if number is None:
        return None
    numerator, _, denominator = number[0].replace(",", "").partition("/")
    if not numerator.strip("+-"):
        return None
    value = float(numerator) / (float(denominator or 1) or 1)
    return round(value) if math.isfinite(value) else None
