import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from hf_cot import HfCotError
from hf_cot.data.noise import add_noise
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition

CLEAN = build_composition(CompositionSettings(30, 6, 5, 0.2, ratio=(2.0,), hops=(2, 3)))
TARGETS = st.sampled_from(["steps", "answer", "both"])


@given(st.floats(0.01, 1), TARGETS, st.integers(0, 100))
def test_noise_changes_only_its_target_in_multi_hop_rows_and_keeps_the_truth(ratio, target, seed):
    noisy = add_noise(CLEAN, ratio, target, seed)
    rows, changed = noisy.splits["train"].to_pylist(), 0
    for before, after in zip(CLEAN.splits["train"].to_pylist(), rows, strict=True):
        if after != before:
            changed += 1
            assert before["steps"]
            assert (after["clean_steps"], after["clean_answer"]) == (before["steps"], before["answer"])
            assert (after["question"], after["entities"]) == (before["question"], before["entities"])
            assert {a != b for a, b in zip(after["steps"], before["steps"], strict=True)} == {target != "answer"}
            assert (after["answer"] != before["answer"]) == (target != "steps")
    assert noisy.noise["rows"] == changed
    assert binomtest(changed, 480, ratio).pvalue > 1e-5
    by_question = {row["question"]: row for row in rows}
    assert all(row == by_question[row["question"]] for row in noisy.splits["train_sample"].to_pylist())
    assert all(noisy.splits[name] == rows for name, rows in CLEAN.splits.items() if not name.startswith("train"))
    assert noisy.graph_fingerprint == CLEAN.graph_fingerprint


def test_noise_follows_its_own_seed():
    first, again, other = (add_noise(CLEAN, 0.3, "both", seed).fingerprint for seed in (1, 1, 2))
    assert first == again != other


def test_noisy_data_is_not_made_noisier():
    with pytest.raises(HfCotError, match="noisy already"):
        add_noise(add_noise(CLEAN, 0.3, "steps", 0), 0.1, "answer", 0)
