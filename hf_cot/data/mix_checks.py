"""Whether one model can learn all the parts of a mixture."""

from collections.abc import Iterator, Mapping
from itertools import combinations, permutations
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset, before_noise, row_batches
from hf_cot.data.mixture import Mixture
from hf_cot.plugins.task import CHAT, COUPLED

_FIX = "Give the parts different words, or mark the questions of one with `map`."


def check_styles(parts: Mapping[str, ChainDataset]) -> None:
    """A chat template and coupled positions hold for the whole model. Other styles may differ from part to part."""
    for style, what in ((CHAT, "a chat template"), (COUPLED, "coupled positions")):
        has, lacks = ([name for name, part in parts.items() if (part.style == style) == side] for side in (True, False))
        if has and lacks:
            raise HfCotError(
                f"{has[0]} is in the style {style} and {lacks[0]} in {parts[lacks[0]].style}, but a model has {what} "
                "for all its rows or for none. Build them in one --style."
            )
        if has and style == COUPLED:
            Mixture({name: part.task for name, part in parts.items()}, style).check_coupled()


class _Prompts:
    """Those of one part, with their true answers."""

    def __init__(self, part: ChainDataset) -> None:
        self.task, style = part.task, part.style
        self.answers: dict[str, str] = {}
        for row in (row for table in part.splits.values() for batch in row_batches(table) for row in batch):
            self.answers[" ".join(self.task.write(row, "direct", style)[0].split())] = before_noise(row)["answer"]

    def look_alike(self, other: "_Prompts") -> str | None:
        """One of the other's that could be its own: by its length, by its words, and by those that all its own have."""
        used, lengths, in_all = set(), set(), set(next(iter(self.answers)).split())
        for words in map(str.split, self.answers):
            used.update(words)
            lengths.add(len(words))
            in_all.intersection_update(words)
        alike = (
            text for text in other.answers if len(words := text.split()) in lengths and in_all <= set(words) <= used
        )
        return next(alike, None)

    def clashes(self, other: "_Prompts") -> list[str]:
        """The prompts that both have, with different answers."""

        def agree(text: str) -> bool:
            row: dict[str, Any] = {"answer": self.answers[text]}
            return self.task.agree(self.answers[text], other.answers[text], row)

        shared = [text for text in self.answers if other.answers.get(text, self.answers[text]) != self.answers[text]]
        return shared if self.task.generated else [text for text in shared if not agree(text)]


def prompt_notes(parts: Mapping[str, ChainDataset]) -> Iterator[str]:
    """Refuses generated parts that a model could not tell apart. People's files may disagree now and then."""
    prompts = {name: _Prompts(part) for name, part in parts.items()}
    for (name, own), (other_name, other) in combinations(prompts.items(), 2):
        if clashes := own.clashes(other):
            text = clashes[0]
            fault = (
                f"{len(clashes):,} prompts have one answer in {name} and another in {other_name}, such as {text!r:.80} "
                f"({own.answers[text]:.40} and {other.answers[text]:.40})"
            )
            require(not (own.task.generated and other.task.generated), f"{fault}, so no model can learn both. {_FIX}")
            yield f"Warning: {fault}."
    for (name, own), (other_name, other) in permutations(prompts.items(), 2):
        is_open = own.task.name != other.task.name and own.task.generated and other.task.generated
        if is_open and (alike := own.look_alike(other)):
            raise HfCotError(
                f"{name} and {other_name} are different tasks, but nothing in a prompt of {other_name} such as "
                f"{alike!r:.80} tells a model which is asked. {_FIX}"
            )
