"""Saving the results of an analysis with their figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_cot.analysis.shared.results import Computed, figure_of
from hf_cot.core.blocks import Record
from hf_cot.core.files import write_json
from hf_cot.core.spreadsheets import write_frame
from hf_cot.figures.saving import save_figure
from hf_cot.plugins.analysis import Analysis
from hf_cot.store.folders import locked, replacing
from hf_cot.store.saved_analyses import figure_files, files_to_replace, place_for


def _save(analysis: Analysis, records: dict[str, Computed], folder: Path, drawn: bool = True) -> list[Path]:
    """Each record goes in the subfolder that is its key. Gives the files of the last, and those about them all."""
    name = f"{analysis.name}.json"
    with replacing(folder, files_to_replace(folder, analysis.name), name) as staged:
        for place, record in records.items():
            (staged / place).mkdir(exist_ok=True)
            figures = analysis.figures(record) if drawn else {}
            write_json(staged / place / name, record | {"analysis": record["analysis"] | {"figures": list(figures)}})
            files = [
                save_figure(figure_of(analysis, record, **figures[each]), staged / place, each) for each in figures
            ]
            if record.frame is not None:
                files.append(write_frame(record.frame, staged / place / f"{analysis.name}.csv"))
            files.append(staged / place / name)
        if drawn:
            files += [save_figure(make(), staged, each) for each, make in _over_training(analysis, records).items()]
    return [folder / path.relative_to(staged) for path in files]


def save_results(analysis: Analysis, records: dict[str, Computed], folder: Path) -> list[Path]:
    """A fault in drawing does not lose the numbers."""
    try:
        return _save(analysis, records, folder)
    except Exception:
        _save(analysis, records, folder, drawn=False)
        raise


def _over_training(analysis: Analysis, records: dict[str, Computed]) -> dict[str, Callable[[], Any]]:
    return analysis.over_training(by_step(records)) if len(by_step(records)) > 1 else {}


def by_step(records: dict[str, Computed]) -> list[Record]:
    """The final weights are also those of the last checkpoint."""
    return [record for _, record in sorted({record["step"]: record for record in records.values()}.items())]


def save_in_usual_place(analysis: Analysis, record: Computed, usual: Path) -> list[Path]:
    """Analyses that end at the same time take turns to choose a folder and fill it."""
    with locked(usual.parent):
        return save_results(analysis, {"": record}, place_for(usual, analysis.name, record))


def save_over_training(analysis: Analysis, records: dict[str, Computed], parent: Path, ending: str) -> list[Path]:
    files = []
    for name, make in _over_training(analysis, records).items():
        with replacing(parent, figure_files([name + ending]), f"{name}{ending}.png") as staged:
            files.append(parent / save_figure(make(), staged, name + ending).name)
    return files
