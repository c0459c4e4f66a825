"""The subtasks of any chain whose steps have one right value. Donors take a piece from another row."""

import re
from collections.abc import Iterator
from itertools import takewhile
from random import Random
from textwrap import shorten
from typing import Any, NamedTuple

from hf_cot.core.errors import require
from hf_cot.data.forms import writer_of
from hf_cot.models.encoding import cut_tokens
from hf_cot.plugins.task import Chain, Reasoning, Task
from hf_cot.tasks.shared.completions import cut_completion
from hf_cot.tasks.shared.subtasks import Pieces, Subtask, flatten


class CutChain(NamedTuple):
    question: Pieces
    ending: list[int]
    """The fixed end of the prompt."""
    leads: list[list[int]]
    """The fixed tokens that the model writes before each step, and before the answer."""
    values: list[list[int]]
    parts: dict[str, int | None]


def _questions(prompts: list[str]) -> tuple[list[dict[str, str]], str]:
    """A piece for each word that varies, with the fixed words before it; and the fixed end.

    Prompts of unlike lengths are one piece each.
    """
    words = [re.findall(r"\s*\S+|\s+", prompt) for prompt in prompts]
    from_the_end = zip(*(each[:0:-1] for each in words), strict=False)
    shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, from_the_end)]
    ending, bodies = "".join(reversed(shared)), [each[: len(each) - len(shared)] for each in words]
    if len(set(map(len, bodies))) > 1:
        return [{"question": "".join(body)} for body in bodies], ending
    ends = [at for at, column in enumerate(zip(*bodies, strict=True), 1) if len(set(column)) > 1] or [len(bodies[0])]
    spans = {f"q{number}": slice(*span) for number, span in enumerate(zip([0, *ends], ends, strict=False), 1)}
    return [{name: "".join(body[span]) for name, span in spans.items()} for body in bodies], ending


class RowSubtask:
    tries = 10

    def __init__(self, chains: list[CutChain], targets: list[str], written: int, asking: str) -> None:
        """`targets` names all that the model writes, and `asking` the fixed tokens after which this one comes."""
        self.targets, self.written, self.hop, self.asking = targets, written, written + 1, asking
        self.is_last, self.target_name = self.hop == len(targets), targets[written]
        self.steps = [name for name in chains[0].parts if name != "answer"]
        inputs = [self.pieces(chain) for chain in chains]
        self.pools = {name: sorted({tuple(each[name]) for each in inputs}) for name in inputs[0] if name != asking}

    def pieces(self, chain: CutChain) -> Pieces:
        leads = [chain.ending + chain.leads[0], *chain.leads[1:]]
        steps = {self.targets[at]: leads[at] + chain.values[at] for at in range(self.written)}
        return chain.question | steps | ({self.asking: leads[self.written]} if leads[self.written] else {})

    def target(self, chain: CutChain) -> list[int]:
        return chain.values[self.written]

    def lead_in(self, chain: CutChain) -> list[tuple[list[int], list[int]]]:
        lead = chain.leads[self.written]
        return [(flatten(self.pieces(chain))[: -len(lead)], lead)] if lead else []

    def is_changeable(self, name: str) -> bool:
        return name != self.asking

    def donors(self, chain: CutChain, name: str, rng: Random) -> Iterator[Pieces]:
        own = self.pieces(chain)
        for other in map(list, rng.sample(self.pools[name], len(self.pools[name]))):
            if other != own[name] and len(other) == len(own[name]):
                yield own | {name: other}

    def donor_target(self, name: str, names: list[str]) -> str:
        return "unknown"

    def parts(self, chain: CutChain) -> dict[str, int | None]:
        return {name: chain.parts[name] for name in (self.target_name, *self._sought())}

    def _sought(self) -> list[str]:
        """The step that it writes or, for a model that writes none, all of them."""
        return [self.target_name] if not self.is_last else [] if self.written else self.steps

    def bridges(self, names: list[str]) -> list[tuple[str, str]]:
        return [(step, names[-1]) for step in self._sought()]


def row_subtasks(
    task: Task, tokenizer: Any, rows: list[Chain], reasoning: Reasoning, style: str
) -> tuple[list[CutChain], list[Subtask]]:
    """For rows with one number of steps."""
    require(
        len({len(row["steps"]) for row in rows}) == 1,
        f"Rows of one size in the {task.name} task have unlike numbers of steps, so their stages cannot be lined up.",
    )
    questions, ending = _questions([task.write(row, reasoning, style)[0] for row in rows])
    names, chains = [*(f"s{at + 1}" for at in range(len(rows[0]["steps"]))), "answer"], []
    writer = writer_of(task, rows[0])
    form, is_whole = writer.form, reasoning == "cot" and writer.form.name == "full"
    places = form.places(len(names) - 1) if reasoning == "cot" and form.has_steps_first else ()
    for row, question in zip(rows, questions, strict=True):
        start, prompt = len(question) + 1, [*question.values(), ending]
        whole = cut_tokens(tokenizer, prompt + cut_completion(writer.task, row, "cot", style))
        ids = whole if is_whole else cut_tokens(tokenizer, prompt + cut_completion(task, row, reasoning, style))
        # The lens reads one token. The first of several would pass for any value that starts alike, even the answer.
        parts = [value[0] if len(value) == 1 else None for value in whole[start + 1 :: 2]]
        require(all(ids[start + 1 :: 2]), f"A step of {row['question']!r:.60} has no token of its own to be traced by.")
        asked = dict(zip(question, ids, strict=False))
        chains.append(
            CutChain(asked, ids[start - 1], ids[start::2], ids[start + 1 :: 2], dict(zip(names, parts, strict=True)))
        )
    leads = cut_completion(task, rows[0], reasoning, style)[::2]
    asking = [
        shorten(lead if chains[0].leads[0] or at else ending, 14, placeholder="…") or "next"
        for at, lead in enumerate(leads)
    ]
    targets = [*(names[place] for place in places), "answer"]
    return chains, [RowSubtask(chains, targets, written, name) for written, name in enumerate(asking)]
