"""Which runs may share a mean, and why those that a report sets side by side may not be comparable."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from hf_cot.store.evaluations import Evaluated
from hf_cot.store.runs import SCORING, RunRecord
from hf_cot.store.scores import ScoreSheet, direct_split
from hf_cot.store.sources import SOURCE_NAMES, TEACHER
from hf_cot.store.split_names import is_sample

Labelled = list[tuple[str, RunRecord]]


def _by_value(runs: list[tuple[str, Any]], value: Callable[[Any], object]) -> str:
    """Empty if all runs have the same value."""
    labels = defaultdict(list)
    for label, run in runs:
        labels[value(run)].append(label)
    listed = (f"{found} ({'; '.join(dict.fromkeys(names))})" for found, names in labels.items())
    return ", and ".join(listed) if len(labels) > 1 else ""


def _prompts(run: RunRecord) -> str:
    return ", ".join(f"{name} {run.settings[name]}" for name in ("same_prompt", "close_thinking"))


def _source(run: RunRecord, name: str) -> str:
    return f"{name.replace('_', ' ')} {run.sources.get(name, '')[:8] or 'not recorded'}"


def _making(run: RunRecord, base_models_known: bool) -> dict[str, str]:
    """What may differ between runs that have the same settings."""
    lengths = " and ".join(f"{flag} {value}" for length in run.extended_from for flag, value in length.items())
    found = {
        "length": f"extended from {lengths}" if lengths else "not extended",
        "rows": f"{run.train_rows:,} rows",
        "prompts": _prompts(run),
        "steps": f"steps in the {run.settings.get('steps_in', 'reply')}",
        "earlier": f"from a run with {run.dataset.get('earlier_making') or 'nothing apart'}",
    }
    names = (name for name in SOURCE_NAMES if base_models_known or not name.startswith("base_"))
    return found | {name: _source(run, name) for name in names if name != TEACHER}


def making_of(earlier: RunRecord) -> str:
    """What a run that starts from this one records, so that it too shares no mean with runs made otherwise."""
    making = _making(earlier, base_models_known=False)
    inherited = ["length"] * bool(earlier.extended_from) + [name for name in making if name in earlier.sources]
    return ", ".join(filter(None, [*map(making.get, inherited), earlier.dataset.get("earlier_making")]))


def like_runs(runs: list[RunRecord]) -> dict[str, list[RunRecord]]:
    """The seeds of one setting, in the groups that may share a mean, by what sets each group apart."""
    known = all(any(name.startswith("base_") for name in run.sources) for run in runs)
    makings, groups = [_making(run, known) for run in runs], defaultdict(list)
    # Seeds that each draw their own dataset differ in their rows by design.
    if len({run.dataset["fingerprint"] for run in runs}) > 1:
        makings = [making | {"rows": ""} for making in makings]
    # So do seeds that each have a teacher of their own. One name has to stand for the same weights in all.
    if all(run.teachers == runs[0].teachers for run in runs):
        makings = [making | {TEACHER: _source(run, TEACHER)} for run, making in zip(runs, makings, strict=True)]
    for run, making in zip(runs, makings, strict=True):
        apart = (text for name, text in making.items() if any(other[name] != text for other in makings))
        groups[", ".join(apart)].append(run)
    return dict(groups)


def _questions(scores: ScoreSheet) -> str:
    """A second mode asks the same ones again."""
    left_out = {row.split for row in scores.counts if is_sample(row.split)}
    left_out |= {direct_split(row.split) for row in scores.counts}
    return " + ".join(f"{row.n:,}" for row in scores.counts if not row.group and row.split not in left_out)


def _questions_scored(run: RunRecord) -> str:
    return _questions(run.scores())


def unfairness(runs: Labelled) -> Iterator[str]:
    """Runs on one dataset are taken for the arms of one comparison."""
    by_dataset = defaultdict(list)
    for label, run in runs:
        by_dataset[run.dataset["source"]["fingerprint"]].append((label, run))
    for arms in by_dataset.values():
        on_all_rows = [(label, run) for label, run in arms if not run.is_on_clean_rows]
        if counts := _by_value(on_all_rows, lambda run: f"{run.train_rows:,}"):
            yield (
                f"These runs trained on different rows of one dataset: {counts}. Each left out the rows that were too "
                "long for it. Train them with the same --max_length, and with --same_rows."
            )
        if limits := _by_value(arms, lambda run: run.settings["max_eval_samples"] or "all"):
            yield f"These runs were scored on different numbers of test rows: {limits}."
        elif sizes := _by_value([(label, run) for label, run in arms if run.finished], _questions_scored):
            yield f"These runs were scored on different questions, since what each was trained on is left out: {sizes}."
        if code := _by_value(arms, lambda run: run.sources.get("task_code", "not recorded")):
            yield f"These runs had different code for their task: {code}."
        if prompts := _by_value(arms, _prompts):
            yield f"These runs wrote their prompts or targets in different ways: {prompts}."


def unlike_evaluations(evaluations: list[Evaluated], runs: Labelled) -> Iterator[str]:
    """Their scores share a table with the runs', under the splits' names. A sweep's are of the datasets it names."""
    for each in (each for each in evaluations if each.run_name):
        alike = [(label, run.scores()) for label, run in runs if run.has_scores and each.is_on_data_of(run)]
        if alike and all(_questions(scores) != _questions(each.scores) for _, scores in alike):
            sizes = _by_value([(str(each.label), each.scores), *alike], _questions)
            yield f"These scores are of different numbers of questions: {sizes}."
    if not (apart := [each for each in evaluations if not (each.is_untuned or each.run_name)]):
        return
    scored = [(str(each.label), (each.settings.get("dataset_fingerprint"), each.scores)) for each in apart]
    scored += [(label, (run.dataset["source"]["fingerprint"], run.scores())) for label, run in runs if run.has_scores]
    if datasets := _by_value(scored, lambda found: found[0][:8] if found[0] else "not recorded"):
        yield f"These scores are of different datasets, whatever their splits are called: {datasets}."
    elif sizes := _by_value(scored, lambda found: _questions(found[1])):
        yield f"These scores are of different numbers of questions: {sizes}."
    if stale := [each.label for each in apart if each.settings["scoring"] < SCORING]:
        yield f"The scores of {'; '.join(stale)} are by earlier rules, and may include trained questions."
