"""Scores as rows of text, the same in a terminal and on a page. The first row is the header."""

import re
from typing import Any

from hf_cot.runs import split_names

Rows = list[list[str]]


def _other_accuracies(metrics: dict[str, Any], split: str, splits: list[str]) -> list[str]:
    """`chain_accuracy`, `hop1_accuracy` and so on, but not those of a split whose name starts with this one's."""
    longer = tuple(f"eval_{other}_" for other in splits if other.startswith(f"{split}_"))
    own = (key for key in metrics if key.startswith(f"eval_{split}_") and not key.startswith(longer))
    return [name for key in own if (name := key.removeprefix(f"eval_{split}_")).endswith("_accuracy")]


def score_table(metrics: dict[str, Any]) -> Rows:
    splits = split_names(metrics)
    shown = list(dict.fromkeys(key for split in splits for key in _other_accuracies(metrics, split, splits)))
    titles = (re.sub(r"(?<=hop)(?=\d)", " ", key.removesuffix("_accuracy")) for key in shown)
    rows = [["split", "n", "answer", "95% interval", *("whole chain" if name == "chain" else name for name in titles)]]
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
