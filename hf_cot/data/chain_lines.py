"""Text files with a chain on each line, `question||steps #### answer`, as Deng et al. publish theirs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError

# Their GSM8K files have each step in a pair of angle brackets. The others have one step.
_STEP = re.compile(r"<<([^<>]*)>>")


def is_chain_lines(opening: str) -> bool:
    """Judged by the first line, where a table has its header."""
    first = opening.lstrip().partition("\n")[0]
    return "||" in first or "####" in first


def read_chain_lines(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place, (question, _, reply) = f"{path}, line {number}", line.partition("||")
        if line.count("||") != 1 or reply.count("####") != 1:
            raise HfCotError(
                f"{place} is not `question||steps #### answer`, with each mark once: {line.strip()!r:.60}. Fix the "
                "line or, for a table or JSON, give the file its own ending."
            )
        chain, _, answer = (part.strip() for part in reply.partition("####"))
        steps = [chain] if _STEP.sub("", chain).strip() else _STEP.findall(chain)
        yield place, {"question": question.strip(), "steps": steps, "answer": answer}
