"""Where a chain first goes wrong, for tasks whose steps can be judged."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hf_cot.plugins.task import Task


class WrongStep(NamedTuple):
    place: int
    """Its index in the prediction's `predicted_steps`, or one past their end if the step is missing."""

    fault: str
    """The end of a sentence that starts with the step, such as "is missing"."""


def first_wrong_step(task: Task, prediction: Mapping[str, Any]) -> WrongStep | None:
    """Judge a prediction that was asked for its chain. Give None if no step is known to be wrong.

    Free text can be right in many ways, so a step is compared with the row's only where the task has `exact_steps`.
    """
    if not task.exact_steps or prediction["verdicts"].get("chain"):
        return None
    written, true = prediction["predicted_steps"], prediction["steps"]
    if prediction["cut_off"]:
        written = written[:-1]  # the token limit may have ended it in the middle
    for place, (step, expected) in enumerate(zip(written, true, strict=False)):
        if step not in (expected, " ".join(expected.split())):  # a model of whole words writes single spaces
            is_noisy = prediction.get("clean_steps", true)[place : place + 1] != [expected]
            label = "the label, which noise corrupted" if is_noisy else "the true one"
            return WrongStep(place, f"differs from {label}: {expected}")
    if len(written) > len(true):
        return WrongStep(len(true), "is one too many")
    if len(written) < len(true) and not prediction["cut_off"]:
        return WrongStep(len(written), "is missing")
    return None
