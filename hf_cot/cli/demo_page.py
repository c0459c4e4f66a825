"""The demo's page, which explains its two runs side by side."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hf_cot import api
from hf_cot.analysis.shared.results import AnalysisResult
from hf_cot.core.blocks import Table
from hf_cot.evaluation.run import Run
from hf_cot.evaluation.scores import score_notes, score_table
from hf_cot.figures.accuracy import curves_side_by_side
from hf_cot.figures.saving import embedded, save_figure
from hf_cot.interp.lens import logit_lens
from hf_cot.plugins.registry import ANALYSES
from hf_cot.report.html import render
from hf_cot.store.saved_analyses import saved_result

_TITLES = {"cot": "With CoT", "direct": "Without CoT"}
_EXAMPLES = 5


def _saved(figure: Figure, folder: Path, name: str) -> str:
    save_figure(figure, folder, name)
    return embedded(figure)


def panel(run: Run, figures: Path) -> dict[str, Any]:
    """The lens is on the first OOD question, with its bridge as the target."""
    analysis, examples = ANALYSES.get("circuit"), run.predictions("test_ood")[:_EXAMPLES].to_dict("records")
    saved = saved_result(run.record, analysis, {})
    circuit = AnalysisResult(analysis, [saved], []) if saved else api.analyze(run, analysis.name)
    tables = {table.name: table.rows for table in circuit.analysis.tables(circuit) if isinstance(table, Table)}
    lens = logit_lens(run.model, run.tokenizer, examples[0]["question"], f" {examples[0]['steps'][0]}")
    return {
        "title": _TITLES[run.settings["reasoning"]],
        "curves": [run.record.evaluations()],
        "ood_accuracy": run.scores.sheet.value("test_ood"),
        "table": score_table(run.scores.sheet, run.record.shortcuts),
        "notes": score_notes(run.scores.sheet),
        "examples": examples,
        "circuits": {split: embedded(circuit.plot(split=split)) for split in ("train_sample", "test_ood")},
        "rules": circuit["settings"],
        "stages": [row[:5] for row in tables["stages"]],
        "bridges": tables["bridges"],
        "lens": _saved(lens.plot(), figures, f"lens-{run.settings['reasoning']}"),
    }


def comparison_page(run: Run, panels: list[dict[str, Any]], figures: Path) -> str:
    """Of finished runs that have this one's graph and settings."""
    dataset = run.record.dataset
    graph, rows = dataset["build"]["settings"], dataset["splits"]["train"]
    curves = _saved(curves_side_by_side({each["title"]: each["curves"] for each in panels}), figures, "curves")
    return render("demo.html.jinja", curves=curves, panels=panels, settings=run.settings, graph=graph, rows=rows)
