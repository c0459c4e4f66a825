"""Which plug-in code gave a result."""

from hf_cot.plugins.registry import METHODS, TASKS
from hf_cot.store.runs import RunRecord

# How a message names each of a run's `sources`.
SOURCE_NAMES = {
    "task_code": "its task's code",
    "method_code": "its method's code",
    "base_files": "its base model's files",
    "base_commit": "its base model's commit",
}


def plugin_code(task: str, method: str | None = None) -> dict[str, str]:
    found = {"task_code": TASKS.code(task), "method_code": method and METHODS.code(method)}
    return {name: code for name, code in found.items() if code}


def code_in_use(run: RunRecord) -> dict[str, str]:
    """That which asks a trained model and judges it. A method has a part in that only if it runs the model."""
    method = METHODS.all().get(run.method)
    return plugin_code(run.dataset["task"], run.method if method and method.can("runner") else None)


def changed_code(run: RunRecord) -> dict[str, str]:
    """The part of it that is not what the run was trained with."""
    return {name: code for name, code in code_in_use(run).items() if run.sources.get(name) != code}
