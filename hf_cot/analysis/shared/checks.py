"""Which runs an analysis can explain, as far as their records say."""

from dataclasses import replace

from hf_cot.core.errors import require
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import CHAT, Task
from hf_cot.plugins.task_protocols import ChecksSteps, HasGraphStyles, HasPieces, WalksGraph, judges_steps
from hf_cot.store.runs import RunRecord


def check_with(analysis: Analysis, run: RunRecord, task: str, style: str) -> None:
    """The analysis's own check, of a run that is asked the rows of this task, which were built in this style."""
    asked = run.settings["chain_style"]
    settings = run.settings | {"chain_style": asked if asked in TASKS.get(task).styles else style}
    analysis.check(replace(run, settings=settings, dataset=run.dataset | {"task": task}))


def require_steps_first(run: RunRecord) -> None:
    """For an analysis of what a model's own steps do to its answer."""
    require(run.writes == "cot", "This model writes no chain, so there is no step to test. Use a CoT run.")
    require(
        run.form.has_steps_first,
        f"In the form {run.form.name} no step comes before the answer, so there is none to test.",
    )


class GraphAnalysis(Analysis):
    def check(self, run: RunRecord) -> None:
        task, style = TASKS.get(run.dataset["task"]), run.settings["chain_style"]
        require(
            isinstance(task, HasGraphStyles) and style in task.graph_styles,
            f"`{self.name}` needs a graph in a style with one token for each entity, and this run's task is "
            f"{task.name} in the style {style}. Use such a run.",
        )
        require(
            run.form.is_plain,
            f"`{self.name}` follows a path one entity after another, as only a whole chain with the task's own prompt "
            "has them. Use a run without --chain_form and --cot_share.",
        )


class TrainingSetAnalysis(GraphAnalysis):
    """It reads the whole training set, as that of one graph."""

    def check(self, run: RunRecord) -> None:
        require(not run.parts, f"`{self.name}` takes all training rows for those of one graph, so no mixture will do.")
        super().check(run)


def goes_by_role(task: Task) -> bool:
    """Whether its stages line up by their kind and its pieces by their role, and not by their places."""
    return isinstance(task, ChecksSteps | HasPieces)


class SubtaskAnalysis(Analysis):
    takes_roles = False
    """Whether it can line up chains that differ in order and shape."""

    def check(self, run: RunRecord) -> None:
        style = run.settings["chain_style"]
        task = TASKS.get(run.dataset["task"]).in_style(style)
        require(
            self.takes_roles or not isinstance(task, ChecksSteps),
            f"`{self.name}` lines up the steps of all chains by their places, and those of the {task.name} task may "
            "come in any valid order. Use `hf-cot circuit`, which lines them up by their kind.",
        )
        require(
            not (self.takes_roles and goes_by_role(task)) or run.form.name == "full",
            f"The {task.name} task gives roles and validity to the steps of a whole chain, which `{self.name}` goes "
            "by. Use a run without --chain_form.",
        )
        require(
            (judges_steps(task) and style != CHAT) or isinstance(task, WalksGraph),
            f"`{self.name}` needs steps that have one right value, outside a chat, and the run's task is {task.name} "
            f"in the style {style}. For single prompts of any model, use `hf-cot lens`.",
        )
