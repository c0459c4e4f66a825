"""What a report is about: cells that each hold the seeds of one setting, as runs or as evaluations alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from hf_cot.core.blocks import Label, Record, distinct
from hf_cot.core.errors import require
from hf_cot.core.files import read_record
from hf_cot.core.hub.local_paths import public_settings
from hf_cot.plugins.builds import noise_settings
from hf_cot.plugins.rebuilding import data_settings
from hf_cot.store.evaluations import Evaluated, evaluations_in, give_labels, holds_evaluation
from hf_cot.store.fairness import like_runs, unfairness, unlike_evaluations
from hf_cot.store.layout import EVALUATIONS, SWEEP_FORMAT_VERSION, SWEEP_RECORD, SWEEP_RUNS
from hf_cot.store.runs import EXTENDED, RECORD, RunRecord
from hf_cot.store.saved_analyses import LoneResult, lone_results, saved_results, saved_settings
from hf_cot.store.scores import ScoreSheet
from hf_cot.store.sources import SOURCE_NAMES

# The columns of tidy results that are no settings.
RESULT_COLUMNS = ("run", "seed", "step", "final", "split", "measure", "value", "low", "high", "n")
# Where the seeds of one setting were not made alike, this says how.
APART = "apart"
_MERGED = "is a merged model, which has no training or scores of its own"


def cell_label(settings: dict[str, str]) -> str:
    return ", ".join(
        value if axis in ("variant", "method", "reasoning", APART) else f"{axis} {value}"
        for axis, value in settings.items()
    )


@dataclass
class Cell:
    settings: dict[str, str]
    """Its place in the grid."""

    runs: list[RunRecord]
    columns: Record = field(default_factory=dict)
    """Its value of every setting that varies in the study."""

    evaluations: list[Evaluated] = field(default_factory=list)
    """They take the place of the runs, for a model that was only evaluated."""

    init_from: str | None = None
    """The variant or the run that those are of, if a sweep's file names one."""

    run_columns: dict[Path, Record] = field(default_factory=dict)
    """Each run's value of the columns in which the seeds differ, such as a teacher's share of wrong chains. The cell
    lists them all there."""

    @property
    def stands_alone(self) -> bool:
        """Whether it is an evaluation that is no arm of a sweep's grid."""
        return any(not each.run_name for each in self.evaluations)

    @property
    def label(self) -> Label:
        if self.stands_alone:
            return self.evaluations[0].label
        return Label(cell_label(self.settings) or self.runs[0].kind, self.columns)

    def column_of(self, axis: str) -> str:
        """An axis may be written with dashes, or with its section."""
        name = axis.replace("-", "_")
        return name if name in self.columns else name.rpartition(".")[2]

    @cached_property
    def results(self) -> list[ScoreSheet]:
        return [run.scores() for run in self.runs if run.finished] + [each.scores for each in self.evaluations]

    @property
    def seeds(self) -> list[int | None]:
        """That of each of its results. None stands for any, where the scores depend on none."""
        return [run.settings["seed"] for run in self.runs if run.finished] + [each.seed for each in self.evaluations]

    @cached_property
    def curves(self) -> list[list[Record]]:
        """For each run that has any, its evaluations during training."""
        return [points for run in self.runs if (points := run.evaluations())]


class Saved(NamedTuple):
    """One result of an analysis."""

    cell: Cell
    run: RunRecord
    folder: Path
    record: Record
    about: Record
    """What sets it apart from others of the study: the `step` of a checkpoint, another `dataset`, and settings."""

    def label(self, label: Label | None = None) -> Label:
        """That of its run, or another, with what sets it apart."""
        label = label or run_label(self.cell, self.run)
        apart = ", ".join(f"{name} {plain(value)}" for name, value in self.about.items())
        return Label(f"{label} ({apart})" if apart else label, label.columns | self.columns)

    @property
    def columns(self) -> Record:
        taken = {*RESULT_COLUMNS, *self.cell.columns} - {"step"}
        return {f"analysis.{name}" if name in taken else name: plain(value) for name, value in self.about.items()}


@dataclass
class Study:
    title: str
    folder: Path
    """Where its report goes."""

    arms: list[Cell]
    warnings: list[str] = field(default_factory=list)
    baseline: dict[str, str] = field(default_factory=dict)
    """The values, by axis, of the cells that the others are set against."""

    dataset_names: dict[str, str] = field(default_factory=dict)
    """By the start of its fingerprint, what a sweep calls each dataset that it tests on."""

    lone_results: dict[str, list[LoneResult]] = field(default_factory=dict)
    """By name, the results of analyses that lie in none of its runs."""

    @property
    def cells(self) -> list[Cell]:
        """The arms that were trained."""
        return [cell for cell in self.arms if cell.runs]

    @property
    def evaluations(self) -> list[Evaluated]:
        """Those of the other arms."""
        return [each for cell in self.arms for each in cell.evaluations]

    def tested_on(self, mark: str) -> str:
        """For a label, from the start of a dataset's fingerprint."""
        return f"tested on {self.dataset_names[mark]}" if mark in self.dataset_names else f"dataset {mark}"

    def runs(self) -> Iterator[tuple[Cell, RunRecord]]:
        return ((cell, run) for cell in self.cells for run in cell.runs)

    @property
    def unfair(self) -> list[str]:
        runs = [(str(cell.label), run) for cell, run in self.runs()]
        return [*unfairness(runs), *unlike_evaluations(self.evaluations, runs)]

    @cached_property
    def analyses(self) -> dict[str, list[Saved]]:
        """By name, every saved result, whatever its weights, dataset and settings."""
        found = defaultdict(list)
        for cell, run in self.runs():
            for folder, record, is_final in saved_results(run):
                about: Record = {} if is_final else {"step": record["step"]}
                if record["dataset"] != run.dataset["fingerprint"]:
                    about["dataset"] = record["analysis"].get("part") or record["dataset"][:8]
                found[record["analysis"]["name"]].append(Saved(cell, run, folder, record, about))
        for results in found.values():
            settings = [saved_settings(saved.record) for saved in results]
            varied = [*_varied(settings, missing_counts=False), *SOURCE_NAMES]  # a source is there only if it changed
            for saved, own in zip(results, settings, strict=True):
                saved.about.update({f"analysis.{n}" if n == "step" else n: own[n] for n in varied if n in own})
                saved.about.update({"settings": "not recorded"} if any(settings) and not own else {})
        return dict(sorted(found.items()))


def plain(value: Any) -> Any:
    """A setting's value as one cell."""
    if isinstance(value, list):
        return value[0] if len(value) == 1 else "+".join(map(str, value)) or "default"
    return str(value) if isinstance(value, dict) else value


def _varied(settings: list[Record], missing_counts: bool = True) -> list[str]:
    names = distinct(name for each in settings for name in each)
    return [n for n in names if len({repr(each.get(n)) for each in settings if missing_counts or n in each}) > 1]


def _all_settings(run: RunRecord) -> Record:
    """A setting of the data has `data.` before it only where its name is taken."""
    settings = public_settings(run.settings)
    hidden = ("dataset_name", "init_weights", "left_to_default")
    settings = {name: value for name, value in settings.items() if name not in hidden}
    built, taken = data_settings(run.dataset), {*settings, *RESULT_COLUMNS, "task"}
    data = {f"data.{name}" if name in taken else name: value for name, value in built.items()}
    noise = {"noise_carried": False} | noise_settings(run.dataset["noise"])
    return {"task": run.dataset["task"], **data} | settings | noise


def _settings_of(cell: Cell) -> Record:
    if cell.runs:
        return _all_settings(cell.runs[0]) | {"evaluate_only": False, "shots": 0}
    return cell.evaluations[0].flags | public_settings({"evaluate_only": True, "init_from": cell.init_from})


def _give_columns(cells: list[Cell]) -> None:
    """The axes of the grid, and whatever else differs between the arms."""
    cells = sorted(cells, key=lambda cell: not cell.runs)  # a run knows the type of an axis's value
    settings, typed = list(map(_settings_of, cells)), dict[tuple[str, str], Record]()
    for cell, own in zip(cells, settings, strict=True):
        for axis, label in cell.settings.items():
            name = axis.replace("-", "_")
            name = name if name in own or (name == "data.seed" and not cell.runs) else name.rpartition(".")[2]
            column = {name: own.get(name, label)}
            if cell.runs:
                typed[axis, label] = column
            own |= (column := typed.get((axis, label), column))
            cell.columns |= dict.fromkeys(column)
    of_runs = [own for cell, own in zip(cells, settings, strict=True) if cell.runs]
    varied = [*_varied(of_runs), *_varied(settings, missing_counts=False)]
    names = distinct([*(name for cell in cells for name in cell.columns), *varied])
    for cell, own in zip(cells, settings, strict=True):
        cell.columns = {name: plain(own.get(name)) for name in names if name != "seed"}
        of_seeds = {run.folder: _all_settings(run) for run in cell.runs}
        apart = [name for name in _varied(list(of_seeds.values())) if name in cell.columns]
        cell.run_columns = {at: {name: plain(each.get(name)) for name in apart} for at, each in of_seeds.items()}
        cell.columns |= {name: "; ".join(str(each[name]) for each in cell.run_columns.values()) for name in apart}


def _evaluated_cell(saved: Record, folder: Path) -> Cell:
    """From a cell of a sweep's record, without the evaluations whose folders are gone."""
    seeds = [
        replace(
            Evaluated.open(folder / entry["folder"]),
            run_name=entry["run"],
            seed=entry["seed"],
            further=[Evaluated.open(folder / name) for name in entry["further"] if holds_evaluation(folder / name)],
        )
        for entry in saved["evaluations"]
        if holds_evaluation(folder / entry["folder"])
    ]
    return Cell(saved["settings"], [], evaluations=seeds, init_from=saved["init_from"])


def _sweep(folder: Path) -> Study:
    summary = read_record(folder / SWEEP_RECORD, SWEEP_FORMAT_VERSION)
    cells, warnings = [], []
    for settings, group in groupby(summary["cells"], key=lambda cell: cell["settings"]):
        saved = list(group)
        names = (name for cell in saved for name in cell["runs"])
        runs = [run for name in names if (run := RunRecord.open(folder / SWEEP_RUNS / name)).finished]
        own = [Cell(settings | ({APART: apart} if apart else {}), like) for apart, like in like_runs(runs).items()]
        own += [_evaluated_cell(cell, folder) for cell in saved if "evaluations" in cell]
        cells += [cell for cell in own if cell.seeds]
        done, seeds = sum(len(cell.seeds) for cell in own), saved[0].get("planned", len(summary["seeds"]))
        if done < seeds:
            warnings.append(f"{cell_label(settings) or 'The sweep'}: {done} of {seeds} runs have finished.")
    require(cells, f"No run of the sweep in {folder} has finished. Run `hf-cot sweep` again to resume it.")
    # An error may hold local paths, and a report is for sharing.
    warnings += [f"{failure['run']} failed. The sweep's logs say why." for failure in summary["failed"]]
    untuned = [Evaluated.open(folder / entry["folder"], is_untuned=True) for entry in summary["untuned"]]
    cells = [*(Cell({}, [], evaluations=[each]) for each in untuned), *cells]
    title = summary["title"] or folder.resolve().name
    tested = (each for places in summary.get("transfer", {}).get("runs", {}).values() for each in places.items())
    dataset_names = {place["fingerprint"][:8]: name for name, place in tested}
    return Study(title, folder, cells, warnings, summary.get("baseline", {}), dataset_names)


def _is_merged(run: RunRecord) -> bool:
    return "merged_from" in run.settings


def _evaluations(folder: Path, beside_runs: bool) -> list[Evaluated]:
    """Beside runs, only those of other models count, so that no run has its scores twice."""
    if beside_runs:
        return [each for each in evaluations_in(folder) if "model" in each.settings]
    if holds_evaluation(folder):
        return [Evaluated.open(folder)]
    return evaluations_in(folder) + evaluations_in(folder / EVALUATIONS)


def _runs(folder: Path) -> Study:
    if (folder / RECORD).is_file():
        run = RunRecord.open(folder)
        require(not run.checkpoint, "A checkpoint's revision holds no results. Name the repo alone.")
        require(not _is_merged(run), f"{folder} {_MERGED}. Name the run of its adapter.")
        study = Study(run.pulled_from or folder.resolve().name, run.results_folder, [Cell({}, [run])])
    else:
        runs = [RunRecord.open(path.parent) for path in sorted(folder.glob(f"*/{RECORD}"))]
        cells = [Cell({"variant": run.folder.name}, [run]) for run in runs if not _is_merged(run)]
        evaluations = _evaluations(folder, beside_runs=bool(cells))
        cells = [*(Cell({"variant": each.folder.name}, [], evaluations=[each]) for each in evaluations), *cells]
        lone = lone_results(folder)
        require(cells or lone, f"{folder} is no run, sweep or evaluation, and no folder of them. Name one.")
        left_out = [f"{run.folder.name} {_MERGED}, so it is left out." for run in runs if _is_merged(run)]
        study = Study(folder.resolve().name, folder, cells, left_out, lone_results=lone)
    unfinished = (cell.label for cell, run in study.runs() if not run.finished)
    study.warnings += [f"{label} has not finished, so it has no final scores." for label in unfinished]
    return study


def _open(folder: Path) -> Study:
    require(folder.is_dir(), f"There is no folder {folder}. Name a run, a sweep or an evaluation.")
    return _sweep(folder) if (folder / SWEEP_RECORD).is_file() else _runs(folder)


def _folders(study: Study) -> set[Path]:
    return {run.folder.resolve() for _, run in study.runs()} | {each.folder.resolve() for each in study.evaluations}


def open_study(folder: Path, *others: Path) -> Study:
    study = _open(folder)
    for other in map(_open, others):
        twice = _folders(study) & _folders(other)
        require(not twice, f"{min(twice, default=None)} is named twice, and would count twice. Name each run once.")
        study.arms += other.arms
        study.warnings += other.warnings
        for name, results in other.lone_results.items():
            study.lone_results.setdefault(name, []).extend(results)
    give_labels([each for each in study.evaluations if not each.run_name])
    _give_columns(placed := [cell for cell in study.arms if not cell.stands_alone])
    for cell in placed:
        for each in cell.evaluations:
            each.label = _seed_label(cell, each.seed)
    study.warnings += [f"{run_label(cell, run)}: {EXTENDED}" for cell, run in study.runs() if run.extended_from]
    if stale := [run_label(cell, run) for cell, run in study.runs() if run.finished and run.judged_by_earlier_rules]:
        study.warnings.append(
            f"The scores of {'; '.join(stale)} are by earlier rules, and may include trained questions. Run the "
            "training or sweep command again: it only scores them anew."
        )
    study.warnings += study.unfair
    return study


def _seed_label(cell: Cell, seed: int | None) -> Label:
    return Label(cell.label if seed is None else f"{cell.label}, seed {seed}", {"seed": seed} | cell.columns)


def run_label(cell: Cell, run: RunRecord) -> Label:
    label = _seed_label(cell, run.settings["seed"])
    return Label(label, label.columns | cell.run_columns.get(run.folder, {}))
