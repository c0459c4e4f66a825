"""The chain of a model that thinks first is its thinking. Only the reply gives the answer."""

from hf_cot.core.sentences import sentences
from hf_cot.data.forms import writer_of
from hf_cot.data.mixture import task_of
from hf_cot.data.thinking import before_answer
from hf_cot.plugins.task import Chain, Task


def as_one_chain(task: Task, row: Chain, style: str, thinking: str, reply: str) -> str:
    """An output as its task writes a chain: the thinking, the task's own gap after its steps, and the reply."""
    if not thinking.strip():
        return reply
    chain = before_answer(task, row, style, task.write(row, "cot", style)[1]) if row["steps"] else None
    return thinking.strip() + (chain.removeprefix(chain.rstrip()) if chain else "\n") + reply.lstrip()


def thinking_steps(task: Task, row: Chain, style: str, thinking: str, reply: str) -> list[str] | None:
    """The steps in an output's thinking. None if it has no thinking, or a form whose steps follow the answer."""
    form = writer_of(task, row).form
    if not thinking.strip() or form.name == "answer_first":
        return None
    if task_of(task, row).has_prose_steps and form.has_steps_first:
        return [sentence.strip() for sentence in sentences(thinking)]
    return task.read_chain(as_one_chain(task, row, style, thinking, reply), row, style).steps
