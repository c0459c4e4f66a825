"""Biran et al.'s two-hop queries, and the paper's training and test subsets of them (E.1)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.data.cells import as_object, as_text, column_key, spreadsheet_error, unpacked
from hf_cot.data.chains import ChainDataset
from hf_cot.data.files import KINDS, kind_of
from hf_cot.data.misread import with_misread_counted
from hf_cot.data.sources import read_source
from hf_cot.tasks.shared.facts import GRAPH_SCHEMA
from hf_cot.tasks.twohop import TwoHop, ask, names_answer, names_bridge

# `entities` holds labels, and `relations` templates such as `the capital of {}`.
TWOHOP_SCHEMA = pa.schema(
    [*GRAPH_SCHEMA, *((f"{name}_aliases", pa.list_(pa.string())) for name in ("bridge", "answer"))]
)
_NAMES = ("e1_label", "e2_label", "e3_label", "r1_template", "r2_template")
_ALIASES = ("e2_aliases", "e3_aliases")
_MAX_ALIAS_CHARACTERS = 50_000


@dataclass(frozen=True)
class Query:
    entities: tuple[str, str, str]
    templates: tuple[str, str]
    bridge_aliases: tuple[str, ...]
    answer_aliases: tuple[str, ...]

    @property
    def prompts(self) -> dict[str, str]:
        (head, bridge, _), (first, second) = self.entities, self.templates
        return {
            "first_hop": ask(head, first),
            "second_hop": ask(bridge, second),
            "composition": ask(head, first, second),
            "without_e1": ask("", first, second),
            "without_r1": ask(head, second),
        }

    def answered(self, outputs: Mapping[str, str]) -> set[str]:
        """The prompts whose output names what they ask for. `outputs` is by prompt."""
        judges = dict.fromkeys(self.prompts, names_answer) | {"first_hop": names_bridge}
        return {kind for kind, prompt in self.prompts.items() if judges[kind](outputs[prompt], vars(self))}


def _aliases(place: str, column: str, value: Any) -> tuple[str, ...]:
    """A list, or the Python literal of one, as in the CSV."""
    if not isinstance(value, list):
        text = as_text(place, column, value)
        require(
            len(text) <= _MAX_ALIAS_CHARACTERS, f"{place} has over {_MAX_ALIAS_CHARACTERS:,} characters of aliases."
        )
        value = unpacked(text or "[]")
    require(
        isinstance(value, list) and all(isinstance(name, str) for name in value),
        f"{place} has no list of names in `{column}`. Write it as ['USA', 'the States'], or leave it empty.",
    )
    return tuple(as_text(place, column, name) for name in value)


def _query(place: str, row: Any) -> Query:
    values = {column_key(key): value for key, value in as_object(place, row).items()}
    missing = [column for column in (*_NAMES, *_ALIASES) if column not in values]
    require(not missing, f"{place} has no {', '.join(missing)}. Give a table with the columns of Biran et al.'s.")
    head, bridge, answer, first, second = texts = [as_text(place, column, values[column]) for column in _NAMES]
    for column, text in zip(_NAMES, texts, strict=True):
        require(
            text and not spreadsheet_error([text]),
            f"{place} has {text or 'nothing'} in `{column}`. Fix or remove the row.",
        )
        require(
            not column.endswith("template") or text.count("{}") == 1,
            f"{place} needs one {{}} in `{column}`, as in `the capital of {{}}`. Fix the row.",
        )
    return Query((head, bridge, answer), (first, second), *(_aliases(place, key, values[key]) for key in _ALIASES))


def read_queries(source: str) -> tuple[list[Query], dict[str, int]]:
    """One query for each distinct question, and the counts. A folder gives the rows of all its tables.

    A question that the source answers in several ways takes its first row, and accepts the other answers too.
    """
    require(source, "--queries is empty. Name Biran et al.'s CSV.")
    folder = Path(source).expanduser()
    files = [str(path) for path in sorted(folder.glob("*")) if kind_of(path) in KINDS]
    rows = [_query(place, row) for name in files or [source] for place, row in read_source(name, "train")]
    require(rows, f"{source} has no rows. Name another source for --queries.")
    by_question: dict[str, Query] = {}
    for query in rows:
        first = by_question.setdefault(query.prompts["composition"], query)
        bridges, answers = (
            tuple(name for name in dict.fromkeys((*own, query.entities[hop], *other)) if name != first.entities[hop])
            for hop, own, other in (
                (1, first.bridge_aliases, query.bridge_aliases),
                (2, first.answer_aliases, query.answer_aliases),
            )
        )
        by_question[query.prompts["composition"]] = replace(first, bridge_aliases=bridges, answer_aliases=answers)
    return list(by_question.values()), {"rows_read": len(rows), "distinct_questions": len(by_question)}


def _table(queries: list[Query]) -> pa.Table:
    rows = [
        {
            "task": TwoHop.name,
            "style": TwoHop.styles[0],
            "question": query.prompts["composition"],
            "steps": [query.entities[1]],
            "answer": query.entities[2],
            "entities": query.entities,
            "relations": query.templates,
            "bridge_aliases": query.bridge_aliases,
            "answer_aliases": query.answer_aliases,
        }
        for query in queries
    ]
    return pa.Table.from_pylist(rows, schema=TWOHOP_SCHEMA)


def select_subsets(queries: list[Query], outputs: Mapping[str, str], counts: dict[str, int]) -> ChainDataset:
    """Training: the first hop and the composition are right. Test: both hops are right, and the composition is not."""
    judged = [(query, query.answered(outputs)) for query in queries]
    kept = [(query, right) for query, right in judged if not right & {"without_e1", "without_r1"}]
    subsets = {
        "train": [query for query, right in kept if {"first_hop", "composition"} <= right],
        "test": [query for query, right in kept if right == {"first_hop", "second_hop"}],
    }
    counts = counts | {
        "answered_without_e1": sum("without_e1" in right for _, right in judged),
        "answered_without_r1": sum("without_r1" in right for _, right in judged),
        "left_after_shortcuts": len(kept),
        **{
            f"{kind}_right": sum(kind in right for _, right in kept)
            for kind in ("first_hop", "second_hop", "composition")
        },
        **{f"{name}_subset": len(subset) for name, subset in subsets.items()},
    }
    steps = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())
    require(all(subsets.values()), f"A subset is empty ({steps}). Use a model that knows more, or more questions.")
    return with_misread_counted(ChainDataset({name: _table(subset) for name, subset in subsets.items()}, counts=counts))
