"""TRL's own settings of GRPO: each acts or is refused. And TRL's own sampling, with the task's judge as the reward."""

import json
import shutil
from dataclasses import fields, replace
from itertools import count

import numpy as np
import pytest
import torch
from transformers import TrainingArguments
from trl import GRPOConfig

import hf_cot
from hf_cot.generation.generator import Prompt
from hf_cot.generation.replayed import ReplayedGenerator
from hf_cot.hub.model_card import model_card
from hf_cot.methods.grpo import Grpo, GrpoSettings
from hf_cot.methods.grpo.flags import TrlSettings
from hf_cot.methods.grpo.signal import SignalWatch
from hf_cot.plugins.settings import settings_of
from hf_cot.store.migrations import migrated_run
from hf_cot.training import parse_config
from hf_cot.training.checks import ignored_flags
from hf_cot.training.flags import keyword_settings
from hf_cot.training.folder import differences
from tests.methods.test_losses import assert_same, gradients, texts, true_rows
from tests.support import REPOSITORY, history, read, refusal, train, train_words, weights

GROUPS = "--method grpo --num_generations 4 --per_device_train_batch_size 48 --atomic_share 0.25"


def first_batch(trainer):
    """The first round's outputs as (prompt, completion) ids, and the batch that TRL makes of them."""
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    trainer.begin()
    [rows], _ = trainer.get_batch_samples()
    batch = trainer._prepare_inputs(rows)
    return [(each.prompt, each.written.tokens) for each in trainer.attempts], batch


def rewards_of(trainer, rows):
    truth = {row["question"]: [row["answer"], "<eos>"] for row in true_rows(trainer)}
    rewards = torch.tensor([float(text.split()[-2:] == truth[prompt]) for prompt, text in texts(trainer, rows)])
    assert rewards.view(-1, 4).std(1).any()
    return rewards.view(-1, 4)


def logits(model, prompt, written):
    return model(torch.tensor([prompt + written[:-1]])).logits[0, len(prompt) - 1 :]


def log_probabilities(model, prompt, written):
    return logits(model, prompt, written).log_softmax(-1)[range(len(written)), written]


def assert_loss(trainer, batch, expected):
    loss = trainer.compute_loss(trainer.model, batch, None)
    assert_same(trainer, loss.detach(), gradients(trainer.model, loss), expected)


def test_no_field_of_trls_config_is_dropped_without_a_word():
    own = settings_of(GrpoSettings).keys()
    config = parse_config(["--method", "grpo", "--use_cpu"])
    handed_on = {*(each.name for each in fields(TrainingArguments)), *Grpo.special_flags, "trust_remote_code"}
    refused = {*Grpo.refused_flags, *ignored_flags(config.settings, config.method)}
    assert {each.name for each in fields(GRPOConfig) if each.init} - handed_on - own - refused == set()
    assert not own & refused
    for name, why in Grpo.refused_flags.items():
        with pytest.raises(hf_cot.HfCotError) as error:
            keyword_settings({name: 1})
        assert f"--{name} is not supported: {why}" in str(error.value)


def test_every_setting_reaches_trls_config(make_trainer, half_trained):
    trainer, numbers = make_trainer(f"{GROUPS} --init_from {half_trained.folder}"), count(2)
    usual = trainer.args
    given = {"scale_rewards": "batch", "repetition_penalty": 1.1}
    for name, each in settings_of(TrlSettings).items():
        other = next((choice for choice in each.choices if choice != getattr(usual, name)), None)
        given.setdefault(name, not getattr(usual, name) if each.kind is bool else other or each.kind(next(numbers)))
    trainer.settings = replace(trainer.settings, **given)
    args = trainer.trainer_arguments(trainer.model)["args"]
    assert {name: getattr(args, name) for name in given} == given


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max_completion_length 9", "--max_completion_length is not supported: --max_new_tokens"),
        ("--loss_type dft", "Choose from dapo, grpo"),
        ("--method sft --loss_type dapo", "Choose nll or dft"),
        ("--method rejection --entropy_coef 0.1", "only with --method grpo"),
        ("--epsilon_high 0.28", "--epsilon_high has no effect while each update has fresh samples"),
        ("--epsilon 0.1 --num_iterations 2 --loss_type cispo", "--epsilon has no effect with --loss_type cispo"),
        ("--entropy_target 1", "without --use_adaptive_entropy"),
        ("--entropy_coef nan", "entropy-coef is nan"),
        ("--scale_rewards rank", "one of group, batch, none"),
        ("--steps_per_generation 3 --gradient_accumulation_steps 2", "Give a multiple"),
        ("--vllm_mode server", "without --use_vllm"),
        ("--use_vllm", "Add --model_name_or_path"),
    ],
)
def test_a_setting_that_would_not_act_is_refused_by_name(flags, cause, tmp_path):
    assert cause in refusal(*train_words(tmp_path, f"--method grpo {flags}"))


def test_dr_grpo_with_an_entropy_bonus_and_no_loss_on_what_is_cut_off(make_trainer, half_trained):
    flags = "--loss_type dr_grpo --scale_rewards False --entropy_coef 0.1 --mask_truncated_completions"
    trainer = make_trainer(f"{GROUPS} --init_from {half_trained.folder} --max_new_tokens 3 {flags}")
    rows, batch = first_batch(trainer)
    rewards, model = rewards_of(trainer, rows), trainer.model
    advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
    ended = [
        (*row, a) for row, a in zip(rows, advantages, strict=True) if row[1][-1] == trainer.vocabulary.eos_token_id
    ]
    assert 0 < len(ended) < len(rows)
    own = [(log_probabilities(model, prompt, written), a) for prompt, written, a in ended]
    policy = -sum((each - each.detach()).exp().sum() * a for each, a in own) / (48 * 3)
    entropy = torch.distributions.Categorical(logits=torch.cat([logits(model, *each[:2]) for each in ended])).entropy()
    assert_loss(trainer, batch, policy - 0.1 * entropy.mean())


def test_a_second_pass_is_clipped_against_the_model_that_sampled(make_trainer, half_trained):
    trainer = make_trainer(f"{GROUPS} --init_from {half_trained.folder} --num_iterations 2 --epsilon_high 0.28")
    rows, batch = first_batch(trainer)
    rewards, old = rewards_of(trainer, rows), half_trained.model
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).flatten()
    with torch.no_grad():
        trainer.model.transformer.ln_f.weight.mul_(2)
    ratios = [(log_probabilities(trainer.model, *row) - log_probabilities(old, *row).detach()).exp() for row in rows]
    assert any((ratio > 1.28).any() and a > 0 for ratio, a in zip(ratios, advantages, strict=True))
    terms = [-torch.min(ratio * a, ratio.clamp(0.8, 1.28) * a) for ratio, a in zip(ratios, advantages, strict=True)]
    assert_loss(trainer, batch, torch.cat(terms).mean())


def test_trls_own_sampler_gets_our_prompts_and_the_tasks_judge(make_trainer, half_trained):
    trainer = make_trainer(f"{GROUPS} --init_from {half_trained.folder} --top_k 2")
    rows, batch = first_batch(trainer)
    ranks = [logits(trainer.model, *row).argsort(descending=True).argsort()[range(len(row[1])), row[1]] for row in rows]
    assert set(torch.cat(ranks).tolist()) == {0, 1}
    assert [prompt for prompt, _ in rows] == [
        trainer.encoded_rows[at].prompt for at in trainer.order(0) for _ in "1234"
    ]
    assert trainer.counts["sampled_tokens"] == sum(len(prompt + written) for prompt, written in rows)
    rewards = rewards_of(trainer, rows)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).flatten()
    own = [log_probabilities(trainer.model, *row) for row in rows]
    terms = [-a * (each - each.detach()).exp() for each, a in zip(own, advantages, strict=True)]
    assert_loss(trainer, batch, torch.cat(terms).mean())


class Engine:
    """In the place of TRL's VLLMGeneration. It writes given texts, and runs on to its limit as vLLM would."""

    def __init__(self, model, processing_class, **options):
        self.model, self.tokenizer, self.options = model, processing_class, options

    def sync_weights(self): ...

    def generate(self, prompts, **others):
        self.drawn, logprobs = [], []
        for nth, prompt in enumerate(prompts):
            n = int(self.tokenizer.decode(prompt).partition("Ann has ")[2].split()[0])
            start = ["The answer is: {}\n", "The answer is: {}0\n", "She has {}", "The answer is: 0{}0\n"][nth]
            ids = self.tokenizer.encode(start.format(2 * n + 1) + " pens" * 50, add_special_tokens=False)
            self.drawn.append(ids[: self.max_completion_length])
            logprobs.append(log_probabilities(self.model, prompt, self.drawn[-1])[:, None].tolist())
        return prompts, self.drawn, logprobs, None, None


def test_vllms_outputs_are_stopped_and_judged_as_in_evaluation(make_trainer, text_model, math_folder, monkeypatch):
    flags = f"--method grpo --num_generations 4 --model_name_or_path {text_model} --dataset_name {math_folder}"
    flags += " --use_vllm --vllm_gpu_memory_utilization 0.5 --max_new_tokens 20 --mask_truncated_completions"
    monkeypatch.setattr("hf_cot.methods.grpo.is_vllm_available", lambda: False)
    with pytest.raises(hf_cot.HfCotError, match="needs vLLM"):
        make_trainer(flags)
    monkeypatch.setattr("hf_cot.methods.grpo.is_vllm_available", lambda: True)
    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Engine)
    trainer = make_trainer(flags)
    rows, batch = first_batch(trainer)
    assert trainer.vllm_generation.options["gpu_memory_utilization"] == 0.5
    assert [text.endswith("\n") for _, text in texts(trainer, rows)] == [True, True, False, True]
    assert trainer.counts["sampled_tokens"] == 4 * (len(rows[0][0]) + 20)
    assert trainer._metrics["train"]["completions/clipped_ratio"] == [0.25]
    own = {nth: log_probabilities(trainer.model, *rows[nth]) for nth in (0, 1, 3)}
    terms = [-((nth == 0) - 0.25) / (0.5 + 1e-4) * (each - each.detach()).exp() for nth, each in own.items()]
    assert_loss(trainer, batch, torch.cat(terms).mean())


def test_a_servers_address_is_in_no_record(text_model, monkeypatch):
    monkeypatch.setattr("hf_cot.methods.grpo.is_vllm_available", lambda: True)
    flags = f"--method grpo --model_name_or_path {text_model} --dataset_name rows --use_vllm --vllm_mode server"
    config = parse_config([*flags.split(), "--vllm_server_host", "127.0.0.1"])
    assert config.method_settings.vllm_server_host == "127.0.0.1"
    assert "127.0.0.1" not in json.dumps(config.settings)


def test_a_replayed_output_ends_at_its_own_limit_or_where_its_tokens_do(half_trained):
    end = half_trained.tokenizer.eos_token_id
    replayed = ReplayedGenerator(half_trained.model, half_trained.tokenizer, "symbols", [[5, 6, end], [5], [5, end, 6]])
    found = replayed.generate([Prompt([3, 4], "", limit, lambda text: False) for limit in (2, 9, 9)])
    assert [(each.tokens, each.cut_off) for each in found] == [([5, 6], True), ([5], True), ([5, end], False)]


def test_a_run_resumes_within_a_round_and_asks_each_question_once_an_epoch(half_trained, tmp_path):
    flags = (
        f"--method grpo --init_from {half_trained.folder} --use_cpu --num_generations 4 --atomic_share 0 --top_p 0.9"
    )
    flags += " --per_device_train_batch_size 30 --gradient_accumulation_steps 2 --steps_per_generation 4 --beta 0.1"
    flags += " --num_iterations 2 --use_adaptive_entropy --entropy_target 5 --num_train_epochs 1 --save_steps 3"
    flags += " --warmup_steps 1 --logging_steps 2 --eval_strategy no --max_eval_samples 2 --save_total_limit 0"
    train(tmp_path / "whole", flags)
    results = read(tmp_path / "whole/train_results.json")
    assert (results["train_rows"], results["train_steps"]) == (60, 8)
    assert results["train_tokens"] == 2 * results["sampled_tokens"]
    later = shutil.ignore_patterns("checkpoint-[68]")
    stopped = shutil.copytree(tmp_path / "whole", tmp_path / "stopped", ignore=later)
    (stopped / "hf_cot_run.json").write_text(json.dumps(read(stopped / "hf_cot_run.json") | {"finished": False}))
    assert "checkpoint-3" in train(stopped, flags).err
    torch.testing.assert_close(weights(stopped), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert history(stopped) == history(tmp_path / "whole")

    record = hf_cot.load_run(stopped).record
    card = model_card(record, "me/model", False)
    assert ("num_iterations: 2" in card, "loss_type: dapo" in card, "vespo" in card) == (True, True, False)
    before = replace(record, settings={name: value for name, value in record.settings.items() if name != "top_p"})
    assert differences(before, record) == ["--top_p was None and is now 0.9"]


def test_a_released_run_had_the_loss_that_is_still_the_default():
    folder = REPOSITORY / "tests/released/fdb63a0/unfinished/rejection"
    record = read(folder / "hf_cot_run.json")
    record["settings"]["method"] = "grpo"
    assert migrated_run(record, folder)["settings"]["loss_type"] == Grpo().defaults({})["loss_type"]


def test_it_warns_once_when_no_group_has_had_a_signal_for_long(capsys):
    watch, flat, mixed = SignalWatch(), np.repeat([[0], [0], [0], [1]], 4, axis=1), np.eye(4)
    for rewards in [*[flat] * 15, mixed, *[flat] * 15]:
        watch.add(rewards, 100)
    assert not capsys.readouterr().err
    for _ in range(40):
        watch.add(flat, 100)
    [warning] = capsys.readouterr().err.splitlines()
    assert "48 had only wrong outputs, and 16 only right ones" in warning
