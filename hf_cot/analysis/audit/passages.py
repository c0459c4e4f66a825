"""What a model is given to read for a row, and which stretches of that text it is to judge."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from hf_cot.core.errors import HfCotError, first_line
from hf_cot.data.chains import ChainDataset
from hf_cot.data.thinking import thought_length
from hf_cot.plugins.task import Chain, Reasoning
from hf_cot.plugins.task_protocols import AskedInParts, HasClaims, judges_steps
from hf_cot.tasks.shared.completions import find_parts

Spans = Sequence[tuple[int, int]]


class Passage(NamedTuple):
    prompt: str
    completion: str
    parts: dict[int, Spans]
    """By the number of a step or of the answer, its stretches of the completion."""
    thought: int
    """How many of the completion's first characters are thinking."""


class Passages:
    def __init__(self, data: ChainDataset, reasoning: Reasoning, style: str) -> None:
        task = data.task
        self.data, self.task, self.reasoning, self.style = data, task, reasoning, style
        self.claims = task.claims if isinstance(task, HasClaims) else None
        self.is_wording = not (judges_steps(task) or self.claims)
        """Whether nothing tells what a step states from how it is put."""

    def of(self, row: Chain) -> Passage:
        """The row as the model is trained on it."""
        prompt, completion = self.task.write(row, self.reasoning, self.style)
        try:
            found = sorted(find_parts(self.task, row, self.reasoning, self.style, completion))
        except (KeyError, ValueError) as error:
            raise HfCotError(
                f"The {self.task.name} task cannot write a row with other steps ({first_line(error)}), so its steps "
                "cannot be found in the text. Let its `write` take any text as a step."
            ) from None
        parts: dict[int, Spans] = {number: [(start, end)] for number, start, end in found}
        if self.claims:
            steps = [part for part in found if part.number <= len(row["steps"])]
            claims = self.claims(row["question"], [completion[start:end] for _, start, end in steps])
            for step, spans in zip(steps, claims, strict=True):
                parts[step.number] = [(step.start + start, step.start + end) for start, end in spans]
        return Passage(prompt, completion, parts, thought_length(self.data, row, completion))

    def hop(self, row: Chain, number: int) -> Chain:
        """A hop as a question of its own, which starts from what the row has written before it."""
        head = row["steps"][number - 2] if number > 1 else None
        return cast(AskedInParts, self.task).sub_question(row, head, number - 1, 1)
