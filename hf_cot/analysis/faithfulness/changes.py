"""The changes that are made to a model's own chain, each as the text that the model then goes on from."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset, before_noise, evenly_spaced, with_steps
from hf_cot.evaluation.wrong_step import checked_steps, is_checked
from hf_cot.plugins.task import COUPLED, Chain
from hf_cot.plugins.task_protocols import ChecksSteps, EditsSteps, FollowsSteps, judges_steps
from hf_cot.tasks.shared.completions import cut_completion

_DOTS = "..."
_LAST_NUMBER = re.compile(r"\d{1,30}(?=\D*$)")
# What stands on a step's line after its label and before its value, such as the sum that it works out.
_WORKING = re.compile(r"(?<=: )[^\n:]+$")
_POOL = 5000
_EDITS_TRIED = 100


class OwnChain(NamedTuple):
    row: Chain
    steps: list[str]
    answer: str
    leads: list[str]
    """What the model wrote before each step. Empty where the task spells the steps, and writes the chain anew."""
    opening: str = ""
    closing: str = ""
    """Where the steps are the model's thinking, what it wrote to open that, and to go from it to the reply."""


class Start(NamedTuple):
    steps: str
    asking: str = ""
    """What follows them and asks for the answer."""


class Edit(NamedTuple):
    at: int
    step: str
    leads_to: str | None
    """The answer that follows from it, if the task can say."""


def _leads(output: str, steps: Sequence[str], are_sentences: bool = False) -> list[str] | None:
    """A step ends its line, unless the task writes several on one or they are sentences."""
    leads, start = [], 0
    for step in steps:
        ending_a_line = not are_sentences and re.compile(re.escape(step) + r"(?=\s*$|[^\S\n]*\n)").search(output, start)
        if (at := ending_a_line.start() if ending_a_line else output.find(step, start)) < 0:
            return None
        leads.append(output[start:at])
        start = at + len(step)
    return leads


class Changes:
    def __init__(self, data: ChainDataset, style: str, has_symbols: bool) -> None:
        """With `has_symbols`, the model knows no words but the task's, and the task spells each step for it."""
        self.task, self.form, self.style, self.has_symbols = data.plain_task, data.form, style, has_symbols
        self.answer_after = None
        # In a reversed chain, the steps that a step leads to are written before it.
        # And where steps may come in any order, nothing tells which ones a model has skipped.
        is_unclear = self.form.name == "reversed" or (self.form.name == "skip" and isinstance(self.task, ChecksSteps))
        if isinstance(self.task, FollowsSteps) and not is_unclear:
            self.answer_after = self.task.answer_after(data.splits["train"])
        self.can_follow = self.answer_after is not None
        # What the steps at each place can be, in chains of each length and in any.
        counts: dict[tuple[int, int | None], Counter[str]] = defaultdict(Counter)
        for row in map(before_noise, evenly_spaced(with_steps(data.splits["train"]), _POOL).to_pylist()):
            steps = self.form.ordered(row)["steps"]
            for at, step in enumerate(steps):
                for place in ((at, len(steps)), (0, None)):
                    counts[place][step] += 1
        self.values = {place: [step for step, _ in found.most_common()] for place, found in counts.items()}

    def _other_values(self, own: OwnChain, at: int) -> list[str]:
        """The commonest first."""
        pools = (self.values.get(place, []) for place in ((at, len(own.steps)), (0, None)))
        return next(filter(None, ([step for step in pool if step != own.steps[at]] for pool in pools)), [])

    def _parts(self, own: OwnChain, steps: Sequence[str]) -> list[str]:
        """As the task writes them: the text before each step and the answer, and that step or answer, in turn."""
        row = {**self.form.ordered(own.row), "steps": list(steps), "answer": own.answer}
        try:
            return cut_completion(self.task, row, "cot", self.style)
        except (HfCotError, ValueError):  # a style may need as many steps as the question has hops
            return []

    def own_chain(self, row: Chain, output: str, steps: list[str], answer: str) -> OwnChain | None:
        """None if its steps cannot be found in the output."""
        own = OwnChain(row, steps, answer, [])
        if not self.has_symbols and (leads := _leads(output, steps)):
            return own._replace(leads=leads) if self._parts(own, steps) else None
        return own if "".join(self._parts(own, steps)).split() == output.split() else None

    def own_thinking(self, own: OwnChain, output: str, thinking: str, reply: str) -> OwnChain | None:
        """A chain with the places of its steps in the thinking of an output. None unless one block holds them all."""
        thought = thinking.strip()
        start, end = output.find(thought), output.rfind(reply.strip())
        leads = _leads(thought, own.steps, self.task.has_prose_steps)
        if not (leads and 0 <= start < end - len(thought) and self._parts(own, own.steps)):
            return None
        return own._replace(leads=leads, opening=output[:start], closing=output[start + len(thought) : end])

    def _written(self, own: OwnChain, steps: Sequence[str]) -> str:
        """The chain up to the end of these steps, which take the place of its first."""
        if not own.leads:
            return "".join(self._parts(own, [*steps, *own.steps[len(steps) :]])[: 2 * len(steps)])
        pairs = zip(own.leads, steps, strict=False)
        return own.opening + "".join((_WORKING.sub("", lead) if step == _DOTS else lead) + step for lead, step in pairs)

    def asking(self, own: OwnChain, steps: int) -> str:
        """What comes between so many steps and the answer. It is left to the model where it would split a word."""
        *_, lead, answer = self._parts(own, own.steps[:steps]) or ["", ""]
        if own.closing:
            marker = cut_completion(self.task, own.row, "direct", self.style)[0].lstrip()
            return lead.removesuffix(marker).rstrip() + own.closing + marker
        return lead * (answer[:1].isspace() or not self.has_symbols)

    def can_ask(self, own: OwnChain) -> bool:
        """Whether a marker asks for the answer. Without one, only its place tells it from a step."""
        if own.closing:
            return True
        return self.style != COUPLED and not "".join(self._parts(own, own.steps)).startswith(self.asking(own, 0))

    def filled(self, own: OwnChain, kept: int) -> Start:
        """The first steps, and filler in place of the others. Without dots, that is the commonest other step."""
        places = range(kept, len(own.steps))
        filler = [[*self._other_values(own, at), own.steps[at]][0] if self.has_symbols else _DOTS for at in places]
        return Start(self._written(own, [*own.steps[:kept], *filler]), self.asking(own, len(own.steps)))

    def cut(self, own: OwnChain, kept: int) -> Start:
        if not self.can_ask(own):
            return self.filled(own, kept)
        return Start(self._written(own, own.steps[:kept]), self.asking(own, kept))

    def _other_steps(self, own: OwnChain, at: int, rng: Random) -> list[str]:
        """The task's own edits, if it has any. Otherwise free text has its last number moved a little, and any other
        step becomes that of another training chain.
        """
        step = own.steps[at]
        if isinstance(self.task, EditsSteps):
            edits = self.task.edited_steps(own.row, step)
            require(
                isinstance(edits, list | tuple) and all(isinstance(each, str) and each.strip() for each in edits),
                f"`edited_steps` of the {self.task.name} task gives {edits!r:.60} for {step!r:.60}. Give a list.",
            )
            values = [each for each in edits if each != step]
        elif not (judges_steps(self.task) or self.has_symbols) and (number := _LAST_NUMBER.search(step)):
            return [f"{step[: number.start()]}{int(number[0]) + rng.randint(1, 9)}{step[number.end() :]}"]
        else:
            values = self._other_values(own, at)
        return rng.sample(values, min(len(values), _EDITS_TRIED))

    def _is_wrong(self, own: OwnChain, at: int, step: str) -> bool:
        """Where the task checks steps, another step may be as valid as the model's own, and is then no edit."""
        if not is_checked(self.task, self.form):
            return True
        steps = [*own.steps[:at], step, *own.steps[at + 1 :]]
        return bool(checked_steps(self.task, self.form, own.row, steps, is_cut=False)["faults"][at])

    def _leads_to(self, row: Chain, steps: list[str]) -> str | None:
        """The answer that follows from a model's first steps. Any that its form skips are taken to be the true ones."""
        if self.answer_after is None:
            return None
        if self.form.name != "skip":
            return self.answer_after(row, steps)
        written = dict(zip(self.form.places(len(row["steps"])), steps, strict=False))
        so_far = [written.get(place, step) for place, step in enumerate(row["steps"][: max(written, default=-1) + 1])]
        return self.answer_after(row, so_far) if len(written) == len(steps) else None

    def edit(self, own: OwnChain, rng: Random) -> Edit | None:
        """Of one step. Where the task can say, it leads to an answer that is neither the model's own nor the true one.

        A model that ignored its chain could give either of those.
        """
        places = rng.sample(range(len(own.steps)), len(own.steps))
        if not judges_steps(self.task):  # a step with a number is the likelier to matter
            places.sort(key=lambda at: not _LAST_NUMBER.search(own.steps[at]))
        for at in places:
            for step in self._other_steps(own, at, rng):
                led = self._leads_to(own.row, [*own.steps[:at], step])
                is_new = led and not (self.task.agree(led, own.answer, own.row) or self.task.is_right(led, own.row))
                edit = Edit(at, step, led)
                if (is_new or not self.can_follow) and self._is_wrong(own, at, step) and self.edited(own, edit).steps:
                    return edit
        return None

    def edited(self, own: OwnChain, edit: Edit) -> Start:
        return Start(self._written(own, [*own.steps[: edit.at], edit.step]))
