"""The subtasks of a chain, and the donors that differ from a question in one piece."""

import re
from collections.abc import Iterator
from random import Random

from hf_cot.tasks.shared.facts import Path
from hf_cot.tasks.shared.graph_tokens import COPY, GraphTokens
from hf_cot.tasks.shared.subtasks import Pieces, Subtask

# So many of the entities that have a relation are tried as a donor, in random order, before giving up.
_MOST_TRIED = 2000


def _index(name: str) -> int:
    return int(name[1:].removesuffix(COPY)) - 1


class GraphSubtask:
    """It writes the entity after `hop` of a question's `hops`, and has `written` bridges in its input."""

    tries = 1

    def __init__(self, tokens: GraphTokens, hop: int, hops: int, written: int) -> None:
        self.tokens, self.hop, self.hops, self.written, self.target_name = tokens, hop, hops, written, f"e{hop + 1}"

    def pieces(self, path: Path) -> Pieces:
        return self.tokens.pieces(path.entities[0], path.relations, path.entities[1 : 1 + self.written])

    def target(self, path: Path) -> list[int]:
        return [self.tokens.entity_token(path.entities[self.hop])]

    def lead_in(self, path: Path) -> list[tuple[list[int], list[int]]]:
        """What it has to copy."""
        ids: list[int] = []
        found = []
        for name, tokens in self.pieces(path).items():
            if name.endswith(COPY) and _index(name) == self.written:
                found.append((ids, tokens))
            ids = ids + tokens
        return found

    def is_changeable(self, name: str) -> bool:
        """An entity or a relation, and not a fixed word."""
        return bool(re.fullmatch(rf"[er]\d+{COPY}?", name))

    def donor_target(self, name: str, names: list[str]) -> str:
        """In the graph, the target follows from the last entity in the input and the relations up to this hop.

        Where the model has copied one of those, it follows from the copy.
        """
        index = _index(name)
        bears = index == self.written if name[0] == "e" else self.written <= index < self.hop
        return "another" if bears and name + COPY not in names else "the same"

    def parts(self, path: Path) -> dict[str, int | None]:
        entities = {f"e{at}": self.tokens.entity_token(name) for at, name in enumerate(path.entities, 1)}
        return {**entities, **{f"r{at}": self.tokens.relation_token(name) for at, name in enumerate(path.relations, 1)}}

    def bridges(self, names: list[str]) -> list[tuple[str, str]]:
        """In the question, every bridge at each piece from which it can be known. After it, the one being written."""
        if self.written:
            return [(self.target_name, names[-1])] if self.hop < self.hops else []
        needed = {hop: ("e1", *(f"r{at + 1}" for at in range(hop))) for hop in range(1, self.hops)}
        return [(f"e{hop + 1}", at) for hop, known in needed.items() for at in names[max(map(names.index, known)) :]]

    def _candidates(self, path: Path, name: str, rng: Random) -> Iterator[tuple[list[str], list[str]]]:
        """The entities in the input and the relations, with one of them changed to another that fits the graph."""
        facts, index = self.tokens.facts, _index(name)
        entities, relations = list(path.entities[: 1 + self.written]), list(path.relations)
        pool = facts.heads_of[relations[index]] if name[0] == "e" else facts.relations_from[path.entities[index]]
        changed = entities if name[0] == "e" else relations
        own = changed[index]
        for other in rng.sample(pool, min(len(pool), _MOST_TRIED)):
            if other != own:
                changed[index] = other
                yield entities, relations

    def donors(self, path: Path, name: str, rng: Random) -> Iterator[Pieces]:
        """Each is of a question that has an answer."""
        facts, index, own = self.tokens.facts, _index(name), self.pieces(path)
        for entities, relations in self._candidates(path, name, rng):
            # Where the changed piece leads, whatever bridges are written after it.
            start = index if name[0] == "e" else 0
            led = facts.follow(entities[start], relations[start:])
            if led is None:
                continue
            # A piece that comes before the written bridge must lead elsewhere too. Otherwise a model that
            # ignores the bridge and works it out again would show no effect.
            is_later_relation = name[0] == "r" and index >= self.hop
            if not is_later_relation and [self.tokens.entity_token(led[self.hop - start])] == self.target(path):
                continue
            pieces = self.tokens.pieces(entities[0], relations, entities[1:])
            twin = name.removesuffix(COPY) if name.endswith(COPY) else name + COPY
            pieces |= {twin: own[twin]} if twin in own else {}
            if [len(ids) for ids in pieces.values()] == [len(ids) for ids in own.values()]:
                yield pieces


def graph_subtasks(tokens: GraphTokens, hops: int, cot: bool) -> list[Subtask]:
    return [GraphSubtask(tokens, hop, hops, hop - 1 if cot else 0) for hop in range(1 if cot else hops, hops + 1)]
