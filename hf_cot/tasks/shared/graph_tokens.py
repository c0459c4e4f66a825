"""A graph's questions as a model reads them: piece by piece, each piece with its part in the chain."""

from collections.abc import Sequence
from typing import Any

from hf_cot.models.encoding import cut_tokens, encode_prompts
from hf_cot.tasks.shared.facts import Facts

# Ends the name of a piece that the model copied from the question.
COPY = "'"


class GraphTokens:
    """How a model reads a graph. A *piece* is the tokens of one entity or relation, named by its part: e1, r1, e2."""

    facts: Facts
    entities: dict[str, int]
    """The token of each, in a style that gives each one of its own."""

    closing = 0
    """In such a style, the tokens that the prompt has after its last relation."""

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


class TextTokens(GraphTokens):
    def __init__(self, facts: Facts, tokenizer: Any) -> None:
        self.facts, self.tokenizer = facts, tokenizer
        self.first_tokens: dict[str, int] = {}

    def texts(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, str]:
        """The text of each piece. Joined, they are the model's input."""
        raise NotImplementedError

    def pieces(self, head: str, relations: Sequence[str], written: Sequence[str]) -> dict[str, list[int]]:
        texts = self.texts(head, relations, written)
        return dict(zip(texts, cut_tokens(self.tokenizer, list(texts.values())), strict=True))

    def entity_token(self, name: str) -> int:
        if name not in self.first_tokens:
            before, after = encode_prompts(self.tokenizer, ["is", f"is {name}"])
            self.first_tokens[name] = after[len(before)]
        return self.first_tokens[name]
