import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.tasks.math_answers import final_answer, has_answered, same_value
from tests.support import read

PIECES = st.sampled_from(["The answer is: ", "#### ", "\\boxed{", "}", "\n", "12", "-", ".", ",", "$", " so ", "\nQ:"])


@pytest.mark.parametrize(
    ("output", "gold", "right"),
    [
        ("The answer is: $12.00", "12", True),
        ("She has 9 pens, in all.", "9", True),
        ("The answer is: 6.7", "7", False),
        ("#### 18\n\nQuestion: and then?\n#### 3", "18", True),
        ("The answer is: -$5", "-5", True),
        ("The answer is: −5", "-5", True),
        ("The answer is: 1,200 dollars.", "1200", True),
        ("10-5 is what is left", "-5", False),
        ("The answer is: 2\\sqrt{3}", "2", False),
        ("so \\boxed{\\frac{1}{2}}", "0.5", True),
    ],
)
def test_answers_are_compared_by_value(output, gold, right):
    assert same_value(final_answer(output), gold) is right


@given(st.lists(PIECES).map("".join), st.lists(PIECES).map("".join))
def test_stopping_at_the_answer_never_changes_it(start, rest):
    if has_answered(start):
        assert final_answer(start + rest) == final_answer(start)


@given(st.integers(-(10**9), 10**9), st.sampled_from(["{}", "{:,}", "{}.", "{:,}.00 apples"]))
def test_any_integer_is_read_back(number, form):
    answer = final_answer("First 3 + 4 = 7.\nThe answer is: " + form.format(number))
    assert same_value(answer, str(number))
    assert not same_value(answer, str(number + 1))


def test_every_gsm8k_solution_scores_as_right(real_data):
    for row in read(real_data / "gsm8k" / "test.jsonl"):
        assert same_value(final_answer(row["answer"]), row["answer"].rpartition("#### ")[2].replace(",", ""))
