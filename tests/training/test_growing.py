"""A run that goes on with another task's rows, and what it has forgotten of its first."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot import HfCotError
from tests.support import weights

TINY = {"per_device_train_batch_size": 8, "max_steps": 1, "eval_strategy": "no", "max_eval_samples": 4}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_vocabulary_and_the_positions_grow_and_the_old_weights_stay(trained):
    first = hf_cot.load_run(trained / "cot")
    long = hf_cot.build("state", min_length=40, length=40, test_length=41, train_rows=20, test_rows=4)
    with pytest.raises(HfCotError, match="does not know"):
        hf_cot.evaluate(first, long)
    later = hf_cot.train(long, init_from=first.folder, out="later", learning_rate=1e-30, **TINY)

    old, new = (AutoTokenizer.from_pretrained(run.folder).get_vocab() for run in (first, later))
    assert old.items() < new.items()
    assert new.keys() - old.keys() == {"<start>", "0", "1", "=0", "=1"}
    before, after = weights(first.folder), weights(later.folder)
    assert all(torch.equal(after[name][: len(weight)], weight) for name, weight in before.items())
    assert len(after["transformer.wte.weight"].unique(dim=0)) == len(new)
    assert AutoModelForCausalLM.from_pretrained(later.folder).config.n_positions == 41 + 1 + 41

    # It has learnt nothing, so it has forgotten nothing.
    again = hf_cot.evaluate(later, trained / "data", max_samples=40)
    assert again == {
        key: value for key, value in hf_cot.evaluate(first, max_samples=40, out="own").items() if "train_" not in key
    }
    assert again["eval_test_id_accuracy"] > 0.5
    mixed_up = {**first.dataset, "test_id": first.dataset["train_sample"].select(range(5))}
    mixed_up["train"] = mixed_up["train"].filter(lambda row: not row["steps"])
    assert hf_cot.evaluate(later, mixed_up, max_samples=2)["eval_test_id_trained"] == 5


def test_coupled_positions_grow_unless_a_flag_has_fixed_their_number():
    def data(**settings):
        return hf_cot.build("state", style="coupled", train_rows=20, test_rows=1, **settings)

    short, long = data(length=4, test_length=5), data(group="s5", length=9, test_length=12)
    first = hf_cot.train(short, out="first", n_embd=8, n_head=2, **TINY)
    later = hf_cot.train(long, init_from=first.folder, out="later", **TINY | {"eval_strategy": "steps"})
    assert (first.model.config.n_positions, later.model.config.n_positions) == (8, 15)
    assert "eval_test_ood_no_room" not in later.scores
    fixed = hf_cot.train(short, out="fixed", n_embd=8, n_head=2, n_positions=8, **TINY)
    with pytest.raises(HfCotError, match="with no --n_positions"):
        hf_cot.train(long, init_from=fixed.folder, out="refused", **TINY)
