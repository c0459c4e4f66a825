"""Scores as rows of text, the same in a terminal and on a page. The first row is the header."""

import re
from typing import Any

from hf_cot.runs import split_names

Rows = list[list[str]]
# Format explains much of a score when a rule misses this share of the right answers.
FORMAT_SHARE = 0.1
_COUNTED = {
    "no_room": "rows have no room for their own chain, within the token limit and the model's positions. "
    "The predictions mark them `no_room`.",
    "cut_off": "outputs were cut off by the token limit, and count as wrong.",
    "unparsed": "outputs gave no answer, and count as wrong.",
    "no_end_token": "outputs ended without the end-of-turn token, so stock `generate` may not stop there.",
}


def _other_accuracies(metrics: dict[str, Any], split: str, splits: list[str]) -> list[str]:
    """`chain_accuracy`, `hop1_accuracy` and so on, but not those of a split whose name starts with this one's."""
    longer = tuple(f"eval_{other}_" for other in splits if other.startswith(f"{split}_"))
    own = (key for key in metrics if key.startswith(f"eval_{split}_") and not key.startswith(longer))
    return [name for key in own if (name := key.removeprefix(f"eval_{split}_")).endswith("_accuracy")]


def score_table(metrics: dict[str, Any]) -> Rows:
    splits = split_names(metrics)
    shown = list(dict.fromkeys(key for split in splits for key in _other_accuracies(metrics, split, splits)))
    # On maths, the answer's accuracy is the flexible one.
    main = "flexible" if "flexible_accuracy" in shown else "answer"
    shown = [key for key in shown if key != "flexible_accuracy"]
    titles = (re.sub(r"(?<=hop)(?=\d)", " ", key.removesuffix("_accuracy")) for key in shown)
    rows = [["split", "n", main, "95% interval", *("whole chain" if name == "chain" else name for name in titles)]]
    for split in splits:
        n, accuracy, low, high, *others = (
            metrics.get(f"eval_{split}_{key}", "") for key in ("n", "accuracy", "accuracy_low", "accuracy_high", *shown)
        )
        rest = ("" if value == "" else f"{value:.3f}" for value in others)
        rows.append([split, f"{n:,}", f"{accuracy:.3f}", f"{low:.3f} to {high:.3f}", *rest])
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
        f"{split}: {count:,} of {metrics[f'eval_{split}_n']:,} {reason}"
        for split in split_names(metrics)
        for key, reason in _COUNTED.items()
        if (count := metrics.get(f"eval_{split}_{key}"))
    ]
    for split in split_names(metrics):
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


def sweep_table(summary: dict[str, Any]) -> Rows:
    cells = summary["cells"]
    splits = list(dict.fromkeys(split for cell in cells for split in split_names(cell["mean"])))
    rows = [[*summary["grid"], "runs", *splits]]
    for before in summary["untuned"]:
        accuracies = (before["results"].get(f"eval_{split}_accuracy") for split in splits)
        labels = [f"{before['model']}, untuned", *[""] * len(summary["grid"])]
        rows.append([*labels, *("" if value is None else f"{value:.3f}" for value in accuracies)])
    for cell in cells:
        row = [
            *(cell["settings"].get(key, "") for key in summary["grid"]),
            f"{len(cell['runs'])}/{len(summary['seeds'])}",
        ]
        for split in splits:
            mean, spread = (cell[part].get(f"eval_{split}_accuracy") for part in ("mean", "std"))
            row.append("" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}"))
        rows.append(row)
    return rows


def rule_table(scores: dict[str, Any], rules: tuple[str, ...]) -> Rows:
    """What `hf-cot score` found in one file."""
    rows = [["rule", "accuracy", "95% interval", "unparsed"]]
    for rule in rules:
        low, high, unparsed = (scores[f"{rule}_{key}"] for key in ("low", "high", "unparsed"))
        rows.append([rule, f"{scores[rule]:.4f}", f"{low:.4f} to {high:.4f}", f"{unparsed:,}"])
    return rows


def difference_table(difference: dict[str, Any], rules: tuple[str, ...]) -> Rows:
    rows = [["rule", "difference", "95% interval", "only first", "only second", "p"]]
    for rule in rules:
        low, high, *counts, p = (difference[f"{rule}_{k}"] for k in ("low", "high", "only_first", "only_second", "p"))
        interval, chance = f"{low:+.4f} to {high:+.4f}", "<0.0001" if p < 1e-4 else f"{p:.4f}"
        rows.append([rule, f"{difference[rule]:+.4f}", interval, *(f"{count:,}" for count in counts), chance])
    return rows
