"""Letting a model write its own chains, and go on from changed ones."""

from collections import Counter
from dataclasses import replace

from hf_cot.analysis.faithfulness import FaithfulnessSettings
from hf_cot.analysis.faithfulness.changes import Changes, OwnChain, Start
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.core.task import COUPLED, Chain, check_style
from hf_cot.evaluation.any_model import AnyModel
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.evaluation.generation import Generation, continue_prompts, decoded
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.models.encoding import encode_rows
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import check_symbols, reads_whole_words

# Once it is asked for the answer, a model may write so many tokens more than twice the bytes of its own.
_SPARE_TOKENS = 24

Asked = list[tuple[OwnChain, Start]]


class Asker:
    def __init__(self, run: Run, settings: FaithfulnessSettings) -> None:
        own, is_run = run.settings, not isinstance(run, AnyModel)
        self.style = style = check_style(run.chains.task, settings.style or own["chain_style"])
        require(style == own["chain_style"] or not is_run, "A run is asked in its own style. Leave out --style.")
        require(is_run or style != COUPLED, "Only a run has coupled positions. Choose another --style.")
        self.data = data = replace(run.chains, run_style=style)
        self.task, self.model, self.tokenizer = data.task, run.model, run.tokenizer
        check_symbols(self.tokenizer, self.task.symbols(data.splits["train"], style), own["model_name_or_path"])
        limit = settings.max_new_tokens or own["max_new_tokens"]
        batch = settings.batch_size or own["per_device_eval_batch_size"]
        self.evaluator = Evaluator(data, self.tokenizer, "cot", style, batch, 1, limit, is_run)
        self.changes = Changes(data, style, has_symbols=reads_whole_words(self.tokenizer))

    def own_chains(self, rows: list[Chain]) -> tuple[list[OwnChain], Record]:
        """Those that can be changed, and how the others fell short."""
        questions = self.evaluator.questions([dict(row) for row in rows], "cot")
        self.evaluator.check_fits(self.model, {"the split": questions})
        attempts = self.evaluator.attempt(self.model, questions, share_work=False, progress=True)
        predictions, chains, left_out = [attempt.prediction for attempt in attempts], [], Counter[str]()
        for row, prediction in zip(rows, predictions, strict=True):
            text = prediction["reply" if "reply" in prediction else "output"]
            steps, answer = self.task.read_chain(text, row, self.style)
            if prediction["cut_off"] or not answer:
                left_out["were cut off" if prediction["cut_off"] else "gave no answer"] += 1
            elif own := steps and self.changes.own_chain(row, text, steps, answer):
                chains.append(own)
            else:
                left_out["were not in the task's form" if steps else "had no step"] += 1
        right = share(sum(prediction["correct"] for prediction in predictions), len(rows))
        thought = sum("reply" in prediction for prediction in predictions)
        return chains, {"accuracy": right, "chains": len(chains), "left_out": dict(left_out), "thought_first": thought}

    def _limit(self, own: OwnChain, start: Start) -> int:
        whole = self.evaluator.limits.of(own.row)
        return min(whole, 2 * len(own.answer.encode()) + _SPARE_TOKENS) if start.asking else whole

    def _go_on(self, asked: Asked) -> list[Generation]:
        """What the model writes after each start. One that leaves it no position counts as cut off."""
        if not asked:
            return []
        prompts = [self.task.write(own.row, "cot", self.style)[0] for own, _ in asked]
        starts = ["".join(start) for _, start in asked]
        encoded = encode_rows(self.tokenizer, prompts, starts, self.style, self.data.close_thinking)
        inputs = [given + written[:-1] for given, written in encoded]  # without the end token
        fitting = [index for index, ids in enumerate(inputs) if len(ids) <= position_limit(self.model)]
        outputs = continue_prompts(
            self.model,
            self.tokenizer,
            [inputs[index] for index in fitting],
            [self._limit(*asked[index]) for index in fitting],
            self.evaluator.batch_size,
            lambda at, output: self.task.has_answered(starts[fitting[at]] + output),
            progress=True,
            end_id=self.evaluator.end_id,
        )
        found, gap = [Generation("", cut_off=True)] * len(asked), " " * self.changes.has_symbols
        for index, written in zip(fitting, outputs, strict=True):
            found[index] = Generation(gap + decoded(self.tokenizer, written.ids), written.cut_off)
        return found

    def _answer(self, own: OwnChain, start: Start, written: Generation) -> str | None:
        """The steps that were given are not read: a number in them is no answer of the model's."""
        text = start.asking + written.text
        is_finished = not written.cut_off or self.task.is_settled(text)
        return self.task.read_chain(text, own.row, self.style).answer if is_finished else None

    def answers(self, asked: Asked) -> list[str | None]:
        """The answer after each start. A model that ends without one, and has not been asked for it yet, then is."""
        outputs = self._go_on(asked)
        answers = [self._answer(*each, written) for each, written in zip(asked, outputs, strict=True)]
        again = {
            index: (own, Start(start.steps + written.text.rstrip(), self.changes.asking(own, len(own.steps))))
            for index, ((own, start), written) in enumerate(zip(asked, outputs, strict=True))
            if not (answers[index] or start.asking or written.cut_off) and self.changes.can_ask(own)
        }
        for (index, each), written in zip(again.items(), self._go_on(list(again.values())), strict=True):
            answers[index] = self._answer(*each, written)
        return answers

    def same(self, own: OwnChain, answer: str | None, other: str | None) -> bool:
        return bool(answer and other and self.task.agree(answer, other, own.row))
