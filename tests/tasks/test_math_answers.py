import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot import HfCotError
from hf_cot.tasks.math import values
from hf_cot.tasks.math.answers import final_answer, has_answered, marked_answer
from hf_cot.tasks.math.builder import build_math
from hf_cot.tasks.math.paper_rule import paper_answer
from hf_cot.tasks.math.values import compare_values, same_value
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
        ("The answer is: 2\\sqrt{3} square units.", "2", False),
        ("The answer is: $2\\sqrt{3}$ square units.", "\\sqrt{12}", True),
        ("The answer is: 5\nThe answer is: 6", "6", False),
        ("The answer is: 5 or 6", "5", False),
        ("The answer is: 5 or 6", "6", False),
        ("The answer is: 3 and 5.", "3, 5", True),
        ("The answer is: 3 apples + 4 apples = 7 apples", "7", True),
        ("The answer is: 18, because 20 - 2 = 18 and 1 + 2 = 3", "18", True),
        ("The answer is: 18 (9 * 2 = 18).", "18", True),
        ("The answer is: Ann makes $18 a day in 3 shops.", "18", True),
        ("The answer is: $4/week", "4", True),
        ("The answer is: **1{,}200**", "1200", True),
        ("The answer is:\n\\[\n\\boxed{18}\n\\]", "18", True),
        ("The answer is: 1.25e+06", "1250000", True),
        ("The answer is: 1 1/2 hours", "1.5", True),
        ("The answer is: 1/3", "0.33", False),
        ("The answer is: 25%", "25", True),
        ("The answer is: 25%", "\\frac14", True),
        ("The answer is: 25", "0.25", False),
        ("The answer is: x = 5", "5", True),
        ("The answer is: East.", "\\text{east}", True),
        ("The answer is: seat", "\\text{east}", False),
        ("The answer is: 52_9", "52_8", False),
        ("The answer is: (2, 1)", "(1,2)", False),
        ("#### Step 1: add\n#### 2. Double it\n3 + 4 = 7, so \\boxed{14}", "14", True),
        ("So the answer is 7. That took 2 steps.", "7", True),
        ("Answer: She has 3 pens. With 4 more she has 7.", "7", True),
        ("**Answer:** 7\nIt took 2 steps.", "7", True),
        ("That leaves $\\frac{1}{2}$.", "2", False),
        ("That leaves \\( x = \\frac{1}{2} \\).", "0.5", True),
        ("She pays $10 - $7 = $3.", "3", True),
        ("She has 7.<|im_end|>\n<|im_start|>user\nAnd 3?", "7", True),
        ("She has 7.\n\n### Instruction:\nAdd 1 and 2.\n\n### Response: The answer is: 3", "7", True),
        ("Sure.\nQuestion: 3 + 4?\nIt is 7.", "7", True),
        ("<think>The answer is: 6\nNo.</think>It is 7.", "7", True),
        ("<pad> It is 7.", "7", True),
        ("<|begin_of_thought|>Maybe 6.<|end_of_thought|>It is 7.", "7", True),
        ("#### ✅ Final Answer\n\\boxed{18}", "18", True),
        ("#### (a) Eggs\n\\boxed{18}", "18", True),
        ("#### 2 Money\n\\boxed{18}", "18", True),
        ("#### 18 eggs\nin 2 boxes", "18", True),
        ("In 2 steps.\n**Question:** 9 * 2?\n\\boxed{18}", "18", True),
        ("\\boxed{18}\n**Question:** 1 + 2?\n\\boxed{3}", "18", True),
        ("<think>9 eggs.\nQuestion: twice that?</think>\\boxed{18}", "18", True),
        ("\\boxed{18 dollars}", "18", True),
        ("\\boxed{3 hours 20 minutes}", "3", False),
        ("<answer>18</answer> computed in 3 steps", "18", True),
        *((f"The answer is: {text}", "18", True) for text in ("18 L", "18 GB", "18°F", "₹18", "Rs. 18")),
        ("The answer is: 2x", "2", False),
        ("\\boxed{2 x}", "2", False),
        ("The answer is: 3\\pi", "3", False),
        ("The answer is: on", "no", False),
        ("The answer is: ACB", "ABC", False),
    ],
)
def test_answers_are_compared_by_value(output, gold, right):
    assert same_value(final_answer(output), gold) is right


@pytest.mark.parametrize(
    "token", ["<pad><pad>", "<unk>", "<|end|>", "<\uff5cend▁of▁sentence\uff5c>", "<|reserved_special_token_250|>"]
)
def test_a_special_token_ends_the_turn(token):
    assert marked_answer(f"The answer is: 18{token}") == final_answer(f"It is 18{token} 3") == "18"


TURNS = st.lists(PIECES | st.sampled_from(["<pad>", "<|", "|>", "\n**Question:**", "<answer>", "</answer>"]))


@given(st.sampled_from(["", "<think>1\nQ:", "<think>1\nQ:</think>"]), TURNS.map("".join), TURNS.map("".join))
def test_stopping_at_the_answer_never_changes_it(thinking, start, rest):
    start = thinking + start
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


@pytest.mark.parametrize("output", ["She has 9 pens, in all.", "So \\boxed{9}.", "The answer is 9.", "The answer is:"])
def test_strict_needs_the_trained_marker(output):
    assert marked_answer(output) is None


@pytest.mark.parametrize("output", ["", "I cannot say.", "<think>It may be 7", "\n### Instruction:\nAdd 3 and 4."])
def test_an_output_without_an_answer_is_unparsed(output):
    assert final_answer(output) is None


@pytest.mark.parametrize(
    ("output", "number"),
    [
        ("The answer is: 6.7", 7),
        ("The answer is: 2.5", 2),
        ("The answer is: 1,234,567", 1234),
        ("The answer is: -7/2 or 9", -4),
        ("The answer is: 7/0", 7),
        ("The answer is: 18\nQ: more?\nThe answer is: 3", 3),
        ("The answer is: /5", None),
        ("The answer is: " + "9" * 400, None),
        ("#### 18", None),
    ],
    ids=range(9),
)
def test_the_paper_rule_keeps_the_authors_faults(output, number):
    assert paper_answer(output) == number


def test_generation_goes_on_past_hashes_to_the_marker_that_the_paper_rule_needs():
    assert not has_answered("#### 18\n")
    assert has_answered("#### 18\nThe answer is: 18\n")


MORE = ["\\frac{", "{", "\\(", "\\)", "=", "/", "0", "%", "e", "answer is ", "Answer:", "</think>", "*", " ", "٣", "²"]


@given(st.lists(st.lists(PIECES | st.sampled_from(MORE) | st.text(max_size=3)).map("".join), min_size=10, max_size=10))
def test_any_text_is_read_and_flexible_agrees_with_strict(texts):
    for text in texts:
        marked, final, rounded = marked_answer(text), final_answer(text), paper_answer(text)
        assert final != ""
        assert marked in (None, final)
        assert rounded is None or math.isfinite(rounded)


@given(st.lists(PIECES | st.sampled_from(MORE), max_size=5).map("".join))
def test_any_answer_can_be_compared(answer):
    assert not same_value(answer, "987.25")


@pytest.mark.parametrize(
    "piece", ["1", "1,111", "1 ", "\\boxed{", "#### a\n", "answer is ", "$\\(", "a", " ", "\\text{", "<|"]
)
def test_long_repetitive_outputs_are_read(piece):
    """At this length, a rule that took quadratic time would not finish."""
    text = piece * (200_000 // len(piece))
    assert final_answer(f"{text}\nThe answer is: 7") == "7"
    assert final_answer(text) != "7" != final_answer(f"The answer is: {text}")
    assert paper_answer(f"The answer is: {text}") != 7


def test_a_comparison_that_runs_out_of_time_is_told_from_a_wrong_answer(monkeypatch):
    monkeypatch.setattr(values, "TIME_LIMIT_SECONDS", 1)
    assert compare_values("9^{9^{9^{9}}}", "7") is None


def test_a_worker_thread_is_refused_and_not_scored_as_wrong():
    with ThreadPoolExecutor(1) as pool, pytest.raises(HfCotError, match="main thread"):
        pool.submit(same_value, "\\sqrt{121}", "11").result()


def test_a_worker_thread_compares_numbers_and_units_as_the_main_one_does():
    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(same_value, ["0.007 g", "7 g", "14/2"], ["7 mg"] * 3)) == [True, False, True]


def test_every_math500_solution_scores_as_right(real_data):
    for row in read(real_data / "math500/math500_test.json"):
        assert same_value(final_answer(row["solution"]), row["answer"])


def test_every_gold_answer_is_read_back_from_the_trained_marker(real_data):
    data = build_math(str(real_data / "math500/math500_test.json"), str(real_data / "pissa_metamath_test/test.json"))
    for gold in {answer for table in data.splits.values() for answer in table["answer"].to_pylist()}:
        assert same_value(marked_answer(f"The answer is: {gold}"), gold)
