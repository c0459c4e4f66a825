"""Linear probes for the value of each step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.shared.checks import SubtaskAnalysis
from hf_cot.analysis.shared.roles import Roles
from hf_cot.core.blocks import Record, Table, distinct, share_text
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting

_MOST_DRAWN = 4
_MEASURES = ("probe", "control", "untrained", "lens")


@dataclass(frozen=True)
class ProbeSettings:
    split: tuple[str, ...] = ()
    """A split to score on, or one size of it; repeats. Default: test_id and test_ood."""
    train_examples: int = setting(2000, at_least=2)
    """Training rows to take. Three in four fit a probe, and the others choose its layer."""
    examples: int = setting(1000, at_least=1)
    """Rows of each split to take. On a graph, those whose fact a probe was fitted on are not scored."""
    layer_step: int | None = setting(None, at_least=1)
    """Probe every so many layers. Default: each one, or eight steps in a model of more than twelve."""
    seed: int = 0
    """Picks the rows, and shuffles the control's labels."""


def _roles(cells: list[Record]) -> Roles:
    """On a graph, the answer is the entity after the last relation."""
    relations = {cell["at"] for cell in cells if re.fullmatch(r"r\d+", cell["at"])}
    return Roles(f"e{len(relations) + 1}")


def _panels(result: Record) -> Any:
    from hf_cot.figures.panels import Panel

    def panel(split: str, cells: list[Record], step: str) -> Panel:
        own = {(cell["layer"], cell["at"]): cell for cell in cells if cell["step"] == step}
        pieces = distinct(at for _, at in own)
        control = max(cell["control"]["share"] or 0 for cell in own.values())
        values = [[own[layer, at]["probe"]["share"] for at in pieces] for layer in result["layers"]]
        title = f"{split}: {_roles(cells).words(step)}\n(shuffled labels: {control:.2f})"
        return Panel(title, values, list(map(_roles(cells).short, pieces)), list(map(str, result["layers"])))

    return [
        [panel(split, found["cells"], step) for step in distinct(cell["step"] for cell in found["cells"])[:_MOST_DRAWN]]
        for split, found in result["splits"].items()
    ]


class Probe(SubtaskAnalysis):
    """Fit a linear probe for each step's value at each layer and position, beside a control with shuffled labels."""

    name, title = "probe", "Probes"
    Settings = ProbeSettings

    def compute(self, run: Any, settings: ProbeSettings) -> Record:
        from hf_cot.analysis.probe.fitting import probe_steps

        return probe_steps(run, settings)

    def rows(self, result: Record) -> list[Record]:
        return [
            measured(split, f"{name}_accuracy", cell[name], part=cell["step"], layer=cell["layer"], at=cell["at"])
            for split, found in result["splits"].items()
            for cell in found["cells"]
            for name in _MEASURES
            if cell[name]["n"]
        ]

    def tables(self, result: Record) -> Iterator[Table | str]:
        rows = [
            ["split", "step", "at", "layer", "n", "probe", "shuffled labels", "shuffled weights", "lens", "commonest"]
        ]
        for split, found in result["splits"].items():
            for cell in (cell for cell in found["cells"] if cell["is_best_layer"]):
                beside = (*(cell[name]["share"] for name in _MEASURES[1:]), found["commonest"][cell["step"]])
                pieces = map(_roles(found["cells"]).cell, (cell["step"], cell["at"]))
                place = split, *pieces, str(cell["layer"]), f"{cell['probe']['n']:,}"
                rows.append([*place, share_text(cell["probe"]), *("" if x is None else f"{x:.3f}" for x in beside)])
        note = (
            "The layer is chosen on training rows that the probe was not fitted on. A probe shows that a value can be "
            "read there, and not that the model reads it. Where a step is written, it is the true one."
        )
        yield Table("probe", "The best layer at each position, with 95% intervals", rows, note, labels=4)
        for split in result["left_out"]:
            yield f"{split} has a size that no training row with steps has, so no probe lines up with it."

    def draw(self, result: Record, ax: Any) -> None:
        from hf_cot.figures.panels import draw_panels

        draw_panels(ax, _panels(result), "position", "accuracy of the probe")

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        from hf_cot.figures.panels import panels_size

        return panels_size(_panels(result))


register_analysis(Probe())
