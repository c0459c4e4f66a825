"""Final scores: over seeds, for each run, and with questions asked in parts."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hf_cot.core.blocks import Block, Label, Rows, Table, distinct, over_seeds, stacked, text_rows
from hf_cot.core.files import read_json
from hf_cot.core.runs import AT_ONCE, EVAL_RESULTS, EVALUATIONS, main_splits
from hf_cot.core.study import Record, Study, run_label, untuned_label
from hf_cot.evaluation.scores import sampled_ks, score_notes, score_table
from hf_cot.report.results import keyed_rows, score_results


def _over_seeds(groups: list[tuple[str, list[Record]]], measure: str, splits: list[str]) -> Rows:
    rows = [["setting", "seeds", *splits]]
    for label, results in groups:
        rows.append([label, str(len(results)), *over_seeds(results, [f"eval_{split}_{measure}" for split in splits])])
    return rows


def _shortcuts(study: Study, splits: list[str]) -> Iterator[Table]:
    """Settings whose rows give the same scores share a line."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for cell in (cell for cell in study.cells if cell.results):
        seeds = [run.shortcuts for run in cell.runs if run.finished]
        tried = [distinct(rule for scores in own.values() for rule in scores) for own in seeds]
        for rule in (rule for rule in tried[0] if all(rule in rules for rules in tried)):
            found = [{split: scores[rule] for split, scores in own.items()} for own in seeds]
            alike[rule, *(text.removesuffix(" ± 0.000") for text in over_seeds(found, splits))].append(cell.label)
    rows = [
        [rule, "all" if len(labels) == len(study.cells) else "; ".join(labels), *texts]
        for (rule, *texts), labels in alike.items()
    ]
    if rows:
        note = "These rules use no chain. An accuracy shows reasoning only as far as it is above them."
        yield Table("shortcuts", "What shortcuts score", [["rule", "settings", *splits], *rows], note, labels=2)


def final_scores(study: Study) -> Iterator[Block]:
    before = [(untuned_label(entry), entry["results"]) for entry in study.untuned]
    each = before + [(run_label(cell, run), run.eval_results()) for cell, run in study.runs() if run.finished]
    if not each:
        return
    groups = [(label, [results]) for label, results in before]
    groups += [(cell.label, cell.results) for cell in study.cells if cell.results]
    splits = distinct(split for _, results in each for split in main_splits(results))
    note = "The model writes its own chain, greedily. ± is the sample standard deviation over training seeds."
    yield Table("accuracy", "Answer accuracy", _over_seeds(groups, "accuracy", splits), note)
    yield from _shortcuts(study, splits)
    if any(key.endswith("_answer_named_accuracy") for _, results in each for key in results):
        note = "An untuned model does not know the format, so compare before and after tuning here."
        yield Table("answer-named", "The answer is named", _over_seeds(groups, "answer_named_accuracy", splits), note)
    shortcuts = [*[None] * len(before), *(run.shortcuts for _, run in study.runs() if run.finished)]
    tables = ((label, score_table(results, own)) for (label, results), own in zip(each, shortcuts, strict=True))
    yield Table("runs", "Each run", stacked(tables), labels=2)
    if notes := [[label, note] for label, results in each for note in score_notes(results)]:
        yield Table("notes", "Before you quote these", [["run", "note"], *notes], labels=2)
    steps = [None] * len(before) + [run.train_results()["train_steps"] for _, run in study.runs() if run.finished]
    keyed = [keyed_rows(label, step, results) for (label, results), step in zip(each, steps, strict=True)]
    yield Table("measures", "Every measure, unrounded", _by_key(keyed), shown=False)
    yield Table("results", "Every score at every step, a row each", text_rows(score_results(study), False), shown=False)


def _by_key(parts: list[Rows]) -> Rows:
    rows = [["run", "step", "measure", "value", "split", "low", "high"], *(row for rows in parts for row in rows)]
    return [[run, measure, value, step, *rest] for run, step, measure, value, *rest in rows]


def _further_evaluations(study: Study, in_parts: bool) -> tuple[list[tuple[str, list[Record]]], list[str]]:
    """The seeds of a setting are pooled where their weights, dataset and limits are alike. And the test splits."""
    groups: dict[Label, list[Record]] = defaultdict(list)
    for cell, run in study.runs():
        for folder, step in run.later_results(EVALUATIONS):
            words = re.sub(r"^(final|\w+-\d+)-?", "", folder.name)
            words = words.partition("-")[2] if run.pulled_from else words
            rows, *limits = words.removesuffix(AT_ONCE).split("-")
            if words.endswith(AT_ONCE) == in_parts and (folder / EVAL_RESULTS).is_file():
                about = [f"{limits.pop()} at once"] if in_parts else []
                about += [] if step is None else [f"step {step}"]
                about += [] if run.dataset["fingerprint"].startswith(rows) else [f"dataset {rows}"]
                label = Label(", ".join([cell.label, *about, *limits]), cell.columns)
                groups[label].append(read_json(folder / EVAL_RESULTS))
    splits = distinct(name for found in groups.values() for name in main_splits(found[0]) if name.startswith("test"))
    return list(groups.items()), splits


def _pass_rates(groups: list[tuple[str, list[Record]]], split: str) -> Iterator[Table]:
    ks = sorted({k for _, results in groups for k in sampled_ks(results[0], split)})
    rows = [["setting", "what is right", *(f"pass@{k}" for k in ks), "majority"]]
    for label, results in groups:
        for name, kind in (("the answer", ""), ("the whole chain", "chain_"), ("a guess", "chance_")):
            keys = [*(f"eval_{split}_{kind}pass_at_{k}" for k in ks), f"eval_{split}_{kind}majority_accuracy"]
            rows += [[label, name, *over_seeds(results, keys)]] if keys[0] in results[0] else []
    if groups:
        note = "A guess is one of the answers that occur in training, each as likely as the others."
        yield Table(f"pass-at-k-{split}", f"Sampled outputs on {split}", rows, note, labels=2)


def further_evaluations(study: Study) -> Iterator[Block]:
    groups, splits = _further_evaluations(study, in_parts=False)
    if groups:
        yield Table("evaluations", "Answer accuracy", _over_seeds(groups, "accuracy", splits))
    for split in splits:
        yield from _pass_rates([(label, results) for label, results in groups if sampled_ks(results[0], split)], split)


def scores_in_parts(study: Study) -> Iterator[Block]:
    groups, splits = _further_evaluations(study, in_parts=True)
    if groups:
        yield "A question is asked so many hops at once, and each part starts from a bridge that the model wrote."
        yield Table("parts-answer", "The last answer is right", _over_seeds(groups, "accuracy", splits))
        yield Table("parts-all", "Every part is right, as D.4 counts", _over_seeds(groups, "parts_accuracy", splits))
