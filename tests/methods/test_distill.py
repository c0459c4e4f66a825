"""On-policy distillation: its loss against a plain one, and what a run has to know of its teacher."""

import shutil
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import hf_cot
from hf_cot.data.folder import read_dataset
from hf_cot.data.splits import Splits
from hf_cot.evaluation.comparisons.arms import training_of
from hf_cot.hub.model_card import model_card
from hf_cot.models.symbols import symbol_tokenizer
from hf_cot.store.fairness import like_runs, making_of
from tests.methods.test_losses import assert_same, gradients
from tests.support import refusal, train_words

QUICK = {"n_embd": 8, "max_steps": 2, "per_device_train_batch_size": 8, "eval_strategy": "no"}


def saved_like(run, folder, **changes):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(run.folder, initializer_range=0.3, **changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    run.tokenizer.save_pretrained(folder)
    return folder


def step_of(trainer):
    """The first step's outputs as (prompt, completion) ids, and its loss."""
    [batch], _ = trainer.get_batch_samples()
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, trainer._prepare_inputs(batch), None)
    return [(each.prompt, each.written.tokens) for each in trainer.sample(trainer.asked, "0")], loss


def divergence(student, teacher, rows, beta=1, temperature=1):
    def kl(p, q):
        return (p * (p / q).log()).sum(-1)

    terms = []
    for prompt, written in rows:
        ids, size = torch.tensor([prompt + written[:-1]]), student.config.vocab_size
        own, taught = (
            (model(ids).logits[0, len(prompt) - 1 :, :size] / temperature).softmax(-1) for model in (student, teacher)
        )
        mixed = beta * taught + (1 - beta) * own
        between = beta * kl(taught, mixed) + (1 - beta) * kl(own, mixed)
        terms.append({1: kl(own, taught), 0: kl(taught, own)}.get(beta, between))
    return torch.cat(terms).mean()


@pytest.mark.parametrize(
    ("flags", "settings"),
    [("", {}), ("--beta 0", {"beta": 0}), ("--beta 0.3 --temperature 2", {"beta": 0.3, "temperature": 2})],
)
def test_the_loss_is_the_divergence_on_the_students_own_tokens(
    make_trainer, half_trained, other_model, flags, settings
):
    start = f"--init_from {half_trained.folder} --per_device_train_batch_size 12"
    trainer = make_trainer(f"--method distill --teacher {other_model} {start} {flags}")
    rows, loss = step_of(trainer)
    assert len({len(prompt) for prompt, _ in rows}) > 1  # so that TRL pads some
    assert trainer.counts["train_tokens"] == sum(len(prompt + written) for prompt, written in rows)
    expected = divergence(trainer.model, AutoModelForCausalLM.from_pretrained(other_model), rows, **settings)
    assert_same(trainer, loss.detach(), gradients(trainer.model, loss), expected)


def test_a_teacher_may_have_a_padded_table_and_fewer_positions(make_trainer, half_trained, hops_folder, tmp_path):
    teacher = saved_like(half_trained, tmp_path / "teacher", vocab_size=32, n_positions=7)
    flags = f"--dataset_name {hops_folder} --n_embd 8 --per_device_train_batch_size 12 --max_new_tokens 20"
    trainer = make_trainer(f"--method distill --teacher {teacher} {flags}")
    rows, loss = step_of(trainer)
    assert max(len(prompt + written[:-1]) for prompt, written in rows) == 7
    forward = divergence(trainer.model, AutoModelForCausalLM.from_pretrained(teacher), rows, beta=0)
    torch.testing.assert_close(loss, forward)  # the default for a new student


def test_the_same_words_under_other_ids_are_refused_before_any_work(half_trained, hops_folder, tmp_path):
    teacher, known = saved_like(half_trained, tmp_path / "teacher"), half_trained.tokenizer.get_vocab()
    symbol_tokenizer(sorted(known, key=known.get, reverse=True)).save_pretrained(teacher)
    message = refusal(
        *train_words(tmp_path / "run", f"--method distill --teacher {teacher} --dataset_name {hops_folder}")
    )
    assert "another vocabulary" in message
    assert "hf-cot data label" in message
    assert not list(tmp_path.glob("run/*.json"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "distill needs `teacher`"),
        ("--teacher {run}/nothing", "no run folder"),
        ("--teacher {run} --reasoning direct", "was trained to answer with cot"),
        ("--teacher {run} --chain_style restated", "--chain_style"),
        ("--teacher {run} --chain_form reversed", "nothing would teach"),
        ("--teacher {run} --noise_ratio 0.5 --noise_target answer", "noise would change nothing"),
        ("--teacher {run} --output_dir {run} --overwrite", "holds the model to learn from"),
        ("--teacher {run} --beta 2", "at most 1"),
    ],
)
def test_a_teacher_that_cannot_teach_this_run_is_refused(flags, cause, half_trained, hops_folder, tmp_path):
    flags = f"--method distill --dataset_name {hops_folder} --n_embd 8 {flags.format(run=half_trained.folder)}"
    assert cause in refusal(*train_words(tmp_path / "run", flags))
    assert not list(tmp_path.glob("run/*.json"))


@pytest.fixture(scope="module")
def student(half_trained, hops_folder, tmp_path_factory):
    """Its teacher was trained on every question of its `test_id`, and it on few questions of its own."""
    folder, data = tmp_path_factory.mktemp("student"), Splits.of(read_dataset(hops_folder))
    teacher = shutil.copytree(half_trained.folder, folder / "teacher")
    data["train"], data["test_id"] = (
        data["train"].filter(lambda row: len(row["steps"]) < 2),
        data["train"].filter(lambda row: len(row["steps"]) == 2),
    )
    with chdir(folder):
        return hf_cot.train(data, out=folder / "run", method="distill", teacher=hf_cot.load_run(teacher), **QUICK)


def test_what_the_teacher_was_trained_on_is_not_scored(student, half_trained):
    own, taught = (np.load(next(run.folder.glob("*.npy"))) for run in (student, half_trained))
    assert np.array_equal(own, taught)
    assert student.record.dataset["splits"]["test_id"]
    assert not student.scores.get("eval_test_id_n")
    assert student.scores["eval_test_ood_n"] == len(student.dataset["test_ood"])


def test_a_run_knows_its_teacher_by_its_weights_and_publishes_no_path(student, other_model, tmp_path):
    first = student.record.teachers["teacher"]
    assert first not in model_card(student.record, "me/model", False)
    moved = shutil.copytree(first, tmp_path / "moved")
    flags = QUICK | {"out": student.folder, "method": "distill"}
    assert hf_cot.train(student.dataset, teacher=moved, **flags).record.id == student.record.id
    with pytest.raises(hf_cot.HfCotError, match="its teacher's weights changed"):
        hf_cot.train(student.dataset, teacher=other_model, **flags)


def test_seeds_share_a_mean_if_each_has_its_own_teacher_but_not_if_one_teacher_was_replaced(student, half_trained):
    first = student.record
    replaced = replace(first, sources={"teacher_weights": "other"})
    own = replace(replaced, settings=first.settings | {"teacher": str(half_trained.folder), "seed": 1})
    assert (len(like_runs([first, own])), len(like_runs([first, replaced]))) == (1, 2)
    assert making_of(first) == making_of(own)
    assert training_of(first) == training_of(own)
