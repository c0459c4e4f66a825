"""What a report is about: a run, a sweep or a folder of runs, as cells that each hold the seeds of one setting."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_cot.errors import require
from hf_cot.files import read_record
from hf_cot.hub.local_paths import public_config
from hf_cot.report.fairness import unfairness
from hf_cot.runs import EXTENDED, RECORD, SWEEP_FORMAT_VERSION, SWEEP_RECORD, SWEEP_RUNS, Run
from hf_cot.saved_analyses import results_of

Record = dict[str, Any]


def cell_label(settings: dict[str, str]) -> str:
    return ", ".join(
        value if axis in ("variant", "reasoning") else f"{axis} {value}" for axis, value in settings.items()
    )


@dataclass
class Cell:
    settings: dict[str, str]
    """Its place in the grid."""

    runs: list[Run]

    @property
    def label(self) -> str:
        return cell_label(self.settings) or self.runs[0].settings["reasoning"]

    @cached_property
    def results(self) -> list[Record]:
        return [run.eval_results() for run in self.runs if run.finished]

    @cached_property
    def curves(self) -> list[list[Record]]:
        """For each run that has any, its evaluations during training."""
        return [points for run in self.runs if (points := run.evaluations())]

    def analyses(self, name: str) -> list[tuple[Run, Record]]:
        """What a command saved about each final model, with any options and on any dataset."""
        return [(run, record) for run in self.runs for record in results_of(run, name)]


@dataclass
class Study:
    title: str
    folder: Path
    """Where its report goes."""

    cells: list[Cell]
    untuned: list[Record] = field(default_factory=list)
    """`model` and its `results`."""

    warnings: list[str] = field(default_factory=list)

    def runs(self) -> Iterator[tuple[Cell, Run]]:
        return ((cell, run) for cell in self.cells for run in cell.runs)

    @property
    def unfair(self) -> list[str]:
        return list(unfairness([(cell.label, run) for cell, run in self.runs()]))


def _sweep(folder: Path) -> Study:
    summary = read_record(folder / SWEEP_RECORD, SWEEP_FORMAT_VERSION)
    cells, warnings, seeds = [], [], len(summary["seeds"])
    for saved in summary["cells"]:
        runs = [run for name in saved["runs"] if (run := Run.open(folder / SWEEP_RUNS / name)).finished]
        cells += [Cell(saved["settings"], runs)] if runs else []
        if len(runs) < seeds:
            warnings.append(
                f"{cell_label(saved['settings']) or 'The sweep'}: {len(runs)} of {seeds} runs have finished."
            )
    require(cells, f"No run of the sweep in {folder} has finished. Run `hf-cot sweep` again to resume it.")
    # An error may hold local paths, and a report is for sharing.
    warnings += [f"{failure['run']} failed. The sweep's logs say why." for failure in summary["failed"]]
    return Study(summary["title"] or folder.resolve().name, folder, cells, summary["untuned"], warnings)


def _runs(folder: Path) -> Study:
    if (folder / RECORD).is_file():
        run = Run.open(folder)
        require(not run.checkpoint, "A checkpoint's revision holds no results. Name the repo alone.")
        study = Study(run.pulled_from or folder.resolve().name, run.results_folder, [Cell({}, [run])])
    else:
        records = sorted(folder.glob(f"*/{RECORD}"))
        require(records, f"{folder} is no run, sweep or folder of runs. Name one of those.")
        cells = [Cell({"variant": path.parent.name}, [Run.open(path.parent)]) for path in records]
        study = Study(folder.resolve().name, folder, cells)
    unfinished = (cell.label for cell, run in study.runs() if not run.finished)
    study.warnings += [f"{label} has not finished, so it has no final scores." for label in unfinished]
    return study


def open_study(folder: Path) -> Study:
    require(folder.is_dir(), f"There is no folder {folder}. Name a run or a sweep.")
    study = _sweep(folder) if (folder / SWEEP_RECORD).is_file() else _runs(folder)
    study.warnings += [f"{run_label(cell, run)}: {EXTENDED}" for cell, run in study.runs() if run.extended_from]
    study.warnings += study.unfair
    return study


def untuned_label(entry: Record) -> str:
    return f"{public_config(entry['model'], 'model_name_or_path')}, untuned"


def run_label(cell: Cell, run: Run) -> str:
    return f"{cell.label}, seed {run.settings['seed']}"


def analysis_label(label: str, run: Run, record: Record, options: Record) -> str:
    """With what sets this result apart from others of the same run."""
    other = {"dataset": record["dataset"][:8]} if record["dataset"] != run.dataset["fingerprint"] else {}
    values = {name: " ".join(value) if isinstance(value, list) else value for name, value in (other | options).items()}
    return label + (f" ({', '.join(f'{name} {value}' for name, value in values.items())})" if values else "")
