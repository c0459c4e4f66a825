"""The graph in a dataset's rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.plugins.task import Chain

GRAPH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("entities", pa.list_(pa.string())), ("relations", pa.list_(pa.string()))])


class Path(NamedTuple):
    """A question with its true entities, from the head to the answer."""

    entities: tuple[str, ...]
    relations: tuple[str, ...]


def path_of(row: Chain) -> Path:
    return Path(tuple(row["entities"]), tuple(row["relations"]))


def paths_of(table: pa.Table) -> list[Path]:
    columns = zip(table["entities"].to_pylist(), table["relations"].to_pylist(), strict=True)
    return [Path(tuple(entities), tuple(relations)) for entities, relations in columns]


def atomic_rows(train: pa.Table) -> pa.Table:
    return train.filter(pc.equal(pc.list_value_length(train["relations"]), 1))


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
