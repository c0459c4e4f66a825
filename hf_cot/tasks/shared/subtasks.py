"""One step of a chain as a problem of its own, which analyses trace. Their results call it a stage."""

from collections.abc import Iterator
from random import Random
from typing import Any, Protocol

# By name and in reading order, the tokens of each part of an input.
Pieces = dict[str, list[int]]


class Subtask(Protocol):
    """It reads the question and the steps so far, and writes one step or the answer."""

    hop: int
    target_name: str
    tries: int
    """How many donors to try for one that changes the prediction. Above 1 where no donor's target is known."""

    def pieces(self, example: Any) -> Pieces: ...

    def target(self, example: Any) -> list[int]: ...

    def lead_in(self, example: Any) -> list[tuple[list[int], list[int]]]:
        """The tokens that the model has to write in this subtask before its target, each with the input before them."""

    def is_changeable(self, name: str) -> bool: ...

    def donors(self, example: Any, name: str, rng: Random) -> Iterator[Pieces]:
        """Inputs that differ in that one piece."""

    def donor_target(self, name: str, names: list[str]) -> str:
        """`another`, `the same` or `unknown`."""

    def parts(self, example: Any) -> dict[str, int | None]:
        """The first token of each part of the chain, for the lens."""

    def bridges(self, names: list[str]) -> list[tuple[str, str]]:
        """The steps to look for with the lens, each with the piece to read it at."""


def flatten(pieces: Pieces) -> list[int]:
    return [token for ids in pieces.values() for token in ids]


def piece_indices(pieces: Pieces, length: int) -> list[int]:
    """For each position, the index of its piece. A target's own earlier tokens go with the last."""
    owners = [index for index, ids in enumerate(pieces.values()) for _ in ids]
    return owners + [len(pieces) - 1] * (length - len(owners))
