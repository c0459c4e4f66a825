import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from hf_cot.data.folder import read_dataset
from hf_cot.data.noise import add_noise
from hf_cot.tasks.math.answers import last_box
from hf_cot.tasks.math.builder import build_math
from hf_cot.tasks.math.noise import noisy_step
from tests.support import cli, read, train

DRAWS = st.floats(0, 1, exclude_max=True)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """200 rows, each with two equations and one line of prose."""
    path = tmp_path_factory.mktemp("sums") / "rows.jsonl"
    solution = "A well-known sum.\nFirst {0} + 5 = {1} pens.\nThen {1} * 2 = {2}.\n#### {2}"
    rows = [{"question": f"Sum {n}?", "answer": solution.format(n, n + 5, 2 * n + 10)} for n in range(200)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return build_math(str(path), str(path))


def changes(before, after):
    old, new = (data.splits["train"]["steps"].to_pylist() for data in (before, after))
    pairs = (pair for rows in zip(old, new, strict=True) for pair in zip(*rows, strict=True))
    return {index: pair for index, pair in enumerate(pairs) if pair[0] != pair[1]}


@given(st.floats(0.05, 1), st.integers(0, 1000))
def test_each_equation_is_skipped_or_off_by_one_or_two_at_the_ratio(clean, ratio, seed):
    noisy = add_noise(clean, ratio, "steps", seed)
    changed, skips = changes(clean, noisy), 0
    for before, after in changed.values():
        (left, true), (same_left, given_result) = before.split(" = "), after.split(" = ")
        assert left == same_left
        skips += given_result == "..."
        if given_result != "...":
            assert abs(int(re.match(r"\d+", true)[0]) - int(re.match(r"\d+", given_result)[0])) in (1, 2)
    assert binomtest(len(changed), 400, ratio).pvalue > 1e-5
    assert binomtest(skips, len(changed), 0.5).pvalue > 1e-5
    assert [noisy.noise[key] for key in ("steps", "steps_eligible", "steps_changed")] == [600, 400, len(changed)]
    assert noisy.splits["train"]["answer"] == clean.splits["train"]["answer"]
    assert noisy.splits["test"] == clean.splits["test"]
    assert changes(clean, add_noise(clean, ratio / 2, "steps", seed)).items() <= changed.items()


def test_noise_in_the_answer_leaves_the_steps(clean):
    noisy = add_noise(clean, 1, "answer", 0)
    assert not changes(clean, noisy)
    assert {int(row["answer"]) - int(row["clean_answer"]) for row in noisy.splits["train"].to_pylist()} == {
        -2,
        -1,
        1,
        2,
    }


@pytest.mark.parametrize(
    ("step", "skipped", "wrong"),
    [
        ("Solving for t, we get: (t/5)*x = 48.", "Solving for t, we get: (t/5)*x = ...", "x = 50."),
        ("As t = 60 minutes, (5*48)/x = 60.", "As t = 60 minutes, (5*48)/x = ...", "t = 60 minutes, (5*48)/x = 62."),
        ("He pays 3*333=$999.50 a day.", "He pays 3*333= ...", "=$1001.50 a day."),
        ("So 2 x 500 = 1,000 pens", "So 2 x 500 = ...", "= 1,002 pens"),
        ("81 = x", "81 = ...", "81 = ..."),
        ("So $x = \\frac{a}{3}$, say.", "So $x = ...$, say.", "\\frac{a}{5}$, say."),
        ("\\frac{CJ}{BC}=\\frac{DE}{BD}", "\\frac{CJ}{BC}= ...", "= ..."),
        ("$a = 5+b = \\boxed{12}$.", "$a = ... = \\boxed{12}$.", "$a = 7+b = \\boxed{12}$."),
    ],
)
def test_both_kinds_on_steps_like_those_of_the_paper(step, skipped, wrong):
    assert noisy_step(step, 0) == skipped
    assert noisy_step(step, 0.999).endswith(wrong)


@pytest.mark.parametrize(
    "step", ["The value of x is 4.", "Let H = Hezekiah's age", "x >= 75", "$\\sum_{k=1}^n k$", "$\\boxed{x=5}$"]
)
@given(DRAWS)
def test_what_is_no_equation_is_left(step, draw):
    assert noisy_step(step, draw) == step


@given(st.lists(st.sampled_from([*"=$(){}x1.,- ", "\\frac", "\\boxed{7}", " pens"]), max_size=15).map("".join), DRAWS)
def test_any_step_stays_one_line_with_its_left_side_and_its_box(step, draw):
    noisy = noisy_step(step, draw)
    assert noisy.partition("=")[0] == step.partition("=")[0]
    assert last_box(noisy) == last_box(step)


def test_real_latex_keeps_its_braces_and_every_equation_changes(real_data):
    source = str(real_data / "math500/math500_test.json")
    clean = build_math(source, source)
    noisy = add_noise(clean, 1, "steps", 0)
    assert noisy.noise["steps_changed"] == noisy.noise["steps_eligible"] > 1000
    for before, after in changes(clean, noisy).values():
        assert before.count("{") - before.count("}") == after.count("{") - after.count("}")
        assert last_box(before) == last_box(after)


def test_the_recipe_and_the_data_command_make_and_report_the_same_noise(math_folder, text_model, tmp_path):
    sources = ["--train", math_folder.parent, "--test", math_folder.parent]
    built = cli("data", "math", "--out", tmp_path / "noisy", *sources, "--noise-ratio", 0.5, "--noise-seed", 3)
    flags = f"--model_name_or_path {text_model} --dataset_name {math_folder} --max_steps 1 --max_new_tokens 1"
    trained = train(tmp_path / "run", f"{flags} --noise_ratio 0.5 --noise_seed 3")
    noisy = read_dataset(tmp_path / "noisy")
    assert read(tmp_path / "run/hf_cot_run.json")["dataset"]["fingerprint"] == noisy.fingerprint
    note = f"Noise changed {len(changes(read_dataset(math_folder), noisy))} of 24 training steps"
    assert note in built.out
    assert note in trained.err
