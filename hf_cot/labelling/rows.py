"""A teacher's output as a training row, or the reason why it gives none."""

from typing import Any

from hf_cot.core.replies import KNOWN_THINKING
from hf_cot.data.chains import ChainDataset
from hf_cot.data.edits import ROW_FAULTS
from hf_cot.data.mixture import task_of
from hf_cot.evaluation.evaluator import Attempt, Evaluator
from hf_cot.plugins.task_protocols import WalksGraph, judges_steps

Row = dict[str, Any]
CUT_OFF, NO_ANSWER, NO_STEPS, MALFORMED, WRONG = REASONS = ("cut_off", "no_answer", "no_steps", "malformed", "wrong")


class RowMaker:
    """It stores steps and an answer, and no text, so a student may have another style or form than its teacher."""

    def __init__(self, source: ChainDataset, evaluator: Evaluator, keeps_wrong: bool) -> None:
        self.source, self.evaluator, self.keeps_wrong = source, evaluator, keeps_wrong
        self.words = set(source.task.symbols(source.splits["train"], source.style))

    def _chain(self, true: Row, prediction: Row) -> tuple[list[str], str]:
        """The steps in the chain's order, and the answer. Thinking comes first, unless the task judges each step."""
        evaluator, reply = self.evaluator, prediction.get("reply", prediction["output"])
        task = task_of(evaluator.task, true)
        if judges_steps(task):
            steps, answer = task.read_chain(reply, true, evaluator.style)
            return evaluator.data.form.ordered({"steps": steps})["steps"], answer or ""
        thinking = evaluator.thinking or KNOWN_THINKING
        is_opened = evaluator.data.close_thinking and thinking.is_opened_by(prediction["prompt"])
        thought, reply = thinking.split(prediction["output"], is_opened)
        steps, answer = task.read_chain(reply, true, evaluator.style)
        thoughts = [line.strip() for line in thought.split("\n") if line.strip()]
        return thoughts + evaluator.data.form.ordered({"steps": steps})["steps"], answer or ""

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

    def row(self, true: Row, attempt: Attempt) -> Row | str:
        """A wrong chain has the truth beside it, as a row that noise changed has. Otherwise, one of the `REASONS`."""
        prediction = attempt.prediction
        if attempt.written.cut_off:
            return CUT_OFF
        if not prediction["predicted_answer"]:
            return NO_ANSWER
        steps, answer = self._chain(true, prediction)
        is_judged = judges_steps(task_of(self.evaluator.task, true))
        if not steps and (true["steps"] or not is_judged):
            return NO_STEPS
        row = true | {"steps": steps, "answer": true["answer"] if prediction["correct"] else answer}
        if not self._is_well_formed(row, true):
            return MALFORMED
        if not (prediction["correct"] or self.keeps_wrong):
            return WRONG
        is_right = prediction["correct"] and self.evaluator.measures.has_whole_chain(prediction) is not False
        if is_right or row == true:
            return row
        # Of free text, only the answer is known to be wrong.
        return row | {"clean_steps": true["steps"] if is_judged else steps, "clean_answer": true["answer"]}
