import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.evaluation.wrong_step import first_wrong_step
from hf_cot.plugins.registry import TASKS

STEPS = st.lists(st.sampled_from(["e1", "e2"]), max_size=4)


def judged(written, true, task="composition", style="symbols", **more):
    prediction = {"predicted_steps": written, "steps": true, "cut_off": False, "verdicts": {}} | more
    return first_wrong_step(TASKS.get(task).in_style(style), prediction)


@given(STEPS, STEPS)
def test_it_is_where_the_two_chains_part(written, true):
    wrong = judged(written, true)
    parted = [place for place in range(4) if written[: place + 1] != true[: place + 1]]
    assert (wrong and wrong.place) == min(parted, default=None)


@given(STEPS, st.integers(0, 4), st.integers(0, 2))
def test_a_right_chain_has_no_wrong_step_wherever_the_limit_cuts_it(true, steps, letters):
    written = [*true[:steps], *(step[:letters] for step in true[steps : steps + 1])]
    assert judged(written, true, cut_off=True) is None


@pytest.mark.parametrize(
    ("written", "cut_off", "expected"),
    [
        (["e1", "e7"], False, (1, "differs from the true one: e2")),
        (["e7", "e"], True, (0, "differs from the true one: e1")),
        (["e1"], False, (1, "is missing")),
        (["e1", "e2", "e3"], False, (2, "is one too many")),
    ],
)
def test_it_says_what_is_wrong(written, cut_off, expected):
    assert judged(written, ["e1", "e2"], cut_off=cut_off) == expected


def test_nothing_is_marked_that_the_task_does_not_call_wrong():
    assert judged(["So 2 and 2 make 4."], ["2+2=4"], "math", "alpaca") is None
    assert judged(["a step"], [], "text", "plain", verdicts={"chain": True}) is None
    assert judged(["a b", "x"], ["a  b", "c"], "text", "plain", verdicts={"chain": False}).place == 1
