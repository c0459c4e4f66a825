"""From judged predictions to the flat `eval_<split>_<measure>` scores."""

from statistics import fmean
from typing import Any

from hf_cot.core.runs import NOT_SCORED, RARE_COUNTS
from hf_cot.core.task import HOP, Reasoning, Task
from hf_cot.data.groups import free_name, row_groups
from hf_cot.evaluation.intervals import wilson_interval
from hf_cot.evaluation.verdicts import check_same_names

Row = dict[str, Any]


def accuracy(right: list[bool] | list[float], key: str = "accuracy") -> dict[str, float]:
    low, high = wilson_interval(sum(right), len(right))
    return {key: sum(right) / len(right), f"{key}_low": low, f"{key}_high": high}


def chain_accuracies(predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
    """Each is a row's steps and then its answer. Hop k is scored on the rows that have k hops or more."""
    pairs = list(zip(predictions, references, strict=True))
    scores = {"chain_accuracy": sum(chain == gold for chain, gold in pairs) / len(pairs)}
    for hop in range(max(map(len, references))):
        right = [chain[hop : hop + 1] == [gold[hop]] for chain, gold in pairs if hop < len(gold)]
        scores[f"hop{hop + 1}_accuracy"] = sum(right) / len(right)
    return scores


class Measures:
    def __init__(self, task: Task, reasoning: Reasoning) -> None:
        self.task, self.reasoning = task, reasoning

    def of_splits(
        self, chains: dict[str, list[Row]], predictions: dict[str, list[Row]], not_scored: dict[str, dict[str, int]]
    ) -> dict[str, float]:
        """Each split and, if it has several sizes or types, each of those: `test_id_2hop`, `test_gsm8k`."""
        whole = {split: self._score(predictions[split]) | not_scored[split] for split in chains}
        # Readers take `chain_accuracy` for whole chains, whether or not this task has it.
        measures = {"chain_accuracy", *RARE_COUNTS, *NOT_SCORED, *(name for each in whole.values() for name in each)}
        taken = {f"{split}_{measure}" for split in chains for measure in measures}

        def is_taken(group: str) -> bool:
            return any(f"{group}_{measure}" in taken for measure in measures)

        metrics: dict[str, float] = {}
        for split, parts in row_groups(self.task, chains).items():
            groups = {split: whole[split]}
            for name, members, size in parts:
                group = free_name(f"{split}_{name}", is_taken)
                taken.update(f"{group}_{measure}" for measure in measures)
                groups[group] = self._score([predictions[split][index] for index in members])
                groups[group] |= {} if size is None or self.task.size_unit == HOP else {"size": size}
            metrics |= {f"eval_{group}_{key}": value for group in groups for key, value in groups[group].items()}
        emptied = {split: {"n": 0} | counts for split, counts in not_scored.items() if split not in chains}
        return metrics | {f"eval_{split}_{key}": count for split in emptied for key, count in emptied[split].items()}

    def has_whole_chain(self, prediction: Row) -> bool | None:
        """None if the task cannot say."""
        if "chain" in prediction["verdicts"]:
            return prediction["verdicts"]["chain"] and prediction["correct"]
        written = [*prediction["predicted_steps"], prediction["predicted_answer"]]
        true = [*(prediction["steps"] if self.reasoning == "cot" else ()), prediction["answer"]]
        return written == true if self.task.exact_steps else None

    def _score(self, rows: list[Row]) -> dict[str, float]:
        scores = {"n": len(rows)} | accuracy([row["correct"] for row in rows])
        check_same_names(self.task, [row["verdicts"] for row in rows])
        for name in (name for name in rows[0]["verdicts"] if name != "chain"):
            values = [row["verdicts"][name] for row in rows]
            is_share = all(isinstance(value, bool) for value in values)
            scores |= accuracy(values, f"{name}_accuracy") if is_share else {f"{name}_mean": fmean(values)}
        if self.task.exact_steps:
            cot = self.reasoning == "cot"
            hops = chain_accuracies(
                predictions=[[*row["predicted_steps"], row["predicted_answer"] or ""] for row in rows],
                references=[[*(row["steps"] if cot else ()), row["answer"]] for row in rows],
            )
            scores |= hops if cot and self.task.size_unit == HOP else {"chain_accuracy": hops["chain_accuracy"]}
        if "chain" in rows[0]["verdicts"]:
            scores["chain_accuracy"] = sum(bool(self.has_whole_chain(row)) for row in rows) / len(rows)
        scores["cut_off"] = sum(row["cut_off"] for row in rows)
        scores["unparsed"] = sum(row["predicted_answer"] is None and not row["cut_off"] for row in rows)
        return scores | {name: count for name in RARE_COUNTS if (count := sum(name in row for row in rows))}
