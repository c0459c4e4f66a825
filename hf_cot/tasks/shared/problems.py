"""Problems in words that come from a user's files, in Alpaca form (D.8) or as a chat."""

from hf_cot.core.alpaca import ALPACA_PROMPT, COT_CUE
from hf_cot.core.traces import chain_text
from hf_cot.plugins.task import CHAT, Chain, Reasoning, Task
from hf_cot.tasks.shared.lines import ANSWER_MARKER
from hf_cot.tasks.shared.plain import PLAIN_STYLES, PlainText


class WordProblems(Task):
    """A subclass gives `read`, and an `is_right` that takes any matcher from the row."""

    styles = ("alpaca", CHAT, *PLAIN_STYLES)
    generated = False
    has_prose_steps = True
    source_settings = ("train", "test")

    def in_style(self, style: str) -> Task:
        return PlainText(self) if style in PLAIN_STYLES else self

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        """The steps, and then the marked answer. Only the CoT prompt asks for the steps."""
        cot = reasoning == "cot"
        reply = f"{chain_text(row['steps'] if cot else ())}{ANSWER_MARKER} {row['answer']}"
        if style == CHAT:
            return f"{row['question']}\n\n{COT_CUE.strip()}" if cot else row["question"], reply
        return ALPACA_PROMPT.format(question=row["question"]) + (COT_CUE if cot else ""), f" {reply}"

    def same_answer(self, answer: str, gold: str) -> bool:
        return self.is_right(answer, {"answer": gold})

    def agree(self, one: str, other: str, row: Chain) -> bool:
        return one == other or self.is_right(one, {**row, "answer": other})
