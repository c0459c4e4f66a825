"""The letter of a choice, as people and models write it."""

import re
import unicodedata

# The words with which a model offers a second answer.
HEDGE = (
    r"(?i:(?:(?:but|(?:al)?though|however),? )?(?:(?:(?:and/)?or|maybe|perhaps|possibly|alternatively"
    r"|(?:otherwise|else)(?!.{0,30}\bwould\b)|it (?:could|might|may)(?: also| well)? be)\b,? ?){1,3})"
)
ALSO_RIGHT = r"(?:\w+ also|could|might|may) (?:be )?(?:correct|right|possible|plausible|valid|true)"

_MARKUP = re.compile(
    r"\\(?:boxed|fbox|text\w*|math\w+|rm|bf|q?quad)\b|\\[()\[\] ,;!]|[$*`\"“”{}~]|\b_|_\b|[✅✓✔☑\ufe0f]"
)
_LETTER = re.compile(
    r"(?i:(?:therefore|thus|clearly|probably|(?:most )?likely),? )?"
    r"(?i:(?:the )?(?:(?:answer|option|choice|letter):? )+)?"
    r"(?:[(\[']([A-Za-z])[)\]']|([A-Za-z])(?:\)|(?=[.:!。]?$|[.:] ))"
    r"|([A-Z])(?=[,;] | (?:[-\u2013—] |[-(]?\d|\(|because |since |as |is (?:the )?(?:correct|right|best))))"
)
_NAMED = r"(?i:option |choice )?[(\[]?"
# What follows these is talk about the answer, in which other letters may be ruled out.
_TALK = r"\b(?:because|since|as|not|whereas|while|unlike|rather|[Bb]oth)\b"
# A second letter is on offer if it is listed with the first, follows a hedge, or is called right too. A plain `or`
# within an option's own text, as in `A. Vitamin C or D`, is no hedge.
_OFFERS = (
    rf"^(?: ?(?:[,;/&+(]|and\b|{HEDGE})){{1,4}} ?{_NAMED}([A-Z])\b(?!\)? (?!or |and |are )[a-z])",
    rf"\b(?!(?<=\w )or [A-Z](?![.):] \w| \()){HEDGE}{_NAMED}(?!I [a-z])([A-Z])\b",
    rf"\b([A-Z])\)? {ALSO_RIGHT}",
    rf"^.(?:(?!\. |{_TALK}).)*?(?<!\b[A-Z])(?<!\b[A-Z],)(?:[,;/]| and) ([A-J])(?:[.:] \w| \()",
)
_REMARK = re.compile(rf"(?<=[.!]) (?=\S+ (?:\S+ )?[a-z])|{_TALK}")
# A label has a text of its own, or is listed. The `(C)` of `(B) Carbon (C)` is neither.
_LABEL = re.compile(r" \(?([A-Z])\) (?!and |or )|(?:[,;/]| and) \(?([A-Z])\)")
_TEXT_FIRST = re.compile(
    rf"(?!\W*[A-Z]\W*[.,:;/])(?:(?!\b(?:{HEDGE}|not\b|and \())[^()])+[ *]\((?i:option |choice )?([A-J]\)[^()]*)"
)


def choice_letter(text: str) -> str | None:
    """B for `b`, `$B$`, `B. Paris`, `option B` or `(B). (A) is wrong.` None for `A dog`, and for `(A) or (B)`."""
    text = " ".join(_MARKUP.sub(" ", unicodedata.normalize("NFKC", text)).split())
    text = re.sub(r"(?<=\() | (?=[).,:])", "", text)
    if not (found := _LETTER.match(text)):
        return None
    letter, rest = found[1] or found[2] or found[3], text[found.end() :]
    if letter.islower():
        rest = re.sub(r"\b(?!a \w)[a-h]\b", lambda other: other[0].upper(), rest)
    others = {other for offer in _OFFERS for other in re.findall(offer, rest)}
    labels = map("".join, _LABEL.findall(_REMARK.split(rest, maxsplit=1)[0]))
    return letter.upper() if others.union(labels) <= {letter.upper()} else None


def chosen_letter(text: str) -> str | None:
    """As `choice_letter`, where the answer is known to be a choice. Its text may then come first: `zinc (B)`."""
    return choice_letter(text) or choice_letter(label[1] if (label := _TEXT_FIRST.fullmatch(text)) else "")
