"""Whether the circuit that is found on ID questions, run alone, answers OOD questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.shared.checks import SubtaskAnalysis
from hf_cot.analysis.shared.roles import Roles
from hf_cot.core.blocks import Record, Table, share_text
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting

_MOST_STAGES = 4
_MOST_LISTED = 20
RANDOM = "random edges"


@dataclass(frozen=True)
class EdgeSettings:
    split: tuple[str, ...] = ()
    """A split to find the circuit on, and then those to run it on; repeats. Default: test_id and test_ood."""
    examples: int = setting(200, at_least=1)
    """Examples to find the circuit on, and of each split to run it on."""
    steps: int = setting(5, at_least=1)
    """Integration steps. With 1, it is plain attribution patching."""
    keep: float = setting(0.95, above=0, at_most=1)
    """The circuit is the smallest that is right on this share of the examples that it was found on."""
    seed: int = 0
    """Picks the examples, their donors and the random edges."""


def _found(result: Record) -> list[tuple[int, Record]]:
    return [(number, stage) for number, stage in enumerate(result["stages"], 1) if stage["curves"]]


class Edges(SubtaskAnalysis):
    """Find each stage's edges by attribution on ID, and run that circuit alone on ID and OOD."""

    name, title = "edges", "Edges"
    Settings = EdgeSettings

    def compute(self, run: Any, settings: EdgeSettings) -> Record:
        from hf_cot.analysis.edges.finder import find_edges

        return find_edges(run, settings)

    def rows(self, result: Record) -> list[Record]:
        return [
            measured(split, "accuracy", right, stage=number, size=size, chosen=size == stage["size"])
            for number, stage in _found(result)
            for split, curve in stage["curves"].items()
            for size, right in zip(stage["sizes"], curve, strict=True)
        ]

    def tables(self, result: Record) -> Iterator[Table | str]:
        rows = [["stage", "run on", "edges", "n", "the circuit alone", "the whole model", "no edge"]]
        edges = [["stage", "sender", "receiver", "score"]]
        for number, stage in _found(result):
            at, size = stage["sizes"].index(stage["size"]), f"{len(stage['circuit']):,} of {result['edges']:,}"
            for split, curve in stage["curves"].items():
                ends = (f"{curve[end]['share']:.3f}" for end in (-1, 0))
                rows.append([str(number), split, size, f"{curve[at]['n']:,}", share_text(curve[at]), *ends])
            listed = stage["circuit"][:_MOST_LISTED]
            edges += [[str(number), edge["sender"], edge["receiver"], f"{edge['score']:.3f}"] for edge in listed]
        note = (
            f"Each circuit was found on other rows of {result['found_on']}, where the random edges run too. Every edge "
            "outside it carries what it does on another question. The stage has the true steps before it."
        )
        yield Table("edges", "How often a stage writes its target, with 95% intervals", rows, note, labels=3)
        yield Table("edges-listed", f"Each circuit's edges, up to {_MOST_LISTED}", edges, labels=3)
        for number, stage in enumerate(result["stages"], 1):
            if not stage["curves"]:
                yield f"Stage {number}: no circuit, as {stage['reason']}."

    def draw(self, result: Record, ax: Any) -> None:
        from hf_cot.analysis.edges.drawing import draw_curves

        draw_curves(ax, _found(result)[:_MOST_STAGES], Roles.of(result["stages"]), RANDOM)

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        return max(4.2, 0.6 + 2.5 * len(_found(result)[:_MOST_STAGES])), 3.4


register_analysis(Edges())
