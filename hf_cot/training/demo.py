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
from hf_cot.files import write_json, write_text
from hf_cot.folders import check_folder, visible_entries
from hf_cot.notices import notify
from hf_cot.report.circuit import save_circuits
from hf_cot.report.demo_page import comparison_page
from hf_cot.runs import Run
from hf_cot.saved_analyses import place_for
from hf_cot.training.config import build_config
from hf_cot.training.job import load_training_data, train

REPORT = "report.html"


def _analyse(run: Run) -> Path:
    """The circuits, and the lens on the first OOD question with its bridge as the target. Gives their folder."""
    subject = open_subject(run.folder)
    circuits: dict[str, Any] = find_circuits(subject, CircuitSettings()) | {"options": {}}
    folder, example = (
        place_for(subject.results_folder, "circuit", circuits),
        subject.data.splits["test_ood"].to_pylist()[0],
    )
    save_circuits(circuits, folder)
    lens = look_inside(subject.model, subject.tokenizer, example["question"], f" {example['steps'][0]}")
    write_json(folder / "lens.json", lens)
    return folder


def run_demo(folder: Path, seed: int = 0, max_steps: int | None = None, overwrite: bool = False) -> dict[str, Run]:
    if visible_entries(folder) != ["data"]:  # a demo that was killed while it built its dataset has no more
        check_folder(folder, "a demo", f"data/{MANIFEST}")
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
    write_text(folder / REPORT, comparison_page([(run, _analyse(run)) for run in runs.values()]))
    return runs
