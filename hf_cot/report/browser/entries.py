"""Saved predictions as the browser shows them. Every verdict is reached here, and none in the page's script."""

from collections.abc import Iterator
from typing import NamedTuple

from hf_cot.core.blocks import Record
from hf_cot.evaluation.measures import Measures
from hf_cot.evaluation.wrong_step import first_wrong_step
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Reasoning, Task
from hf_cot.store.scores import RARE_COUNTS

# The letter of each verdict, as browser.js reads it. The first three have a right answer.
RIGHT_CHAIN, WRONG_CHAIN, CHAIN_NOT_JUDGED, WRONG, CUT_OFF = "rluwc"


class Entry(NamedTuple):
    """A question with the greedy output, or with all its samples."""

    verdicts: str
    """A letter for each output."""

    texts: Record


def _verdict(output: Record, has_whole_chain: bool | None) -> str:
    if not output["correct"]:
        return CUT_OFF if output["cut_off"] else WRONG
    return CHAIN_NOT_JUDGED if has_whole_chain is None else RIGHT_CHAIN if has_whole_chain else WRONG_CHAIN


class Entries:
    """Makes the entries of one evaluation. Only its saved verdicts judge a task whose plug-in is not loaded."""

    def __init__(self, reasoning: Reasoning | None, style: str | None) -> None:
        self.reasoning, self.style = reasoning, style
        self.tasks = dict(TASKS.all())
        self.styled = {
            name: task.in_style(style) for name, task in self.tasks.items() if style and style in task.styles
        }

    def _reasoning(self, prediction: Record) -> Reasoning | None:
        """Without a record, an output that has no steps may be either a direct answer or a chain that lacks them."""
        is_chain = prediction["predicted_steps"] or prediction.get("faults")
        return prediction.get("reasoning") or self.reasoning or ("cot" if is_chain else None)

    def _has_whole_chain(self, task: Task | None, prediction: Record) -> bool | None:
        if task and (reasoning := self._reasoning(prediction)):
            return Measures(task, reasoning).has_whole_chain(prediction)
        return prediction["verdicts"].get("chain")

    def _output(self, task: Task | None, prediction: Record) -> Record:
        styled, output = self.styled.get(prediction["task"]), prediction["output"]
        text = styled.shown(output, self.style) if styled else output.strip()
        shown = {"text": text, "answer": prediction["predicted_answer"]}
        if prediction["predicted_steps"] is not None and self._reasoning(prediction) == "cot":
            wrong = first_wrong_step(task, prediction)
            shown |= {"steps": prediction["predicted_steps"], "wrong": wrong._asdict()} if wrong else {}
        return shown

    def _sample(self, task: Task | None, row: Record, sample: Record) -> Record:
        """A sample has its steps only where they can be judged."""
        read = {"predicted_steps": sample.get("steps"), "predicted_answer": sample["answer"]}
        read["faults"] = sample.get("faults")
        judged = {"output": sample["output"], "cut_off": sample["cut_off"], "verdicts": {"chain": sample.get("chain")}}
        return self._output(task, row | read | judged)

    def of(self, row: Record) -> Iterator[Entry]:
        """Give the entry of a prediction's greedy output and then, if it has samples, theirs."""
        task = self.styled.get(row["task"]) or self.tasks.get(row["task"])
        question = task.shown(row["question"], None) if task else row["question"]
        asked = {"question": question, "steps": row["steps"], "answer": row["answer"]}
        asked |= {} if row["prompt"] == question else {"prompt": row["prompt"]}
        output = self._output(task, row)
        notes = [name for name in RARE_COUNTS if name in row]
        notes += [f"{name}: {_in_words(value)}" for name, value in row["verdicts"].items() if name != "chain"]
        output |= {"notes": ", ".join(notes)} if notes else {}
        yield Entry(_verdict(row, self._has_whole_chain(task, row)), asked | {"outputs": [output]})
        if samples := row.get("samples"):
            verdicts = "".join(_verdict(sample, sample.get("chain")) for sample in samples)
            yield Entry(verdicts, asked | {"outputs": [self._sample(task, row, sample) for sample in samples]})


def _in_words(verdict: bool | float) -> str:
    return ("no", "yes")[verdict] if isinstance(verdict, bool) else f"{verdict:.4g}"
