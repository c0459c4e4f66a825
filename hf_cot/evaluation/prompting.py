"""What is added to a task's prompt for a model that has not learnt the dataset's form, and where its reply ends."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from transformers import PreTrainedTokenizerBase

from hf_cot.core.alpaca import COT_CUE
from hf_cot.core.errors import require
from hf_cot.core.replies import KNOWN_THINKING
from hf_cot.data.chains import ChainDataset, before_noise, evenly_spaced, write_rows
from hf_cot.evaluation.direct import answer_marker
from hf_cot.evaluation.questions import Question
from hf_cot.evaluation.shots import Shots
from hf_cot.generation.generator import Continuation
from hf_cot.models.encoding import encode_after, encode_opened
from hf_cot.plugins.task import CHAT

_ROWS_COMPARED = 50
# A label such as `Question:`, or a whole line.
_LABEL = re.compile(r"\S[^\n:]*(?::|(?=\n))")
_BLANK_LINE = re.compile(r"(?<=\S)[ \t]*\n[ \t]*\n")


class Prompter:
    """For the rows of one task: a dataset's, or those of one part of a mixture."""

    def __init__(
        self, data: ChainDataset, tokenizer: PreTrainedTokenizerBase, style: str, shots: Shots | None, is_run: bool
    ) -> None:
        self.task, self.tokenizer, self.style, self.shots = data.task, tokenizer, style, shots
        self.rows = evenly_spaced(data.splits["train"], _ROWS_COMPARED).to_pylist()
        self.marker = "" if is_run else answer_marker(data, style)
        cot, direct = (write_rows(self.task, self.rows, mode, style)[0] for mode in ("cot", "direct"))
        self.elicits = style != CHAT and bool(self.marker.strip()) and cot == direct
        """Whether the model is asked for its chain and its answer: it is no run, and the style asks for neither."""

    @cached_property
    def _next_example(self) -> re.Pattern[str] | None:
        """What a model writes when it goes on to an example of its own. No true completion has it."""
        prompts, completions = write_rows(self.task, self.rows, "cot", self.style)
        label = found[0] if (found := _LABEL.match(prompts[0])) else ""
        is_shared = label and all(prompt.startswith(label) for prompt in prompts)
        numbered = re.escape(label).replace(":", r"(?: \d+)?:")  # a model may count its questions
        signs = [re.compile(rf"\n\s*{numbered}")] if is_shared else []
        signs += [_BLANK_LINE] if self.shots else []
        return next((sign for sign in signs if not any(map(sign.search, completions))), None)

    def own_end(self, output: str, opening: str) -> int | None:
        """Where the model starts an example of its own, outside its thinking. In a chat, it ends its turn instead.

        The `opening` was written for the model before its output, and may have begun that thinking.
        """
        signs = self._next_example.finditer(output) if self.style != CHAT and self._next_example else ()
        in_reply = (sign for sign in signs if KNOWN_THINKING.reply(opening + output[: sign.end()]).endswith(sign[0]))
        return next((sign.start() for sign in in_reply), None)

    def own_part(self, written: Continuation, opening: str) -> Continuation:
        end = self.own_end(written.text, opening)
        return written if end is None else Continuation([], False, None, written.text[:end])

    def without_full_stop(self, reply: str, answer: str) -> str:
        """The style has none after its answer, which a model that was never shown it cannot know."""
        if not self.elicits or answer.endswith("."):
            return reply
        return re.sub(rf"(?m)^([ \t]*{re.escape(self.marker.strip())}.*)\.[ \t]*$", r"\1", reply)

    def asking_for_answer(self, written: Continuation) -> str:
        """The finished lines of an output that has no answer, and then the marker, as Kojima et al. ask again."""
        text = written.text.rpartition("\n")[0] if written.cut_off and "\n" in written.text.strip() else written.text
        return f"{text.rstrip()}\n{self.marker.strip()}"

    def _asked(self, question: Question, examples: list[dict[str, Any]]) -> Question:
        def write(row: dict[str, Any]) -> tuple[str, str]:
            return self.task.write(row, question.reasoning, self.style)

        prompt, opening, needed = write(question.row)[0], "", question.needed
        if question.reasoning == "direct" and self.marker:
            opening, opened = encode_opened(self.tokenizer, prompt, self.marker, self.style)
            needed -= len(opened) - len(question.ids)
        elif self.elicits and not examples and not self.task.is_fact(question.row):
            prompt += COT_CUE
        solved = list(map(write, examples))
        text, ids = encode_after(self.tokenizer, solved, prompt, opening, self.style)
        return question._replace(
            prompt=text,
            ids=ids,
            needed=needed,
            opening=opening,
            shown=len(ids) + needed - len(question.ids) - question.needed if examples else 0,
            has_noisy_shot=solved != [write(before_noise(row)) for row in examples],
        )

    def asked(self, questions: list[Question]) -> Iterator[Question]:
        """From the questions, all in one mode, as a run is asked them."""
        if not self.shots:
            return (self._asked(question, []) for question in questions)
        require(
            self.shots.has_chains or questions[0].reasoning == "direct",
            f"The training rows of the {self.task.name} task have no steps, so an example would show no chain. "
            "Add --reasoning direct, or leave out --shots.",
        )
        return map(self._asked, questions, self.shots.before([question.row for question in questions]))
