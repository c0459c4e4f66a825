"""The tasks of reasoning-gym (Stojanovski et al.), for evaluation and for the methods that learn from rewards.

A row has a question and an answer, and no chain. A model puts its answer in `<answer>` tags, as in reasoning-gym.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

from hf_cot.core.traces import chain_text
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.task import Reading, Task
from hf_cot.tasks.gym import builder, library
from hf_cot.tasks.gym.allowed import VERSION
from hf_cot.tasks.gym.settings import GymSettings

Row = Mapping[str, Any]
_INSTRUCTIONS = {
    "cot": "Think step by step, and then give your final answer in this form: <answer>...</answer>",
    "direct": "Give only your final answer, in this form: <answer>...</answer>",
}
# A model may repeat the instruction, whose dots are no answer.
_ANSWER = re.compile(r"<answer>(?!\.\.\.</answer>)((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_TOKENS_TO_REASON = 1024


class Gym(Task):
    """Questions from reasoning-gym, with no chains, tested on other settings or other tasks. Needs the extra `gym`."""

    name = "gym"
    Settings = GymSettings
    styles = ("words", "chat")
    has_steps = False
    has_prose_steps = True

    def build(self, settings: GymSettings, rng: Random) -> Any:
        return builder.splits(settings, rng)

    def checked(self, row: Row) -> Row:
        library.entry_of(row)
        return row

    def write(self, row: Row, reasoning: Any, style: str) -> tuple[str, str]:
        asked = f"{row['question']}\n\n{_INSTRUCTIONS[reasoning]}"
        reply = f"{chain_text(row['steps'] if reasoning == 'cot' else ())}<answer>{row['answer']}</answer>"
        return (asked, reply) if style == "chat" else (f"Question: {asked}\nAnswer:", f" {reply}")

    def read(self, output: str, style: str) -> Reading:
        """The first answer counts, since generation may stop there. Each line before it is a step."""
        found = _ANSWER.search(output)
        lines = map(str.strip, output[: found.start() if found else None].split("\n"))
        return Reading(list(filter(None, lines)), (found[1].strip() or None) if found else None)

    def has_answered(self, output: str) -> bool:
        return bool(_ANSWER.search(output))

    def is_settled(self, output: str) -> bool:
        return self.has_answered(output)

    def is_right(self, answer: str, row: Row) -> bool:
        return library.has_full_score(answer, row)

    def max_new_tokens(self, row: Row) -> int:
        return _TOKENS_TO_REASON + len(row["answer"].encode())

    def shortcuts(self, train: Any) -> dict[str, Callable[[Row], str]]:
        answers: dict[str, Counter[str]] = defaultdict(Counter)
        for row in train.select(["gym_task", "answer"]).to_pylist():
            answers[row["gym_task"]][row["answer"]] += 1
        commonest = {task: max(sorted(counts), key=counts.__getitem__) for task, counts in answers.items()}
        rules = {"the question's last number": lambda row: "".join(_NUMBER.findall(row["question"])[-1:])}
        if len(commonest) > 1:
            rules["its task's commonest answer"] = lambda row: commonest.get(row["gym_task"], "")
        return rules

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        own = {
            "test_id": "unseen questions of the trained tasks and settings",
            "test_ood": "questions of other settings, or of tasks that are not trained. `type` names the task",
        }
        return own.get(split) or super().describe_split(split, settings)

    def card_note(self, settings: Mapping[str, Any]) -> str:
        return (
            f"The questions and answers were made by reasoning-gym {VERSION} (open-thought/reasoning-gym, under the "
            "Apache License 2.0). Cite *Reasoning Gym: Reasoning Environments for Reinforcement Learning with "
            "Verifiable Rewards* (Stojanovski et al., 2025). The rows have no steps, so `cot` holds no reasoning to "
            "train on. Only an answer that gets its task's full score is right."
        )


register_task(Gym())
