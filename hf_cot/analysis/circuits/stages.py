"""The stages of a chain, and the donors that differ from a question in one piece."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from hf_cot.analysis.facts import COPY, Path, Reader

Pieces = dict[str, list[int]]
# So many of the entities that have a relation are tried as a donor, in random order, before giving up.
_MOST_TRIED = 2000


def is_changeable(name: str) -> bool:
    """An entity or a relation, and not a fixed word."""
    return bool(re.fullmatch(rf"[er]\d+{COPY}?", name))


def _index(name: str) -> int:
    return int(name[1:].removesuffix(COPY)) - 1


@dataclass(frozen=True)
class Stage:
    """One generated entity. It reads the question and the bridges so far, and writes the entity after `hop` hops."""

    reader: Reader
    hop: int
    written: int
    """How many bridges are in its input: hop - 1 with CoT, and 0 without."""

    def pieces(self, path: Path) -> Pieces:
        return self.reader.pieces(path.entities[0], path.relations, path.entities[1 : 1 + self.written])

    def target(self, path: Path) -> int:
        return self.reader.entity_token(path.entities[self.hop])

    def copies(self, path: Path) -> list[tuple[list[int], int]]:
        """The tokens that the model has to copy in this stage before its entity, each with the input before it."""
        ids: list[int] = []
        found = []
        for name, tokens in self.pieces(path).items():
            if name.endswith(COPY) and _index(name) == self.written:
                found.append((ids, tokens[0]))
            ids = ids + tokens
        return found

    def bears_on_target(self, name: str, pieces: list[str]) -> bool:
        """In the graph, the target follows from the last entity in the input and the relations up to this hop.

        Where the model has copied one of those, it follows from the copy.
        """
        if name + COPY in pieces:
            return False
        index = _index(name)
        return index == self.written if name[0] == "e" else self.written <= index < self.hop

    def _candidates(self, path: Path, name: str, rng: Random) -> Iterator[tuple[list[str], list[str]]]:
        """The entities in the input and the relations, with one of them changed to another that fits the graph."""
        facts, index = self.reader.facts, _index(name)
        entities, relations = list(path.entities[: 1 + self.written]), list(path.relations)
        pool = facts.heads_of[relations[index]] if name[0] == "e" else facts.relations_from[path.entities[index]]
        changed = entities if name[0] == "e" else relations
        own = changed[index]
        for other in rng.sample(pool, min(len(pool), _MOST_TRIED)):
            if other != own:
                changed[index] = other
                yield entities, relations

    def donor(self, path: Path, name: str, rng: Random) -> Pieces | None:
        """The input with one piece changed, in a question that has an answer. None if the graph has no such."""
        facts, index, own = self.reader.facts, _index(name), self.pieces(path)
        for entities, relations in self._candidates(path, name, rng):
            # Where the changed piece leads, whatever bridges are written after it.
            start = index if name[0] == "e" else 0
            led = facts.follow(entities[start], relations[start:])
            if led is None:
                continue
            # A piece that comes before the written bridge must lead elsewhere too. Otherwise a model that
            # ignores the bridge and works it out again would show no effect.
            is_later_relation = name[0] == "r" and index >= self.hop
            if not is_later_relation and self.reader.entity_token(led[self.hop - start]) == self.target(path):
                continue
            pieces = self.reader.pieces(entities[0], relations, entities[1:])
            twin = name.removesuffix(COPY) if name.endswith(COPY) else name + COPY
            pieces |= {twin: own[twin]} if twin in own else {}
            if [len(ids) for ids in pieces.values()] == [len(ids) for ids in own.values()]:
                return pieces
        return None


def stages_of(reader: Reader, hops: int, cot: bool) -> list[Stage]:
    return [Stage(reader, hop, hop - 1) for hop in range(1, hops + 1)] if cot else [Stage(reader, hops, 0)]
