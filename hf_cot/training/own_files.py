"""The files that hf_cot wrote in a run's folder, by what its records say."""

from contextlib import suppress
from pathlib import Path

from hf_cot import runs
from hf_cot.errors import HfCotError
from hf_cot.files import read_json
from hf_cot.runs import Run, result_folders, split_names
from hf_cot.saved_analyses import NAMES, analysis_files, figure_files


def evaluation_files(folder: Path, splits: list[str]) -> list[str]:
    """`splits` are for an evaluation that was stopped before it wrote its scores, which name them."""
    with suppress(HfCotError, OSError):
        splits = [*splits, *split_names(read_json(folder / runs.EVAL_RESULTS))]
    predictions = [f"{runs.PREDICTIONS}/{split}.jsonl" for split in dict.fromkeys(splits)]
    return [*predictions, runs.EVAL_SETTINGS, runs.TRAIN_RESULTS, runs.EVAL_RESULTS]


def later_results(run: Run, weights: str | None = None) -> dict[Path, list[str]]:
    """By folder, what `evaluate` and the analyses saved about some of the run's weights, or about any."""
    splits = list(run.dataset["splits"])
    evaluations, analyses = (result_folders(run.folder / part, weights) for part in (runs.EVALUATIONS, runs.ANALYSES))
    return {folder: evaluation_files(folder, splits) for folder in evaluations} | {
        folder: [file for name in (*NAMES, "lens") for file in analysis_files(folder, name)] for folder in analyses
    }


def run_files(run: Run) -> list[str]:
    """All but the run's record and its checkpoints."""
    later = later_results(run)
    files = [(folder / name).relative_to(run.folder).as_posix() for folder, names in later.items() for name in names]
    traced = (name for names in later.values() for name in names if name.startswith("circuit-"))
    # How a circuit forms is drawn from several of those folders, and saved above them.
    formations = {Path(name).stem.replace("circuit", "formation", 1) for name in traced}
    endings = {"", *(f"-{folder.name[-8:]}" for folder in later)}
    files += figure_files([f"{runs.ANALYSES}/{name}{ending}" for name in formations for ending in endings])
    # Somebody may have saved a merged model beside an adapter.
    kinds = {True: runs.ADAPTER_FILES, False: runs.MODEL_FILES, None: (*runs.ADAPTER_FILES, *runs.MODEL_FILES)}
    files += runs.matching(run.folder, (*kinds[run.settings.get("use_peft")], *runs.TOKENIZER_FILES))
    return [*files, runs.HISTORY, runs.GRADIENT_NORMS, *evaluation_files(run.folder, list(run.dataset["splits"]))]
