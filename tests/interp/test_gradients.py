import json
import os

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from hf_cot import GradientNormCallback, HfCotError
from hf_cot.interp.gradients import nuclear_norms
from tests.training.children import forked, rank_environments

IDS = torch.randint(3, 32, (8, 6), generator=torch.Generator().manual_seed(0))


def train(model, folder, callbacks, resume=None, trainer=Trainer, **changes):
    settings = {"max_steps": 1, "per_device_train_batch_size": 8, "save_strategy": "no", "learning_rate": 1e-2}
    args = TrainingArguments(str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **settings | changes)
    rows = [{"input_ids": row, "labels": row} for row in IDS]
    trainer(model, args, train_dataset=rows, callbacks=callbacks).train(resume_from_checkpoint=resume)
    return model


def saved_steps(folder):
    return json.loads((folder / "gradient_norms.json").read_text())["steps"]


def by_name(rows):
    return {(row["layer"], row["matrix"]): row["nuclear_norm"] for row in rows}


def full_batch_norms(model):
    model(IDS, labels=IDS).loss.backward()
    return {
        (index + 1, name.removesuffix(".weight")): np.linalg.norm(parameter.grad.numpy(), "nuc")
        for index, block in enumerate(model.get_decoder().layers)
        for name, parameter in block.named_parameters()
        if parameter.ndim == 2 and parameter.requires_grad
    }


@pytest.mark.parametrize("max_grad_norm", [0, 0.01, 1000])
@pytest.mark.parametrize("accumulation", [1, 4])
def test_norms_are_of_the_whole_step_before_clipping(build, tmp_path, max_grad_norm, accumulation):
    batch = {"per_device_train_batch_size": 8 // accumulation, "gradient_accumulation_steps": accumulation}
    train(build("llama"), tmp_path, [GradientNormCallback()], max_grad_norm=max_grad_norm, **batch)
    (step,) = saved_steps(tmp_path)
    assert by_name(step["norms"]) == pytest.approx(full_batch_norms(build("llama")), rel=1e-4)
    assert (step["clip_factor"] < 1) == (max_grad_norm == 0.01)


def test_lora_gives_the_adapters_and_no_frozen_matrix(build, tmp_path):
    def adapted():
        return get_peft_model(build("llama"), LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM"))

    train(adapted(), tmp_path, [GradientNormCallback()])
    found = by_name(saved_steps(tmp_path)[0]["norms"])
    assert found == pytest.approx(full_batch_norms(adapted()), rel=1e-4)
    assert all("lora_" in matrix for _, matrix in found)


def test_a_fused_projection_is_also_given_in_parts(build):
    model = build()
    model(IDS, labels=IDS).loss.backward()
    found, gradient = by_name(nuclear_norms(model)), model.transformer.h[1].attn.c_attn.weight.grad.numpy()
    assert found[2, "attn.c_attn"] == pytest.approx(np.linalg.norm(gradient, "nuc"), rel=1e-4)
    assert found[2, "attn.c_attn.k"] == pytest.approx(np.linalg.norm(gradient[:, 16:32], "nuc"), rel=1e-4)


def test_training_with_dropout_and_clipping_is_unchanged_bit_for_bit(build, tmp_path):
    settings = {"max_steps": 5, "per_device_train_batch_size": 3, "max_grad_norm": 0.1}
    watched, plain = (train(build(), tmp_path, callbacks, **settings) for callbacks in ([GradientNormCallback(2)], []))
    assert all(map(torch.equal, watched.parameters(), plain.parameters()))
    assert [step["step"] for step in saved_steps(tmp_path)] == [1, 2, 4]


@pytest.mark.parametrize(("folder", "restore"), [("run", False), ("elsewhere", False), ("run", True)])
def test_resuming_leaves_no_gap_or_repeat(build, tmp_path, folder, restore):
    settings = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "max_grad_norm": 0.1}
    settings["restore_callback_states_from_checkpoint"] = restore
    train(build("llama"), tmp_path / "run", [GradientNormCallback(1)], **settings)
    unbroken = saved_steps(tmp_path / "run")
    train(build("llama"), tmp_path / folder, [GradientNormCallback(1)], tmp_path / "run/checkpoint-2", **settings)
    assert [step["step"] for step in unbroken] == [1, 2, 3, 4]
    assert saved_steps(tmp_path / folder) == unbroken


def test_it_can_join_a_run_that_began_without_it(build, tmp_path):
    settings = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1}
    train(build("llama"), tmp_path, [], **settings)
    train(build("llama"), tmp_path, [GradientNormCallback(1)], tmp_path / "checkpoint-1", **settings)
    assert [step["step"] for step in saved_steps(tmp_path)] == [2]


def test_an_overflow_is_null_and_never_zero(build, tmp_path):
    model = build("llama")
    model.lm_head.weight.register_hook(lambda gradient: torch.full_like(gradient, torch.inf))
    train(model, tmp_path, [GradientNormCallback()])
    assert set(by_name(saved_steps(tmp_path)[0]["norms"]).values()) == {None}


def test_clipped_norms_are_never_passed_off_as_unclipped(build, tmp_path):
    class Quiet(Trainer):
        def log(self, logs, *args, **kwargs):
            super().log({key: value for key, value in logs.items() if key != "grad_norm"}, *args, **kwargs)

    with pytest.raises(HfCotError, match="logs no grad_norm"):
        train(build(), tmp_path, [GradientNormCallback()], trainer=Quiet, max_grad_norm=0.01)


def as_a_rank(folder, environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    train(loaded, folder, [GradientNormCallback()], per_device_train_batch_size=4, max_grad_norm=0.01)
    assert torch.distributed.get_world_size() == 2


def test_two_ranks_record_the_gradient_of_both(build, tmp_path):
    build("llama").save_pretrained(tmp_path)
    ranks = [forked(as_a_rank, tmp_path, environment) for environment in rank_environments()]
    for rank in ranks:
        rank.join(300)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert by_name(saved_steps(tmp_path)[0]["norms"]) == pytest.approx(full_batch_norms(build("llama")), rel=1e-4)
