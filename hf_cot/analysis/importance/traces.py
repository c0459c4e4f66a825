"""The traces to explain, each with the prompt that it follows: those of a file, or the model's own."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hf_cot.analysis.importance import ImportanceSettings
from hf_cot.analysis.importance.files import read_traces, rows_for
from hf_cot.analysis.shared.inputs import spread_out, tested_rows
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.core.replies import KNOWN_THINKING, Thinking
from hf_cot.evaluation.evaluator import Attempt, Evaluator
from hf_cot.evaluation.questions import Question
from hf_cot.generation.generator import Generator
from hf_cot.generation.local import decoded
from hf_cot.interp.tokens import encode
from hf_cot.models.symbols import reads_whole_words
from hf_cot.tasks.shared.saved_outputs import SavedOutput

_OF_A_SPLIT = 10


class Trace(NamedTuple):
    number: int
    """Its row in the file, or its place among those that the model wrote, from 0."""
    place: str
    """The same, for a message."""
    split: str | None
    """None for a trace from a file."""
    question: Question
    text: str
    cut_off: bool
    has_own_prompt: bool = False
    """Whether its prompt is the file's, and not as the task would write it."""


def _in_one_block(prompt: str, text: str, thinking: Thinking) -> tuple[str, str]:
    """What to add to the prompt, and the trace, so that a thought which the trace closes is opened exactly once."""
    if thinking.is_opened_by(prompt):
        opener = max(filter(text.lstrip().startswith, thinking.openers), key=len, default=None)
        return "", text.lstrip().removeprefix(opener).lstrip("\n") if opener else text
    for opener, closer in zip(KNOWN_THINKING.openers, KNOWN_THINKING.closers, strict=True):
        thought, is_closed, _ = text.partition(closer)
        if is_closed and thinking.split(text)[0] and not any(each in thought for each in thinking.openers):
            return opener + "\n" * (not text.startswith("\n")), text
    return "", text


def _of_file(evaluator: Evaluator, saved: SavedOutput, row: Record, takes_prompts: bool) -> Trace:
    [question], tokenizer = evaluator.questions([row], "cot"), evaluator.tokenizer
    is_own = takes_prompts and saved.has_prompt and saved.prompt != question.prompt
    prompt = saved.prompt if is_own else question.prompt
    opener, text = "", saved.written
    if not (saved.judged and prompt == saved.prompt):  # a prediction follows its prompt just as it was written
        opener, text = _in_one_block(prompt, text, evaluator.thinking or KNOWN_THINKING)
    for word in f"{prompt} {text}".split() if reads_whole_words(tokenizer) else ():
        require(
            word == tokenizer.unk_token or tokenizer.unk_token_id not in tokenizer.encode(word),
            f"{saved.place} has the word {word!r:.40}, which the model does not know. Write it in the run's symbols.",
        )
    ids = encode(tokenizer, [prompt])[0] if is_own else question.ids
    ids = ids + (tokenizer.encode(opener, add_special_tokens=False) if opener else [])
    question = question._replace(prompt=prompt + opener, ids=ids)
    return Trace(saved.number, saved.place, None, question, text, bool(saved.reached_limit), is_own)


def file_traces(evaluator: Evaluator, settings: ImportanceSettings) -> list[Trace]:
    """A model from scratch knows no prompt but its task's, so it is always asked with that."""
    saved = spread_out(read_traces(str(settings.traces), evaluator.task, settings.columns), settings.examples)
    takes_prompts = not (settings.style or reads_whole_words(evaluator.tokenizer))
    pairs = zip(saved, rows_for(saved, evaluator.data), strict=True)
    return [_of_file(evaluator, each, row, takes_prompts) for each, row in pairs]


def _as_written(tokenizer: Any, attempt: Attempt) -> str:
    """Some tokenizers drop the space at the start of an output, unless a token stands before it."""
    last, written = attempt.prompt[-1:], attempt.written
    whole = decoded(tokenizer, last + written.ids).removeprefix(decoded(tokenizer, last))
    return whole if whole == f" {written.text}" else written.text


def own_traces(evaluator: Evaluator, generator: Generator, settings: ImportanceSettings) -> Iterator[Trace]:
    """Each is one sample, drawn as its continuations will be."""
    splits = tested_rows(evaluator.data, settings.split, settings.examples or _OF_A_SPLIT)
    by_split = {split: evaluator.questions(rows, "cot") for split, rows in splits.items()}
    require(by_split, "The dataset has no test questions. Name a --split, or give --traces.")
    evaluator.check_fits(generator.model, by_split)
    asked = [(split, question) for split, questions in by_split.items() for question in questions]
    questions = [question for _, question in asked]
    notify(f"First the model writes {len(asked):,} traces: at most {sum(each.limit for each in questions):,} tokens.")
    seeds = [f"{settings.seed} trace {question.prompt}" for question in questions]
    attempts = evaluator.attempt(generator, questions, True, settings.temperature, seeds, progress=True)
    for number, ((split, question), attempt) in enumerate(zip(asked, attempts, strict=True)):
        text = _as_written(evaluator.tokenizer, attempt)
        yield Trace(number, f"Trace {number}", split, question, text, attempt.written.cut_off)
