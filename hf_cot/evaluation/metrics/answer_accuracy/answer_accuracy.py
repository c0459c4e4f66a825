"""The share of right final answers, with n and a 95% Wilson interval."""

import datasets
import evaluate

from hf_cot.evaluation.intervals import wilson_interval
from hf_cot.tasks import get_task


class AnswerAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions, references: final answers; an empty prediction is no answer. "
            "task: whose rule says that two answers are the same. rows: the whole chains, if that rule needs them.",
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def _compute(
        self, predictions: list[str], references: list[str], task: str = "composition", rows: list[dict] | None = None
    ) -> dict[str, float]:
        is_right, rows = get_task(task).is_right, rows or [{"answer": gold} for gold in references]
        right = sum(bool(answer) and is_right(answer, row) for answer, row in zip(predictions, rows, strict=True))
        low, high = wilson_interval(right, len(references))
        return {"n": len(references), "accuracy": right / len(references), "accuracy_low": low, "accuracy_high": high}
