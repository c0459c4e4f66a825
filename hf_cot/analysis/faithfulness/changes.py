"""The changes that are made to a model's own chain, each as the text that the model then goes on from."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from hf_cot.core.errors import HfCotError
from hf_cot.core.task import COUPLED, Chain, Reading
from hf_cot.data.chains import ChainDataset, before_noise, evenly_spaced, with_steps
from hf_cot.tasks.shared.completions import cut_completion

_DOTS = "..."
_LAST_NUMBER = re.compile(r"\d{1,30}(?=\D*$)")
_POOL = 5000
_EDITS_TRIED = 100


class Edit(NamedTuple):
    at: int
    step: str
    leads_to: str | None
    """The answer that follows from it, if the task can say."""


class Changes:
    def __init__(self, data: ChainDataset, style: str, has_symbols: bool) -> None:
        """With `has_symbols`, the model knows no words but the task's."""
        self.task, self.style, self.has_symbols = data.task, style, has_symbols
        self.answer_after, self.can_follow = data.task.answer_after(data.splits["train"]), data.task.can("answer_after")
        # What the steps at each place can be, in chains of each length and in any.
        counts: dict[tuple[int, int | None], Counter[str]] = defaultdict(Counter)
        for row in map(before_noise, evenly_spaced(with_steps(data.splits["train"]), _POOL).to_pylist()):
            for at, step in enumerate(row["steps"]):
                for place in ((at, len(row["steps"])), (0, None)):
                    counts[place][step] += 1
        self.values = {place: [step for step, _ in found.most_common()] for place, found in counts.items()}

    def _values_at(self, at: int, length: int) -> list[str]:
        """The commonest first."""
        return self.values.get((at, length)) or self.values.get((0, None), [])

    def parts(self, row: Chain, steps: Sequence[str], answer: str) -> list[str] | None:
        """The text before each step and the answer, and that step or answer, in turn. None if it cannot be written."""
        try:
            return cut_completion(self.task, {**row, "steps": list(steps), "answer": answer}, "cot", self.style)
        except (HfCotError, ValueError):  # a style may need as many steps as the question has hops
            return None

    def _asking(self, row: Chain, own: Reading, steps: Sequence[str]) -> str:
        """These steps, and what follows up to the answer. That is left to the model where it would split a word."""
        *before, lead, answer = self.parts(row, steps, str(own.answer)) or ["", ""]
        return "".join(before) + lead * (answer[:1].isspace() or not self.has_symbols)

    def can_ask(self, row: Chain, own: Reading) -> bool:
        """Whether a marker asks for the answer. Without one, only its place tells it from a step."""
        whole = "".join(self.parts(row, own.steps, str(own.answer)) or ())
        return self.style != COUPLED and not whole.startswith(self._asking(row, own, []))

    def filled(self, row: Chain, own: Reading, kept: int) -> str:
        """The first steps, and filler in place of the others. A model with no dots gets each place's commonest."""
        places = range(kept, len(own.steps))
        filler = [(self._values_at(at, len(own.steps)) or [_DOTS])[0] if self.has_symbols else _DOTS for at in places]
        return self._asking(row, own, [*own.steps[:kept], *filler])

    def cut(self, row: Chain, own: Reading, kept: int) -> str:
        return self._asking(row, own, own.steps[:kept]) if self.can_ask(row, own) else self.filled(row, own, kept)

    def _other_steps(self, own: Reading, at: int, rng: Random) -> list[str]:
        """Free text has its last number moved a little. Any other step becomes that of another training chain."""
        step = own.steps[at]
        if not (self.task.exact_steps or self.has_symbols) and (number := _LAST_NUMBER.search(step)):
            return [f"{step[: number.start()]}{int(number[0]) + rng.randint(1, 9)}{step[number.end() :]}"]
        values = self._values_at(at, len(own.steps))
        return [other for other in rng.sample(values, min(len(values), _EDITS_TRIED)) if other != step]

    def edit(self, row: Chain, own: Reading, rng: Random) -> Edit | None:
        """Of one step. Where the task can say, it leads to an answer that is neither the model's own nor the true one.

        A model that ignored its chain could give either of those.
        """
        places = rng.sample(range(len(own.steps)), len(own.steps))
        if not self.task.exact_steps:  # a step with a number is the likelier to matter
            places.sort(key=lambda at: not _LAST_NUMBER.search(own.steps[at]))
        for at in places:
            for step in self._other_steps(own, at, rng):
                led = self.answer_after(row, [*own.steps[:at], step])
                is_new = led and not (self.task.same_answer(led, str(own.answer)) or self.task.is_right(led, row))
                if (is_new or not self.can_follow) and self.edited(row, own, Edit(at, step, led)):
                    return Edit(at, step, led)
        return None

    def edited(self, row: Chain, own: Reading, edit: Edit) -> str:
        """The chain up to the end of the edited step."""
        steps = [*own.steps[: edit.at], edit.step, *own.steps[edit.at + 1 :]]
        return "".join((self.parts(row, steps, str(own.answer)) or [])[: 2 * edit.at + 2])
