"""Each method's rows, loss and gradients, against a plain implementation."""

import json
import math
from collections import Counter
from copy import deepcopy
from functools import partial
from itertools import groupby
from random import Random

import pytest
import torch
from transformers import GPT2LMHeadModel

import hf_cot
from hf_cot.data import provenance
from hf_cot.models.runner import without_runner
from tests.methods import plain
from tests.support import REPOSITORY, sum_row

TINY = "--n_embd 16 --n_head 2 --per_device_train_batch_size 12 --atomic_share 0.25 --max_steps 12"


def shake(model):
    """New weights are too near zero for a wrong input to show."""
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.requires_grad}


def one_step(trainer, step):
    """The step's rows as (prompt, completion) ids, its loss and its gradients."""
    trainer.state.global_step = step
    [batch], labels = trainer.get_batch_samples()
    loss, rows = trainer.compute_loss(trainer.model, batch, labels), []
    for ids, targets in zip(batch["input_ids"].tolist(), batch["targets"], strict=True):
        rows.append((ids[: int((targets != -100).nonzero()[0]) + 1], targets[targets != -100].tolist()))
    return rows, loss.detach(), gradients(trainer.model, loss)


def assert_same(trainer, loss, found, expected_loss):
    torch.testing.assert_close(loss, expected_loss.detach(), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(found, gradients(trainer.model, expected_loss), atol=2e-5, rtol=1e-3)
    assert all(gradient.any() for name, gradient in found.items() if "trainable_tokens" not in name)


def texts(trainer, examples):
    return [tuple(trainer.vocabulary.decode(ids) for ids in example[:2]) for example in examples]


def true_rows(trainer):
    return trainer.data.splits["train"].to_pylist()


@pytest.mark.parametrize("kind", ["hidden", "soft", "pause"])
@pytest.mark.parametrize("start", ["gpt2", "rope", "lora"])
def test_latents_have_the_loss_and_gradients_of_a_row_that_grows(
    make_trainer, hops_folder, math_folder, text_model, kind, start
):
    flags = {
        "gpt2": f"{TINY} --dataset_name {hops_folder}",
        "rope": f"--model_config {REPOSITORY}/recipes/models/rope.json --dataset_name {hops_folder} "
        "--per_device_train_batch_size 6",
        "lora": f"--model_name_or_path {text_model} --use_peft --dataset_name {math_folder} --max_steps 12 "
        "--per_device_train_batch_size 2 --latents_per_step 2",
    }
    trainer = make_trainer(f"--method latent --latent_input {kind} {flags[start]}")
    shake(trainer.model)
    rows, loss, found = one_step(trainer, 10_000)
    latent = trainer.vocabulary.convert_tokens_to_ids("<latent>")
    assert max(prompt.count(latent) for prompt, _ in rows) == 2
    with without_runner(trainer.model):
        expected = plain.mean_loss(partial(plain.latent_logits, trainer.model, latent=latent, kind=kind), rows)
        assert_same(trainer, loss, found, expected)


@pytest.mark.parametrize("per_step", [0, 2])
def test_the_latent_curriculum_replaces_the_steps_one_by_one(make_trainer, hops_folder, per_step):
    trainer = make_trainer(f"--method latent --latents_per_step {per_step} {TINY} --dataset_name {hops_folder}")
    assert [trainer.stage_at(step) for step in range(12)] == [0] * 3 + [1] * 3 + [2] * 6
    for stage in range(3):
        trainer.enter(stage)
        assert texts(trainer, trainer.examples(stage)) == [
            (
                row["question"] + " <latent>" * per_step * min(stage, len(row["steps"])),
                " ".join([*row["steps"][stage:], row["answer"], "<eos>"]),
            )
            for row in true_rows(trainer)
        ]


def test_with_direct_reasoning_no_step_is_read(make_trainer, hops_folder, monkeypatch):
    flags = f"--method latent --latent_input soft --reasoning direct {TINY} --dataset_name {hops_folder}"
    honest = make_trainer(flags).examples(0)

    def blanked(folder, read=provenance.read_dataset):
        data = read(folder)
        train = data.splits["train"]
        steps = [[["e0"] * len(steps) for steps in train["steps"].to_pylist()]]
        data.splits["train"] = train.set_column(train.column_names.index("steps"), "steps", steps)
        return data

    monkeypatch.setattr(provenance, "read_dataset", blanked)
    assert make_trainer(flags).examples(0) == honest


def test_the_end_token_is_in_the_loss_of_the_share_of_rows_that_was_asked_for(make_trainer, hops_folder):
    flags = "--method latent --reasoning direct --end_token_share 0.25 --end_token_from 2"
    trainer = make_trainer(f"{flags} --dataset_name {hops_folder}")
    assert {len(written) for _, written in one_step(trainer, 1)[0]} == {1}
    ends = [written[1:] for step in range(2, 6) for _, written in one_step(trainer, step)[0]]
    assert ends.count([trainer.vocabulary.eos_token_id]) == len(ends) - ends.count([]) == pytest.approx(256, abs=40)


def test_a_question_whose_length_does_not_tell_its_steps_gets_no_hint_of_them(make_trainer, text_model, tmp_path):
    rows = [sum_row(n) | {"answer": "It is so.\n" * (n % 5) + sum_row(n)["answer"]} for n in range(10)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    hf_cot.build("math", out=tmp_path / "data", train=tmp_path / "rows.jsonl", test=tmp_path / "rows.jsonl")
    trainer = make_trainer(
        f"--method latent --model_name_or_path {text_model} --dataset_name {tmp_path}/data --max_steps 9"
    )
    for stage, latents in enumerate([0, 1, 2, 3, 3]):
        trainer.enter(stage)
        written = texts(trainer, trainer.examples(stage))
        assert {prompt.count("<latent>") for prompt, _ in written} == {latents}
        kept = [text.count("It is so.") for _, text in written]
        assert kept == [max(0, n % 5 - stage) for n in range(10)]


def test_a_looped_model_runs_its_blocks_once_for_each_hop(make_trainer, hops_folder):
    trainer = make_trainer(f"--method looped {TINY} --dataset_name {hops_folder}")
    shake(trainer.model)
    rows, loss, found = one_step(trainer, 0)
    assert {len(prompt) for prompt, _ in rows} == {2, 3, 4}
    assert len(found) == len(
        list(GPT2LMHeadModel(type(trainer.model.config)(n_layer=2, n_embd=12, vocab_size=5)).parameters())
    )
    # Each row has an answer and an end token, so its input is one token longer than its prompt.
    expected = plain.mean_loss(lambda ids: plain.looped_logits(trainer.model, ids, 2, len(ids) - 2), rows)
    assert_same(trainer, loss, found, expected)


def test_internalizing_removes_tokens_from_the_left_and_ends_as_direct_training(make_trainer, math_folder, text_model):
    flags = f"--model_name_or_path {text_model} --use_peft --dataset_name {math_folder} --max_steps 40"
    trainer = make_trainer(f"--method internalize --removal_smoothing inf --tokens_per_stage 2 {flags}")
    shake(trainer.model)
    whole = {tuple(example.prompt): example.completion for example in trainer.examples(0)}
    assert all("<<" not in text and "She has" in text for _, text in texts(trainer, trainer.examples(0)))
    rows, loss, found = one_step(trainer, 2 * trainer.stage_steps)
    assert [written for _, written in rows] == [whole[tuple(prompt)][4:] for prompt, _ in rows]
    assert_same(trainer, loss, found, plain.mean_loss(lambda ids: trainer.model(torch.tensor([ids])).logits[0], rows))
    direct = make_trainer(f"--reasoning direct {flags}").train_dataset["input_ids"]
    assert all(prompt + written in list(direct) for prompt, written in one_step(trainer, 39)[0])


def test_smoothing_removes_more_tokens_as_often_as_published(make_trainer, hops_folder):
    trainer = make_trainer(f"--method internalize --removal_smoothing 1 {TINY} --dataset_name {hops_folder}")
    example, rng = max(trainer.examples(0), key=lambda each: len(each.completion)), Random(0)
    lost = Counter(4 - len(trainer.vary(example, rng).completion) for _ in range(20_000))
    expected = [1 - math.exp(-1), math.exp(-1) - math.exp(-2), math.exp(-2)]
    assert [lost[more] / 20_000 for more in range(3)] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("restart", [True, False])
def test_the_optimiser_restarts_between_stages(make_trainer, hops_folder, restart):
    trainer = make_trainer(f"--method internalize --reset_optimizer {restart} {TINY} --dataset_name {hops_folder}")
    one_step(trainer, 1)
    trainer.optimizer.step()
    one_step(trainer, 2)
    assert trainer.optimizer.state
    one_step(trainer, 3)
    assert bool(trainer.optimizer.state) != restart


@pytest.mark.parametrize("reward", ["answer", "chain"])
def test_rejection_keeps_just_the_right_samples_and_trains_on_them(make_trainer, half_trained, reward):
    flags = f"--method rejection --reward {reward} --init_from {half_trained.folder} --per_device_train_batch_size 12"
    trainer = make_trainer(f"{flags} --kept_per_question 2")
    truth = {row["question"]: [*row["steps"], row["answer"], "<eos>"] for row in true_rows(trainer)}
    sampled = trainer.sample(trainer.questions(trainer._questions(0)), "0 0")
    outputs = texts(trainer, [(each.prompt, each.written.tokens) for each in sampled])
    judged = slice(-2, None) if reward == "answer" else slice(None)
    right = [(prompt, text) for prompt, text in outputs if text.split()[judged] == truth[prompt][judged]]
    assert 0 < len(right) < len(outputs) == 8 * len(truth)
    by_question = (list(group) for _, group in groupby(right, key=lambda pair: pair[0]))
    assert texts(trainer, trainer.examples(0)) == [pair for group in by_question for pair in group[:2]] != right
    assert any(text.split() != truth[prompt] for prompt, text in right) == (reward == "answer")
    rows, loss, found = one_step(trainer, 0)
    assert set(texts(trainer, rows)) <= set(right)
    assert_same(trainer, loss, found, plain.mean_loss(lambda ids: trainer.model(torch.tensor([ids])).logits[0], rows))


@pytest.mark.parametrize("beta", [0, 0.3])
def test_grpo_is_reinforce_with_each_groups_own_baseline_at_the_positions_that_were_sampled(
    make_trainer, half_trained, beta
):
    flags = f"--method grpo --num_generations 4 --temperature 0.8 --beta {beta} --per_device_train_batch_size 48"
    trainer = make_trainer(f"{flags} --init_from {half_trained.folder} --atomic_share 0.25")
    model, start = trainer.model.train(), deepcopy(half_trained.model)
    with torch.no_grad():
        model.transformer.ln_f.weight.mul_(1.2)
    truth = {row["question"]: [row["answer"], "<eos>"] for row in true_rows(trainer)}
    rows = [(each.prompt, each.written.tokens) for each in trainer.sample(trainer.questions(trainer.order(0)), "0")]
    assert len({len(prompt) for prompt, _ in rows}) > 1  # so that TRL pads some
    rewards = torch.tensor([float(text.split()[-2:] == truth[prompt]) for prompt, text in texts(trainer, rows)]).view(
        -1, 4
    )
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).flatten()
    assert advantages.any()

    def log_probabilities(of, prompt, written):
        logits = of(torch.tensor([prompt + written[:-1]])).logits[0, len(prompt) - 1 :]
        return (logits / 0.8).log_softmax(-1)[range(len(written)), written]

    terms = []
    for (prompt, written), advantage in zip(rows, advantages, strict=True):
        own = log_probabilities(model, prompt, written)
        ratio, gap = (own - own.detach()).exp(), log_probabilities(start, prompt, written).detach() - own
        kl = (gap.exp() - gap - 1) * (ratio if trainer.args.use_bias_correction_kl else 1)
        terms.append(-advantage * ratio + beta * kl)
    trainer.current_gradient_accumulation_steps = 1
    [batch], _ = trainer.get_batch_samples()
    loss = trainer.compute_loss(model, trainer._prepare_inputs(batch), None)
    assert_same(trainer, loss.detach(), gradients(model, loss), torch.cat(terms).mean())
