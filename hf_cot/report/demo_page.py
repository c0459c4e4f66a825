"""The demo's page, which explains its two runs side by side."""

from pathlib import Path
from typing import Any

from hf_cot.files import read_json, read_json_lines
from hf_cot.report.analysis_tables import bridge_table, stage_table
from hf_cot.report.circuit import circuit_figure
from hf_cot.report.curves import learning_curves
from hf_cot.report.html import embedded, render
from hf_cot.report.lens import heat_map
from hf_cot.report.tables import score_notes, score_table
from hf_cot.runs import PREDICTIONS, Run

_TITLES = {"cot": "With CoT", "direct": "Without CoT"}
_EXAMPLES = 5


def _inside(folder: Path) -> dict[str, Any]:
    circuits = read_json(folder / "circuit.json")
    return {
        "circuits": {split: embedded(circuit_figure(circuits, split)) for split in ("train_sample", "test_ood")},
        "rules": circuits["settings"],
        "stages": [row[:5] for row in stage_table(circuits)],
        "bridges": bridge_table(circuits),
        "lens": embedded(heat_map(read_json(folder / "lens.json")["lens"])),
    }


def comparison_page(analysed: list[tuple[Run, Path]]) -> str:
    """Finished runs on one graph, each with the folder of its circuits and lens, side by side."""
    runs = [run for run, _ in analysed]
    panels = [
        {
            "title": _TITLES[run.settings["reasoning"]],
            "curves": embedded(learning_curves([run.evaluations()])),
            "metrics": run.eval_results(),
            "table": score_table(run.eval_results()),
            "notes": score_notes(run.eval_results()),
            "examples": read_json_lines(run.folder / PREDICTIONS / "test_ood.jsonl")[:_EXAMPLES],
            **_inside(folder),
        }
        for run, folder in analysed
    ]
    return render(
        "demo.html.jinja",
        panels=panels,
        settings=runs[0].settings,
        graph=runs[0].dataset["build"]["settings"],
        rows=runs[0].dataset["splits"]["train"],
    )
