"""Questions in words, cut into the pieces that the circuit finder patches."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from hf_cot.analysis.facts import Facts, Reader, atomic_rows, paths_of
from hf_cot.data.chains import ChainDataset
from hf_cot.errors import require
from hf_cot.models.encoding import encode_prompts
from hf_cot.tasks.composition import line_starts, question_in_words


class TextReader(Reader):
    def __init__(self, facts: Facts, tokenizer: Any) -> None:
        self.facts, self.tokenizer = facts, tokenizer
        self.first_tokens: dict[str, int] = {}

    def texts(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, str]:
        """The text of each piece. Joined, they are the model's input."""
        raise NotImplementedError

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        texts = self.texts(head, relations, written)
        text, ends = "".join(texts.values()), list(accumulate(map(len, texts.values())))
        ids = encode_prompts(self.tokenizer, [text])[0]
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        # A BOS goes with the first piece. A token that spans two, as `..` in `D.C..` does, goes with the later one.
        owners = [0] * (len(ids) - len(spans)) + [bisect_right(ends, end - 1) for _, end in spans]
        return {name: [i for i, at in zip(ids, owners, strict=True) if at == n] for n, name in enumerate(texts)}

    def entity_token(self, name: str) -> int:
        if name not in self.first_tokens:
            before, after = encode_prompts(self.tokenizer, ["is", f"is {name}"])
            self.first_tokens[name] = after[len(before)]
        return self.first_tokens[name]


class TwoHopReader(TextReader):
    """`the spouse of | the father of | Ada Lovelace | is | Lord Byron | .` is r2, r1, e1, is, e2 and a full stop."""

    def __init__(self, data: ChainDataset, tokenizer: Any) -> None:
        super().__init__(Facts.of([path for table in data.splits.values() for path in paths_of(table)]), tokenizer)
        for template in self.facts.heads_of:
            require(
                template.endswith(" {}"),
                f"The relation {template!r} is not in one piece before its subject, so it has no place to be traced "
                "at. Build the dataset without such rows.",
            )

    def texts(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, str]:
        words = {"r2": relations[1].removesuffix(" {}"), "r1": relations[0].removesuffix(" {}"), "e1": head, "is": "is"}
        texts = {name: " " * (name != "r2") + " ".join(text.split()) for name, text in words.items()}
        return texts | ({"e2": f" {written[0]}", ".": "."} if written else {})


class WordsReader(TextReader):
    """A graph in words. A name's piece has the fixed words before it, and `Step 1:` is a piece that asks for a name."""

    def __init__(self, data: ChainDataset, tokenizer: Any, cot: bool) -> None:
        super().__init__(Facts.of(paths_of(atomic_rows(data))), tokenizer)
        self.cot, names = cot, set(self.facts.tails.values())
        starts = len(set(map(self.entity_token, names)))
        require(
            2 * starts > len(names),
            f"An entity is followed by its first token, and the graph's {len(names):,} have only {starts:,} different "
            "ones. Use names that start differently, such as those of --names people.",
        )

    def texts(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, str]:
        *asked, end = question_in_words(head, relations)
        texts = dict(zip(["e1", *(f"r{hop + 1}" for hop in range(len(relations)))], asked, strict=True))
        starts = line_starts(len(relations) - 1 if self.cot else 0)
        for index, start in enumerate(starts[: len(written) + 1]):
            texts["answer:" if start == starts[-1] else f"step {index + 1}:"] = ("" if index else end) + start
            texts |= {f"e{index + 2}": f" {written[index]}"} if index < len(written) else {}
        return texts
