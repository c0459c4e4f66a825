"""Any chain of thought that is neither a graph nor maths: a step for each line, and an answer of one line."""

import re
from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.errors import require
from hf_cot.tasks.base import CHAIN_SCHEMA, Chain, Corrupter, NoiseTarget, Reading, Reasoning, Task
from hf_cot.tasks.math import ALPACA_PROMPT, COT_CUE
from hf_cot.tasks.math_answers import ANSWER_MARKER
from hf_cot.tasks.text_answers import FORMS, lines_of, read_reply

TEXT_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("matcher", pa.string())])
DEFAULT_MATCHER = "normalised"

_MARKED = re.compile(rf"^[ \t]*{re.escape(ANSWER_MARKER)}[ \t]*(\S.*)", re.MULTILINE)
_NEXT_QUESTION = re.compile(r"\n(?:### Instruction|Below is an instruction)")


def _after_thinking(output: str) -> str:
    return output.partition("</think>")[2] if output.lstrip().startswith("<think>") else output


class Text(Task):
    name = "text"
    styles = ("alpaca", "chat")

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        cot = reasoning == "cot"
        reply = "\n".join((*(row["steps"] if cot else ()), f"{ANSWER_MARKER} {row['answer']}"))
        if style == "chat":
            return row["question"], reply
        return ALPACA_PROMPT.format(question=row["question"]) + COT_CUE * cot, f" {reply}"

    def read(self, output: str, style: str) -> Reading:
        """The first line that opens with the trained marker, or else the answer as an untuned model states it."""
        own = _after_thinking(_NEXT_QUESTION.split(output, maxsplit=1)[0])
        if marked := _MARKED.search(own):
            return Reading(lines_of(own[: marked.start()]), marked[1].strip())
        return Reading(*read_reply(own.rpartition("</think>")[2]))

    def same_answer(self, answer: str, gold: str) -> bool:
        return self.is_right(answer, {"answer": gold})

    def is_right(self, answer: str, row: Chain) -> bool:
        matcher = row.get("matcher") or DEFAULT_MATCHER
        require(matcher in FORMS, f"A row has the matcher {matcher!r}. Use one of: {', '.join(FORMS)}.")
        form = FORMS[matcher](answer)
        return form is not None and form == FORMS[matcher](row["answer"])

    def has_answered(self, output: str) -> bool:
        return bool(_MARKED.search(_after_thinking(output).rpartition("\n")[0]) or _NEXT_QUESTION.search(output))

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """With probability `ratio` a step is dropped or, as often, swapped for a step of another chain."""
        require(target == "steps", "Noise on the text task changes only steps. Leave the noise target at steps.")
        pool = pc.unique(pc.list_flatten(train["steps"]).cast(pa.large_string()))

        def foreign(start: int, own: set[str]) -> list[str]:
            """The first step from `start` on that the row does not have. None exists if all rows have its steps."""
            for index in range(start, start + len(own) + 1):
                if (step := pool[index % len(pool)].as_py()) not in own:
                    return [step]
            return []

        def corrupt(row: Chain, rng: Random) -> tuple[list[str], str]:
            steps, own = [], set(row["steps"])
            for step in row["steps"]:
                # Every step takes the same draws at any ratio, so a higher ratio only adds noisy steps.
                hit, swap, start = rng.random() < ratio, rng.random() < 0.5, int(rng.random() * len(pool))
                if not hit:
                    steps.append(step)
                elif swap:
                    steps += foreign(start, own)
            return steps, row["answer"]

        return corrupt
