"""What an audit prints, and what a report shows of it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hf_cot.core.blocks import Record, Table, share_text, spread
from hf_cot.plugins.analysis import measured

SUSPECT, PASSED, FACT, UNREAD, BY_HEART = "suspect", "passed", "fact", "too long", "by heart"
_MEASURES = {
    "auroc": "AUROC",
    "precision": "precision: suspect rows that are wrong",
    "recall": "recall: wrong rows that are suspect",
    "right_rows_suspected": "right rows that are suspect",
    "precision_of_top": "wrong rows among as many top ranks",
    "step_accuracy": "wrong rows whose first wrong step is named",
}
_LONGEST_TEXT = 100


def _judged(result: Record) -> int:
    return result["verdicts"][SUSPECT] + result["verdicts"][PASSED]


def tidy_rows(result: Record) -> list[Record]:
    counts = {f"rows_{name.replace(' ', '_')}": count for name, count in result["verdicts"].items()}
    found = counts | {"cut": result["cut"]} | (result["against_record"] or {})
    return [measured("train", name, value) for name, value in found.items()]


def _short(text: str) -> str:
    """On one line. It keeps its end, where a question asks and a step has its result."""
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else f"…{line[-_LONGEST_TEXT:]}"


def _worst(result: Record) -> Table:
    rows = [["row", "question", "part", "text", "the model prefers", "verdict", "suspicion"]]
    for row in result["worst"]:
        texts = (_short(row[name]) for name in ("question", "part", "text", "model_prefers", "verdict"))
        rows.append([str(row["row"]), *texts, f"{row['suspicion']:.2f}"])
    note = "Suspicion is the log odds of the token that the model prefers against the one that is written."
    return Table("audit-worst", "The most suspect rows", rows, note, labels=6)


def _notes(result: Record) -> Iterator[str]:
    counts = result["verdicts"]
    if counts[UNREAD]:
        yield f"{counts[UNREAD]:,} rows are too long for the model. They have no rank, and are kept unchecked."
    if by_heart := counts.get(BY_HEART):
        yield (
            f"The model may have learnt {by_heart:,} rows by heart, and no weights from before that are kept. They "
            "have no rank, and are kept unchecked. Audit them with a model that was not trained on them."
        )
    if not result["reads_steps"]:
        yield "Only the answers were read, since this model is given no steps with them."
    elif every := result.get("reads_every"):
        yield f"Only one step in {every} was read, as this model writes no others. A row may pass with those wrong."
    if result["reads_wording"]:
        yield "The task does not say what a step states, so every token was read, and odd wording ranks high too."
    if early := result.get("early_steps"):
        yield (
            f"The weights of step{'s' * (len(early) > 1)} {', '.join(map(str, early))} read the trained rows too, "
            "since a model passes what it has learnt by heart. A suspicion is the mean of its two highest."
        )
    if result["hop_by_hop"] and 100 * result["facts_doubted"] > counts[FACT]:
        yield (
            f"The model gets {result['facts_doubted']:,} of {counts[FACT]:,} facts wrong, so it may also doubt right "
            "rows that use those."
        )
    if result["cut_from"] == "no gap" and (passed := result["rows_doubted"] - counts[SUSPECT]):
        yield (
            f"No gap parts the suspicions, so only the surest rows are suspect. In {passed:,} more, the model prefers "
            f"another token{' at some time' if early else ''}. Read down the table to choose a --cut."
        )
    if 2 * counts[SUSPECT] > _judged(result):
        yield "Most rows are suspect. Check that the model can do this task before you drop them."


def tables(result: Record) -> Iterator[Table | str]:
    counts = [f"{count:,}" for count in result["verdicts"].values()]
    how = "hop by hop" if result["hop_by_hop"] else "in place"
    rows = [
        ["read", "cut from", "cut", *result["verdicts"]],
        [how, result["cut_from"], f"{result['cut']:g}", *counts],
    ]
    yield Table("audit", "The training rows", rows, labels=2)
    if found := result["against_record"]:
        lines = [[words, f"{found[name]['n']:,}", share_text(found[name])] for name, words in _MEASURES.items()]
        title = "Against the noise on record, with 95% intervals"
        yield Table("audit-against-record", title, [["measure", "rows", "value"], *lines])
    yield _worst(result)
    yield from _notes(result)


def over_seeds(saved: list[Any]) -> Iterator[Table]:
    groups, names = defaultdict(list), ("auroc", "precision", "recall", "step_accuracy")
    for each in saved:
        groups[each.label(each.cell.label)].append(each.record)
    rows = [["runs", "seeds", "share suspect", "AUROC", "precision", "recall", "step named"]]
    for label, results in groups.items():
        suspect = [result["verdicts"][SUSPECT] / _judged(result) for result in results if _judged(result)]
        scored = [found for result in results if (found := result["against_record"])]
        means = (spread([found[name]["share"] for found in scored if found[name]["n"]]) for name in names)
        rows.append([label, str(len(results)), spread(suspect), *means])
    if len(groups) < len(saved):
        yield Table("audit-means", "Means over seeds", rows)
