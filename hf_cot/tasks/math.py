"""Maths word problems in Alpaca form (D.8)."""

from hf_cot.tasks import math_answers
from hf_cot.tasks.base import Chain, Reading, Reasoning, Task

ALPACA_PROMPT = (
    "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{question}\n\n### Response:"
)
COT_CUE = " Let's think step by step."


class Math(Task):
    name = "math"
    styles = ("alpaca",)

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        prompt = ALPACA_PROMPT.format(question=row["question"])
        answer = f"{math_answers.ANSWER_MARKER} {row['answer']}"
        if reasoning == "direct":
            return prompt, f" {answer}"
        return prompt + COT_CUE, " " + "\n".join((*row["steps"], answer))

    def read(self, output: str, style: str) -> Reading:
        working = output.partition(math_answers.ANSWER_MARKER)[0]
        steps = [line.strip() for line in working.split("\n") if line.strip()]
        return Reading(steps, math_answers.final_answer(output))

    def same_answer(self, answer: str, gold: str) -> bool:
        return math_answers.same_value(answer, gold)

    def has_answered(self, output: str) -> bool:
        return math_answers.has_answered(output)
