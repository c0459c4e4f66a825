"""Words for the pieces of a chain. Results call the bridge `e2`, which a random graph also has as an entity's name."""

import re
from collections.abc import Iterator, Sequence

from hf_cot.core.blocks import Record, Worded

_PIECE = re.compile(r"(?<![\w'])([eqrsz])(\d+)('?)(?![\w'])")
_KINDS = {"r": "relation", "q": "part", "s": "step", "z": "latent"}


def stages_of(result: Record) -> Iterator[tuple[str, int, Record, "Roles"]]:
    """Each stage of a saved result, with its split, its number there, and the words for its pieces."""
    for split, stages in result["splits"].items():
        for number, stage in enumerate(stages, 1):
            yield split, number, stage, Roles.of(stages)


class Roles:
    def __init__(self, answer: str) -> None:
        """`answer` is the piece that the last stage writes."""
        self.answer = answer

    @classmethod
    def of(cls, stages: Sequence[Record]) -> "Roles":
        return cls(stages[-1]["target"] if stages else "")

    @property
    def step(self) -> str:
        """The word for what lies between question and answer. Only the steps of a graph are bridges."""
        return "bridge" if re.fullmatch(r"e\d+", self.answer) else "step"

    def _role(self, piece: re.Match[str]) -> str:
        kind, number, copy = piece[1], int(piece[2]), " (copy)" * bool(piece[3])
        if kind != "e":
            return f"{_KINDS[kind]} {number}{copy}"
        bridge = "bridge" if self.answer == "e3" else f"bridge {number - 1}"
        return {"e1": "start", self.answer: "answer"}.get(f"e{number}", bridge) + copy

    def words(self, text: str) -> str:
        listed = re.sub(rf"(?<=[\d']) (?={_PIECE.pattern})", ", ", text)
        return _PIECE.sub(self._role, listed)

    def short(self, text: str) -> str:
        """For a label of a figure."""
        return self.words(text).replace("relation", "rel.").replace(" (copy)", "\ncopy")

    def cell(self, text: str) -> Worded:
        return Worded(text, self.words(text))
