"""What a worked solution states that can be wrong: its results, and numbers that it brings in from nowhere."""

import re
from collections.abc import Sequence

from hf_cot.tasks.math.noise import SKIPPED, result_span

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SKIPPED_RESULT = re.compile(rf"= ?({re.escape(SKIPPED)})")


def claims_in(question: str, steps: Sequence[str]) -> list[list[tuple[int, int]]]:
    """Any other number repeats one of the question or the chain, and which comes next is a matter of wording."""
    known, claims = set(_NUMBER.findall(question)), []
    for step in steps:
        start, end = result_span(step) or (0, 0)
        claims.append([skipped.span(1) for skipped in _SKIPPED_RESULT.finditer(step)])
        for number in _NUMBER.finditer(step):
            if start <= number.start() < end or number[0] not in known:
                claims[-1].append(number.span())
            known.add(number[0])
    return claims
