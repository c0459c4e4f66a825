"""A graph's questions in each style, cut into the pieces that analyses patch."""

from collections.abc import Sequence
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.plugins.task import START
from hf_cot.tasks.composition import question_in_words
from hf_cot.tasks.shared.facts import Facts, atomic_rows, paths_of
from hf_cot.tasks.shared.graph_tokens import COPY, GraphTokens, TextTokens
from hf_cot.tasks.shared.lines import line_starts


class SymbolTokens(GraphTokens):
    """Every piece is one token."""

    def __init__(self, data: ChainDataset, tokenizer: Any) -> None:
        atomic = atomic_rows(data.splits["train"])
        self.facts = Facts.of(paths_of(atomic))
        self.entities = {}
        self.relations: dict[str, int] = {}
        vocabulary = tokenizer.get_vocab()
        for row in atomic.to_pylist():
            head, relation, tail = (
                vocabulary[word] for word in "".join(data.task.write(row, "cot", "symbols")).split()
            )
            self.entities |= {row["entities"][0]: head, row["entities"][1]: tail}
            self.relations[row["relations"][0]] = relation

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        return {
            "e1": [self.entities[head]],
            **{f"r{hop}": [self.relations[name]] for hop, name in enumerate(relations, 1)},
            **{f"e{hop}": [self.entities[name]] for hop, name in enumerate(written, 2)},
        }

    def entity_token(self, name: str) -> int:
        return self.entities[name]

    def relation_token(self, name: str) -> int:
        return self.relations[name]


class RestatedTokens(SymbolTokens):
    """`e1 r1 r2 e1' r1' e2 r2'`: the model copies the head, and each relation before it writes that hop's entity."""

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        pieces = super().pieces(head, relations, ())
        for hop, entity in enumerate([head, *written], 1):
            pieces[f"e1{COPY}" if hop == 1 else f"e{hop}"] = [self.entities[entity]]
            pieces[f"r{hop}{COPY}"] = pieces[f"r{hop}"]
        return pieces


class CoupledTokens(SymbolTokens):
    """`e1 r1 r2 <start> e1' e2`. A direct model copies no head."""

    closing = 1

    def __init__(self, data: ChainDataset, tokenizer: Any, cot: bool) -> None:
        super().__init__(data, tokenizer)
        self.start, self.cot = tokenizer.convert_tokens_to_ids(START), cot

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        pieces = super().pieces(head, relations, ()) | {START: [self.start]}
        return pieces | ({f"e1{COPY}": pieces["e1"]} if self.cot else {}) | super().pieces(head, (), written)


class WordsTokens(TextTokens):
    """A graph in words. A name's piece has the fixed words before it, and `Step 1:` is a piece that asks for a name."""

    def __init__(self, data: ChainDataset, tokenizer: Any, cot: bool) -> None:
        super().__init__(Facts.of(paths_of(atomic_rows(data.splits["train"]))), tokenizer)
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
