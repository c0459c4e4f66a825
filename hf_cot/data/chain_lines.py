"""Text files with a chain on each line, `question||steps #### answer`, as Deng et al. publish theirs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError

# Their GSM8K files have each step in a pair of angle brackets. The others have one step.
_STEP = re.compile(r"<<([^<>]*)>>")


def read_chain_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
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
