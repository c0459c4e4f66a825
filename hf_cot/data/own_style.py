"""Rows whose task lacks a run's style are written in the style that they were built in."""

import copy
from collections.abc import Callable
from typing import Any

from hf_cot.plugins.task import Task

# The methods whose last argument is a style.
_STYLED = ("write", "read", "read_chain", "verdicts", "symbols", "shown", "graph_tokens")


def in_run_style(task: Task, asked: str, own: str) -> Task:
    """The task in the style that is `asked` or, if it has none of that name, one that takes it for `own`."""
    if asked in task.styles or asked == own:
        return task.in_style(asked)
    task = task.in_style(own)

    def restyled(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **named: Any) -> Any:
            *first, style = *args, *named.values()
            return method(*first, own if style == asked else style)

        return call

    changed = copy.copy(task)
    vars(changed).update({name: restyled(getattr(task, name)) for name in _STYLED if hasattr(task, name)})
    vars(changed)["max_new_tokens"] = lambda row: task.max_new_tokens({**row, "style": own})
    return changed
