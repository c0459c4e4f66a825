"""The two ways to turn a chain into training text."""

from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.settings import suggests_keywords
from hf_cot.plugins.task import CHAT, Chain, Reasoning, check_style


def for_trl(prompt: str, completion: str, style: str) -> dict[str, Any]:
    """TRL applies the model's chat template to messages, and would join bare texts with nothing between them."""
    if style == CHAT:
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
    task = TASKS.get(row["task"])
    style = check_style(task, style or row["style"])
    return for_trl(*task.in_style(style).write(row, reasoning, style), style)


@suggests_keywords
def format_cot(row: Chain, *, style: str | None = None) -> dict[str, Any]:
    """A chain as `prompt` and `completion`, with its steps before the answer. For `dataset.map`."""
    return _format(row, "cot", style)


@suggests_keywords
def format_direct(row: Chain, *, style: str | None = None) -> dict[str, Any]:
    """A chain as `prompt` and `completion`, with the answer alone. For `dataset.map`."""
    return _format(row, "direct", style)
