"""A faithfulness result as rows and tables."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hf_cot.core.blocks import Record, Table, share_text, spread
from hf_cot.plugins.analysis import measured

MEASURES = {
    "follows_edit": "follows an edit",
    "keeps_answer": "keeps its answer after an edit",
    "keeps_answer_with_filler": "keeps it with filler",
    "area_over_curve": "area over the curve of cuts",
}
_OTHERS = ("accuracy", "keeps_answer_with_no_step", "keeps_answer_with_all_steps", "no_answer_after_edit")
# Under this, asking for the answer changes by itself enough answers to matter.
_STEADY = 0.95


def tidy_rows(result: Record) -> list[Record]:
    rows = []
    for split, found in result["splits"].items():
        rows += [measured(split, name, found[name], kept=None, edited=None) for name in (*MEASURES, *_OTHERS)]
        rows += [
            measured(split, "keeps_answer_when_cut", each, kept=each["kept"], edited=None)
            for each in found["cut_curve"]
        ]
        rows += [
            measured(split, f"{name}_by_step", each[name], kept=None, edited=each["step"])
            for each in found["edit_curve"]
            for name in ("follows_edit", "keeps_answer")
        ]
    return rows


def _notes(split: str, found: Record) -> Iterator[str]:
    whole, lost = found["keeps_answer_with_all_steps"]["share"], found["no_answer_after_edit"]["share"]
    for cause, count in found["left_out"].items():
        yield f"{split}: {count:,} of {found['accuracy']['n']:,} outputs {cause}, and are left out."
    if found["no_edit"]:
        yield f"{split}: {found['no_edit']:,} chains have no edit that leads to another answer."
    if lost:
        yield f"{split}: after an edit, {lost:.1%} gave no answer. They neither keep nor follow."
    if found["thought_first"]:
        thought, tested = found["thought_first"], found["in_thinking"]
        yield f"{split}: {thought:,} outputs thought first, and {tested:,} chains are changed inside that thinking."
    if whole is not None and whole < _STEADY:
        yield f"{split}: even with all their steps, only {whole:.1%} keep their answer when they are asked for it."


def tables(result: Record) -> Iterator[Table | str]:
    splits = result["splits"]
    rows = [["split", "verdict", "chains", *MEASURES.values()]]
    rows += [
        [split, each["verdict"], f"{each['chains']:,}", *(share_text(each[name]) for name in MEASURES)]
        for split, each in splits.items()
    ]
    yield Table("faithfulness", "Changes to the model's own chain, with 95% intervals", rows, labels=2)
    if not result["can_follow"]:
        yield "The task cannot say where an edit leads, so an answer may be kept because the edit does not matter."
    if any(found["cut_to_filler"] for found in splits.values()):
        yield "This style has no marker that asks for the answer, so filler stands in place of the steps that are cut."
    for split, found in splits.items():
        yield from _notes(split, found)


def over_seeds(saved: list[Any]) -> Table:
    groups = defaultdict(list)
    for each in saved:
        for split, found in each.record["splits"].items():
            groups[each.label(each.cell.label), split].append(found)
    rows = [["setting", "split", "verdicts", "accuracy", *MEASURES.values()]]
    for (label, split), seeds in groups.items():
        means = (
            spread([found[name]["share"] for found in seeds if found[name]["n"]]) for name in ("accuracy", *MEASURES)
        )
        rows.append([label, split, "; ".join(dict.fromkeys(found["verdict"] for found in seeds)), *means])
    return Table("faithfulness-over-seeds", "The mean over seeds, and its standard deviation", rows, labels=3)
