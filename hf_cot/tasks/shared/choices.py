"""The letter of a choice, as people and models write it."""

import re
import unicodedata

# The words with which a model offers a second answer.
HEDGE = r"(?i:(?:(?:or|maybe|perhaps|possibly|alternatively|(?:but )?it (?:could|might|may)(?: also)? be)\b,? ?){1,3})"

_MARKUP = re.compile(r"\\(?:boxed|fbox|text\w*|math\w+|rm|bf|q?quad)\b|\\[()\[\] ,;!]|[$*`\"“”{}~]|\b_|_\b")
_LETTER = re.compile(
    r"(?i:(?:therefore|thus|clearly|(?:most )?likely),? )?(?i:(?:the )?(?:(?:answer|option|choice|letter):? )+)?"
    r"(?:[(\[']([A-Za-z])[)\]']|([A-Za-z])(?:\)|(?=[.:!。]?$|[.:] ))"
    r"|([A-Z])(?=[,;] | (?:[-\u2013—] |[-(]?\d|\(|because |since |as |is (?:the )?(?:correct|right|best))))"
)
_NAMED = r"(?i:option |choice )?[(\[]?"
# A second letter is on offer if it is listed with the first, follows a hedge, or is called right too. A plain `or`
# within an option's own text, as in `A. Vitamin C or D`, is no hedge.
_OFFERS = (
    rf"^(?: ?(?:[,;/&+(]|and\b|{HEDGE})){{1,4}} ?{_NAMED}([A-Z])\b(?!\)? (?!or |and |are )[a-z])",
    rf"\b(?!(?<=\w )or [A-Z](?![.):] \w| \()){HEDGE}{_NAMED}(?!I [a-z])([A-Z])\b",
    r"\b([A-Z])\)? \w+ also (?:be )?(?:correct|right|possible|plausible|valid|true)",
)
# What follows these is talk about the answer, in which other letters may be ruled out.
_REMARK = re.compile(r"(?<=[.!]) (?=\S+ (?:\S+ )?[a-z])|\b(?:because|since|as|not|whereas|while|unlike|rather)\b")


def choice_letter(text: str) -> str | None:
    """B for `b`, `$B$`, `B. Paris`, `option B` or `(B). (A) is wrong.` None for `A dog`, and for `(A) or (B)`."""
    text = " ".join(_MARKUP.sub(" ", unicodedata.normalize("NFKC", text)).split())
    text = re.sub(r"(?<=\() | (?=[).,:])", "", text)
    if not (found := _LETTER.match(text)):
        return None
    letter, rest = (found[1] or found[2] or found[3]).upper(), text[found.end() :]
    others = {other for offer in _OFFERS for other in re.findall(offer, rest)}
    labels = re.findall(r" \(?([A-Z])\)", _REMARK.split(rest, maxsplit=1)[0])
    return letter if others.union(labels) <= {letter} else None
