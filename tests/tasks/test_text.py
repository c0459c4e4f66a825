from random import Random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot import HfCotError, format_cot, format_direct
from hf_cot.core.replies import split_thinking
from hf_cot.tasks.text import Text
from hf_cot.tasks.text.answers import FORMS, split_reply

TASK = Text()
ROW = {
    "task": "text",
    "style": "alpaca",
    "question": "Where?",
    "steps": ["In France.", "Its capital."],
    "answer": "Paris",
}


def test_chat_rows_are_messages_so_that_trl_applies_the_template():
    assert TASK.write(ROW, "direct", "chat") == ("Where?", "The answer is: Paris")
    assert format_cot(ROW, style="chat") == {
        "prompt": [{"role": "user", "content": "Where?\n\nLet's think step by step."}],
        "completion": [{"role": "assistant", "content": "In France.\nIts capital.\nThe answer is: Paris"}],
    }
    assert "step by step" not in format_direct(ROW)["prompt"]


@pytest.mark.parametrize(
    ("reply", "steps", "answer"),
    [
        ("One.\n\nTwo. The answer is B.", ["One.", "Two."], "B"),
        ("One.\nSo, the final answer is: **Paris**.", ["One."], "Paris"),
        ("One.\n**Answer:** the U.S.", ["One."], "the U.S."),
        ("One.\nFinal answer:\n42", ["One."], "42"),
        ("One.\n#### 5\nThe answer is: 5", ["One."], "5"),
        ("One.\n<answer> Rome </answer>", ["One."], "Rome"),
        ("So $\\boxed{\\frac{1}{2}}$.\nThis answer is plausible.", None, "\\frac{1}{2}"),
        ("The answer is unclear.\nprint(x)", None, None),
        ("So the answer is not 5.", None, None),
        ("It is \\boxed{5", None, None),
    ],
)
def test_the_stated_answer_is_found(reply, steps, answer):
    assert split_reply(reply) == (steps or reply.split("\n"), answer)


@pytest.mark.parametrize(
    ("matcher", "gold", "right", "wrong"),
    [
        ("exact", "Paris", ["Paris"], ["paris", "Paris."]),
        ("normalised", "the U.S.", ["US", "u.s", "**US**"], ["Russia", "USA"]),
        ("normalised", "São Paulo", ["sa\u0303o-paulo!"], ["Paulo"]),
        ("normalised", "-1,500.5", ["−1500.5."], ["1500.5", "-15005"]),
        ("normalised", "5", ["5."], ["-5", ".5", "5%", "5²", "5!", "5-"]),
        ("normalised", "C", ["c."], ["C++", "C#"]),
        ("normalised", "O", ["o.", "(O)", "*O*", "'O'"], ["O-", "O+", "O\u2212", "O -", "-O", "O*", "O'"]),
        ("normalised", "A-", ["a-.", "**A\u2212**", "A -"], ["A", "A+", "-"]),
        ("normalised", "B", ["B!"], ["A, B", "A B", "A or B", "B/"]),
        ("normalised", "0,125", ["0,125."], ["0125", "125"]),
        ("normalised", "(a+b)*c", ["(a + b) * c"], ["a+b*c", "(a+b)/c"]),
        ("normalised", "COVID-19", ["covid 19", "Covid19"], ["covid"]),
        ("normalised", "Newton's 2nd law", ["newtons 2nd law", "\u201cNewton\u2019s 2nd law\u201d"], ["2nd law"]),
        ("normalised", "A", ["a"], ["the", "?"]),
        ("choice", "A", ["a", "(A)", "A. Both B and C", "option A", "A 1000", "**A**"], ["A dog", "B", "AB"]),
        ("choice", "A", ["[a]"], ["A or B", "(A) or (B)", "(A), (C)", "A / B", "A + B", "A-", "(A) 5 or (B) 6"]),
        ("choice", "C", ["$C$", "$C", "\\(\\mathbf{C}\\)", "\\textbf{(C) } lead", "choice (c)", "C - lead"], ["$C_2$"]),
        ("choice", "D", ["(D). (A) is too soft.", "D, not A", "(D) A and B", "D. Vitamin C or E", "D, I think"], []),
        ("choice", "A", [], ["A; B; C", "A (tin) or B (zinc)", "A. tin or B. zinc", "A. Or B", "A, C are correct"]),
        ("choice", "A", [], ["A, but it could be B", "A. B is also correct.", "(A) and (C) are right", "A (or B)"]),
        ("choice", "B", ["B ✅", "zinc (B)", "zinc (option B)", "probably B"], ["tin (A) or zinc (B)", "A, (B)"]),
        ("choice", "B", ["(B) Carbon (C)", "B) Both (A) and (C)", "B. A, B, and C"], ["not (B)", "(B) zinc (C) lead"]),
        ("choice", "B", ["(b) f(a)"], ["(b) or (c)", "(b) and (c)", "b. zinc or c. lead", "B and/or C", "(B) x, (C)"]),
        ("choice", "B", ["B. Vitamins A and C. It fits"], ["B. zinc and C. lead", "B (zinc) and C (lead)"]),
        ("choice", "B", [], ["B. zinc, C. lead", "B. However, C could be correct", "(B) if it rusts, otherwise C"]),
        ("choice", "A", ["A) yes"], ["A, or maybe B", "(A) is wrong; (B) is right", "A) no B) yes"]),
    ],
)
def test_matchers(matcher, gold, right, wrong):
    assert [answer for answer in right + wrong if TASK.is_right(answer, {"answer": gold, "matcher": matcher})] == right


PIECES = ["The answer is:", " answer is ", "\\boxed{", "}", "<answer>", "</answer>", "\n", "#### ", "A", "5.", "*", " "]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join))
def test_any_output_is_read_and_nothing_after_a_finished_answer_counts(output):
    answer = TASK.read(output, "alpaca").answer
    assert answer is None or answer == answer.strip() != ""
    for form in FORMS.values():
        form(output)
    if TASK.has_answered(output):
        assert TASK.read(output + "\nThe answer is: other", "alpaca").answer == answer


ROWS = [{"steps": [f"{row}.{step}" for step in range(4)], "answer": str(row)} for row in range(300)]


def corrupted(ratio, seed):
    corrupt, rng = TASK.corrupter(pa.Table.from_pylist(ROWS), ratio, "steps"), Random(seed)
    return [corrupt(row, rng) for row in ROWS]


@given(st.floats(0, 1), st.integers(0, 100))
def test_noise_drops_or_swaps_its_share_of_steps_and_keeps_the_answer(ratio, seed):
    dropped = swapped = 0
    for row, (steps, answer), (milder, _) in zip(ROWS, corrupted(ratio, seed), corrupted(ratio / 2, seed), strict=True):
        kept = [step for step in steps if step in row["steps"]]
        assert answer == row["answer"]
        assert kept == sorted(set(kept))
        assert set(kept) <= set(milder)
        dropped, swapped = dropped + 4 - len(steps), swapped + len(steps) - len(kept)
    assert [dropped / 1200, swapped / 1200] == pytest.approx([ratio / 2] * 2, abs=0.06)


def test_noise_in_the_answer_is_refused():
    with pytest.raises(HfCotError, match="only steps"):
        TASK.corrupter(pa.Table.from_pylist(ROWS), 0.5, "answer")


@pytest.mark.parametrize(
    ("output", "matcher", "gold"),
    [
        ("B", "choice", "B"),
        ("The answer is (B).\nHope that helps!", "choice", "B"),
        ("The answer is: B, because it fits", "choice", "B"),
        ("So \\boxed{\\text{B}}", "choice", "B"),
        ("The answer is: $\\boxed{B}$", "choice", "B"),
        ("<think>\nThe answer is: A\n</think>\nThe answer is: B", "choice", "B"),
        ("[THINK]\nThe answer is: A\n[/THINK]The answer is: B", "choice", "B"),
        ("I end in this form:\nThe answer is: <letter>\nIt is the second.\nThe answer is: B", "choice", "B"),
        ("The answer is Paris.\n\nQuestion: And of Italy?\nThe answer is Rome.", "normalised", "Paris"),
        ("Answer: We look it up.\nQ: the capital\nThe answer is: Paris", "normalised", "Paris"),
        ("The answer is: Paris<|im_end|>", "normalised", "Paris"),
        ("It sinks.\nAnswer: $C$", "choice", "C"),
        ("It sinks.\nAnswer: $C", "choice", "C"),
        ("We get \\boxed{x=4}.\nThe answer is option D.", "choice", "D"),
        ("It rusts.\nThe answer is (D). (A) is too soft.", "choice", "D"),
        ("It is in \\boxed{France}.\nThe answer is Paris.", "normalised", "Paris"),
        ("It is \\boxed{Paris}.\nThe answer is plausible.", "normalised", "Paris"),
        ("The correct option is B.", "choice", "B"),
        ("It rusts.\nSo the best choice is:\n(B) zinc", "choice", "B"),
        ("It rusts.\n### Final Answer\nB", "choice", "B"),
        ("It rusts.\n**Final Answer**\n\n**B**", "choice", "B"),
        ("It rusts.\n\n**B. zinc**", "choice", "B"),
        ("A. tin is soft\nB. zinc fits\nC. lead is heavy\n\n**B. zinc**", "choice", "B"),
        ("It rusts.\nThe answer is zinc (B).", "choice", "B"),
        ("It rusts.\nThe answer would be B.", "choice", "B"),
        ("The answer is (B).\nThe other answer is wrong.", "choice", "B"),
        ("The answer is Paris.\nThe best option is to fly there.", "normalised", "Paris"),
        (" Paris", "normalised", "Paris"),
        ("The answer is Paris.\nI hope this answer is helpful!", "normalised", "Paris"),
    ],
)
def test_an_untuned_models_answer_is_read(output, matcher, gold):
    assert TASK.is_right(TASK.read(output, "chat").answer, {"answer": gold, "matcher": matcher})


@pytest.mark.parametrize("output", ["The options:\nA. tin\nB. zinc", "Two fit:\nA\nC", "A. x\nB. y\nA. no\nB. no"])
def test_the_end_of_a_list_of_choices_is_no_answer(output):
    assert TASK.read(output, "chat").answer is None


@pytest.mark.parametrize("output", ["$\\boxed{A}$ (or $\\boxed{B}$)", "\\[\\boxed{A}\\]\nor\n\\[\\boxed{B}\\]"])
def test_two_boxed_letters_are_a_hedge(output):
    assert FORMS["choice"](TASK.read(output, "chat").answer) is None


def test_an_answer_while_thinking_is_not_final():
    output = "<think>\nThe answer is: A\n"
    assert (TASK.has_answered(output), TASK.read(output, "chat").answer) == (False, None)


@pytest.mark.parametrize(
    "form",
    [
        "<think>\n{}\n</think>\n{}",
        "{}</think>{}",
        "<|begin_of_thought|>\n\n{}\n\n<|end_of_thought|>\n\n<|begin_of_solution|>\n\n{}\n\n<|end_of_solution|>",
    ],
)
def test_thinking_and_reply_are_told_apart_without_their_tags(form):
    output = form.format("The answer is: Rome", "It is French.\nThe answer is Paris.")
    assert split_thinking(output) == ("The answer is: Rome", "It is French.\nThe answer is Paris.")
    assert TASK.read(output, "chat") == (["It is French."], "Paris")
    assert split_thinking("<think>It may be") == ("It may be", "")
