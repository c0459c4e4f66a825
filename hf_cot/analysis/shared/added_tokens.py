"""A subtask of a model whose method puts tokens after the prompt, such as latents. They are the pieces z1, z2, ..."""

import re
from collections.abc import Iterator
from random import Random
from typing import Any

from hf_cot.tasks.shared.subtasks import Pieces, Subtask, flatten

_PROMPT_END = "prompt end"


def is_added(name: str) -> bool:
    return bool(re.fullmatch(r"z\d+", name))


class WithAddedTokens:
    def __init__(self, subtask: Subtask, added: list[int], after: int) -> None:
        """`after` is how many tokens the subtask's input has after the prompt. They are all in its last piece."""
        self.subtask, self.added, self.after = subtask, added, after
        self.hop, self.target_name, self.tries = subtask.hop, subtask.target_name, subtask.tries

    def _with_added(self, pieces: Pieces) -> Pieces:
        added = {f"z{number}": [token] for number, token in enumerate(self.added, 1)}
        if not self.after:
            return pieces | added
        *earlier, (name, ids) = pieces.items()
        end = {_PROMPT_END: ids[: -self.after]} if ids[: -self.after] else {}
        return dict(earlier) | end | added | {name: ids[-self.after :]}

    def pieces(self, example: Any) -> Pieces:
        return self._with_added(self.subtask.pieces(example))

    def target(self, example: Any) -> list[int]:
        return self.subtask.target(example)

    def lead_in(self, example: Any) -> list[tuple[list[int], list[int]]]:
        ids = flatten(self.pieces(example))
        return [(ids[: -self.after], ids[-self.after :])] if self.after else []

    def is_changeable(self, name: str) -> bool:
        return not is_added(name) and name != _PROMPT_END and self.subtask.is_changeable(name)

    def donors(self, example: Any, name: str, rng: Random) -> Iterator[Pieces]:
        return map(self._with_added, self.subtask.donors(example, name, rng))

    def donor_target(self, name: str, names: list[str]) -> str:
        return self.subtask.donor_target(name, names)

    def parts(self, example: Any) -> dict[str, int | None]:
        return self.subtask.parts(example)

    def bridges(self, names: list[str]) -> list[tuple[str, str]]:
        """Each is also sought at the prompt's last piece, which makes the first latent, and at the added tokens."""
        sought = self.subtask.bridges(names)
        places = names[names.index("z1") - 1 :]
        return list(dict.fromkeys([*sought, *((bridge, at) for bridge, _ in sought for at in places)]))
