"""Finding the final answer in a worked solution, by the `strict` and `flexible` rules, each in linear time."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hf_cot.core.replies import BLANK, QUESTION_LABEL, is_quoted, own_turn
from hf_cot.tasks.math.numbers import MAX_ANSWER_LENGTH, number_value, tidy
from hf_cot.tasks.math.phrases import first_value, has_value, has_words, last_value, split_unit
from hf_cot.tasks.math.values import compare_values
from hf_cot.tasks.shared.choices import HEDGE, choice_letter
from hf_cot.tasks.shared.lines import ANSWER_MARKER

_PHRASE = rf"(?=(\S[^\n]{{0,{4 * MAX_ANSWER_LENGTH}}}))"
_MARKER = re.compile(rf"(?:{ANSWER_MARKER}[\s*]*+|(?<!#)####(?!#) *+){_PHRASE}")
_ANNOUNCED = re.compile(
    rf"(?<![Ii]f the )(?i:answer|correct (?:option|choice))\*?(?: (?i:is)\b\*?:?|(:))[\s*]*+{_PHRASE}"
)
_HEADING = re.compile(
    r"[^\w\\(\[{<-]*+(?:[A-Za-z](?! *=)|\d+[.):]\s+\S|\(\w{1,3}\)\W{1,4}[A-Za-z]{2}|\d[\d.]*+\W{1,5}[A-Z][a-z]{2})"
    r"|.*:\s*$"
)
_MID_SENTENCE = re.compile(r"(?:[^\W\d][,:]? \(?|[\"'`“(])$")
_ASKS = re.compile(r"\?|^\W*(?:Find|Solve|Compute|Calculate|Evaluate|Simplify|Write|Explain|Tell|Please|Thanks?)\b")
_BOX_PARTS = re.compile(r"\\(?:boxed|fbox) *(?:\{|([\w.-]+))|\\.|[{}]")
_BETWEEN_BOXES = re.compile(
    rf"(?:(?P<unit> [a-z]++)?[^.\n]{{0,60}}?\s*+\b(?P<or>{HEDGE})\s*|[\s,;]*(?:and\s*|[,; ]))(?:[a-z]\S{{0,4}} ?= ?)?"
)
_SIGNS_OF_AN_END = ("###", ANSWER_MARKER, "<", "[", "◁", "**", "Below is an", "You are an", "assistantfinal")


def _boxes(text: str) -> list[tuple[int, int, str]]:
    """The start, end and content of each box that is closed, and holds more than a blank to fill in."""
    boxes, depth, opening = [], 0, None
    for token in _BOX_PARTS.finditer(text if "box" in text else ""):
        if token[1] and not depth:
            boxes.append((*token.span(), token[1].rstrip(".")))
        elif token[0].endswith("{") and token[0] != "\\{" and (depth or len(token[0]) > 1):
            opening, depth = opening if depth else token, depth + 1
        elif token[0] == "}" and opening and depth and not (depth := depth - 1):
            boxes.append((opening.start(), token.end(), text[opening.end() : token.start()].strip()))
    stated = [box for box in boxes if box[2] and not (BLANK.fullmatch(box[2]) or BLANK.fullmatch(f"[{box[2]}]"))]
    return [(start, end, content) for start, end, content in stated if not is_quoted(text, start, end)] or stated


def last_box(text: str) -> str | None:
    """The last box. With those that stand in one list with it, as in `\\boxed{4} and \\boxed{9}`, the list."""
    listed, contents, next_start = "", set[str](), 0
    for start, end, content in reversed(_boxes(text)):
        between = _BETWEEN_BOXES.fullmatch(tidy(text[end:next_start])) if contents else None
        if contents and not between:
            break
        joint = "" if not between else f"{between['unit'] or ''} or " if between["or"] else ", "
        listed, contents, next_start = content + joint + listed, contents | {content}, start
    return contents.pop() if len(contents) == 1 else listed or None


def _stated(phrase: str | None) -> str | None:
    """The value in a phrase or in its box. What follows a box may be its unit, or a hedge."""
    if not phrase or not (box := last_box(phrase)):
        return first_value(phrase or "")
    after = first_value("1" + phrase[_boxes(phrase)[-1][1] :][:MAX_ANSWER_LENGTH].partition("\n")[0]) or ""
    goes_on = after[:5] == "1 or " or (number_value(box.split(" or ")[-1]) is not None and split_unit(after)[0] == "1")
    return box + after[1:] if goes_on else box


def _markers(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each marker that an answer follows, and whether it opens a line or a sentence. Any other may be a quotation."""
    for marker in _MARKER.finditer(text):
        if not BLANK.match(marker[1]) and not (marker[0].startswith("#") and _HEADING.match(marker[1])):
            yield marker, not _MID_SENTENCE.search(text, max(0, marker.start() - 4), marker.start())


def _marked_phrase(text: str) -> str | None:
    """What follows the first marker. One within a sentence counts only where it ends the reply."""
    marker = None
    for marker, opens in _markers(text):
        if opens:
            return marker[1]
    ends = marker and marker.end(1) >= len(text.rstrip()) and not re.search(r"[\"`”]|, [A-Za-z]+ ", marker[1])
    return marker[1] if marker and ends else None


def _announced_phrase(text: str) -> str | None:
    """What follows the last `answer is` or `Answer:`, unless that only opens the working."""
    if not (stated := [words for words in _ANNOUNCED.finditer(text) if not BLANK.match(words[2])]):
        return None
    words = stated[-1]
    sentence, *rest = re.split(rf"\.\s(?!{HEDGE})|\n", text[words.end() :], maxsplit=1)
    quoted = re.search(r"[\"`“][A-Za-z ]{0,12}$", text[max(0, words.start() - 13) : words.start()])
    if has_value("".join(rest)) and (quoted or (words[1] and number_value(split_unit(sentence)[0]) is None)):
        return None
    one_word = choice_letter(sentence) or (len(sentence.split()) == 1 and not has_value(text))
    return sentence[: 4 * MAX_ANSWER_LENGTH] if has_value(sentence) or not has_words(sentence) or one_word else None


def announced_answer(text: str) -> str | None:
    return _stated(_announced_phrase(tidy(text)))


def _next_question(text: str) -> int | None:
    """Where the model starts a question of its own.

    After a stated answer, any line such as `Q:` does. Before that it may be part of the working, unless it asks
    something new: with numbers of its own, or in a new paragraph.
    """
    if not (labels := list(QUESTION_LABEL.finditer(text))):
        return None
    answers = [marker for marker, opens in _markers(text) if opens] + list(re.finditer("</answer>", text))
    answers += (one for one in _ANNOUNCED.finditer(text) if has_value(one[2]) and not (one[1] and has_words(one[2])))
    answered = min([len(text), *(each.start() for each in answers), *(start for start, _, _ in _boxes(text))])
    working = re.search(r"\d|\\[a-z]", text)
    for label in labels:
        apart = label["speaker"] or text[max(0, label.start() - 2)] == "\n" or has_value(label["line"])
        is_new = apart and _ASKS.search(label["line"])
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


def own_working(output: str) -> str:
    """What an output has before its marked answer, its end of turn, or a question of the model's own."""
    working = output.partition(ANSWER_MARKER)[0]
    if is_plain_working(working):
        return working
    reply = own_turn(working)[0]
    return reply[: _next_question(reply)]


def has_answered(output: str, marker: str = ANSWER_MARKER) -> bool:
    """Whether generation may stop. `#### N` is not enough, since MetaMathQA's form puts the marker after it."""
    text, ended = _own_text(output)
    return ended or any(opens and each[0].startswith(marker) for each, opens in _markers(text[: text.rfind("\n") + 1]))


def is_settled(output: str) -> bool:
    """Whether the answer stands even if the token limit cut the output here: a finished `#### N` line is enough."""
    return has_answered(output, marker="")


def marked_answer(output: str) -> str | None:
    """The `strict` rule: the first `The answer is:` or `####` of the reply."""
    return _stated(_marked_phrase(_own_text(output)[0]))


def final_answer(output: str) -> str | None:
    """The `flexible` rule: the marked answer, else the last answer tags, box or `the answer is`, or value.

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
    if not (boxes := _boxes(text)):
        return first_value(phrase) if (phrase := _announced_phrase(text)) else last_value(text)
    # A box may hold a step. An answer that is stated outright after it counts, unless it only rounds the box.
    phrase = _announced_phrase(re.sub(r"(?i)\bif\b[^.\n]*", "", text[boxes[-1][1] :])) or ""
    boxed, letter = _stated(text) or "", choice_letter(phrase)
    outright = first_value(phrase) if has_value(boxed) and has_value(phrase.partition(" ")[0]) else None
    rounds = outright and split_unit(outright)[0] != boxed and compare_values(outright, boxed, rounded=True)
    return f"({letter}) {boxed}" if letter and has_value(boxed) else letter or (None if rounds else outright) or boxed
