"""make test-gpu"""

import subprocess
import sys

import pytest
import torch
from transformers import TrainerCallback

from hf_cot.training import load_training_data, parse_config
from tests.support import REPOSITORY, TINY_MODEL, history, read, train, train_words

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


def losses(folder):
    return [entry["loss"] for entry in history(folder) if "loss" in entry]


def test_the_default_run_uses_bf16_and_cuda_graphs_and_generalises(tmp_path):
    from torch._dynamo.utils import counters

    counters.clear()
    train(tmp_path, "")
    settings = read(tmp_path / "hf_cot_run.json")["settings"]
    assert settings["torch_compile_mode"] == "reduce-overhead"
    assert settings["bf16"] == torch.cuda.is_bf16_supported(including_emulation=False)
    assert not counters["inductor"]["cudagraph_skips"]
    assert read(tmp_path / "eval_results.json")["eval_test_ood_accuracy"] >= 0.9


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_loss_follows_the_cpus(graph_folder, tmp_path, accumulation):
    flags = f"{TINY_MODEL} --dataset_name {graph_folder} --max_steps 20 --logging_steps 1"
    train(tmp_path / "cpu", flags, "--gradient_accumulation_steps", accumulation, "--use_cpu")
    train(tmp_path / "gpu", flags, "--gradient_accumulation_steps", accumulation)
    assert losses(tmp_path / "gpu") == pytest.approx(losses(tmp_path / "cpu"), rel=0.02)


def test_the_host_never_waits_for_the_gpu_between_logs(tmp_path):
    class Strict(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            torch.cuda.set_sync_debug_mode("error" if 10 <= state.global_step < 90 else "default")

    config = parse_config(train_words(tmp_path, "--max_steps 100 --logging_steps 100 --eval_strategy no")[1:])
    trainer = config.method.trainer(config, load_training_data(config).chains, None)
    trainer.add_callback(Strict())
    try:
        trainer.train_or_resume()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.state.global_step == 100


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("launch", ["ddp", "fsdp"])
@pytest.mark.parametrize("mode", ["scratch", "lora", "full"])
def test_two_gpus_match_one(graph_folder, math_folder, text_model, tmp_path, launch, mode):
    tuned = f"--model_name_or_path {text_model} --dataset_name {math_folder} --max_new_tokens 4 --learning_rate 1e-3"
    flags = {"scratch": f"{TINY_MODEL} --dataset_name {graph_folder} --optimizer adamw", "lora": f"{tuned} --use_peft"}
    flags = f"{flags.get(mode, tuned)} --max_steps 8 --logging_steps 1 --eval_steps 4"
    train(tmp_path / "one", flags, "--per_device_train_batch_size", 8)
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        f"recipes/accelerate/{launch}.yaml",
    ]
    words = train_words(tmp_path / "two", flags, "--per_device_train_batch_size", 4)[1:]
    subprocess.run([*launcher, "recipes/sft_cot.py", *words], cwd=REPOSITORY, check=True)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=0.02)
