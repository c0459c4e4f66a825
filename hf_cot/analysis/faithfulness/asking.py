"""Letting a model write its own chains, and go on from changed ones."""

from collections import Counter
from functools import partial

from hf_cot.analysis.faithfulness import FaithfulnessSettings
from hf_cot.analysis.faithfulness.changes import Changes, OwnChain, Start
from hf_cot.core.blocks import Record
from hf_cot.data.sameness import question_id
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.prompting import Prompter
from hf_cot.evaluation.questions import Question
from hf_cot.evaluation.run import Run
from hf_cot.evaluation.saved_runs import open_evaluator
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.evaluation.thinking import thinking_steps
from hf_cot.generation.generator import Continuation, Prompt
from hf_cot.generation.local import decoded
from hf_cot.models.encoding import encode_following, encode_rows
from hf_cot.models.symbols import reads_whole_words
from hf_cot.plugins.task import CHAT, Chain

# Once it is asked for the answer, a model may write so many tokens more than twice the bytes of its own.
_SPARE_TOKENS = 24

Asked = list[tuple[OwnChain, Start]]


class Asker:
    def __init__(self, run: Run, settings: FaithfulnessSettings) -> None:
        given = {name: value for name, value in vars(settings).items() if name not in ("split", "examples", "seed")}
        options = EvaluationSettings(max_samples=1, **given)
        self.evaluator, self.generator = open_evaluator(run.saved, run.chains, options)
        self.data, self.style, self.tokenizer = self.evaluator.data, self.evaluator.style, run.tokenizer
        self.task = self.data.task
        self.changes = Changes(self.data, self.style, has_symbols=reads_whole_words(self.tokenizer))
        self.questions: dict[str, Question] = {}
        """By their ids, since a prompt may hold more than its row's `question`."""

    def _question(self, row: Chain) -> Question:
        return self.questions[question_id(self.task, row)]

    def _prompter(self, own: OwnChain) -> Prompter | None:
        return self.evaluator.prompter(self._question(own.row))

    def _own_chain(self, row: Chain, output: str) -> OwnChain | str:
        """The chain of an output that is finished, or how it falls short."""
        thinking, reply = self.evaluator.parts(output, self._question(row))
        steps, answer = self.task.read_chain(reply, row, self.style)
        if not answer:
            return "gave no answer"
        thought = thinking_steps(self.task, row, self.style, thinking, reply)
        if not (steps := steps if thought is None else thought):
            return "had no step"
        if thought is None:
            own = self.changes.own_chain(row, reply, steps, answer)
        else:
            own = self.changes.own_thinking(OwnChain(row, steps, answer, []), output, thinking, reply)
        return own or "were not in the task's form"

    def own_chains(self, rows: list[Chain]) -> tuple[list[OwnChain], Record]:
        """Those that can be changed, and how the others fell short."""
        questions = self.evaluator.questions([dict(row) for row in rows], "cot")
        self.evaluator.check_fits(self.generator.model, {"the split": questions})
        self.questions |= {question_id(self.task, question.row): question for question in questions}
        attempts = self.evaluator.attempt(self.generator, questions, share_work=False, progress=True)
        predictions, chains, left_out = [attempt.prediction for attempt in attempts], [], Counter[str]()
        for row, attempt, prediction in zip(rows, attempts, predictions, strict=True):
            own = "were cut off" if attempt.is_unfinished else self._own_chain(row, prediction["output"])
            if prediction.get("first_fault") and own not in ("were cut off", "gave no answer"):
                own = "failed the task's check"  # it is not known where an edit of such a chain should lead
            if isinstance(own, str):
                left_out[own] += 1
            else:
                chains.append(own)
        right = share(sum(prediction["correct"] for prediction in predictions), len(rows))
        outputs = zip((prediction["output"] for prediction in predictions), questions, strict=True)
        thought = {
            "thought_first": sum(bool(self.evaluator.parts(*each)[0].strip()) for each in outputs),
            "in_thinking": sum(bool(own.closing) for own in chains),
        }
        return chains, {"accuracy": right, "chains": len(chains), "left_out": dict(left_out)} | thought

    def _encoded(self, own: OwnChain, so_far: str) -> tuple[list[int], str]:
        """The ids and the text of the prompt that was asked, with the start of an output.

        Thinking has the model's own markers. Any other start of a chat's reply is written as its template would.
        """
        text = self._question(own.row).prompt
        if own.closing:
            [(given, written)] = encode_following(self.tokenizer, [text], [so_far], self.style)
            return given + written, text + so_far
        question = self.task.write(own.row, "cot", self.style)[0] if self.style == CHAT else text
        [(given, written)] = encode_rows(self.tokenizer, [question], [so_far], self.style, self.data.close_thinking)
        ids = given + written[:-1]  # without the end token
        return ids, text + decoded(self.tokenizer, ids).removeprefix(decoded(self.tokenizer, given))

    def _reply(self, own: OwnChain, output: str) -> str:
        if own.closing:
            return self.evaluator.parts(output, self._question(own.row))[1]
        prompter = self._prompter(own)
        return prompter.without_full_stop(output, own.row["answer"]) if prompter else output

    def _has_answered(self, own: OwnChain, so_far: str, output: str) -> bool:
        if (prompter := self._prompter(own)) and prompter.own_end(output, so_far) is not None:
            return True
        return self.task.has_answered(self._reply(own, so_far + output))

    def _prompt(self, own: OwnChain, start: Start) -> Prompt:
        so_far, whole = "".join(start), self.evaluator.limits.of(own.row)
        limit = min(whole, 2 * len(own.answer.encode()) + _SPARE_TOKENS) if start.asking else whole
        ids, text = self._encoded(own, so_far)
        return Prompt(ids, text, limit, partial(self._has_answered, own, so_far))

    def _own_part(self, own: OwnChain, start: Start, written: Continuation) -> Continuation:
        if prompter := self._prompter(own):
            return prompter.own_part(written, "".join(start))
        return written._replace(text=" " * self.changes.has_symbols + written.text)

    def _go_on(self, asked: Asked) -> list[Continuation]:
        """What the model writes after each start. One that leaves it no position counts as cut off."""
        outputs = self.generator.generate([self._prompt(*each) for each in asked], progress=True)
        return [self._own_part(*each, written) for each, written in zip(asked, outputs, strict=True)]

    def _answer(self, own: OwnChain, start: Start, written: Continuation) -> str | None:
        """The steps that were given are not read: a number in them is no answer of the model's."""
        text = self._reply(own, ("".join(start) if own.closing else start.asking) + written.text)
        is_finished = not written.cut_off or self.task.is_settled(text)
        return self.task.read_chain(text, own.row, self.style).answer if is_finished else None

    def _asking_after(self, own: OwnChain, start: Start, written: Continuation) -> Start:
        """A model that has closed its thinking gets only the marker."""
        steps = start.steps + written.text.rstrip()
        is_closed = own.closing.strip() in written.text or self._reply(own, steps).strip()
        return Start(steps, self.changes.asking(own._replace(closing="") if is_closed else own, len(own.steps)))

    def answers(self, asked: Asked) -> list[str | None]:
        """The answer after each start. A model that ends without one, and has not been asked for it yet, then is."""
        outputs = self._go_on(asked)
        answers = [self._answer(*each, written) for each, written in zip(asked, outputs, strict=True)]
        again = {
            index: (own, self._asking_after(own, start, written))
            for index, ((own, start), written) in enumerate(zip(asked, outputs, strict=True))
            if not (answers[index] or start.asking or written.cut_off) and self.changes.can_ask(own)
        }
        for (index, each), written in zip(again.items(), self._go_on(list(again.values())), strict=True):
            answers[index] = self._answer(*each, written)
        return answers

    def same(self, own: OwnChain, answer: str | None, other: str | None) -> bool:
        return bool(answer and other and self.task.agree(answer, other, own.row))
