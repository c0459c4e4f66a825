"""From judged predictions to the flat `eval_<split>_<measure>` scores."""

from typing import Any

from hf_cot.evaluation.groups import free_name, rows_by_type
from hf_cot.evaluation.intervals import wilson_interval
from hf_cot.evaluation.metrics import load_metric
from hf_cot.runs import RARE_COUNTS
from hf_cot.tasks import Reasoning, Task

Row = dict[str, Any]


class Measures:
    def __init__(self, task: Task, reasoning: Reasoning) -> None:
        self.task, self.reasoning = task, reasoning
        self.answer_metric, self.chain_metric = load_metric("answer_accuracy"), load_metric("chain_accuracy")

    def of_splits(self, chains: dict[str, list[Row]], predictions: dict[str, list[Row]]) -> dict[str, float]:
        """Each split and, if it mixes hop counts or types, each of those: `test_id_2hop`, `test_gsm8k`."""
        whole = {split: self._score(rows, predictions[split]) for split, rows in chains.items()}
        # Readers take `chain_accuracy` for whole chains, whether or not this task has it.
        measures = {"chain_accuracy", *RARE_COUNTS, *(name for scores in whole.values() for name in scores)}
        taken = {f"{split}_{measure}" for split in chains for measure in measures}

        def is_taken(group: str) -> bool:
            return any(f"{group}_{measure}" in taken for measure in measures)

        metrics: dict[str, float] = {}
        for split, rows in chains.items():
            groups = {split: whole[split]}
            for name, members in self._groups(rows):
                group = free_name(f"{split}_{name}", is_taken)
                taken.update(f"{group}_{measure}" for measure in measures)
                groups[group] = self._score(
                    *([each[index] for index in members] for each in (rows, predictions[split]))
                )
            metrics |= {f"eval_{group}_{key}": value for group in groups for key, value in groups[group].items()}
        return metrics

    def _groups(self, rows: list[Row]) -> list[tuple[str, list[int]]]:
        hops = [len(row["steps"]) + 1 for row in rows]
        counts = sorted(set(hops)) if self.task.exact_steps and len(set(hops)) > 1 else []
        by_hops = [(f"{count}hop", [index for index, n in enumerate(hops) if n == count]) for count in counts]
        return [*by_hops, *rows_by_type([row.get("type") for row in rows]).items()]

    def _score(self, chains: list[Row], rows: list[Row]) -> dict[str, float]:
        scores = self.answer_metric.compute(
            predictions=[row["predicted_answer"] or "" for row in rows],
            references=[row["answer"] for row in rows],
            task=self.task.name,
            rows=chains,
        )
        for name in (name for name in rows[0]["verdicts"] if name != "chain"):
            right, key = sum(row["verdicts"][name] for row in rows), f"{name}_accuracy"
            scores[key] = right / len(rows)
            scores[f"{key}_low"], scores[f"{key}_high"] = wilson_interval(right, len(rows))
        if self.task.exact_steps:
            cot = self.reasoning == "cot"
            hops = self.chain_metric.compute(
                predictions=[[*row["predicted_steps"], row["predicted_answer"] or ""] for row in rows],
                references=[[*(row["steps"] if cot else ()), row["answer"]] for row in rows],
            )
            scores |= hops if cot else {"chain_accuracy": hops["chain_accuracy"]}
        if "chain" in rows[0]["verdicts"]:
            scores["chain_accuracy"] = sum(row["verdicts"]["chain"] and row["correct"] for row in rows) / len(rows)
        scores["cut_off"] = sum(row["cut_off"] for row in rows)
        scores["unparsed"] = sum(row["predicted_answer"] is None and not row["cut_off"] for row in rows)
        return scores | {name: count for name in RARE_COUNTS if (count := sum(name in row for row in rows))}
