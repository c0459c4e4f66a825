"""The share of chains that are right from the first step to the answer, and of right entities at each hop."""

import datasets
import evaluate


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
        pairs = list(zip(predictions, references, strict=True))
        scores = {"chain_accuracy": sum(chain == gold for chain, gold in pairs) / len(pairs)}
        for hop in range(max(len(gold) for _, gold in pairs)):
            right = [chain[hop : hop + 1] == [gold[hop]] for chain, gold in pairs if hop < len(gold)]
            scores[f"hop{hop + 1}_accuracy"] = sum(right) / len(right)
        return scores
