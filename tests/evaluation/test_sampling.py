import itertools
import json
from collections import Counter
from random import Random
from statistics import multimode

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot.evaluation.sampling import _pass_rates
from hf_cot.evaluation.votes import majority, pass_at
from hf_cot.plugins.registry import TASKS
from tests.support import cli, generated, read, refusal


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample(right, k):
    subsets = list(itertools.combinations(right, k := min(k, len(right))))
    assert pass_at(k, sum(right), len(right)) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_the_interval_of_pass_at_k_covers_the_true_rate():
    rng, rates, covered = Random(0), (0.0, 0.1, 0.9), 0
    true = sum(1 - (1 - rate) ** 4 for rate in rates) / 3
    for _ in range(300):
        right = [sum(rng.random() < rate for _ in range(8)) for rate in rng.choices(rates, k=40)]
        score = next(score for score in _pass_rates("pass_at", right, 8) if score.measure == "pass_at_4")
        covered += score.low <= true <= score.high
    assert covered >= 0.95 * 300


def test_a_vote_counts_equal_answers_together_and_missing_ones_not_at_all():
    def winner(*answers, task="math", **row):
        found = majority(TASKS.get(task), row, [{"answer": answer} for answer in answers])
        return found and found["answer"]

    assert winner("3", "3", "0.5", "1/2", "0.50", None, None, None, None) == "0.5"
    assert winner(None, None) is None
    assert winner("A", "A", "B", "B. Paris", "option B", task="text", matcher="choice") == "B"
    assert winner("Co", "CO", "CO", task="text", matcher="exact") == "CO"
    assert winner("Rome", "Rome", "USA", "the US", "USA.", task="twohop", answer="US", answer_aliases=["USA"]) == "USA"


@pytest.mark.parametrize(
    ("answers", "winners"),
    [
        (["0.4", "40%", "40%", "40%"], {"40%"}),
        (["7", "3", "3", "7"], {"3", "7"}),
        (["0.4", "40%", "40", "9"], {"0.4"}),
    ],
)
def test_a_vote_ignores_the_order_of_its_samples_and_a_tie_favours_no_answer(answers, winners):
    found = set()
    for question in "abcdefgh":
        orders = ([{"answer": answer} for answer in order] for order in itertools.permutations(answers))
        (winner,) = {majority(TASKS.get("math"), {"question": question}, order)["answer"] for order in orders}
        found.add(winner)
    assert found == winners


@pytest.mark.parametrize("temperature", [0.5, 1.5])
def test_tokens_are_drawn_from_the_models_distribution_whatever_the_batch(text_model, temperature):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    tokenizer.pad_token = tokenizer.eos_token
    with torch.no_grad():
        model.lm_head.weight.mul_(20)
        expected = (model(torch.tensor([[0, 7]])).logits[0, -1] / temperature).softmax(-1)

    def sample(prompts, limit, batch):
        return generated(model, tokenizer, prompts, [limit] * len(prompts), batch, temperature=temperature)

    counts = Counter(each.tokens[0] for each in sample([[0, 7]] * 8000, 1, 8000))
    assert [counts[token] / 8000 for token in range(len(expected))] == pytest.approx(expected.tolist(), abs=0.015)
    prompts = [[0, *range(5, 5 + length)] for length in range(1, 7)]
    assert sample(prompts, 5, 6) == sample(prompts, 5, 1)


def test_evaluate_gives_the_rates_of_its_saved_samples_beside_chance_and_repeats_by_seed(trained):
    run, flags = hf_cot.load_run(trained / "direct"), {"max_samples": 20, "temperature": 1.5}
    scores = hf_cot.evaluate(run, samples=12, **flags)
    rows = read(scores.folder / "predictions/test_id.jsonl")
    right = [[sample["answer"] == row["answer"] for sample in row["samples"]] for row in rows]
    assert scores["eval_test_id_pass_at_1"] == pytest.approx(sum(map(sum, right)) / 240)
    assert scores["eval_test_id_pass_at_1"] < scores["eval_test_id_pass_at_12"] == sum(map(any, right)) / 20
    assert scores["eval_test_id_chain_pass_at_4"] <= scores["eval_test_id_pass_at_4"]
    votes = [multimode(sample["answer"] for sample in row["samples"] if sample["answer"]) for row in rows]
    won = [[answer == row["answer"] for answer in tied] for tied, row in zip(votes, rows, strict=True)]
    assert sum(map(all, won)) / 20 <= scores["eval_test_id_majority_accuracy"] <= sum(map(any, won)) / 20
    answers = len({row["answer"] for row in run.dataset["train"] if row["steps"]})
    assert scores["eval_test_id_chance_pass_at_8"] == pytest.approx(1 - (1 - 1 / answers) ** 8)
    assert hf_cot.evaluate(run, max_samples=20).items() <= scores.items()
    frame = scores.to_frame().query("split == 'test_id' and measure == 'pass_at_4'").iloc[0]
    assert frame["low"] < frame["value"] < frame["high"]

    words = "evaluate", run.folder, "--max-samples", 20, "--temperature", 1.5, "--samples", 12
    assert json.loads(cli(*words, "--batch-size", 7, "--json").out) == scores
    assert "pass@12" in cli(*words).out
    other = hf_cot.evaluate(run, samples=12, seed=1, **flags)
    assert other != scores
    assert other.folder != scores.folder
    assert set(hf_cot.load_results(run, evaluations=True)["evaluation"]) >= {scores.folder.name, other.folder.name}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--temperature 1", "Add --samples"), ("--samples 2 --temperature 0", "or more"), ("--samples 99999", "limit")],
)
def test_sampling_settings_are_checked_first(flags, cause):
    assert cause in refusal("evaluate", "nowhere", *flags.split())
