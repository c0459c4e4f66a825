"""Letting a model go on from each place in a trace, and judging what it then writes as an evaluation would."""

import hashlib
from typing import NamedTuple

from hf_cot.analysis.importance import ImportanceSettings
from hf_cot.analysis.importance.effects import Tally
from hf_cot.analysis.importance.steps import Prefix, Step, prefixes, task_steps, text_steps
from hf_cot.analysis.importance.traces import Trace
from hf_cot.core.errors import require
from hf_cot.core.replies import KNOWN_THINKING
from hf_cot.evaluation.evaluator import Attempt, Evaluator
from hf_cot.evaluation.limits import THINKING_TOKENS
from hf_cot.evaluation.questions import Question
from hf_cot.generation.generator import Continuation, Generator
from hf_cot.generation.local import decoded, room_for
from hf_cot.models.runner import as_asked
from hf_cot.models.symbols import reads_whole_words
from hf_cot.plugins.task_protocols import judges_steps


class Plan(NamedTuple):
    trace: Trace
    steps: list[Step]
    is_in_form: bool
    """False if its task has steps of its own, and they could not be found in it."""
    starts: list[Question]
    """The prompt alone, and then with the trace up to the end of each step."""
    tokens: int
    """Of the prompt and the whole trace."""


def _tally(attempts: list[Attempt]) -> Tally:
    finished = [each for each in attempts if not each.is_unfinished]
    return Tally(sum(each.prediction["correct"] for each in finished), len(attempts), len(attempts) - len(finished))


class Sampler:
    def __init__(self, evaluator: Evaluator, generator: Generator, settings: ImportanceSettings, least: int) -> None:
        """`least` is the lowest default for a continuation's token limit."""
        self.evaluator, self.generator, self.settings, self.least = evaluator, generator, settings, least
        self.tokenizer = tokenizer = evaluator.tokenizer
        self.by_word = reads_whole_words(tokenizer)
        # Some tokenizers drop the space at the start of an output. Most servers put it back.
        first, both = (tokenizer.encode(text, add_special_tokens=False) for text in ("a", "a b"))
        self.loses_space = self.by_word or (not settings.server and decoded(tokenizer, both[len(first) :]) == "b")

    def _without_end(self, text: str) -> str:
        for end in filter(None, self.tokenizer.convert_ids_to_tokens(self.generator.ends)):
            text = text.partition(end)[0]
        return text

    def _gap(self, trace: Trace) -> str:
        """The space with which the task starts a completion, if the trace was saved without it."""
        if trace.has_own_prompt or (trace.split and not self.by_word):
            return ""
        own = self.evaluator.task.write(trace.question.row, "cot", self.evaluator.style)[1]
        return " " * (own[:1] == " " and not (trace.text[:1].isspace() or trace.question.prompt[-1].isspace()))

    def _limit(self, trace: Trace, tokens: int) -> int:
        """The evaluator knows that a model thinks only from its template, and a file's prompt may say so too."""
        thinks = trace.has_own_prompt and KNOWN_THINKING.is_opened_by(trace.question.prompt)
        least = THINKING_TOKENS if thinks else self.least
        return self.evaluator.limits.given or max(trace.question.limit, least, 2 * tokens)

    def _start(self, question: Question, prefix: Prefix, limit: int) -> Question:
        """Each has a row of its own, since the evaluator judges alike the same output for the same row."""
        opening = prefix.text + " " * (self.loses_space and bool(prefix.text[-1:].strip()))
        prompt, ids = question.prompt + opening, question.ids + prefix.ids
        return question._replace(row=dict(question.row), prompt=prompt, ids=ids, opening=opening, limit=limit, needed=0)

    def plan(self, trace: Trace) -> Plan:
        trace = trace._replace(text=self._without_end(trace.text))
        evaluator, question, gap = self.evaluator, trace.question, self._gap(trace)
        require(
            as_asked(self.generator.model, [question.ids]) == [question.ids],
            "This run's method adds tokens to each prompt, so it cannot go on from inside a trace. Use another run.",
        )
        has_own = judges_steps(evaluator.task)
        own = task_steps(evaluator.data, evaluator.style, question.row, trace.text) if has_own else None
        steps = text_steps(trace.text, self.by_word) if own is None else own
        ends = [len(gap) + end for end in (*(step.end for step in steps), len(trace.text))]
        *found, whole = prefixes(self.tokenizer, question.prompt, gap + trace.text, ends)
        limit = self._limit(trace, len(whole.ids))
        starts = [self._start(question, prefix, limit) for prefix in (Prefix("", []), *found)]
        return Plan(trace, steps, own is not None or not has_own, starts, len(question.ids) + len(whole.ids))

    def cost(self, plans: list[Plan]) -> dict[str, int]:
        """The `likely_tokens` are those of continuations that are as long as the rest of their trace."""
        samples, likely, most = self.settings.samples, 0, 0
        for plan in plans:
            for start in plan.starts:
                room = max(0, room_for(start.ids, self.generator.positions, start.limit))
                likely, most = likely + min(room, plan.tokens - len(start.ids) + 1), most + room
        continuations = samples * sum(len(plan.starts) for plan in plans)
        return {"continuations": continuations, "likely_tokens": samples * likely, "most_tokens": samples * most}

    def is_right(self, trace: Trace) -> bool:
        return self.evaluator.is_correct(trace.question, Continuation([], trace.cut_off, None, trace.text))

    def tallies(self, plan: Plan) -> list[Tally]:
        """All of one trace are asked at once, so that it is read once. No two places share a random stream."""
        count, seed = self.settings.samples, self.settings.seed
        names = (hashlib.sha256(start.prompt.encode()).hexdigest() for start in plan.starts)
        seeds = [f"{seed} {nth} {place} {name}" for place, name in enumerate(names) for nth in range(count)]
        asked = [start for start in plan.starts for _ in range(count)]
        attempts = self.evaluator.attempt(self.generator, asked, True, self.settings.temperature, seeds, progress=True)
        return [_tally(attempts[first : first + count]) for first in range(0, len(attempts), count)]
