"""Final scores: over seeds, for each run, and with questions asked in parts."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hf_cot.core.blocks import Block, Label, Record, Rows, Table, distinct, spread, stacked, text_rows
from hf_cot.evaluation.scores import sampled_ks, score_notes, score_table
from hf_cot.evaluation.settings import setting_words
from hf_cot.report.results import score_results
from hf_cot.store.evaluations import Evaluated
from hf_cot.store.runs import SCORING, RunRecord, SavedEvaluation
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import Study, run_label

# Each row's label, with the scores of its seeds.
Groups = list[tuple[str, list[ScoreSheet]]]


def _over_seeds(groups: Groups, measure: str, splits: list[str]) -> Rows:
    rows = [["setting", "seeds", *splits]]
    for label, results in groups:
        rows.append([label, str(len(results)), *(over_seeds(results, split, measure) for split in splits)])
    return rows


def _shortcuts(study: Study, splits: list[str]) -> Iterator[Table]:
    """Settings whose rows give the same scores share a line."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for cell in (cell for cell in study.cells if cell.results):
        seeds = [run.shortcuts for run in cell.runs if run.finished]
        tried = [distinct(rule for scores in own.values() for rule in scores) for own in seeds]
        for rule in (rule for rule in tried[0] if all(rule in rules for rules in tried)):
            found = ([own[split][rule] for own in seeds if rule in own.get(split, ())] for split in splits)
            alike[rule, *(spread(values if len(set(values)) > 1 else values[:1]) for values in found)].append(
                cell.label
            )
    rows = [
        [rule, "all" if len(labels) == len(study.cells) else "; ".join(labels), *texts]
        for (rule, *texts), labels in alike.items()
    ]
    if rows:
        note = "These rules use no chain. An accuracy shows reasoning only as far as it is above them."
        yield Table("shortcuts", "What shortcuts score", [["rule", "settings", *splits], *rows], note, labels=2)


def final_scores(study: Study) -> Iterator[Block]:
    each, shortcuts = [], list[Record | None]()
    for cell in study.arms:
        runs = [run for run in cell.runs if run.finished]
        each += [(evaluated.label, evaluated.scores) for evaluated in cell.evaluations]
        each += [(run_label(cell, run), run.scores()) for run in runs]
        shortcuts += [*[None] * len(cell.evaluations), *(run.shortcuts for run in runs)]
    if not each:
        return
    groups: Groups = [(cell.label, cell.results) for cell in study.arms if cell.results]
    splits = distinct(split for _, results in each for split in results.main_parts)
    note = "The model writes its own chain, greedily. ± is the sample standard deviation over training seeds."
    if any(evaluated.run_name and evaluated.settings.get("shots") for evaluated in study.evaluations):
        note += " In a few-shot arm, the seed chooses the examples."
    if any(evaluated.run_name and evaluated.seed is None for evaluated in study.evaluations):
        note += " An arm that depends on no seed is scored once."
    yield Table("accuracy", "Answer accuracy", _over_seeds(groups, "accuracy", splits), note)
    yield from _shortcuts(study, splits)
    if any(row.measure == "answer_named_accuracy" for _, results in each for row in results.rows):
        note = "An untuned model does not know the format, so compare before and after tuning here."
        yield Table("answer-named", "The answer is named", _over_seeds(groups, "answer_named_accuracy", splits), note)
    tables = ((label, score_table(results, own)) for (label, results), own in zip(each, shortcuts, strict=True))
    yield Table("runs", "Each run", stacked(tables), labels=2)
    if notes := [[label, note] for label, results in each for note in score_notes(results)]:
        yield Table("notes", "Before you quote these", [["run", "note"], *notes], labels=2)
    yield Table("results", "Every score at every step, a row each", text_rows(score_results(study), False), shown=False)


def sets_apart(study: Study, run: RunRecord, saved: SavedEvaluation) -> list[str]:
    """What a reader must know of an evaluation, beside its run."""
    settings, dataset = saved.settings, saved.settings["dataset_fingerprint"][:8]
    words = [f"{settings['hops_at_once']} at once"] if settings.get("hops_at_once") else []
    words += [] if saved.is_final else [f"step {settings['step']}"]
    words += [] if run.dataset["fingerprint"].startswith(dataset) else [study.tested_on(saved.dataset)]
    words += [f"{name} {code[:8]}" for name, code in settings["sources"].items() if code != run.sources.get(name)]
    words += [] if settings["scoring"] == SCORING else [f"scoring {settings['scoring']}"]
    return words + setting_words(settings | {"hops_at_once": None})


def further_of(each: Evaluated) -> dict[tuple[str, ...], Evaluated]:
    """The further evaluations of an arm that trains nothing, by the words that `sets_apart` gives a run's."""
    return {tuple(setting_words(further.beyond(each))): further for further in each.further}


def _further_evaluations(study: Study, in_parts: bool) -> tuple[Groups, list[str]]:
    """The seeds of a setting are pooled where their weights, dataset and limits are alike. And the test splits."""
    by_run: dict[Label, dict[Path, ScoreSheet]] = defaultdict(dict)  # an end and its checkpoint are one seed
    for cell, run in study.runs():
        for saved in run.later_evaluations():
            if bool(saved.settings.get("hops_at_once")) == in_parts:
                label = Label(", ".join([cell.label, *sets_apart(study, run, saved)]), cell.columns)
                by_run[label][run.folder] = saved.scores
    for cell in () if in_parts else study.arms:
        for each in cell.evaluations:
            for words, further in further_of(each).items():
                by_run[Label(", ".join([cell.label, *words]), cell.columns)][each.folder] = further.scores
    groups: Groups = [(label, list(runs.values())) for label, runs in by_run.items()]
    return groups, distinct(part for _, found in groups for part in found[0].main_parts if part.startswith("test"))


def _pass_rates(groups: Groups, split: str) -> Iterator[Table]:
    ks = sorted({k for _, results in groups for k in sampled_ks(results[0], split)})
    rows = [["setting", "what is right", *(f"pass@{k}" for k in ks), "majority"]]
    for label, results in groups:
        for name, kind in (("the answer", ""), ("the whole chain", "chain_"), ("a guess", "chance_")):
            measures = [*(f"{kind}pass_at_{k}" for k in ks), f"{kind}majority_accuracy"]
            means = [over_seeds(results, split, measure) for measure in measures]
            rows += [[label, name, *means]] if means[0] else []
    if groups:
        note = "A guess is one of the answers that occur in training, each as likely as the others."
        yield Table(f"pass-at-k-{split}", f"Sampled outputs on {split}", rows, note, labels=2)


def further_evaluations(study: Study) -> Iterator[Block]:
    groups, splits = _further_evaluations(study, in_parts=False)
    if groups:
        yield Table("evaluations", "Answer accuracy", _over_seeds(groups, "accuracy", splits))
    groups += [(cell.label, cell.results) for cell in study.arms if cell.evaluations]
    for split in distinct([*splits, *(split for each in study.evaluations for split in each.scores.scored_splits)]):
        yield from _pass_rates([(label, results) for label, results in groups if sampled_ks(results[0], split)], split)


def scores_in_parts(study: Study) -> Iterator[Block]:
    groups, splits = _further_evaluations(study, in_parts=True)
    if groups:
        yield "A question is asked so many hops at once, and each part starts from a bridge that the model wrote."
        yield Table("parts-answer", "The last answer is right", _over_seeds(groups, "accuracy", splits))
        yield Table("parts-all", "Every part is right, as D.4 counts", _over_seeds(groups, "parts_accuracy", splits))
