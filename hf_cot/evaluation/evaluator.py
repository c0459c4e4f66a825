"""A model writes its own chain for every question of every split, and the chains are scored."""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.data.chains import ChainDataset, evenly_spaced, write_rows
from hf_cot.errors import require
from hf_cot.evaluation.generation import Generation, generate
from hf_cot.evaluation.groups import rows_by_type
from hf_cot.evaluation.intervals import wilson_interval
from hf_cot.evaluation.metrics import load_metric
from hf_cot.models.encoding import encode_prompts, end_token_id, prompt_texts
from hf_cot.models.loading import position_limit
from hf_cot.tasks import Reasoning
from hf_cot.tasks.math import Math
from hf_cot.tasks.math_answers import is_settled

Row = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    """`eval_<split>_<measure>`."""

    predictions: dict[str, list[Row]]
    """By split, in the dataset's order."""


class Evaluator:
    """Holds the encoded questions, so that evaluating again during training costs only the generation."""

    def __init__(
        self,
        data: ChainDataset,
        tokenizer: PreTrainedTokenizerBase,
        reasoning: Reasoning,
        style: str,
        batch_size: int,
        max_samples: int | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        self.task, self.tokenizer, self.batch_size = data.task, tokenizer, batch_size
        self.reasoning, self.style = reasoning, style
        self.splits = {
            name: evenly_spaced(table, max_samples).to_pylist() for name, table in data.evaluation_splits.items()
        }
        rows = [row for split in self.splits.values() for row in split]
        prompts = write_rows(self.task, rows, reasoning, style)[0]
        self.prompts, self.end_id = prompt_texts(tokenizer, prompts, style), end_token_id(tokenizer, style)
        self.prompt_ids = encode_prompts(tokenizer, prompts, style)
        self.limits = [max_new_tokens or self.task.max_new_tokens(row | {"style": style}) for row in rows]
        self.answer_metric, self.chain_metric = load_metric("answer_accuracy"), load_metric("chain_accuracy")

    def check_fits(self, model: PreTrainedModel) -> None:
        lengths, limit = [len(ids) for ids in self.prompt_ids], position_limit(model)
        require(
            max(lengths) <= limit,
            f"{sum(length > limit for length in lengths):,} test prompts are longer than the model's {limit:,} "
            f"positions; the longest has {max(lengths):,} tokens. Remove them, or use a model with a longer context.",
        )

    def _predict_all(self, model: PreTrainedModel, share_work: bool, progress: bool) -> list[Row]:
        self.check_fits(model)
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if share_work and dist.is_initialized() else (0, 1)
        prompts, limits = self.prompt_ids[rank::ranks], self.limits[rank::ranks]
        mine = generate(
            model, self.tokenizer, prompts, limits, self.batch_size, self.task.has_answered, progress, self.end_id
        )
        parts = [mine] * ranks
        if ranks > 1:
            dist.all_gather_object(parts, mine)
        rows = (row for split in self.splits.values() for row in split)
        return [
            self._predict(row, self.prompts[index], parts[index % ranks][index // ranks], self.reasoning)
            for index, row in enumerate(rows)
        ]

    def run(self, model: PreTrainedModel, share_work: bool = True, progress: bool = False) -> Evaluation:
        """Every rank must call it. With `share_work` each generates a part of the rows, and all get the whole."""
        predicted = iter(self._predict_all(model, share_work, progress))
        metrics: dict[str, float] = {}
        predictions = {}
        for name, rows in self.splits.items():
            predictions[name] = [next(predicted) for _ in rows]
            for group, members in self._groups(name, rows).items():
                scores = self._score(
                    [rows[index] for index in members], [predictions[name][index] for index in members]
                )
                metrics |= {f"eval_{group}_{key}": value for key, value in scores.items()}
        return Evaluation(metrics, predictions)

    def _predict(self, row: Row, prompt: str, generation: Generation, reasoning: Reasoning) -> Row:
        reading = self.task.read(generation.text, self.style)
        cut_off = generation.cut_off and not (isinstance(self.task, Math) and is_settled(generation.text))
        # The last number or entity of an unfinished chain is not an answer, even when it happens to be right.
        answer = None if cut_off else reading.answer
        verdicts = self.task.verdicts(generation.text, row, reasoning, self.style)
        if cut_off:
            verdicts |= dict.fromkeys(self.task.answer_verdicts, False)
        return {
            "task": self.task.name,
            **({"type": row["type"]} if row.get("type") else {}),
            "question": row["question"],
            "prompt": prompt,
            "output": generation.text,
            "steps": row["steps"],
            "answer": row["answer"],
            "predicted_steps": reading.steps,
            "predicted_answer": answer,
            "correct": bool(answer) and self.task.is_right(answer or "", row),
            "verdicts": verdicts,
            "cut_off": cut_off,
        }

    def _groups(self, split: str, rows: list[Row]) -> dict[str, list[int]]:
        """Row numbers of the split and, if it mixes hop counts or types, of each: `test_id_2hop`, `test_gsm8k`."""
        groups, hops = {split: list(range(len(rows)))}, [len(row["steps"]) + 1 for row in rows]
        if self.task.exact_steps and len(set(hops)) > 1:
            groups |= {f"{split}_{k}hop": [index for index, n in enumerate(hops) if n == k] for k in sorted(set(hops))}
        types = {
            f"{split}_{name}": members for name, members in rows_by_type([row.get("type") for row in rows]).items()
        }
        return groups | {name: members for name, members in types.items() if name not in self.splits}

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
        return scores
