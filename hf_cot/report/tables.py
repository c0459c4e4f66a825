"""Scores as rows of text, the same in a terminal and on a page. The first row is the header."""

from typing import Any

from hf_cot.runs import split_names

Rows = list[list[str]]


def score_table(metrics: dict[str, Any]) -> Rows:
    splits = split_names(metrics)
    measures = {"chain_accuracy": "whole chain"}
    while any(f"eval_{split}_hop{len(measures)}_accuracy" in metrics for split in splits):
        measures[f"hop{len(measures)}_accuracy"] = f"hop {len(measures)}"
    shown = [key for key in measures if any(f"eval_{split}_{key}" in metrics for split in splits)]
    rows = [["split", "n", "answer", "95% interval", *(measures[key] for key in shown)]]
    for split in splits:
        n, accuracy, low, high, *others = (
            metrics.get(f"eval_{split}_{key}", "") for key in ("n", "accuracy", "accuracy_low", "accuracy_high", *shown)
        )
        rest = ("" if value == "" else f"{value:.3f}" for value in others)
        rows.append([split, f"{n:,}", f"{accuracy:.3f}", f"{low:.3f} to {high:.3f}", *rest])
    return rows


def score_notes(metrics: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the table."""
    reasons = {"cut_off": "were cut off by the token limit", "unparsed": "gave no answer"}
    return [
        f"{split}: {count:,} of {metrics[f'eval_{split}_n']:,} outputs {reason}, and count as wrong."
        for split in split_names(metrics)
        for key, reason in reasons.items()
        if (count := metrics[f"eval_{split}_{key}"])
    ]


def sweep_table(summary: dict[str, Any]) -> Rows:
    cells = summary["cells"]
    splits = list(dict.fromkeys(split for cell in cells for split in split_names(cell["mean"])))
    rows = [[*summary["grid"], "runs", *splits]]
    for cell in cells:
        row = [*(str(cell["settings"][key]) for key in summary["grid"]), f"{len(cell['runs'])}/{len(summary['seeds'])}"]
        for split in splits:
            mean, spread = (cell[part].get(f"eval_{split}_accuracy") for part in ("mean", "std"))
            row.append("" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}"))
        rows.append(row)
    return rows
