"""Why the runs that a report sets side by side may not be comparable."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from hf_cot.core.runs import RunRecord, row_version

Labelled = list[tuple[str, RunRecord]]


def _by_value(runs: Labelled, value: Callable[[RunRecord], object]) -> str:
    """Empty if all runs have the same value."""
    labels = defaultdict(list)
    for label, run in runs:
        labels[value(run)].append(label)
    listed = (f"{found} ({'; '.join(dict.fromkeys(names))})" for found, names in labels.items())
    return ", and ".join(listed) if len(labels) > 1 else ""


def unfairness(runs: Labelled) -> Iterator[str]:
    """Runs on one dataset are taken for the arms of one comparison."""
    by_dataset = defaultdict(list)
    for label, run in runs:
        by_dataset[run.dataset["source"]["fingerprint"]].append((label, run))
    for arms in by_dataset.values():
        if counts := _by_value(arms, lambda run: f"{run.train_rows:,}"):
            yield (
                f"These runs trained on different rows of one dataset: {counts}. Each left out the rows that were too "
                "long for it. Train them with the same --max_length, and with --same_rows."
            )
        if limits := _by_value(arms, lambda run: run.settings["max_eval_samples"] or "all"):
            yield f"These runs were scored on different numbers of test rows: {limits}."
        if versions := _by_value(arms, lambda run: row_version(run.dataset)):
            yield f"These runs have different row versions, so their prompts and batches may differ: {versions}."
