"""Paths in a knowledge graph (section 3.1): `e1 r1 r2` is followed by `e2 e3` with CoT, and by `e3` without.

The style `restated` repeats each hop before its result, `e1 r1 e2 r2 e3`, and `words` is English. In `coupled`,
`e1 r1 r2 <start>` is followed by `e1 e2 e3`, and each entity shares its position with the relation that leaves it.

In every style a row's `question` is in symbols, and its other columns hold the graph's own names. A name has no line
break and no space at either end.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from random import Random
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from hf_cot.core.errors import require
from hf_cot.plugins.form import PLACES
from hf_cot.plugins.registry import register_task
from hf_cot.plugins.task import COUPLED, START, Chain, Corrupter, NoiseTarget, Reading, Reasoning, Task
from hf_cot.tasks.composition.settings import CompositionSettings
from hf_cot.tasks.shared.lines import has_answer_line, read_lines, token_limit, write_lines
from hf_cot.tasks.shared.noise import swapping

if TYPE_CHECKING:
    import pyarrow as pa

DEMO_SETTINGS: dict[str, Any] = {
    "entities": 200,
    "relations": 20,
    "out_degree": 10,
    "ood_fraction": 0.1,
    "ratio": (3.6,),
}
LAST_RELATION = "the last relation's commonest tail"
_SPLITS = {
    "train": "what the model is trained on",
    "train_sample": "a sample of the multi-hop training rows, noise included",
    "atomic_id": "one-hop facts that training chains may use",
    "atomic_ood": "one-hop facts that are trained only on their own",
    "test_id": "unseen chains with nothing held out in them",
    "test_ood": "chains of held-out {split_by}s only",
    "test_mixed": "chains with both",
}
_HELD_OUT = {"fact": "facts", "relation": "relations", "pair": "adjacent relation pairs"}
_SPACE = "▁"
# Tokenizers find special tokens such as <eos> even inside a word, so no name may bring a `<`.
_ESCAPED = re.compile(rf"[%<{_SPACE}]|[^\S ]")


@lru_cache(maxsize=1 << 16)
def symbol(name: str) -> str:
    """An entity's token. No two names share one, and none holds whitespace or a special token."""
    return _ESCAPED.sub(lambda found: quote(found[0]), name).replace(" ", _SPACE)


def relation_symbols(relations: Iterable[str], entities: Iterable[str]) -> list[str]:
    """A relation that is named like an entity gets a token of its own."""
    taken = set(entities)
    return [f"{symbol(name)}<relation>" if name in taken else symbol(name) for name in relations]


def _name(token: str) -> str:
    name = unquote(token.replace(_SPACE, " "))
    # The padding token must not pass for an entity named `<pad>`. No name ends in a space.
    return name if symbol(name) == token else f"{token} "


def _as_typed(text: str) -> list[str]:
    return [_name(token.removesuffix("<relation>")).rstrip(" ") for token in text.split()]


def _names(train: pa.Table, column: str) -> list[str]:
    """Every name in a column, in an order (e2 before e10) that does not depend on which chains were drawn."""
    import pyarrow.compute as pc

    return sorted(pc.unique(pc.list_flatten(train[column])).to_pylist(), key=lambda name: (len(name), name))


def question_in_words(head: str, relations: Sequence[str]) -> list[str]:
    """The prompt, cut after the head and after each relation."""
    quoted = (json.dumps(name, ensure_ascii=False)[:-1] for name in relations)
    asked = (('", then ' if hop else " and follow ") + name for hop, name in enumerate(quoted))
    return [f"Question: Start at {head}", *asked, '". Where do you arrive?\nAnswer:']


def _in_words(row: Chain, steps: Sequence[str]) -> tuple[str, str]:
    return "".join(question_in_words(row["entities"][0], row["relations"])), write_lines(steps, row["answer"])


class Composition(Task):
    """A random knowledge graph or your own, with chains in and out of distribution. The defaults are the paper's."""

    name = "composition"
    styles = ("symbols", "restated", COUPLED, "words")
    graph_styles = ("symbols", "restated", COUPLED)
    exact_steps = True
    Settings = CompositionSettings
    source_settings = ("triples",)
    demo_settings = DEMO_SETTINGS

    def build(self, settings: CompositionSettings, rng: Random) -> Any:
        from hf_cot.tasks.composition.builder import build_composition
        from hf_cot.tasks.composition.own_graph import build_own_graph

        return build_own_graph(settings) if settings.triples else build_composition(settings)

    def recorded(self, settings: CompositionSettings) -> dict[str, Any]:
        return settings.record

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        steps = row["steps"] if reasoning == "cot" else ()
        if style == "words":
            return _in_words(row, steps)
        written = [*map(symbol, steps), symbol(row["answer"])]
        if style == "restated" and reasoning == "cot":
            head, *relations = row["question"].split()
            relations = [relations[place] for place in (*row[PLACES], -1)] if PLACES in row else relations
            written = [head, *(token for hop in zip(relations, written, strict=True) for token in hop)]
        if style == COUPLED:
            head = row["question"].split()[:1] if reasoning == "cot" else []
            return f"{row['question']} {START}", " ".join(("", *head, *written))
        return row["question"], " ".join(("", *written))

    def read(self, output: str, style: str) -> Reading:
        if style == "words":
            return read_lines(output)
        names = list(map(_name, output.split()))
        steps = {"restated": slice(2, -1, 2), COUPLED: slice(1, -1)}.get(style, slice(-1))
        return Reading(names[steps], names[-1] if names else None)

    def positions(self, prompt: Sequence[str], reasoning: Reasoning) -> list[int]:
        """The prompt counts up from 0. Each entity that is written has the position of the relation that leaves it, and
        the answer has that of `<start>`.
        """
        return [*range(len(prompt)), *range(1 if reasoning == "cot" else len(prompt) - 1, len(prompt))]

    def shuffles_positions(self, row: Chain, reasoning: Reasoning) -> bool:
        return reasoning == "cot"

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        """A chain is right only if its copies of the question are, which the steps alone do not show."""
        if style not in ("restated", COUPLED):
            return {}
        tokens, own = output.split(), self.write(row, reasoning, style)[1].split()
        copied = {"copy": tokens[:1] + tokens[1::2] == own[:1] + own[1::2]}
        return {"chain": tokens == own} | (copied if (style, reasoning) == ("restated", "cot") else {})

    def has_answered(self, output: str) -> bool:
        return has_answer_line(output)

    def max_new_tokens(self, row: Chain) -> int:
        hops = len(row["relations"])
        if row["style"] == "words":
            return token_limit(write_lines(row["steps"], row["answer"]))
        # Room for a chain twice too long, and for tokenizers that spend a token on each space.
        return 2 * {"restated": 2 * hops + 1, COUPLED: hops + 1}.get(row["style"], hops) + 2

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        if style == "words":
            return []
        entities = self.step_values(train)
        start = [START] if style == COUPLED else []
        return [*map(symbol, entities), *relation_symbols(_names(train, "relations"), entities), *start]

    def shortcuts(self, train: pa.Table) -> dict[str, Callable[[Chain], str]]:
        """In a real graph, most facts of a relation may have one tail."""
        from hf_cot.tasks.shared.facts import atomic_rows, paths_of

        tails: dict[str, Counter[str]] = defaultdict(Counter)
        for (_, tail), (relation,) in paths_of(atomic_rows(train)):
            tails[relation][tail] += 1
        commonest = {relation: counts.most_common(1)[0][0] for relation, counts in tails.items()}
        return {LAST_RELATION: lambda row: commonest.get(row["relations"][-1], "")}

    def answer_after(self, train: pa.Table) -> Callable[[Chain, Sequence[str]], str | None]:
        from hf_cot.tasks.shared.facts import Facts, atomic_rows, paths_of

        facts = Facts.of(paths_of(atomic_rows(train)))

        def answer(row: Chain, steps: Sequence[str]) -> str | None:
            left = row["relations"][len(steps) :]
            path = facts.follow(steps[-1], left) if left else None
            return path[-1] if path else None

        return answer

    def is_fact(self, row: Chain) -> bool:
        return len(row["relations"]) == 1

    def inner_questions(self, train: pa.Table) -> Iterable[str]:
        """Every stretch of two hops or more, along the true path."""
        import pyarrow.compute as pc

        long = train.select(["question", "entities"]).filter(pc.greater(pc.list_value_length(train["relations"]), 2))
        for batch in long.to_batches(1 << 14):
            for question, entities in zip(*batch.to_pydict().values(), strict=True):
                relations = question.split()[1:]
                for start, end in combinations(range(len(relations) + 1), 2):
                    if 1 < end - start < len(relations):
                        yield " ".join([symbol(entities[start]), *relations[start:end]])

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        entities = self.step_values(train)
        return swapping(entities, entities, ratio, target)

    def carried_corrupters(
        self, splits: Mapping[str, pa.Table], ratio: float, target: NoiseTarget, seed: int
    ) -> dict[str, Corrupter]:
        from hf_cot.tasks.composition.noise import carrying

        return carrying(splits, self.step_values(splits["train"]), ratio, target, seed)

    def step_values(self, train: pa.Table) -> list[str]:
        return _names(train, "entities")

    def row_for(self, question: str) -> Chain:
        names = _as_typed(question)
        require(len(names) > 1, "A question is an entity and then its relations, as in `e1 r1 r2`.")
        steps = [""] * (len(names) - 2)  # a restated chain cannot be written without a place for each
        return {"question": question, "steps": steps, "answer": "", "entities": names[:1], "relations": names[1:]}

    def shown(self, text: str, style: str | None) -> str:
        """With the names that the symbols stand for. Where one holds a space, dots part them."""
        if style == "words":
            return text.strip()
        names = _as_typed(text)
        return (" · " if any(" " in name for name in names) else " ").join(names)

    def sub_question(self, row: Chain, head: str | None, start: int, hops: int) -> Chain:
        """Its truth stays that of the row's path."""
        head = head or row["entities"][0]
        *steps, answer = [*row["steps"], row["answer"]][start : start + hops]
        return dict(row) | {
            "question": " ".join([symbol(head), *row["question"].split()[1 + start :][:hops]]),
            "steps": steps,
            "answer": answer,
            "entities": [head, *steps, answer],
            "relations": row["relations"][start : start + hops],
        }

    def graph_tokens(self, data: Any, tokenizer: Any, reasoning: Reasoning, style: str) -> Any:
        from hf_cot.tasks.composition.tokens import CoupledTokens, RestatedTokens, SymbolTokens, WordsTokens

        if style == "words":
            return WordsTokens(data, tokenizer, reasoning == "cot")
        if style == COUPLED:
            return CoupledTokens(data, tokenizer, reasoning == "cot")
        # With no steps there is nothing to restate.
        return (RestatedTokens if (style, reasoning) == ("restated", "cot") else SymbolTokens)(data, tokenizer)

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        return _SPLITS[split].format(**settings)

    def card_note(self, settings: Mapping[str, Any]) -> str:
        return (
            f"Out of distribution (OOD) means here that {100 * settings['ood_fraction']:g}% of the "
            f"{_HELD_OUT[settings['split_by']]} occur in no training chain. Every fact is trained as a one-hop row."
        )


register_task(Composition())
