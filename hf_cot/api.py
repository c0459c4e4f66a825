"""The public functions. Commands and sweeps call these too. Each imports what it needs, since torch takes seconds."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.labelling.settings import LabelSettings
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.builds import build_settings, builder
from hf_cot.plugins.registry import ANALYSES, TASKS
from hf_cot.plugins.settings import check_names, make_settings, settings_of, suggests_keywords
from hf_cot.plugins.task import Task

if TYPE_CHECKING:
    import pandas as pd

    from hf_cot.analysis.shared.results import AnalysisResult
    from hf_cot.data.chains import ChainDataset
    from hf_cot.data.splits import Splits
    from hf_cot.evaluation.comparisons.result import Comparison
    from hf_cot.evaluation.run import Run, Scores

# A folder or, as text, also a name on the Hub.
Place = str | os.PathLike[str]
# A place, or a DatasetDict of chains: as `build` gave it, or as the functions of `datasets` have changed it.
Data = Place | Mapping[str, Any]


def _name(given: Any, what: str) -> str:
    """A run and a dataset stand for their folders, as paths do."""
    require(
        isinstance(given, str | os.PathLike),
        f"Give {what}, a folder or a Hub name, and not a {type(given).__name__}.",
    )
    return given if isinstance(given, str) else str(Path(given).expanduser().absolute())


def _run_names(runs: Any) -> list[str]:
    require(runs or not isinstance(runs, list | tuple), "There are no runs. Give at least one.")
    return [_name(run, "a run") for run in (runs if isinstance(runs, list | tuple) else [runs])]


def _dataset_name(dataset: Any, run: Any = None) -> str | None:
    """Within an analysis of other tests, a run brings those."""
    if dataset is None:
        return getattr(run, "tests", None)
    if isinstance(dataset, Mapping) and not isinstance(dataset, os.PathLike):
        from hf_cot.data.splits import Splits, chains_of

        dataset = Splits.of(chains_of(dataset))
    return _name(dataset, "a DatasetDict")


def _folder(out: Place | None) -> Path | None:
    return None if out is None else Path(out).expanduser()


def _check_keywords(given: Iterable[str], function: Callable[..., Any], known: Iterable[str], owner: str) -> None:
    own = (each.name for each in inspect.signature(function).parameters.values() if each.kind is each.KEYWORD_ONLY)
    check_names(given, [*known, *own], owner)


def build_chains(name: str, folder: Path | None, overwrite: bool, settings: dict[str, Any]) -> ChainDataset:
    """`build` as Arrow tables, for callers that need not wait for `datasets` to be imported."""
    from hf_cot.data.building import Build, notes_on

    _check_keywords(settings, build, build_settings(builder(name)), name)
    planned = Build.of(name, settings)
    chains = planned.write(folder, overwrite) if folder else planned.chains()
    for note in notes_on(chains):
        notify(note)
    return chains


def build(
    task: str | Task | Mapping[str, Any], /, *, out: Place | None = None, overwrite: bool = False, **settings: Any
) -> Splits:
    """A task's dataset, as a DatasetDict. `settings` are the flags of `hf-cot data TASK`.

    Without `out`, nothing is written until the dataset is trained on. It then gets a folder under `data/`. In place of
    a task it takes a dataset that `filter`, `map` or the like has changed, and checks it and saves it in the same way.
    """
    from hf_cot.data.folder import save_dataset
    from hf_cot.data.splits import Splits, chains_of

    if isinstance(task, Mapping):
        _check_keywords(settings, build, (), "a dataset that has its rows already")
        chains = chains_of(task)
        if folder := _folder(out):
            save_dataset(chains, folder, overwrite)
        return Splits.of(chains, folder)
    name = task if isinstance(task, str) else TASKS.add(task)
    return Splits.of(build_chains(name, _folder(out), overwrite, settings), _folder(out))


def mix_chains(
    parts: Mapping[str, Data], weights: Mapping[str, float] | None, folder: Path | None, overwrite: bool
) -> ChainDataset:
    """`mix` as Arrow tables."""
    from hf_cot.data.folder import locate_dataset, read_dataset, save_dataset
    from hf_cot.data.mixing import check_parts, mixed_dataset

    def rows_of(name: str, part: Data) -> ChainDataset:
        if isinstance(part, Mapping):
            from hf_cot.data.splits import chains_of

            chains, place = chains_of(part), getattr(part, "folder", None)
        else:
            chains = read_dataset(place := locate_dataset(_name(part, "a DatasetDict"))[0])
        require(
            not (folder and place and folder.resolve() == place.resolve()),
            f"{folder} holds the part {name}. Write the mixture to another folder.",
        )
        return chains

    require(isinstance(parts, Mapping), 'Give the parts by name, as in {"sums": first, "parity": second}.')
    check_parts(list(parts), weights)
    chains = mixed_dataset({name: rows_of(name, part) for name, part in parts.items()}, weights)
    if folder:
        save_dataset(chains, folder, overwrite)
    for note in chains.notes:
        notify(note)
    return chains


@suggests_keywords
def mix(
    parts: Mapping[str, Data],
    *,
    weights: Mapping[str, float] | None = None,
    out: Place | None = None,
    overwrite: bool = False,
) -> Splits:
    """Datasets of one task or several as one. Each keeps its tests, as `test_id_NAME`, and is judged by its own task.

    A part's share of the training rows is its weight over the sum of all. Rows are repeated to give that, and none is
    dropped. Without `weights`, each row comes once.
    """
    from hf_cot.data.splits import Splits

    return Splits.of(mix_chains(parts, weights, _folder(out), overwrite), _folder(out))


def label_chains(
    teacher: Run | Place, data: Data | None, folder: Path | None, overwrite: bool, settings: dict[str, Any]
) -> tuple[ChainDataset, Path]:
    """`label` as Arrow tables, with the folder that holds them."""
    _check_keywords(settings, label, settings_of(LabelSettings), "label")
    trust = {"trust_remote_code": getattr(teacher, "trust_remote_code", False)}
    options = make_settings(LabelSettings, trust | settings, "label")

    from hf_cot.labelling.job import label_dataset
    from hf_cot.models.isolation import isolated

    with isolated():
        chains, folder = label_dataset(_name(teacher, "a run"), _dataset_name(data), options, folder, overwrite)
    for note in chains.notes:
        notify(note)
    return chains, folder


def label(
    teacher: Run | Place,
    data: Data | None = None,
    *,
    out: Place | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Splits:
    """The dataset with a teacher's chains for its training questions. `settings` are flags of `hf-cot data label`.

    The teacher is a run, whose own dataset is the default, or any causal model. The task, the facts and the tests
    stay. A call that was stopped resumes, and one that had finished gives its rows back. Without `out`, they get a
    folder under `data/`.
    """
    from hf_cot.data.splits import Splits

    return Splits.of(*label_chains(teacher, data, _folder(out), overwrite, settings))


def train(data: Data | None = None, *, out: Place | None = None, config: Place | None = None, **flags: Any) -> Run:
    """Train, or resume, and score the model. `flags` are the recipe's, and override those in the YAML file `config`.

    Without `data`, it trains on the demo's graph. A run that has finished already is returned as it is.
    """
    from hf_cot.evaluation.run import Run
    from hf_cot.models.isolation import isolated
    from hf_cot.training.config import build_config
    from hf_cot.training.flags import keyword_settings, over_file
    from hf_cot.training.job import train_run
    from hf_cot.training.plan import dataset_for

    given = keyword_settings(flags)
    for flag, value in (("dataset_name", _dataset_name(data)), ("output_dir", _folder(out))):
        require(value is None or flag not in given, f"`{flag}` is given twice, once under its short name. Keep one.")
        given |= {} if value is None else {flag: str(value)}
    with isolated():
        built = build_config(over_file(config, given))
        record = train_run(built, dataset_for(built.settings, built.folder))
    return Run(record.folder, built.trainer.trust_remote_code)


@suggests_keywords
def load_run(run: Run | Place, *, trust_remote_code: bool = False) -> Run:
    """A run or one of its checkpoints. Its weights and its dataset load, or are pulled, when they are first used."""
    from hf_cot.evaluation.run import Run
    from hf_cot.store.pull import locate_record

    if isinstance(run, Run):
        return run
    folder, on_hub = locate_record(_name(run, "a run"))
    return Run(folder, trust_remote_code, on_hub=on_hub)


def evaluate(run: Run | Place, dataset: Data | None = None, *, out: Place | None = None, **settings: Any) -> Scores:
    """Let the saved model write its own chains, and score them by split. `settings` are flags of `hf-cot evaluate`.

    With a `dataset`, `run` may also be any causal model. The scores that training saved are never replaced.
    """
    from hf_cot.evaluation.saved_runs import evaluate_saved
    from hf_cot.models.isolation import isolated

    _check_keywords(settings, evaluate, ["dataset", *settings_of(EvaluationSettings)], "evaluate")
    trust = {"trust_remote_code": getattr(run, "trust_remote_code", False)}
    options = make_settings(EvaluationSettings, trust | settings, "evaluate")
    with isolated():
        return evaluate_saved(_name(run, "a run"), _dataset_name(dataset, run), options, _folder(out))


def _side_names(side: Any) -> list[str]:
    """A run stands for its saved scores, without its weights, and an evaluation for its folder."""
    if isinstance(side, list | tuple):
        require(side, "A side of the comparison is empty. Give at least one run.")
        return [name for each in side for name in _side_names(each)]
    scores = side.scores if hasattr(type(side), "scores") else side
    return [_name(getattr(scores, "folder", scores), "a run, an evaluation, a file of outputs")]


@suggests_keywords
def compare(
    first: Run | Scores | Place | Sequence[Run | Scores | Place],
    second: Run | Scores | Place | Sequence[Run | Scores | Place],
    *,
    output_column: str | None = None,
    answer_column: str | None = None,
    prompt_column: str | None = None,
) -> Comparison:
    """The second arm minus the first, paired by question, with a 95% interval and a p over questions and seeds.

    A side is a run, an evaluation or a file of outputs, or the seeds of one arm as a list, a folder or a pattern.
    `to_frame()` has `split`, `measure`, `first`, `second`, `difference`, `low`, `high`, `p`, `n` and `seeds`.
    `notes` says what to know before quoting it, `questions()` how each arm did on each question, and `sampled` where
    the curves of pass@k cross. The columns are those of a file, as in `hf-cot score`.
    """
    from hf_cot.evaluation.comparisons.arms import open_arms
    from hf_cot.evaluation.comparisons.result import Comparison

    columns = {"output_column": output_column, "answer_column": answer_column, "prompt_column": prompt_column}
    given = {name: column for name, column in columns.items() if column}
    found = Comparison(*open_arms(_side_names(first), _side_names(second), given))
    for note in found.notes:
        notify(f"Note: {note}")
    return found


def analyze(
    run: Run | Place | Sequence[Run | Place],
    analysis: str | Analysis,
    *,
    dataset: Data | None = None,
    all_checkpoints: bool = False,
    out: Place | None = None,
    trust_remote_code: bool = False,
    **settings: Any,
) -> AnalysisResult:
    """Explain a run, or some of its checkpoints, and save the result. `settings` are flags of `hf-cot ANALYSIS`."""
    chosen = ANALYSES.get(analysis if isinstance(analysis, str) else ANALYSES.add(analysis))
    _check_keywords(settings, analyze, settings_of(chosen.Settings), chosen.name)
    options = make_settings(chosen.Settings, settings, chosen.name)

    from hf_cot.analysis.shared.running import run_analysis, run_on_any_model
    from hf_cot.evaluation.any_model import AnyModel, is_other_model
    from hf_cot.models.isolation import isolated
    from hf_cot.store.pull import locate_checkpoints, locate_run

    if (
        chosen.takes_any_model
        and not all_checkpoints
        and len(names := _run_names(run)) == 1
        and is_other_model(names[0])
    ):
        rows = [] if dataset else chosen.own_rows(options)
        require(
            dataset or rows, f"{names[0]} is no hf_cot run. Check the name or, for any other model, give a --dataset."
        )
        with isolated():
            model = AnyModel(names[0], rows or str(_dataset_name(dataset)), trust_remote_code)
            return run_on_any_model(chosen, options, model, _folder(out))
    if all_checkpoints:
        names = [getattr(getattr(run, "record", None), "pulled_from", None) or name for name in _run_names(run)]
        weights = [folder for name in names for folder in locate_checkpoints(name)]
        require(len(weights) > 1, "The run has under two checkpoints. Train with --save_total_limit 0 to keep all.")
    else:
        weights = list(map(locate_run, _run_names(run)))
    trust = trust_remote_code or getattr(run, "trust_remote_code", False)
    with isolated():
        return run_analysis(chosen, options, weights, _dataset_name(dataset, run), _folder(out), trust)


@suggests_keywords
def load_results(
    runs: Run | Place | Sequence[Run | Place], analysis: str | None = None, *, evaluations: bool = False
) -> pd.DataFrame:
    """A row for each score, at every step, of a sweep, runs, evaluations or their folder. With `analysis`, its numbers.

    The columns are `run`, `seed`, each setting that varies, `step`, `final`, `split`, `measure`, `value`, the ends
    `low` and `high` of its 95% interval, and `n`. With `evaluations`, the rows are those that `evaluate` saved.
    """
    import pandas as pd

    from hf_cot.report.results import analysis_results, evaluation_results, score_results
    from hf_cot.store.pull import locate_run
    from hf_cot.store.study import open_study

    study = open_study(*(locate_run(name, results_only=True) for name in _run_names(runs)))
    for warning in study.warnings:
        notify(f"Warning: {warning}")
    require(not (analysis and evaluations), "Ask for an analysis or for the evaluations, one at a time.")
    if analysis:
        return pd.DataFrame(analysis_results(study, analysis))
    return pd.DataFrame(evaluation_results(study) if evaluations else score_results(study))
