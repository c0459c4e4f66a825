import json
import re
import subprocess
import sys
from itertools import count

import pytest

from tests.support import cli, refusal

QUESTION = "Ann has 3 pens and .5 cats. What is 2 + 16?"
ALPACA = f"Below is an instruction that describes a task.\n\n### Instruction:\n{QUESTION}\n\n### Response:"


@pytest.fixture
def saved(tmp_path):
    numbers = count()

    def save(*rows):
        path = tmp_path / f"outputs{next(numbers)}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return save


def score(*words):
    outcome = cli("score", *words, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def rules(scores):
    return scores["strict"], scores["flexible"], scores["paper"]


def test_the_papers_saved_outputs_give_table_4_and_show_what_was_format(real_data):
    base, cot, direct = (real_data / f"paper_generations/qwen2.5-3b_{name}.jsonl" for name in ("base", "cot", "nocot"))
    tuned = score(direct, cot)
    assert [f"{100 * tuned[side]['paper']:.2f}" for side in ("first", "second")] == ["19.21", "78.81"]
    assert (tuned["n"], tuned["warnings"]) == (1312, [])
    gain = score(base, cot)
    assert 0.69 < gain["first"]["flexible"] < 0.72
    assert "measure format" in gain["first"]["warnings"][0]
    assert (gain["n"], gain["first"]["unpaired"]) == (1312, 7)
    assert [f"{100 * gain['difference'][f'flexible{key}']:.1f}" for key in ("", "_low", "_high")] == [
        "8.2",
        "5.7",
        "10.6",
    ]


@pytest.mark.parametrize(
    ("output", "gold", "expected"),
    [
        ("The answer is: $12.00", 12, (1, 1, 1)),
        ("She has 9 pens, in all.", "9", (0, 1, 0)),
        ("The answer is: 6.7", "7", (0, 0, 1)),
        ("#### 18\n\nTom has 1 pen and gets 2. How many?\n1 + 2 = 3\n#### 3", "18", (1, 1, 0)),
        ("The answer is: 1200", "She has 600 * 2 = 1,200.\n#### 1,200", (1, 1, 1)),
        ("The answer is: 0.5", "So it is $\\boxed{\\frac12}$ of them.", (1, 1, 0)),
        ("The answer is: 1,200", "1 200", (1, 1, 1)),
        (None, 0, (0, 0, 0)),
    ],
)
def test_reported_faults_of_other_scorers(saved, output, gold, expected):
    assert rules(score(saved({"output": output, "answer": gold}))) == expected


def test_an_answer_without_the_marker_is_unparsed_when_strict_and_warned_of(saved):
    path = saved({"output": "She has 9 pens, in all.", "answer": "9"})
    assert (score(path)["strict_unparsed"], score(path)["flexible_unparsed"]) == (1, 0)
    assert "100% of the right answers lack the marker" in cli("score", path).err


@pytest.mark.parametrize("flag", [{"finish_reason": "length"}, {"cut_off": True}, {"Cut_Off": "TRUE"}])
def test_a_chain_cut_by_the_token_limit_is_wrong_unless_it_had_answered(saved, flag):
    outputs = ["First 3 + 4 = 7", "The answer is: 7", "The answer is: 7\nAnd", "It is 7.\n### Instruction:\nAdd 2"]
    scores = score(saved(*({"output": output, "answer": 7} | flag for output in outputs)))
    assert (scores["cut_off"], scores["flexible"], scores["strict"], scores["strict_unparsed"]) == (2, 0.5, 0.25, 1)


def test_cut_offs_that_were_not_recorded_are_not_reported_as_none(saved):
    scores = score(saved({"output": "She has 7 pens and then she", "answer": 7}, {"output": "It is 7.", "answer": 7}))
    assert (scores["cut_off"], scores["mid_sentence"]) == (None, 1)


@pytest.mark.parametrize(
    ("echo", "columns"),
    [
        (ALPACA, {}),
        (f"<s> {ALPACA} Let's think step by step.", {"question": QUESTION}),
        (ALPACA.replace(" .5", ".5"), {"query": ALPACA}),
        (QUESTION, {"prompt": QUESTION}),
        (f"Question: {QUESTION}\nAnswer:", {"question": QUESTION}),
        (f"Q: 1 + 1?\nThe answer is: 2\nQ: {QUESTION}", {"prompt": f"Q: 1 + 1?\nThe answer is: 2\nQ: {QUESTION}"}),
        (f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n", {}),
        (f"system\nYou are an AI assistant.\nuser\n{QUESTION}\nassistant\n", {}),
        (f"<s>[INST] {QUESTION} [/INST]", {}),
    ],
)
def test_an_echoed_prompt_is_no_part_of_the_answer(saved, echo, columns):
    silent = score(saved({"output": f"{echo} I cannot say.", "answer": 16} | columns))
    assert (silent["flexible"], silent["flexible_unparsed"]) == (0, 1)
    assert score(saved({"output": f"{echo} It is 18.", "answer": 18} | columns))["flexible"] == 1


def test_a_marker_that_the_prompt_supplies_counts_whether_or_not_it_is_echoed(saved):
    prompt = f"{ALPACA} The answer is: "
    rows = ({"prompt": prompt, "output": f"{echo}18\n", "answer": 18} for echo in ("", prompt))
    assert rules(score(saved(*rows))) == (1, 1, 1)


def test_a_gold_answer_that_may_have_a_decimal_comma_is_warned_of(saved):
    assert "decimal commas" in cli("score", saved({"output": "#### 12.5", "answer": "12,5"})).err


def test_a_file_of_several_types_gets_a_score_for_each(saved):
    rows = [{"type": kind, "text": "#### 1", "gold": gold} for kind, gold in (("GSM8K", 1), ("math", 2), ("math", 1))]
    scores = score(saved(*rows), "--output-column", "text", "--answer-column", "gold")
    assert {kind: (part["n"], part["strict"]) for kind, part in scores["types"].items()} == {
        "gsm8k": (1, 1),
        "math": (2, 0.5),
    }


def answers(right, numbers):
    return [{"question": f"What is {n}?", "output": f"#### {n if n in right else -1}", "answer": n} for n in numbers]


def test_two_files_are_paired_by_question_in_any_order(saved):
    first, second = saved(*answers(range(22), range(51))), saved(*answers(range(2, 34), range(49, -1, -1)))
    result = score(first, second)
    difference = result["difference"]
    assert (result["n"], result["first"]["unpaired"], result["first"]["flexible"]) == (50, 1, 0.44)
    assert [difference[f"flexible{key}"] for key in ("", "_only_first", "_only_second")] == [0.2, 2, 12]
    # Newcombe (1998) has this table, and McNemar's test gives it 0.008, or 0.013 in its exact form.
    assert (difference["flexible_low"], difference["flexible_high"]) == pytest.approx((0.0562, 0.3292), abs=1e-4)
    assert 0.005 < difference["flexible_p"] < 0.013
    assert "+0.2000" in cli("score", first, second).out


def test_repeats_of_a_question_add_no_certainty(saved):
    once = saved(*answers(range(5), range(10))), saved(*answers(range(8), range(10)))
    respaced = [row | {"question": row["question"].replace("?", " ?").lower()} for row in answers(range(5), range(10))]
    often = saved(*answers(range(5), range(10)) * 16, *respaced * 16), saved(*answers(range(8), range(10)) * 4)
    scores = score(often[0])
    assert (scores["n"], scores["outputs"], scores["flexible"]) == (10, 320, 0.5)
    assert [scores["flexible_low"], scores["flexible_high"]] == pytest.approx([0.2366, 0.7634], abs=1e-4)
    assert score(*often)["difference"] == score(*once)["difference"]
    assert "320 outputs on 10 questions" in cli("score", often[0]).out


def test_each_question_weighs_the_same_however_many_samples_it_has(saved):
    def samples(*right):
        return [row for n, count in enumerate(right) for nth in range(4) for row in answers([n] * (nth < count), [n])]

    assert score(saved(*answers([0], [0]) * 9, *answers([], [1])))["flexible"] == 0.5
    difference = score(saved(*samples(0, 1, 1, 2)), saved(*samples(4, 4, 3, 1)))["difference"]
    assert (difference["flexible"], difference["flexible_only_first"], difference["flexible_only_second"]) == (
        0.5,
        1,
        3,
    )
    assert difference["flexible_low"] < 0 < difference["flexible_p"] - 0.05


def test_one_instruction_with_different_gold_answers_is_not_one_question(saved):
    path = saved(*({"instruction": "Solve it.", "output": "#### 1", "answer": n} for n in range(5)))
    assert score(path)["n"] == score(path, path)["n"] == 5


def test_units_and_a_lists_order_count_in_saved_outputs(saved):
    pairs = [("5 g", "5 mg"), ("50 cents", "$50"), ("5 miles south", "5 miles north")]
    rows = [{"output": f"The answer is: {given}", "answer": gold} for given, gold in pairs]
    assert rules(score(saved(*rows))) == (0, 0, 1)
    roots = {"output": "#### 5, -2", "answer": "-2, 5"}
    assert [score(saved(row))["flexible"] for row in (roots, roots | {"matcher": "in_order"})] == [1, 0]


def test_files_that_cannot_be_scored_or_paired_are_refused(saved):
    one, two = ({"output": "1", "answer": n} for n in (1, 2))
    assert "line 1 has no column `output`, only text, answer" in refusal("score", saved({"text": "1", "answer": 1}))
    assert "line 2 has no gold answer" in refusal("score", saved(one, {"output": "1", "answer": None}))
    assert "as in `output.0`" in refusal("score", saved({"output": ["1", "2"], "answer": 1}))
    assert "no rows" in refusal("score", saved())
    assert "1 and 2 rows" in refusal("score", saved(one), saved(one, two))
    assert "gold answers are 1 and 2" in refusal("score", saved(one, two), saved(two, one))
    assert "no question in common" in refusal("score", saved(*answers([], [1])), saved(*answers([], [2])))


def test_scoring_imports_no_torch(saved):
    path = saved({"output": "\\boxed{\\sqrt{4}}", "answer": 2})
    command = [sys.executable, "-X", "importtime", "-m", "hf_cot", "score", path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["flexible"] == 1
    assert not re.search(r"\| +(torch|transformers|datasets)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("gold", ["#### 18 eggs", "18 dollars", "9 * 2 = 18. The answer is 18."])
def test_a_gold_answer_is_read_as_an_output_is(saved, gold):
    assert rules(score(saved({"output": "The answer is: 18", "answer": gold}))) == (1, 1, 1)


def test_a_gold_answer_that_nothing_can_match_is_refused_or_warned_of(saved):
    for gold in ("N/A", "nan", "None"):
        assert "no gold answer" in refusal("score", saved({"output": "1", "answer": gold}))
    assert "word for word" in cli("score", saved({"output": "1", "answer": "3 and a half"})).err


@pytest.mark.parametrize(
    ("reason", "cut_off"), [("MAX_TOKENS", 1), ("max_tokens", 1), ({"type": "length"}, 1), ("STOP", 0), ("odd", None)]
)
def test_each_engines_finish_reason_is_read(saved, reason, cut_off):
    rows = ({"output": output, "answer": 7, "finish_reason": reason} for output in ("So 7 and", "#### 7\nAnd so"))
    assert score(saved(*rows))["cut_off"] == cut_off


@pytest.mark.parametrize(
    "form",
    [
        'End with "The answer is: N".\n{}\n',
        "Q: 1 + 1?\nThe answer is: 2\n\nQ: {}\nA:",
        "<\uff5cbegin▁of▁sentence\uff5c><\uff5cUser\uff5c>{}<\uff5cAssistant\uff5c>",
        "<s>Be brief.\n### Instruction:\n{}\n### Response:",
    ],
)
def test_an_echo_after_text_that_the_rows_share_is_removed(saved, form):
    replies = {"What is 9 + 9?": "It is 18.", "What is 0 + 18?": "I cannot say."}
    rows = ({"question": asked, "output": form.format(asked) + text, "answer": 18} for asked, text in replies.items())
    scores = score(saved(*rows))
    assert (scores["flexible"], scores["flexible_unparsed"]) == (0.5, 1)


def test_a_question_repeated_after_the_answer_is_no_echo(saved):
    scores = score(saved(*(row | {"output": f"{row['output']}\n{row['question']}"} for row in answers([1, 2], [1, 2]))))
    assert scores["flexible"] == 1
    assert "--prompt-column" in "".join(scores["warnings"])


def test_totals_and_predictions_of_other_tasks_are_refused(saved):
    assert "row of totals" in refusal("score", saved(*answers([], [1]), {"question": "", "output": "", "answer": 1}))
    assert "of the text task" in refusal("score", saved({"task": "text", "output": "1", "answer": 1}))
    assert score(saved(*({"task": task, "output": "1", "answer": 1} for task in ("math", "gsm8k"))))["flexible"] == 1


def test_steps_that_a_run_writes_after_its_answer_give_no_answer(saved):
    row = {"output": "5\n<because>\n3+4=7", "predicted_steps": ["3+4=7"], "step_numbers": [1, 2]}
    assert [score(saved(row | {"answer": gold}))["flexible"] for gold in ("5", "7")] == [1, 0]
