"""A teacher's output as a training row, or the reason why it gives none."""

from typing import Any

from hf_cot.core.traces import THINKING_STEPS, trace_steps
from hf_cot.data.chains import ChainDataset
from hf_cot.data.edits import ROW_FAULTS
from hf_cot.data.mixture import task_of
from hf_cot.evaluation.evaluator import Attempt, Evaluator
from hf_cot.evaluation.questions import Question
from hf_cot.evaluation.thinking import as_one_chain
from hf_cot.plugins.task_protocols import WalksGraph, judges_steps

Row = dict[str, Any]
CUT_OFF, NO_ANSWER, NO_STEPS, MALFORMED, WRONG = REASONS = ("cut_off", "no_answer", "no_steps", "malformed", "wrong")


class RowMaker:
    """It stores steps and an answer, and no text, so a student may have another style or form than its teacher."""

    def __init__(self, source: ChainDataset, evaluator: Evaluator, keeps_wrong: bool) -> None:
        self.source, self.evaluator, self.keeps_wrong = source, evaluator, keeps_wrong
        self.words = set(source.task.symbols(source.splits["train"], source.style))

    def _chain(self, question: Question, output: str) -> Row:
        """The steps in the chain's order, how many of them were thinking, and the answer."""
        true, style, form = question.row, self.evaluator.style, self.evaluator.data.form
        task, (thinking, reply) = task_of(self.evaluator.task, true), self.evaluator.parts(output, question)
        (steps, answer), thought = task.read_chain(reply, true, style), None
        if task.has_prose_steps:
            # A line that reads as the final answer would teach the student to stop in the middle of its chain.
            lines = [line for line in map(str.strip, thinking.split("\n")) if not task.has_answered(f"{line}\n")]
            steps, thought = trace_steps(f"<think>{thinking}</think>{reply}", [*filter(None, lines), *steps])
        else:
            steps = task.read_chain(as_one_chain(task, true, style, thinking, reply), true, style).steps
        return {"steps": form.ordered({"steps": steps})["steps"], THINKING_STEPS: thought, "answer": answer or ""}

    def _is_well_formed(self, row: Row, true: Row) -> bool:
        """Whether the task can write the row in its own words, and reads the same answer from what it wrote."""
        task, style = task_of(self.source.task, true), self.source.style
        if not all(text.strip() for text in (*row["steps"], row["answer"])):
            return False
        if task.exact_steps and isinstance(task, WalksGraph) and len(row["steps"]) != len(true["steps"]):
            return False  # analyses and methods take each step for a hop
        try:
            task.checked(row)
            completion = task.write(row, "cot", style)[1]
            answer = task.read_chain(completion, true, style).answer
        except ROW_FAULTS:
            return False
        has_own_words = not self.words or self.words.issuperset(completion.split())
        return has_own_words and bool(answer and task.agree(answer, row["answer"], true))

    def stretch(self, row: Row, true: Row) -> float:
        """How many times the question's token limit a row may need. Chains in prose raise that limit by themselves."""
        task, style = task_of(self.source.task, true), self.source.style
        if task.has_prose_steps:
            return 1
        completion = task.write(row, "cot", style)[1]
        tokens = len(completion.split() if self.words else completion.encode())  # no tokenizer needs more
        return (tokens + 1) / task.max_new_tokens(true)

    def row(self, question: Question, attempt: Attempt) -> Row | str:
        """A wrong chain has the truth beside it, as a row that noise changed has. Otherwise, one of the `REASONS`."""
        true, prediction = question.row, attempt.prediction
        if attempt.written.cut_off:
            return CUT_OFF
        if not prediction["predicted_answer"]:
            return NO_ANSWER
        row = true | self._chain(question, attempt.written.text)
        row |= {"answer": true["answer"]} if prediction["correct"] else {}
        is_judged = judges_steps(task_of(self.evaluator.task, true))
        if not row["steps"] and (true["steps"] or not is_judged):
            return NO_STEPS
        if not self._is_well_formed(row, true):
            return MALFORMED
        if not (prediction["correct"] or self.keeps_wrong):
            return WRONG
        has_true_steps = row["steps"] == true["steps"] or self.evaluator.measures.has_whole_chain(prediction)
        if prediction["correct"] and (has_true_steps or not is_judged):
            return row
        # Of free text, only the answer is known to be wrong.
        return row | {"clean_steps": (true if is_judged else row)["steps"], "clean_answer": true["answer"]}
