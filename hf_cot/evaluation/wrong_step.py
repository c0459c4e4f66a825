"""Where a chain first goes wrong, by the task's check of its steps or by a comparison with the row's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hf_cot.data.chains import before_noise
from hf_cot.plugins.form import Form
from hf_cot.plugins.step_checks import CUT_OFF, Faults, faults_of
from hf_cot.plugins.task import Chain, Task
from hf_cot.plugins.task_protocols import ChecksSteps


class WrongStep(NamedTuple):
    place: int
    """Its index in the prediction's `predicted_steps`, or one past their end if the step is missing."""

    fault: str
    """The end of a sentence that starts with the step, such as "is missing"."""


def is_checked(task: Task, form: Form) -> bool:
    """Whether the task's check judges chains in this form. It needs all their steps."""
    # It is asked of each row, and Python 3.11 is slow to find that an object lacks a protocol.
    return hasattr(task, "check_steps") and isinstance(task, ChecksSteps) and form.has_every_step


def _faults(task: Task, form: Form, row: Chain, steps: Sequence[str], is_cut: bool) -> Faults:
    """In the order of writing. The check gets the row as it was before noise, and the steps in the chain's order."""
    row = before_noise(dict(row))
    if form.name != "reversed":
        # The token limit may have ended the last step in the middle.
        return [*faults_of(task, row, steps[:-1])[:-1], CUT_OFF] if is_cut else faults_of(task, row, steps)
    if is_cut:  # the steps that these rest on were yet to come
        return [CUT_OFF]
    *of_steps, of_end = faults_of(task, row, steps[::-1])
    return [*of_steps[::-1], of_end]


def checked_steps(task: Task, form: Form, row: Chain, steps: Sequence[str], is_cut: bool) -> dict[str, Any]:
    """What a prediction holds of the check. An end that has a fault counts as one more step, which is not valid."""
    faults = _faults(task, form, row, steps, is_cut)
    counted, first = faults if faults[-1] else faults[:-1], next(filter(None, faults), None)
    return {
        "faults": faults,
        "valid_steps": counted.count(None) / len(counted) if counted else 1.0,
        "first_wrong_step": None if first in (None, CUT_OFF) else faults.index(first) + 1,
        "first_fault": first,
    }


def first_wrong_step(task: Task | None, prediction: Mapping[str, Any]) -> WrongStep | None:
    """Judge a prediction that was asked for its chain. Give None if no step is known to be wrong.

    One that was checked needs no task. Free text can be right in many ways, so any other is compared with the row's
    steps only where the task has `exact_steps`.
    """
    if faults := prediction.get("faults"):
        wrong = ((place, fault) for place, fault in enumerate(faults) if fault not in (None, CUT_OFF))
        return next((WrongStep(place, f"fails the check: {fault}") for place, fault in wrong), None)
    if not (task and task.exact_steps) or prediction["verdicts"].get("chain"):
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
