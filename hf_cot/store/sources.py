"""Which plug-in code gave a result."""

import hashlib
from collections.abc import Iterable

from hf_cot.plugins.registry import METHODS, TASKS
from hf_cot.store.runs import RunRecord

TEACHER = "teacher_weights"
# How a message names each of a run's `sources`.
SOURCE_NAMES = {
    "task_code": "its task's code",
    "method_code": "its method's code",
    "base_files": "its base model's files",
    "base_commit": "its base model's commit",
    TEACHER: "its teacher's weights",
}


def plugin_code(*tasks: str, method: str | None = None) -> dict[str, str]:
    """Several tasks that are plug-ins, as in a mixture, get one hash of all of theirs."""
    codes = " ".join(code for task in sorted(set(tasks)) if (code := TASKS.code(task)))
    task_code = hashlib.sha256(codes.encode()).hexdigest()[:8] if " " in codes else codes
    found = {"task_code": task_code, "method_code": method and METHODS.code(method)}
    return {name: code for name, code in found.items() if code}


def code_in_use(run: RunRecord, tested: Iterable[str] = ()) -> dict[str, str]:
    """That which asks a trained model and judges it. A method has a part in that only if it runs the model.

    `tested` are the tasks of another dataset that it is asked.
    """
    method = METHODS.all().get(run.method)
    return plugin_code(*run.tasks, *tested, method=run.method if method and method.can("runner") else None)


def changed_code(run: RunRecord, tested: Iterable[str] = ()) -> dict[str, str]:
    """The part of it that is not what the run was trained with."""
    return {name: code for name, code in code_in_use(run, tested).items() if run.sources.get(name) != code}
