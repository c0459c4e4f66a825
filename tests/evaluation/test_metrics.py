from pathlib import Path

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from hf_cot.evaluation import metrics
from hf_cot.store.scores import wilson_interval


def stock(name):
    return evaluate.load(str(Path(metrics.__file__).parent / name))


@pytest.mark.parametrize(("right", "n", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0.0, 0.1611))])
def test_intervals_are_those_in_newcombe_1998(right, n, interval):
    assert wilson_interval(right, n) == pytest.approx(interval, abs=5e-5)


def test_answer_accuracy_uses_the_tasks_rule_and_counts_no_answer_as_wrong():
    rows = {"predictions": ["12.0", "7", "", "3"], "references": ["12", "7", "0", "4"]}
    assert stock("answer_accuracy").compute(**rows, task="math")["accuracy"] == 0.5
    assert stock("answer_accuracy").compute(**rows)["accuracy"] == 0.25


def test_chain_accuracy_needs_every_hop_and_nothing_more():
    scores = stock("chain_accuracy").compute(
        predictions=[["a", "b"], ["x", "b"], ["a", "b", "c"], ["a"]],
        references=[["a", "b"], ["a", "b"], ["a", "b"], ["a", "b", "c"]],
    )
    assert scores == {"chain_accuracy": 0.25, "hop1_accuracy": 0.75, "hop2_accuracy": 0.75, "hop3_accuracy": 0.0}


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_intervals_are_scipys(n, part):
    assert wilson_interval(round(part * n), n) == tuple(binomtest(round(part * n), n).proportion_ci(method="wilson"))


def test_answer_accuracy_counts_a_repeated_question_once():
    rows = [{"question": "1 + 1?", "answer": "2"}] * 3 + [{"question": "2 + 2?", "answer": "4"}]
    scores = stock("answer_accuracy").compute(predictions=["2"] * 4, references=["2"] * 4, task="math", rows=rows)
    assert (scores["n"], scores["accuracy"]) == (2, 0.5)
