"""Scores as tidy rows, and as rows of text that are the same in a terminal and on a page."""

import re
from typing import Any

from hf_cot.core.analysis import measured
from hf_cot.core.blocks import Record, Rows, distinct
from hf_cot.core.runs import EVAL_RESULTS, RunRecord, all_split_names, main_splits, split_names
from hf_cot.evaluation.intervals import share

# Format explains much of a score when a rule misses this share of the right answers.
FORMAT_SHARE = 0.1
_COUNTED = {
    "no_room": "rows have no room for their own chain, within the token limit and the model's positions. "
    "The predictions mark them `no_room`.",
    "cut_off": "outputs were cut off by the token limit, and count as wrong.",
    "unparsed": "outputs gave no answer, and count as wrong.",
    "no_end_token": "outputs ended with another token than the end of turn, so stock `generate` may not stop there.",
    "reasoned": "outputs hold more than an answer, so this is not a direct arm throughout. "
    "The predictions mark them `reasoned`.",
    "unknown_words": "rows have a word that the model's vocabulary lacks, and that it can neither read nor write. "
    "The predictions mark them `unknown_words`.",
}
_NOT_SCORED = {
    "trained": "rows are left out, since the model was trained on their question.",
    "repeated": "rows are left out, since they repeat a question.",
}


def split_and_measure(key: str, splits: list[str]) -> tuple[str, str]:
    """Of `eval_<split>_<measure>`. One split's name may start with another's."""
    split = max((split for split in splits if key.startswith(f"eval_{split}_")), key=len)
    return split, key.removeprefix(f"eval_{split}_")


def _rows_scored(metrics: Record, split: str, measure: str) -> int:
    """Hop k is scored on the rows that have k hops or more."""
    hop = re.fullmatch(r"hop(\d+)_accuracy", measure)
    shorter = (metrics.get(f"eval_{split}_{hops}hop_n", 0) for hops in range(1, int(hop[1]) if hop else 0))
    return metrics[f"eval_{split}_n"] - sum(shorter)


def score_rows(metrics: Record) -> list[Record]:
    """Tidy: each measure of each split, with its interval and n."""
    rows, splits = [], all_split_names(metrics)
    for key in metrics:
        if key.startswith("eval_") and not key.endswith(("_n", "_low", "_high")):
            split, measure = split_and_measure(key, splits)
            n, value = _rows_scored(metrics, split, measure), metrics[key]
            with_interval = share(round(value * n), n) if measure.endswith("accuracy") else {"n": n}
            saved = {end: metrics[f"{key}_{end}"] for end in ("low", "high") if f"{key}_{end}" in metrics}
            rows.append(measured(split, measure, with_interval | saved | {"share": value}))
    return rows


def history_rows(run: RunRecord) -> list[Record]:
    """The loss and the scores by step. Final scores, which are on more rows, take the place of the curve's last."""
    rows, has_scores = [], run.finished and (run.folder / EVAL_RESULTS).is_file()
    end = run.train_results()["train_steps"] if has_scores else None
    for entry in run.history():
        loss = [measured("train", "loss", entry["loss"])] if "loss" in entry else []
        scores = score_rows(entry) if entry["step"] != end else []
        rows += [{"step": entry["step"], "final": False, **row} for row in (*loss, *scores)]
    return rows + [{"step": end, "final": True, **row} for row in score_rows(run.eval_results() if has_scores else {})]


def best_shortcut(shortcuts: Record, split: str) -> float | None:
    return max(shortcuts.get(split, {}).values(), default=None)


def shortcut_table(shortcuts: Record) -> Rows:
    rules = distinct(rule for scores in shortcuts.values() for rule in scores)
    return [
        ["split", *rules],
        *([split, *(f"{scores[rule]:.3f}" for rule in rules)] for split, scores in shortcuts.items()),
    ]


def score_table(metrics: dict[str, Any], shortcuts: Record | None = None) -> Rows:
    splits = split_names(metrics)
    shown = distinct(row["measure"] for row in score_rows(metrics) if row["measure"].endswith(("_accuracy", "_mean")))
    # On maths, the answer's accuracy is the flexible one.
    main = "flexible" if "flexible_accuracy" in shown else "answer"
    shown = [key for key in shown if key not in ("flexible_accuracy", "majority_accuracy")]
    titles = (re.sub(r"(?<=hop)(?=\d)", " ", key.removesuffix("_accuracy")) for key in shown)
    rows = [["split", "n", main, "95% interval", *("whole chain" if name == "chain" else name for name in titles)]]
    for split in splits:
        n, accuracy, low, high, *others = (
            metrics.get(f"eval_{split}_{key}", "") for key in ("n", "accuracy", "accuracy_low", "accuracy_high", *shown)
        )
        rest = ("" if value == "" else f"{value:.3f}" for value in others)
        rows.append([split, f"{n:,}", f"{accuracy:.3f}", f"{low:.3f} to {high:.3f}", *rest])
    if shortcuts:
        rows[0].append("best shortcut")
        for row, split in zip(rows[1:], splits, strict=True):
            best = best_shortcut(shortcuts, split)
            row.append("" if best is None else f"{best:.3f}")
    return rows


def sampled_ks(metrics: Record, split: str) -> list[int]:
    prefix = f"eval_{split}_pass_at_"
    return [int(k) for key in metrics if key.startswith(prefix) and (k := key.removeprefix(prefix)).isdecimal()]


def sampling_table(metrics: Record) -> Rows:
    """Only its header, if nothing was sampled."""

    def text(key: str) -> str:
        if key not in metrics:
            return ""
        ends = f" ({metrics[f'{key}_low']:.3f} to {metrics[f'{key}_high']:.3f})" if f"{key}_low" in metrics else ""
        return f"{metrics[key]:.3f}{ends}"

    rows = [["split", "measure", "answer", "whole chain", "guessing"]]
    for split in main_splits(metrics):
        for k in (ks := sampled_ks(metrics, split)):
            rows.append(
                [split, f"pass@{k}", *(text(f"eval_{split}_{kind}pass_at_{k}") for kind in ("", "chain_", "chance_"))]
            )
        rows += [[split, f"majority of {ks[-1]}", text(f"eval_{split}_majority_accuracy"), "", ""]] if ks else []
    return rows


def format_warning(strict: float, flexible: float) -> str | None:
    if not flexible or flexible - strict < FORMAT_SHARE * flexible:
        return None
    return (
        f"{1 - strict / flexible:.0%} of the right answers lack the marker, so `strict` and `paper` measure format "
        "more than reasoning here. Compare models on `flexible`."
    )


def score_notes(metrics: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the table."""
    notes = [
        f"{split}: {count:,} {reason}" + ("" if metrics[f"eval_{split}_n"] else " None is left to score.")
        for split in all_split_names(metrics)
        for key, reason in _NOT_SCORED.items()
        if (count := metrics.get(f"eval_{split}_{key}"))
    ]
    notes += [
        f"{split}: {count:,} of {metrics[f'eval_{split}_n']:,} {reason}"
        for split in split_names(metrics)
        for key, reason in _COUNTED.items()
        if (count := metrics.get(f"eval_{split}_{key}"))
    ]
    for split in split_names(metrics):
        if cut := metrics.get(f"eval_{split}_samples_cut_off"):
            total = metrics[f"eval_{split}_n"] * metrics[f"eval_{split}_samples"]
            notes.append(f"{split}: {cut:,} of {total:,} sampled {_COUNTED['cut_off']}")
        accuracies = (metrics.get(f"eval_{split}_{rule}_accuracy", 0) for rule in ("strict", "flexible"))
        if warning := format_warning(*accuracies):
            notes.append(f"{split}: {warning}")
        named = metrics.get(f"eval_{split}_answer_named_accuracy")
        if named and (missed := 1 - metrics[f"eval_{split}_accuracy"] / named) >= FORMAT_SHARE:
            notes.append(
                f"{split}: {missed:.0%} of the outputs that name the answer count as wrong, since they do not end with "
                "it alone. Compare with an untuned model on `answer_named`."
            )
    return notes
