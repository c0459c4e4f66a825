"""A model writes its own chain for every question of every split, and the chains are scored."""

from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.core.errors import require
from hf_cot.core.replies import KNOWN_THINKING
from hf_cot.data.chains import ChainDataset, Sifted, evenly_spaced, table_of, write_rows
from hf_cot.data.forms import writer_of
from hf_cot.data.mixture import PART, task_of
from hf_cot.data.sameness import question_id
from hf_cot.data.thinking import thought_length
from hf_cot.evaluation.direct import has_reasoned
from hf_cot.evaluation.limits import TokenLimits
from hf_cot.evaluation.measures import Measures
from hf_cot.evaluation.prompting import Prompter
from hf_cot.evaluation.questions import Question, check_room, check_spare_room
from hf_cot.evaluation.shots import Shots
from hf_cot.evaluation.thinking import as_one_chain, thinking_steps
from hf_cot.evaluation.verdicts import is_right, try_check, try_judge, verdicts_of
from hf_cot.evaluation.wrong_step import checked_steps, is_checked
from hf_cot.generation.generator import Continuation, Generator, Prompt
from hf_cot.generation.local import LocalGenerator
from hf_cot.interp.tokens import check_ids, encode
from hf_cot.models.chat import is_thinking_model, thinking_of
from hf_cot.models.encoding import encode_prompts, encode_rows, end_token_id, prompt_texts
from hf_cot.models.positions import position_limit
from hf_cot.models.runner import as_asked
from hf_cot.models.symbols import UNKNOWN, reads_whole_words
from hf_cot.plugins.settings import nearest
from hf_cot.plugins.task import CHAT, Chain, Reasoning
from hf_cot.store.scores import ScoreSheet

Row = dict[str, Any]
# A model in memory, whose outputs are never kept since its weights may change, or the generator of a saved one.
Model: TypeAlias = PreTrainedModel | Generator
_ROWS_TRIED = 8


@dataclass(frozen=True)
class Evaluation:
    scores: ScoreSheet
    predictions: dict[str, list[Row]]
    """By split, in the dataset's order."""
    source: dict[str, str]
    """How the model was run."""


class Reply(NamedTuple):
    steps: list[str]
    answer: str | None
    """None if the model gave none, or was cut off."""
    output: str
    cut_off: bool


class Attempt(NamedTuple):
    prompt: list[int]
    written: Continuation
    prediction: Row

    @property
    def is_unfinished(self) -> bool:
        """Whether the limit cut its chain short, even if the model gave an answer when it was then asked for one."""
        return self.written.cut_off and (self.prediction["cut_off"] or "asked_again" in self.prediction)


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
        is_run: bool = True,
        may_think: bool = False,
        every_mode: bool = False,
        shots: int = 0,
        seed: int = 0,
    ) -> None:
        """A model that is no run has not learnt the dataset's form: it may think at length, or reason unasked.

        A run `may_think` at length too, if it was trained only on its own outputs. With `every_mode`, a run that
        has a direct mode too is also asked each split in that. The `seed` chooses the `shots`.
        """
        self.data, self.task, self.tokenizer, self.style = data, data.task, tokenizer, style
        self.batch_size, self.end_id = batch_size, end_token_id(tokenizer, style)
        thinks = (may_think or not is_run) and style == CHAT and is_thinking_model(tokenizer)
        self.limits = TokenLimits(data, tokenizer, style, max_new_tokens, thinks)
        # A model whose tokens are the dataset's words has learnt its form, and a marker may be a part of such a word.
        needs_prompter = (shots or not is_run) and not reads_whole_words(tokenizer)
        self.prompters = {
            name: Prompter(part, tokenizer, style, Shots(part, shots, seed) if shots else None, is_run)
            for name, part in ((data.parts or {"": data}).items() if needs_prompter else ())
        }
        self.thinking = thinking_of(tokenizer) if style == CHAT else None
        self.measures, self.every_mode = Measures(self.task, reasoning), every_mode
        self._take(data.sifted, max_samples)

    def _take(self, sifted: dict[str, Sifted], max_samples: int | None = None) -> None:
        asked = self.data.in_both_modes(sifted) if self.every_mode else sifted
        self.not_scored = {name: counts for name, (_, counts) in asked.items()}
        self.splits = {
            name: self.questions(
                evenly_spaced(rows, max_samples).to_pylist(), self.measures.reasoning if name in sifted else "direct"
            )
            for name, (rows, _) in asked.items()
            if len(rows)
        }

    def _sifted(self, rows: Any) -> Sifted:
        if isinstance(rows, str):
            require(rows in self.data.splits, f"The dataset has no split {rows!r}. {nearest(rows, self.data.splits)}")
            return self.data.sifted.get(rows) or self.data.sift(self.data.splits[rows], is_training=True)
        rows, tasks = list(rows), self.data.task_names
        is_task = rows and all(row.get("task") in tasks for row in rows)
        require(is_task, f"Give rows of the {self.task.name} task, as a dataset's default config has them.")
        return self.data.sift(table_of(rows))

    def for_splits(self, splits: dict[str, Any]) -> "Evaluator":
        """One that asks other rows: each a dataset of chains, or the name of one of its own splits."""
        other = copy(self)
        other._take({name: self._sifted(rows) for name, rows in splits.items()})
        require(other.splits, 'The model is trained on all of these questions. To score those, name the split "train".')
        return other

    def questions(self, rows: list[Row], reasoning: Reasoning) -> list[Question]:
        prompts, completions = write_rows(self.task, rows, reasoning, self.style)
        texts = prompt_texts(self.tokenizer, prompts, self.style)
        thoughts = [thought_length(self.data, *each) for each in zip(rows, completions, strict=True)]
        encoded = encode_rows(self.tokenizer, prompts, completions, self.style, self.data.close_thinking, thoughts)
        # Some tokenizers know every word, and name their EOS as the unknown token.
        unknown = self.tokenizer.unk_token_id if self.tokenizer.unk_token == UNKNOWN else None
        questions = [
            Question(row, reasoning, text, ids, self.limits.of(row, len(own)), len(own), unknown in ids + own)
            for row, text, (ids, own) in zip(rows, texts, encoded, strict=True)
        ]
        by_part = groupby(questions, self.prompter)
        return [each for prompter, own in by_part for each in (prompter.asked(list(own)) if prompter else own)]

    def prompter(self, question: Question) -> Prompter | None:
        """None for a model that is asked as it was trained."""
        return self.prompters.get(question.row.get(PART) or "")

    def _as_asked(self, model: PreTrainedModel, questions: list[Question]) -> list[Question]:
        """With the tokens that the model's method puts after a prompt."""

        def longer(question: Question, ids: list[int]) -> Question:
            added = self.tokenizer.convert_ids_to_tokens(ids[len(question.ids) :])
            gap = " " * reads_whole_words(self.tokenizer)
            return question._replace(ids=ids, prompt=gap.join([question.prompt, *added]))

        asked = zip(questions, as_asked(model, [question.ids for question in questions]), strict=True)
        return [question if ids is question.ids else longer(question, ids) for question, ids in asked]

    def check_fits(self, model: PreTrainedModel, splits: dict[str, list[Question]] | None = None) -> None:
        """Try the judge and the model's room on the questions, before any long work."""
        splits = {split: self._as_asked(model, questions) for split, questions in (splits or self.splits).items()}
        for questions in splits.values():
            tried = questions[:: 1 + len(questions) // _ROWS_TRIED]
            rows: list[Chain] = [question.row for question in tried]
            try_judge(task := task_of(self.task, rows[0]), rows, questions[0].reasoning, self.style)
            if questions[0].reasoning == "cot" and is_checked(task, self.data.form):
                try_check(task, rows)
        self.measures.check_keys(self.splits, self.style, self.data.form)
        check_room(splits, position_limit(model))

    def parts(self, output: str, question: Question) -> tuple[str, str]:
        """The thinking of an output, and its reply. Outside a chat, only a task in prose has the usual markers read."""
        output, prompt = question.opening + output, question.prompt.removesuffix(question.opening)
        if prompter := self.prompter(question):
            output = prompter.without_full_stop(output, question.row["answer"])
        if self.thinking is None and not task_of(self.task, question.row).has_prose_steps:
            return "", output
        markers = self.thinking or KNOWN_THINKING
        # Without `close_thinking`, a run is trained to answer in the block that the prompt opens.
        return markers.split(output, self.data.close_thinking and markers.is_opened_by(prompt))

    def _has_answered(self, question: Question, output: str) -> bool:
        if (prompter := self.prompter(question)) and prompter.own_end(output, question.opening) is not None:
            return True
        return task_of(self.task, question.row).has_answered(self.parts(output, question)[1])

    def _prompt(self, question: Question, seed: str | None = None) -> Prompt:
        return Prompt(question.ids, question.prompt, question.limit, partial(self._has_answered, question), seed)

    def _generator(self, model: Model) -> Generator:
        if isinstance(model, Generator):
            return model
        return LocalGenerator(model, self.tokenizer, self.style, self.batch_size)

    def _own_part(self, question: Question, written: Continuation) -> Continuation:
        prompter = self.prompter(question)
        return prompter.own_part(written, question.opening) if prompter else written

    def _asked_again(
        self, generator: Generator, questions: list[Question], outputs: list[Continuation], share_work: bool
    ) -> dict[int, Continuation]:
        """By their place, the chains that gave no answer and are to be asked for one, with what then follows."""
        starts = {
            at: prompter.asking_for_answer(written)
            for at, (question, written) in enumerate(zip(questions, outputs, strict=True))
            if (prompter := self.prompter(question))
            and prompter.elicits
            and question.reasoning == "cot"
            and prompter.task.read(question.opening + written.text, self.style).answer is None
        }
        if not starts:
            return {}
        texts = [questions[at].prompt + start for at, start in starts.items()]
        again = [
            questions[at]._replace(prompt=text, ids=ids, opening=questions[at].opening + starts[at])
            for at, text, ids in zip(starts, texts, encode_prompts(self.tokenizer, texts), strict=True)
        ]
        answers = map(self._own_part, again, generator.generate(list(map(self._prompt, again)), 0, share_work))
        joined = zip(starts.items(), answers, strict=True)
        return {at: answer._replace(ids=[], text=start + answer.text) for (at, start), answer in joined}

    def attempt(
        self,
        model: Model,
        questions: list[Question],
        share_work: bool,
        temperature: float = 0,
        seeds: list[str] | None = None,
        progress: bool = False,
    ) -> list[Attempt]:
        """One for each question, and its seed. With `share_work`, every rank must call it with the same questions."""
        generator = self._generator(model)
        questions, positions = self._as_asked(generator.model, questions), generator.positions
        check_spare_room(questions, positions, generator.spare_positions)
        prompts = list(map(self._prompt, questions, seeds) if seeds else map(self._prompt, questions))
        outputs = list(map(self._own_part, questions, generator.generate(prompts, temperature, share_work, progress)))
        again = self._asked_again(generator, questions, outputs, share_work)
        attempts = []
        judged: dict[tuple[Any, ...], Row] = {}  # samples often repeat
        for at, question in enumerate(questions):
            written = again.get(at, outputs[at])
            if (key := (id(question.row), tuple(written.ids), *written[1:])) not in judged:
                judged[key] = self._predict(question, written, positions, at in again)
            # A chain that reached its limit is unfinished, even if the model then gave an answer when asked for one.
            written = written._replace(cut_off=True) if outputs[at].cut_off else written
            attempts.append(Attempt(question.ids, written, judged[key]))
        return attempts

    def _predict_all(self, model: Model, share_work: bool, progress: bool) -> list[Row]:
        questions = [question for split in self.splits.values() for question in split]
        return [attempt.prediction for attempt in self.attempt(model, questions, share_work, progress=progress)]

    def run(self, model: Model, share_work: bool = True, progress: bool = False) -> Evaluation:
        """Every rank must call it. With `share_work` each generates a part of the rows, and all get the whole."""
        generator = self._generator(model)
        predicted = iter(self._predict_all(generator, share_work, progress))
        predictions = {name: [next(predicted) for _ in questions] for name, questions in self.splits.items()}
        chains = {name: [question.row for question in questions] for name, questions in self.splits.items()}
        return Evaluation(self.measures.of_splits(chains, predictions, self.not_scored), predictions, generator.source)

    def ask(self, model: PreTrainedModel, row: Row, reasoning: Reasoning) -> Reply:
        [question] = self.questions([row], reasoning)
        encode(self.tokenizer, [question.prompt])  # refuses a word that the model does not know
        [question] = self._as_asked(model, [question])
        check_ids(model, [question.ids])
        return self._read(question, *self._generator(model).generate([self._prompt(question)]))

    def is_correct(self, question: Question, written: Continuation) -> bool:
        """The verdict on an output that was written elsewhere."""
        return is_right(self.task, self._read(question, written).answer, question.row)

    def _read(self, question: Question, written: Continuation) -> Reply:
        task, (thinking, reply) = task_of(self.task, question.row), self.parts(written.text, question)
        reading, cut_off = task.read(reply, self.style), written.cut_off and not task.is_settled(reply)
        steps = thinking_steps(task, question.row, self.style, thinking, reply)
        # The last number or entity of an unfinished chain is not an answer, even when it happens to be right.
        return Reply(
            reading.steps if steps is None else steps, None if cut_off else reading.answer, written.text, cut_off
        )

    def _has_reasoned(self, question: Question, written: Continuation, reply: str) -> bool:
        """Whether steps come before the answer, in a mode or a form that has none there."""
        if question.reasoning == "cot":
            if self.data.form.has_steps_first:
                return False
            writer = writer_of(self.task, question.row)
            return has_reasoned(writer.task, writer.bare_answer(reply), question.row, self.style, 0)
        ids = written.ids or self.tokenizer.encode(written.text, add_special_tokens=False)
        return has_reasoned(
            task_of(self.task, question.row), reply, question.row, self.style, len(ids) - question.needed
        )

    def _true_steps(self, question: Question) -> Row:
        """Those that an output's are compared with. In a form they are what it writes, each with its number."""
        mode = {"reasoning": question.reasoning} if self.data.form.has_modes else {}
        if question.reasoning == "direct" or self.data.form.name == "full":
            return mode | {"steps": question.row["steps"]}
        steps, numbers = writer_of(self.task, question.row).written(question.row, self.style)
        return mode | {"steps": steps, "step_numbers": numbers}

    def _checked(self, question: Question, written: Continuation, reply: Reply) -> Row:
        """What the task's check says of the steps. Nothing for a direct answer or a fact, which should have none."""
        task, form = task_of(self.task, question.row), self.data.form
        if question.reasoning == "direct" or task.is_fact(question.row):
            return {}
        is_cut = reply.cut_off if form.has_steps_first else written.cut_off  # an answer that came first still stands
        return checked_steps(task, form, question.row, reply.steps, is_cut)

    def _verdicts(self, question: Question, output: str, chain: str, reply: str) -> dict[str, bool | float]:
        """Those of the reply. `chain` reads the thinking too, as do all but the answer's if the run has steps there."""
        task = task_of(self.task, question.row)
        judge = partial(verdicts_of, task, row=question.row, reasoning=question.reasoning, style=self.style)
        verdicts = judge(reply)
        others = [name for name in verdicts if name not in (*task.answer_verdicts, *task.whole_output_verdicts)]
        of_steps = [name for name in others if name == "chain" or self.data.steps_in == "thinking"]
        for text, names in ((chain, of_steps), (output, task.whole_output_verdicts)):
            if text != reply and names:
                verdicts |= {name: value for name, value in judge(text).items() if name in names}
        return verdicts

    def _predict(self, question: Question, written: Continuation, positions: int, was_asked_again: bool = False) -> Row:
        row, read = question.row, self._read(question, written)
        steps, answer, output, cut_off = read
        task, (thinking, reply) = task_of(self.task, row), self.parts(output, question)
        chain = as_one_chain(task, row, self.style, thinking, reply)
        verdicts = self._verdicts(question, output, chain, reply)
        if cut_off:
            verdicts |= dict.fromkeys(task.answer_verdicts, False)
        troubles = {
            "no_room": not question.has_room(positions),
            "no_end_token": self.style == CHAT and written.end_token not in (None, self.end_id),
            "reasoned": self._has_reasoned(question, written, chain),
            "unknown_words": question.has_unknown,
            "asked_again": was_asked_again,
            "noisy_shots": question.has_noisy_shot,
        }
        checked: Row = {}
        if is_checked(task, self.data.form):
            checked = self._checked(question, written, read)
            is_valid = not (checked["first_fault"] or troubles["reasoned"]) if checked else not steps
            verdicts["chain"] = is_valid and verdicts.get("chain", True)
        return {
            "task": task.name,
            **{name: row[name] for name in (PART, "type", "matcher") if row.get(name)},
            "question_id": question_id(self.task, row),
            "question": row["question"],
            "prompt": question.prompt,
            "output": output,
            **({"reply": reply} if reply != output else {}),
            **self._true_steps(question),
            "answer": row["answer"],
            **({"clean_steps": row["clean_steps"]} if row.get("clean_steps") else {}),
            "predicted_steps": steps,
            "predicted_answer": answer,
            "correct": is_right(self.task, answer, row),
            "verdicts": verdicts,
            **checked,
            "cut_off": cut_off,
            **{name: True for name, met in troubles.items() if met},
        }
