"""Cutting text into sentences that join to it again."""

import re

_ENVIRONMENT = (
    r"(?:align(?:ed|at)?|equation|eqnarray|gather(?:ed)?|multline|split|cases|array|tabular|[pbBvV]?matrix)\*?"
)
# Each of these gives up at the next opener of its kind, so that openers which are never closed cost linear time.
_WHOLE = "|".join(
    [
        r"```(?:(?!```).)*+(?:```|\Z)",
        r"`[^`\n]++`",
        r"\\\[(?:[^\\]|\\[^\[\]])*+\\\]",
        r"\\\((?:[^\\]|\\[^()])*+\\\)",
        r"\$\$(?:(?!\$\$|\n\n).)++\$\$",
        # Prices are no formula: in `$5. It was $6` a space stands before the second sign, and a digit after it.
        r"\$(?!\s)(?:[^$\\\n]|\\[^$\n]|\\\$(?!\$))++(?<!\s)\$(?!\d)",
        r"(?<![\d$])(?<!\d )\$ (?:[^$\\\n]|\\[^\n])++(?<= )\$(?! ?\d)",
        rf"\\begin\{{(?P<name>{_ENVIRONMENT})\}}(?:(?!\\(?:begin|end)\{{(?P=name)\}}).)*+\\end\{{(?P=name)\}}",
        r"\\(?:boxed|text)\{(?:[^{}]|\{[^{}]*+\})*+\}",
    ]
)
_CLOSERS = r"""["'\u201d\u2019)\]*_]*+"""
_MARKS = re.compile(
    rf"(?P<whole>{_WHOLE})|\\[\\$!]|(?P<line>\n)|(?P<stop>[.!?…]++){_CLOSERS}|(?P<wide>[。\uff01\uff1f]++[」』”\uff09]*+)",
    re.DOTALL,
)
_GAP = re.compile(r"\s*+")
_CONTENT = re.compile(r"[^\W_]")
_STOP_IN_FORMULA = re.compile(r"(?<!\.)(?<!\\right)\. ?(?:\$\$?|\\[)\]])\Z")
_LEADS_IN = re.compile(r"[:,\uff1a][*_]*[^\S\n]*\Z")
_LIST_NUMBER = re.compile(
    r"[\s>#*_(-]*+(?:(?:Step|Case|Part) )?(?:\d{1,3}(?:\.\d{1,2})*|[A-Za-z]|[ivx]{2,4}|[IVX]{2,4})"
)
_LAST_WORD = re.compile(r"(?<![\w.'\u2019])(?:[^\W\d]+\.)*[^\W\d]+\Z")
_NEXT_WORD = re.compile(r"""["'\u201c\u2018(*_]{0,3}([^\W\d]{1,20}\.?|.)""", re.DOTALL)
_NAME_BEFORE = re.compile(r"(?<![\w.])(?:[A-Z][a-z]+\.?|[A-Z]\.) [A-Z]\Z")
_FACTORIAL = re.compile(r"(?:[\d)}]|(?<![^\W\d])[^\W\d])\Z")
# How far back a word is looked for.
_NEAR = 40

_NEVER_LAST = re.compile(r"Dr|Mr|Mrs|Ms|Mx|Prof|Rev|Capt|Lt|Sgt|Mt|vs|cf|viz|[Ee]\.g|[Ii]\.e")
_BEFORE_A_NUMBER = re.compile(r"(?i:approx|ca|ch|eqn?s?|figs?|pp|vol)|Nos?|Sec|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec")
_BEFORE_A_NAME = re.compile(r"St|Gen|Gov|Sen|Col|(?:[^\W\d]{1,2}\.)+[^\W\d]")
_SHORTENED = re.compile(
    r"(?i:etc|al|approx|avg|resp|lbs?|oz|ft|in|yds?|mi|sq|cu|gal|qt|pt|tsp|tbsp|hrs?|mins?|secs?|mo|yrs?|wks?|[ckm]m|kg)"
    r"|Jr|Sr|Inc|Ltd|Co|Corp|Ave|Rd"
)
# After an initial or `U.S.`, one of these opens a sentence, and any other capital goes on with a name.
_OPENS_A_SENTENCE = re.compile(
    r"A|After|Also|Alternatively|An|And|As|At|Because|But|Each|Finally|First|For|He|Hence|Her|Here|His|Hmm|How|However"
    r"|I|If|In|Is|It|Let|Maybe|Next|No|Now|Okay|On|She|Since|So|That|The|Then|There|Therefore|These|They|This|Thus|To"
    r"|Wait|We|What|When|Which|Yes|You"
)


def _full_stop_ends(before: str, following: str) -> bool:
    """Whether a full stop ends a sentence, from the text just before it and the word after it."""
    last = _LAST_WORD.search(before)
    word = last[0] if last else ""
    if _NEVER_LAST.fullmatch(word) or (_BEFORE_A_NUMBER.fullmatch(word) and following[0] in "0123456789$"):
        return False
    if len(word) == 1 and word.isupper():
        if re.fullmatch(r"[A-Z]\.", following):
            return False
        if not (_NAME_BEFORE.search(before) and following[0].isupper()):
            return True
    elif not _BEFORE_A_NAME.fullmatch(word):
        return following[0].isupper() or not _SHORTENED.fullmatch(word)
    return bool(_OPENS_A_SENTENCE.fullmatch(following.rstrip(".")))


def _ends_within_a_line(text: str, start: int, mark: re.Match[str], following: str) -> bool:
    """Whether a mark that a space follows ends the sentence that began at `start`."""
    if mark["whole"]:
        return following[0].isupper() and bool(_STOP_IN_FORMULA.search(mark[0][-12:]))
    stop, before = mark["stop"], text[max(start, mark.start() - _NEAR) : mark.start()]
    if not stop:
        return False
    if stop == ".":
        opening = before.rpartition("\n")[2]
        is_list_number = len(opening) < _NEAR and _LIST_NUMBER.fullmatch(opening)
        return not is_list_number and _full_stop_ends(before, following)
    is_doubtful = mark[0] != stop or stop[0] in ".…" or (stop[0] == "!" and _FACTORIAL.search(before))
    return following[0].isupper() if is_doubtful else following[0] not in "=+*/<>,"


def sentences(text: str) -> list[str]:
    """The sentences of a text. Joined with nothing between them, they are the text.

    A line's end also ends one, unless a colon or a comma leads on from it. Titles, initials, decimals and list numbers
    end none, and formulas and code stay whole. Line breaks stay with the sentence before them and spaces go with the
    next, as most tokenizers have them, so that the first sentences of a text end where one of its tokens does.
    """
    parts, start, gap_end = [], 0, 0
    content = _CONTENT.search(text)
    for mark in _MARKS.finditer(text):
        if content is None:
            break
        if mark.start() < gap_end or mark.end() <= content.start():
            continue
        gap = _GAP.match(text, mark.start() if mark["line"] else mark.end())
        assert gap is not None
        gap_end, line_end = gap.end(), text.rfind("\n", *gap.span()) + 1
        if line_end:
            ends = not _LEADS_IN.search(text, max(start, gap.start() - _NEAR), gap.start())
        elif mark["wide"]:
            ends = True
        else:
            following = _NEXT_WORD.match(text, gap_end) if gap[0] else None
            ends = following is not None and _ends_within_a_line(text, start, mark, following[1])
        # What has no letter or digit, such as a rule, is no sentence.
        if ends and (content := _CONTENT.search(text, gap_end)):
            end = line_end or mark.end()
            parts.append(text[start:end])
            start = end
    return [*parts, text[start:]] if text else []
