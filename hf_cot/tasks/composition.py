"""Paths in a knowledge graph (section 3.1): `e1 r1 r2` is followed by `e2 e3` with CoT, and by `e3` without.

The style `restated` repeats each hop before its result, `e1 r1 e2 r2 e3`, and `words` is English.

In every style a row's `question` is in symbols, and its other columns hold the graph's own names. A name has no line
break and no space at either end.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from random import Random
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.tasks.base import CHAIN_SCHEMA, Chain, Corrupter, NoiseTarget, Reading, Reasoning, Task
from hf_cot.tasks.math_answers import ANSWER_MARKER

GRAPH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("entities", pa.list_(pa.string())), ("relations", pa.list_(pa.string()))])

_SPACE = "▁"
# Tokenizers find special tokens such as <eos> even inside a word, so no name may bring a `<`.
_ESCAPED = re.compile(rf"[%<{_SPACE}]|[^\S ]")
_STEP_LABEL = re.compile(r"^Step \d+: *")
# Tokens that an output in words may spend on each hop beyond the true chain, for a wrong name that is longer.
_SPARE_TOKENS = 32


@lru_cache(maxsize=1 << 16)
def symbol(name: str) -> str:
    """An entity's token. No two names share one, and none holds whitespace or a special token."""
    return _ESCAPED.sub(lambda found: quote(found[0]), name).replace(" ", _SPACE)


def relation_symbols(relations: Iterable[str], entities: Iterable[str]) -> list[str]:
    """A relation that is named like an entity gets a token of its own."""
    taken = set(entities)
    return [symbol(name) + "<relation>" * (name in taken) for name in relations]


def _name(token: str) -> str:
    name = unquote(token.replace(_SPACE, " "))
    # The padding token must not pass for an entity named `<pad>`. No name ends in a space.
    return name if symbol(name) == token else f"{token} "


def as_typed(text: str) -> str:
    """A text in symbols, with the names that they stand for. Where one holds a space, dots part them."""
    names = [_name(token.removesuffix("<relation>")).rstrip(" ") for token in text.split()]
    return (" · " if any(" " in name for name in names) else " ").join(names)


def _names(train: pa.Table, column: str) -> list[str]:
    """Every name in a column, in an order (e2 before e10) that does not depend on which chains were drawn."""
    return sorted(pc.unique(pc.list_flatten(train[column])).to_pylist(), key=lambda name: (len(name), name))


def entity_names(train: pa.Table) -> list[str]:
    return _names(train, "entities")


def sub_question(row: Chain, head: str, start: int, hops: int) -> dict[str, Any]:
    """Up to `hops` of a row's relations from index `start`, asked of `head`. Its truth stays that of the row's path."""
    *steps, answer = [*row["steps"], row["answer"]][start : start + hops]
    return dict(row) | {
        "question": " ".join([symbol(head), *row["question"].split()[1 + start :][:hops]]),
        "steps": steps,
        "answer": answer,
        "entities": [head, *steps, answer],
        "relations": row["relations"][start : start + hops],
    }


def question_in_words(head: str, relations: Sequence[str]) -> list[str]:
    """The prompt, cut after the head and after each relation."""
    quoted = (json.dumps(name, ensure_ascii=False)[:-1] for name in relations)
    asked = (('", then ' if hop else " and follow ") + name for hop, name in enumerate(quoted))
    return [f"Question: Start at {head}", *asked, '". Where do you arrive?\nAnswer:']


def line_starts(steps: int) -> list[str]:
    """What comes before each name that is written. One name a line, so that no punctuation can be taken for its end."""
    labels = [*(f"Step {number + 1}:" for number in range(steps)), ANSWER_MARKER]
    return [("\n" if index else " ") + label for index, label in enumerate(labels)]


def _in_words(row: Chain, steps: Sequence[str]) -> tuple[str, str]:
    lines = zip(line_starts(len(steps)), [*steps, row["answer"]], strict=True)
    prompt = "".join(question_in_words(row["entities"][0], row["relations"]))
    return prompt, "".join(f"{start} {name}" for start, name in lines)


def _from_words(output: str) -> Reading:
    steps: list[str] = []
    for line in filter(None, map(str.strip, output.split("\n"))):
        if line.startswith(ANSWER_MARKER):
            return Reading(steps, line.removeprefix(ANSWER_MARKER).strip() or None)
        steps.append(_STEP_LABEL.sub("", line))
    return Reading(steps, None)


class Composition(Task):
    name = "composition"
    styles = ("symbols", "restated", "words")
    exact_steps = True

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        steps = row["steps"] if reasoning == "cot" else ()
        if style == "words":
            return _in_words(row, steps)
        written = [*map(symbol, steps), symbol(row["answer"])]
        if style == "restated" and reasoning == "cot":
            head, *relations = row["question"].split()
            written = [head, *(token for hop in zip(relations, written, strict=True) for token in hop)]
        return row["question"], " ".join(("", *written))

    def read(self, output: str, style: str) -> Reading:
        if style == "words":
            return _from_words(output)
        names = list(map(_name, output.split()))
        return Reading(names[2:-1:2] if style == "restated" else names[:-1], names[-1] if names else None)

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        """A restated chain is right only if its copies of the question are, which the steps alone do not show."""
        if style != "restated":
            return {}
        tokens = output.split()
        whole = {"chain": tokens == self.write(row, reasoning, style)[1].split()}
        return whole | ({"copy": tokens[:1] + tokens[1::2] == row["question"].split()} if reasoning == "cot" else {})

    def has_answered(self, output: str) -> bool:
        return _from_words(output.rpartition("\n")[0]).answer is not None

    def max_new_tokens(self, row: Chain) -> int:
        hops = len(row["relations"])
        if row["style"] == "words":  # no tokenizer needs more than a token a byte
            return len(_in_words(row, row["steps"])[1].encode()) + _SPARE_TOKENS * hops
        # Room for a chain twice too long, and for tokenizers that spend a token on each space.
        return 2 * (2 * hops + 1 if row["style"] == "restated" else hops) + 2

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        if style == "words":
            return []
        entities = entity_names(train)
        return [*map(symbol, entities), *relation_symbols(_names(train, "relations"), entities)]

    def is_fact(self, row: Chain) -> bool:
        return len(row["relations"]) == 1

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """With probability `ratio`, a row's bridges, its answer or both become other entities (3.4, D.7)."""
        entities = entity_names(train)
        position = {name: index for index, name in enumerate(entities)}

        def another(name: str, rng: Random) -> str:
            return entities[(position[name] + 1 + int(rng.random() * (len(entities) - 1))) % len(entities)]

        def corrupt(row: Chain, rng: Random) -> tuple[list[str], str]:
            # Every row takes the same draws at any ratio and target, so a higher ratio only adds noisy rows.
            hit = rng.random() < ratio
            steps = [another(step, rng) for step in row["steps"]]
            answer = another(row["answer"], rng)
            return (
                steps if hit and target != "answer" else row["steps"],
                answer if hit and target != "steps" else row["answer"],
            )

        return corrupt
