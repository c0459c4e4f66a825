"""Which runs an analysis can explain, as far as their records say."""

from hf_cot.core.errors import require
from hf_cot.core.registry import TASKS
from hf_cot.core.runs import RunRecord


def check_one_token_each(analysis: str, run: RunRecord) -> None:
    task, style = TASKS.get(run.dataset["task"]), run.settings["chain_style"]
    require(
        style in task.graph_styles,
        f"`{analysis}` needs a graph in a style with one token for each entity, and this run's task is {task.name} in "
        f"the style {style}. Use such a run.",
    )
