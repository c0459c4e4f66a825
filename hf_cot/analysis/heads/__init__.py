"""The attention heads that each stage of a chain runs through."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.shared.checks import SubtaskAnalysis
from hf_cot.analysis.shared.roles import Roles, stages_of
from hf_cot.core.blocks import Record, Table, share_text
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting

_MOST_STAGES = 4


@dataclass(frozen=True)
class HeadSettings:
    split: tuple[str, ...] = ()
    """A split, or one size of it; repeats. Default: test_id and test_ood."""
    examples: int = setting(200, at_least=2)
    """Examples of each split."""
    threshold: float = setting(0.1, above=0, below=1)
    """The share of a donor's effect that a head must clearly carry, to be named."""
    min_accuracy: float = setting(0.5, at_least=0, at_most=1)
    """A stage that is right less often has no heads."""
    seed: int = 0
    """Picks the examples and their donors."""


def _panels(result: Record) -> Any:
    from hf_cot.figures.panels import Panel

    layers, heads = result["shape"]

    def panel(split: str, number: int, stage: Record) -> Panel:
        effects = [[None] * heads for _ in range(layers)]
        for head in stage["heads"]:
            effects[head["layer"]][head["head"]] = head["effect"]["share"]
        named = [(head["layer"], head["head"]) for head in stage["heads"] if head["name"] in stage["named"]]
        writes = "writes " + Roles.of(result["splits"][split]).words(stage["target"])
        title = f"{split}\nstage {number}: {writes if stage['heads'] else 'not measured'}"
        return Panel(title, effects, list(map(str, range(heads))), list(map(str, range(layers))), named)

    shown = (enumerate(stages[:_MOST_STAGES], 1) for stages in result["splits"].values())
    return [[panel(split, *each) for each in stages] for split, stages in zip(result["splits"], shown, strict=True)]


class Heads(SubtaskAnalysis):
    """Name and draw the attention heads of each stage, and compare those of ID and OOD."""

    name, title = "heads", "Heads"
    Settings = HeadSettings

    def compute(self, run: Any, settings: HeadSettings) -> Record:
        from hf_cot.analysis.heads.finder import find_heads

        return find_heads(run, settings)

    def rows(self, result: Record) -> list[Record]:
        rows = [
            measured(split, name, head[name], stage=number, layer=head["layer"], head=head["head"])
            for split, number, stage, _ in stages_of(result)
            for head in stage["heads"]
            for name in ("effect", "accuracy_when_ablated")
        ]
        return rows + [
            measured(" and ".join(found["splits"]), name, found[name], stage=found["stage"], layer=None, head=None)
            for found in result["overlap"]
            for name in ("overlap", "correlation")
        ]

    def tables(self, result: Record) -> Iterator[Table | str]:
        about = ["split", "stage", "head", "carries", "attends to"]
        rows = [[*about, "attention", "share of the effect", "right when ablated"]]
        for split, number, stage, roles in stages_of(result):
            for head in (head for head in stage["heads"] if head["name"] in stage["named"]):
                shares = (share_text(head[name]) for name in ("effect", "accuracy_when_ablated"))
                pieces = map(roles.cell, (", ".join(head["carries"]), head["attends_to"]))
                rows.append([split, str(number), head["name"], *pieces, f"{head['attention']:.2f}", *shares])
        note = (
            "A head is named layer.head, from 0. It carries a piece if it passes on the effect of changing that piece."
        )
        yield Table("heads", "The heads of each stage, with 95% intervals", rows, note, labels=5)
        rows = [["splits", "stage", "in both", "in one alone", "overlap", "correlation"]]
        for found in result["overlap"]:
            numbers = ("" if found[name] is None else f"{found[name]:.3f}" for name in ("overlap", "correlation"))
            heads = (", ".join(found[name]) for name in ("both", "only_one"))
            rows.append([" and ".join(found["splits"]), str(found["stage"]), *heads, *numbers])
        note = "The overlap is the heads in both over the heads in either. The correlation is of all heads' effects."
        yield Table("heads-overlap", "How far two splits use the same heads", rows, note, labels=4)
        for split, number, stage, _ in stages_of(result):
            if not stage["named"]:
                yield f"{split}, stage {number}: no head is named, as {stage['reason']}."

    def draw(self, result: Record, ax: Any) -> None:
        from hf_cot.figures.panels import draw_panels

        draw_panels(ax, _panels(result), "head", "share of the donor's effect", signed=True)
        ax.set_title("One head patched at a time; the named ones are outlined", fontsize=10)

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        from hf_cot.figures.panels import panels_size

        return panels_size(_panels(result))


register_analysis(Heads())
