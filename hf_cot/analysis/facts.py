"""A dataset's graph, and its questions as a model reads them: piece by piece, each piece with its part in the chain."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.chains import ChainDataset
from hf_cot.errors import require

# Ends the name of a piece that the model copied from the question.
COPY = "'"


class Path(NamedTuple):
    """A question with its true entities, from the head to the answer."""

    entities: tuple[str, ...]
    relations: tuple[str, ...]


def paths_of(table: pa.Table) -> list[Path]:
    columns = zip(table["entities"].to_pylist(), table["relations"].to_pylist(), strict=True)
    return [Path(tuple(entities), tuple(relations)) for entities, relations in columns]


def atomic_rows(data: ChainDataset) -> pa.Table:
    train = data.splits["train"]
    return train.filter(pc.equal(pc.list_value_length(train["relations"]), 1))


def paths_by_length(data: ChainDataset, splits: Sequence[str]) -> dict[str, list[Path]]:
    """By split, or by split and hop count where a split mixes them, under the names that evaluation uses."""
    groups = {}
    for split in splits:
        require(split in data.splits, f"The dataset has no split {split!r}. Choose from {', '.join(data.splits)}.")
        paths = paths_of(data.splits[split])
        counts = sorted({len(path.relations) for path in paths})
        for hops in counts:
            name = split if len(counts) == 1 else f"{split}_{hops}hop"
            groups[name] = [path for path in paths if len(path.relations) == hops]
    return groups


@dataclass(frozen=True)
class Facts:
    tails: dict[tuple[str, str], str]

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Facts":
        return cls({(e[i], r): e[i + 1] for e, relations in paths for i, r in enumerate(relations)})

    @cached_property
    def relations_from(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for head, relation in self.tails:
            found[head].append(relation)
        return found

    @cached_property
    def heads_of(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for head, relation in self.tails:
            found[relation].append(head)
        return found

    def follow(self, head: str, relations: Sequence[str]) -> tuple[str, ...] | None:
        """The entities along a question, or None if it has no answer."""
        entities = [head]
        for relation in relations:
            if (entities[-1], relation) not in self.tails:
                return None
            entities.append(self.tails[entities[-1], relation])
        return tuple(entities)


class Reader:
    """How a model reads a graph. A *piece* is the tokens of one entity or relation, named by its part: e1, r1, e2."""

    facts: Facts

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        """A question and the bridges written after it, in reading order."""
        raise NotImplementedError

    def entity_token(self, name: str) -> int:
        """The first token of an entity, as the model would write it."""
        raise NotImplementedError

    def relation_token(self, name: str) -> int | None:
        return None

    def ids(self, head: str, relations: Sequence[str], written: Sequence[str]) -> list[int]:
        return [token for piece in self.pieces(head, relations, written).values() for token in piece]


class SymbolReader(Reader):
    """Every piece is one token."""

    def __init__(self, data: ChainDataset, tokenizer: Any) -> None:
        atomic = atomic_rows(data)
        self.facts = Facts.of(paths_of(atomic))
        self.entities: dict[str, int] = {}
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


class RestatedReader(SymbolReader):
    """`e1 r1 r2 e1' r1' e2 r2'`: the model copies the head, and each relation before it writes that hop's entity."""

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        pieces = super().pieces(head, relations, ())
        for hop, entity in enumerate([head, *written], 1):
            pieces[f"e{hop}{COPY * (hop == 1)}"] = [self.entities[entity]]
            pieces[f"r{hop}{COPY}"] = pieces[f"r{hop}"]
        return pieces
