"""The paper's main comparison (Figure 1) at a size for a laptop."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cot.analysis.circuits.finder import CircuitSettings, find_circuits
from hf_cot.analysis.one_prompt import look_inside
from hf_cot.analysis.subject import open_subject
from hf_cot.data.composition import DEMO_SETTINGS
from hf_cot.data.folder import MANIFEST
from hf_cot.data.jobs import make_composition
from hf_cot.errors import require
from hf_cot.files import visible_entries, write_json, write_text
from hf_cot.report.circuit import save_circuit_figures
from hf_cot.report.demo_page import comparison_page
from hf_cot.runs import Run
from hf_cot.training.config import build_config
from hf_cot.training.job import load_training_data, train
from hf_cot.training.progress import notify

REPORT = "report.html"


def _analyse(run: Run) -> None:
    """The circuits, and the lens on the first OOD question with its bridge as the target."""
    subject = open_subject(run.folder)
    circuits, example = find_circuits(subject, CircuitSettings()), subject.data.splits["test_ood"].to_pylist()[0]
    save_circuit_figures(circuits, subject.results_folder)
    write_json(subject.results_folder / "circuit.json", circuits)
    lens = look_inside(subject.model, subject.tokenizer, example["question"], f" {example['steps'][0]}")
    write_json(subject.results_folder / "lens.json", lens)


def run_demo(folder: Path, seed: int = 0, max_steps: int | None = None, overwrite: bool = False) -> dict[str, Run]:
    entries = visible_entries(folder)
    require(
        not entries or (folder / "data" / MANIFEST).exists() or entries == ["data"],
        f"{folder} holds other work ({', '.join(entries[:3])}), not a demo. Choose a new or empty folder for --out.",
    )
    shared: dict[str, Any] = {"dataset_name": str(folder / "data"), "seed": seed, "overwrite": overwrite}
    shared |= {"max_steps": max_steps} if max_steps else {}
    configs = {
        reasoning: build_config(shared | {"reasoning": reasoning, "output_dir": str(folder / reasoning)})
        for reasoning in ("cot", "direct")
    }
    settings = replace(DEMO_SETTINGS, seed=seed)
    notify(f"Building a graph of {settings.entities} entities and {settings.relations} relations in {folder / 'data'}.")
    make_composition(folder / "data", settings, overwrite=overwrite)
    runs = {reasoning: train(config, load_training_data(config)) for reasoning, config in configs.items()}
    notify("Looking inside both models.")
    for run in runs.values():
        _analyse(run)
    write_text(folder / REPORT, comparison_page(list(runs.values())))
    return runs
