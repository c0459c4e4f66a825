"""The share of right final answers, with n and a 95% Wilson interval."""

from collections.abc import Iterable

import datasets
import evaluate

from hf_cot.data import sameness
from hf_cot.evaluation.intervals import by_question
from hf_cot.evaluation.measures import accuracy
from hf_cot.plugins.registry import TASKS
from hf_cot.store.scores import ScoreSheet


class AnswerAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions, references: final answers; an empty prediction is no answer. "
            "task: whose rule says that two answers are the same; by default, only equal texts are. "
            "rows: the whole chains, if that rule needs them. With a task, rows that ask one question count as one.",
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def _compute(
        self, predictions: list[str], references: list[str], task: str | None = None, rows: list[dict] | None = None
    ) -> dict[str, float]:
        is_right = TASKS.get(task).is_right if task else lambda answer, row: answer == row["answer"]
        rows = rows or [{"answer": gold} for gold in references]
        right = [bool(answer) and is_right(answer, row) for answer, row in zip(predictions, rows, strict=True)]
        questions: Iterable[int] = range(len(rows))
        if task and all("question" in row for row in rows):
            questions = sameness.first_of_each(sameness.row_hashes(TASKS.get(task), rows))
        shares = by_question(questions, right)
        return {"n": len(shares)} | ScoreSheet([accuracy(shares)]).keyed(prefix="")
