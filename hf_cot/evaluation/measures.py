"""From judged predictions to scores."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hf_cot.data.groups import free_name, row_groups
from hf_cot.evaluation.noisy_labels import noisy_label_scores
from hf_cot.evaluation.verdicts import check_same_names, verdicts_of
from hf_cot.plugins.task import HOP, Reasoning, Task
from hf_cot.store.scores import NOT_SCORED, RARE_COUNTS, Score, ScoreSheet, score_key, wilson_interval

Row = dict[str, Any]


def accuracy(right: Sequence[float], measure: str = "accuracy") -> Score:
    """Of a value from 0 to 1 for each question. It varies no more than a coin, so Wilson's interval will do."""
    total, n = math.fsum(right), len(right)
    return Score(measure, total / n, n, *wilson_interval(total, n))


def chain_accuracies(predictions: list[list[str]], references: list[list[str]]) -> list[Score]:
    """Each is a row's steps and then its answer. Hop k is scored on the rows that have k hops or more."""
    pairs = list(zip(predictions, references, strict=True))
    scores = [accuracy([chain == gold for chain, gold in pairs], "chain_accuracy")]
    for hop in range(max(map(len, references))):
        right = [chain[hop : hop + 1] == [gold[hop]] for chain, gold in pairs if hop < len(gold)]
        scores.append(accuracy(right, f"hop{hop + 1}_accuracy"))
    return scores


def _counts(counts: dict[str, int], n: int) -> list[Score]:
    return [Score(name, count, n) for name, count in counts.items()]


class Measures:
    def __init__(self, task: Task, reasoning: Reasoning) -> None:
        self.task, self.reasoning = task, reasoning

    def of_splits(
        self, chains: dict[str, list[Row]], predictions: dict[str, list[Row]], not_scored: dict[str, dict[str, int]]
    ) -> ScoreSheet:
        """Each split and, if it has several sizes or types, each group of its rows: `2hop`, `gsm8k`.

        Each prediction is marked with its `groups`.
        """
        whole = {
            split: self._score(predictions[split]) + _counts(not_scored[split], len(chains[split])) for split in chains
        }
        for split in chains if self.reasoning == "cot" else ():  # noise leaves a test's answers true
            whole[split] += noisy_label_scores(split, chains[split], predictions[split])
        # A reader of keys takes `chain_accuracy` for whole chains, whether or not this task has it.
        measures = {"chain_accuracy", *RARE_COUNTS, *NOT_SCORED}
        measures |= {score.measure for scores in whole.values() for score in scores}
        taken = {score_key(split, measure) for split in not_scored for measure in measures}

        def free_group(split: str, name: str) -> str:
            def keys(group: str) -> set[str]:
                return {score_key(split, f"{group}_{measure}") for measure in measures}

            group = free_name(name, lambda group: not taken.isdisjoint(keys(group)))
            taken.update(keys(group))
            return group

        rows = []
        for split, groups in row_groups(self.task, chains).items():
            rows += [score._replace(split=split) for score in whole[split]]
            for name, members, size in groups:
                group, scores = free_group(split, name), self._score([predictions[split][at] for at in members])
                scores += [] if size is None or self.task.size_unit == HOP else [Score("size", size, len(members))]
                rows += [score._replace(split=split, group=group, size=size) for score in scores]
                for prediction in (predictions[split][at] for at in members):  # a comparison has no dataset to ask
                    prediction["groups"] = [*prediction.get("groups", ()), group]
        for split in (split for split in not_scored if split not in chains):
            rows += [score._replace(split=split) for score in _counts({"n": 0} | not_scored[split], 0)]
        return ScoreSheet(rows)

    def check_keys(self, chains: dict[str, list[Row]], style: str) -> None:
        """Refuse splits such as `test` and `test_strict`, if two of their scores would have one key."""
        rows = []
        for split, found in chains.items():
            row = max(found, key=lambda row: len(row["steps"]))  # it has every hop's measure
            verdicts = verdicts_of(
                self.task, self.task.write(row, self.reasoning, style)[1], row, self.reasoning, style
            )
            judged: Row = {"predicted_steps": [], "predicted_answer": None, "correct": False, "cut_off": False}
            chain = {"steps": row["steps"], "answer": row["answer"], "verdicts": verdicts}
            rows += [score._replace(split=split) for score in self._score([chain | judged])]
        ScoreSheet(rows).keyed()

    def has_whole_chain(self, prediction: Row) -> bool | None:
        """None if the task cannot say."""
        if "chain" in prediction["verdicts"]:
            return prediction["verdicts"]["chain"] and prediction["correct"]
        written = [*prediction["predicted_steps"], prediction["predicted_answer"]]
        true = [*(prediction["steps"] if self.reasoning == "cot" else ()), prediction["answer"]]
        return written == true if self.task.exact_steps else None

    def _score(self, rows: list[Row]) -> list[Score]:
        n = len(rows)
        scores = [Score("n", n, n), accuracy([row["correct"] for row in rows])]
        check_same_names(self.task, [row["verdicts"] for row in rows])
        for name in (name for name in rows[0]["verdicts"] if name != "chain"):
            values = [row["verdicts"][name] for row in rows]
            is_share = all(isinstance(value, bool) for value in values)
            scores.append(accuracy(values, f"{name}_accuracy") if is_share else Score(f"{name}_mean", fmean(values), n))
        if self.task.exact_steps or "chain" in rows[0]["verdicts"]:
            scores.append(accuracy([bool(self.has_whole_chain(row)) for row in rows], "chain_accuracy"))
        if self.task.exact_steps and self.reasoning == "cot" and self.task.size_unit == HOP:
            _, *hops = chain_accuracies(
                predictions=[[*row["predicted_steps"], row["predicted_answer"] or ""] for row in rows],
                references=[[*row["steps"], row["answer"]] for row in rows],
            )
            scores += hops
        counts = {"cut_off": sum(row["cut_off"] for row in rows)}
        counts["unparsed"] = sum(row["predicted_answer"] is None and not row["cut_off"] for row in rows)
        counts |= {name: count for name in RARE_COUNTS if (count := sum(name in row for row in rows))}
        return scores + _counts(counts, n)
