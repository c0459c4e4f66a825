"""Finding the final answer in a worked solution, by three rules. Each takes time in line with the text."""

import math
import re
from collections import deque
from collections.abc import Iterator

from hf_cot.tasks.math_values import MAX_ANSWER_LENGTH, NUMBER, tidy

ANSWER_MARKER = "The answer is:"
# Some models put their reasoning or their answer between tokens such as <|begin_of_thought|>.
SPECIAL_TOKEN = re.compile(
    r"<[|\uff5c](?!begin_of_(?!text)|end_of_thought)[^<>\s]{1,60}[|\uff5c]>|</?s>|<(?:pad|unk|bos|eos|end_of_turn)>"
)

_PHRASE = r"(?:[\s*]|\\\[|\$\$)*+(\S[^\n]*)"
_MARKED = re.compile(ANSWER_MARKER + _PHRASE)
_HASHED = re.compile(r"(?<!#)####(?!#)[ \t]*+(\S[^\n]*)")
_HEADING = re.compile(
    r"[^\w\\$(\[{<-]*+(?:[A-Za-z](?! *=)|\d+[.):]\**\s+\S|\(\w{1,3}\)\W{1,4}[A-Za-z]{2}|\d[\d.]*+\W{1,5}[A-Z][a-z]{2})"
)
_OPENING = re.compile(rf"(?:\s|{SPECIAL_TOKEN.pattern})*+")
_ANNOUNCED = re.compile(r"answer\**(?: is\b\**:?|(:))", re.IGNORECASE)
_END_OF_TURN = re.compile(
    r"(?:^|\n) ?(?:### Instruction|Below is an instruction|You are an AI assistant)"
    r"|<\|(?:endoftext|end_of_text|im_end|eot_id)\|>|</s>|<eos>|<end_of_turn>"
)
_NEXT_QUESTION = re.compile(r"\n\[*(?:Question|Q|Problem|Human|User)(?:\]|\**:)")
_BOLD_QUESTION = re.compile(r"\n\*[*\[]*(?:Question|Q|Problem|Human|User)(?:\]|\**:)")
_ANY_ANSWER = re.compile(r"(?i:answer\**(?: is\b|:|>))|\\boxed|\\fbox|#### *+[-$]*+\d[\d,./]*+(?=(?: [a-z]++)? *\n)")
_CURRENCY = re.compile(r"(?:[₹¥₩]|\bRs\.?) ?(?=\d)")
_SHORT_UNIT = re.compile(r"(?<=\d)(?: [amgL]| ?[kKMGT]B| ?° ?[CF]|/)$")
_QUANTITY = re.compile(rf"{NUMBER.pattern}%?[ °/A-Za-z]*")
_BOX = re.compile(r"\\(?:boxed|fbox) *(?:\{|([\w.-]+))")
_FORMULA = re.compile(r"(?<!\\)\$\$?([^$\n]{1,500}+)\$|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]", re.DOTALL)
_TEXT_GROUP = re.compile(r"\\(?:text[a-z]{0,2}|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*\}")
_WORD = re.compile(
    r"(?<![\\{A-Za-z])(?!sqrt|sin\b|cos\b|tan\b|log\b)"
    r"(?:(?<!\d)[A-Za-z]{3,}|[A-Za-z]{4,}|is|in|of|to|at|on|so|as|it|[Hh]e|[ckm]m|[km]g|m[lL]|ft|lbs?|oz|hrs?|mph)"
    r"(?![(^_A-Za-z])"
)
_CLAUSE_END = re.compile(r"\.\s|[,;] (?=[a-z]{2,} )| \((?=[A-Za-z]{2,}[ )]|[^()=]{1,80}=)")
_MATHS = re.compile(r"\d|\\[a-z]")
_PAPER_NUMBER = re.compile(r"[-+]?\d*[.,/]?\d+")


def _last(matches: Iterator[re.Match[str]]) -> re.Match[str] | None:
    return next(iter(deque(matches, maxlen=1)), None)


def _opening(output: str) -> int:
    """The length of the space and special tokens before the first word."""
    opening = _OPENING.match(output)
    return opening.end() if opening else 0


def _turn_end(output: str) -> int | None:
    """Where the model writes a special token, or starts a question of its own.

    `Question:` only restates the real one while thinking and before any working, and in bold before any answer.
    """
    start = _opening(output)
    ends = [_END_OF_TURN.search(output), SPECIAL_TOKEN.search(output, start)]
    if output.startswith("<think>", start):
        start = len(output.partition("</think>")[0])
    for earlier, question in ((_MATHS, _NEXT_QUESTION), (_ANY_ANSWER, _BOLD_QUESTION)):
        if found := earlier.search(output, start):
            ends.append(question.search(output, found.start()))
    return min((end.start() for end in ends if end), default=None)


def own_text(output: str) -> str:
    """The model's reply: what follows its `<think>` block, up to the end of its turn."""
    thought, closed, reply = output[_opening(output) : _turn_end(output)].partition("</think>")
    return _CURRENCY.sub("", tidy(reply if closed else "" if thought.startswith("<think>") else thought))


def has_answered(output: str) -> bool:
    """Whether generation may stop. `#### N` is not enough, since MetaMathQA's form puts the marker after it."""
    return _turn_end(output) is not None or bool(_MARKED.search(own_text(output[: output.rfind("\n") + 1])))


def is_settled(output: str) -> bool:
    """Whether the answer stands even if the token limit cut the output here: a finished `#### N` line is enough."""
    return has_answered(output) or marked_answer(output[: output.rfind("\n") + 1]) is not None


def last_box(text: str) -> str | None:
    box = _last(_BOX.finditer(text))
    if box is None or box[1]:
        return box and box[1].rstrip(".")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[box.end() :]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[box.end() : box.end() + brace.start()].strip() or None
    return None


def prose_words(text: str) -> list[re.Match[str]]:
    """The words that are no part of a formula."""
    masked = _TEXT_GROUP.sub(lambda group: "_" * len(group[0]), text)
    # `3 and 5` is one answer.
    return list(_WORD.finditer(re.sub(r"(?<=[\d$,}] )and(?= [-\d$\\])", "___", masked)))


def _bare(phrase: str) -> str:
    phrase = re.sub(r"\\[()\]]|(?<!\\)\\\[|\*\*|(?<!\\)\$", "", phrase).lstrip(" :=≈~`\"'")
    # What is left of `18 a day`, `5 m` or `$4/week` once the words are gone.
    phrase = _SHORT_UNIT.sub("", phrase.rstrip(" \t\r.,;:*(`\"'°"))
    sums, _, result = phrase.rpartition("=")
    # `3 + 4 = 7` states 7, but `y = 2x` is an answer as a whole.
    return phrase if re.search(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])", sums) else result.strip()


def without_unit(answer: str) -> str:
    """18 for `18 eggs` or `₹18`. Anything but one number and its unit stays as it is."""
    plain = _CURRENCY.sub("", answer)
    number = _stated(plain) if len(plain) <= MAX_ANSWER_LENGTH and _QUANTITY.fullmatch(plain) else None
    return number if number and NUMBER.fullmatch(number.removesuffix("%")) else answer


def _boxed(text: str) -> str | None:
    box = last_box(text)
    return box and without_unit(box)


def _stated(phrase: str) -> str | None:
    """The answer in what follows a marker: `18 dollars a day.` gives 18, and an expression stays whole."""
    if (box := _boxed(phrase)) is not None:
        return box
    clause = _CLAUSE_END.split(phrase[: 4 * MAX_ANSWER_LENGTH], maxsplit=1)[0]
    if prose_words(clause):
        clause = clause.rpartition("=")[2]
        edges = [0, *(edge for word in prose_words(clause) for edge in word.span()), len(clause)]
        between = (clause[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        clause = next((part.removeprefix("'s").removeprefix(" a ") for part in between if _MATHS.search(part)), clause)
    return _bare(clause) or None


def marked_answer(output: str) -> str | None:
    """The `strict` rule: the first `The answer is:` or `####` of the reply."""
    text = own_text(output)
    hashed = (line for line in _HASHED.finditer(text) if not _HEADING.match(line[1]) and line[1].rstrip()[-1] != ":")
    markers = [marker for marker in (_MARKED.search(text), next(hashed, None)) if marker]
    return _stated(min(markers, key=lambda marker: marker.start())[1]) if markers else None


def announced_answer(text: str) -> str | None:
    """What follows the last `answer is` or `Answer:`, unless that only opens the working."""
    words = _last(_ANNOUNCED.finditer(text))
    phrase = words and re.match(_PHRASE, text[words.end() :])
    if not words or not phrase:
        return None
    sentence, *rest = re.split(r"\.\s|\n", text[words.end() + phrase.start(1) :], maxsplit=1)
    if words[1] and NUMBER.search("".join(rest)) and not NUMBER.fullmatch(_bare(sentence.replace("=", "_"))):
        return None
    one_word = len(sentence.split()) == 1 and not NUMBER.search(text)
    named = _MATHS.search(sentence) or re.match(r"\$|\([A-E]\)", sentence) or one_word
    return _stated(sentence) if named else None


def _last_value(text: str) -> str | None:
    """The last number, or the formula that it is part of: `$\\frac{1}{2}$` does not end in 2."""
    number = _last(NUMBER.finditer(text))
    if number is None:
        return None
    near = text[max(0, number.start() - MAX_ANSWER_LENGTH) : number.end() + MAX_ANSWER_LENGTH]
    end = min(number.start(), MAX_ANSWER_LENGTH) + len(number[0])
    for formula in _FORMULA.finditer(near):
        inside = (formula[1] or formula[2] or formula[3]).strip()
        if formula.start() < end < formula.end() and not prose_words(inside):
            return _bare(inside.rpartition("=")[2]) or number[0]
    token = near[:end].split()[-1] + re.split(r"\s", near[end:], maxsplit=1)[0]
    if re.search(r"\\(?:d?frac|sqrt|pi)|\d\^", token):
        return _bare(token.rpartition("=")[2])
    return number[0] + "%" * near.startswith("%", end)


def _unmarked(text: str) -> str | None:
    return _boxed(text) or announced_answer(text) or _last_value(text)


def _tagged(text: str) -> str | None:
    _, opened, inside = text.rpartition("</answer>")[0].rpartition("<answer>")
    if not opened:
        return None
    inside = inside.strip()
    return _unmarked(inside) if "\n" in inside or prose_words(inside) else _stated(inside)


def final_answer(output: str) -> str | None:
    """The `flexible` rule: the marked answer, else the last answer tags, box, `the answer is` or number."""
    text = own_text(output)
    return marked_answer(output) or _tagged(text) or _unmarked(text)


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
