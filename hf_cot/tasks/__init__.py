"""Tasks by name, and the two ways to turn a chain into training text."""

from typing import Any

from hf_cot.errors import HfCotError
from hf_cot.tasks.base import Chain, Reasoning, Task
from hf_cot.tasks.composition import Composition
from hf_cot.tasks.math import Math
from hf_cot.tasks.text import Text
from hf_cot.tasks.twohop import TwoHop

_TASKS: dict[str, Task] = {task.name: task for task in (Composition(), Math(), TwoHop(), Text())}


def register_task(task: Task) -> None:
    """Let formatting, noise, training and scoring handle rows whose `task` column is `task.name`."""
    if not isinstance(task, Task):
        raise HfCotError("register_task takes an instance of a Task subclass, as in register_task(MyTask()).")
    taken_by = type(_TASKS.get(task.name, task))
    # A notebook cell that is run again defines the same class anew.
    if (taken_by.__module__, taken_by.__qualname__) != (type(task).__module__, type(task).__qualname__):
        raise HfCotError(f"A task named {task.name!r} exists already. Choose another name.")
    _TASKS[task.name] = task


def get_task(name: str) -> Task:
    if name not in _TASKS:
        raise HfCotError(f"Unknown task {name!r}. Use one of {', '.join(_TASKS)}, or add it with register_task.")
    return _TASKS[name]


def check_style(task: Task, style: str) -> str:
    if style not in task.styles:
        raise HfCotError(f"The {task.name} task has no style {style!r}. Use one of: {', '.join(task.styles)}.")
    return style


def for_trl(prompt: str, completion: str, style: str) -> dict[str, Any]:
    """TRL applies the model's chat template to messages, and would join bare texts with nothing between them."""
    if style == "chat":
        return {
            "prompt": [{"role": "user", "content": prompt}],
            "completion": [{"role": "assistant", "content": completion}],
        }
    return {"prompt": prompt, "completion": completion}


def _format(row: Chain, reasoning: Reasoning, style: str | None) -> dict[str, Any]:
    if "task" not in row or not isinstance(row["task"], str):
        raise HfCotError(
            f"format_{reasoning} takes one row with a `task` column. "
            "Map it over a dataset's default config, without batched=True."
        )
    task = get_task(row["task"])
    style = check_style(task, style or row["style"])
    return for_trl(*task.write(row, reasoning, style), style)


def format_cot(row: Chain, *, style: str | None = None) -> dict[str, Any]:
    """A chain as `prompt` and `completion`, with its steps before the answer. For `dataset.map`."""
    return _format(row, "cot", style)


def format_direct(row: Chain, *, style: str | None = None) -> dict[str, Any]:
    """A chain as `prompt` and `completion`, with the answer alone. For `dataset.map`."""
    return _format(row, "direct", style)
