"""The share of chains that are right from the first step to the answer, and of right entities at each hop."""

import datasets
import evaluate

from hf_cot.evaluation.measures import chain_accuracies
from hf_cot.store.scores import ScoreSheet


class ChainAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        chain = datasets.List(datasets.Value("string"))
        return evaluate.MetricInfo(
            description=__doc__,
            citation="",
            inputs_description="predictions, references: for each row, its steps and then its answer. "
            "Hop k is scored on the rows that have k hops or more.",
            features=datasets.Features(predictions=chain, references=chain),
        )

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        return ScoreSheet(chain_accuracies(predictions, references)).keyed(prefix="")
