"""Final scores: over seeds, for each run, and with questions asked in parts."""

from collections.abc import Iterator

from hf_cot.files import read_json
from hf_cot.report.blocks import Block, Table, distinct, spread, stacked
from hf_cot.report.study import Record, Study, run_label, untuned_label
from hf_cot.report.tables import Rows, score_notes, score_table
from hf_cot.runs import AT_ONCE, EVAL_RESULTS, EVALUATIONS, split_names


def _over_seeds(groups: list[tuple[str, list[Record]]], measure: str, splits: list[str]) -> Rows:
    rows = [["setting", "seeds", *splits]]
    for label, results in groups:
        values = ([found[key] for found in results if (key := f"eval_{split}_{measure}") in found] for split in splits)
        rows.append([label, str(len(results)), *map(spread, values)])
    return rows


def final_scores(study: Study) -> Iterator[Block]:
    before = [(untuned_label(entry), entry["results"]) for entry in study.untuned]
    each = before + [(run_label(cell, run), run.eval_results()) for cell, run in study.runs() if run.finished]
    if not each:
        return
    groups = [(label, [results]) for label, results in before]
    groups += [(cell.label, cell.results) for cell in study.cells if cell.results]
    splits = distinct(split for _, results in each for split in split_names(results))
    note = "The model writes its own chain, greedily. ± is the sample standard deviation over training seeds."
    yield Table("accuracy", "Answer accuracy", _over_seeds(groups, "accuracy", splits), note)
    if any(key.endswith("_answer_named_accuracy") for _, results in each for key in results):
        note = "An untuned model does not know the format, so compare before and after tuning here."
        yield Table("answer-named", "The answer is named", _over_seeds(groups, "answer_named_accuracy", splits), note)
    yield Table("runs", "Each run", stacked((label, score_table(results)) for label, results in each), labels=2)
    if notes := [[label, note] for label, results in each for note in score_notes(results)]:
        yield Table("notes", "Before you quote these", [["run", "note"], *notes], labels=2)
    unrounded = [[label, key, repr(value)] for label, results in each for key, value in results.items()]
    yield Table("measures", "Every measure, unrounded", [["run", "measure", "value"], *unrounded], shown=False)


def scores_in_parts(study: Study) -> Iterator[Block]:
    groups: dict[tuple[str, ...], list[Record]] = {}
    for cell, run in study.runs():
        own = f"{run.name_of(run.folder)}-"
        for path in sorted(run.results_folder.glob(f"{EVALUATIONS}/{own}*{AT_ONCE}/{EVAL_RESULTS}")):
            rows, *limits, hops = path.parent.name.removeprefix(own).removesuffix(AT_ONCE).split("-")
            other = [] if run.dataset["fingerprint"].startswith(rows) else [f"dataset {rows}"]
            groups.setdefault((cell.label, f"{hops} at once", *other, *limits), []).append(read_json(path))
    if not groups:
        return
    labelled = [(", ".join(key), results) for key, results in groups.items()]
    splits = distinct(name for found in groups.values() for name in split_names(found[0]) if name.startswith("test"))
    yield "A question is asked so many hops at once, and each part starts from a bridge that the model itself wrote."
    yield Table("parts-answer", "The last answer is right", _over_seeds(labelled, "accuracy", splits))
    yield Table("parts-all", "Every part is right, as D.4 counts", _over_seeds(labelled, "parts_accuracy", splits))
