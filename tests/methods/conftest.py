import shlex
from dataclasses import replace

import pytest

import hf_cot


@pytest.fixture(scope="session")
def hops_folder(tmp_path_factory):
    """Facts, two hops and three, so that a batch has rows with none, one and two steps."""
    folder = tmp_path_factory.mktemp("hops") / "data"
    sizes = {"entities": 6, "relations": 4, "out_degree": 4, "ood_fraction": 0.25, "hops": [2, 3], "ratio": [1, 1]}
    hf_cot.build("composition", out=folder, **sizes)
    return folder


@pytest.fixture(scope="session")
def half_trained(hops_folder, tmp_path_factory):
    """A CoT run whose samples are right some of the time."""
    flags = {"n_embd": 16, "n_head": 2, "per_device_train_batch_size": 32, "learning_rate": 0.02, "warmup_steps": 2}
    out = tmp_path_factory.mktemp("half") / "run"
    return hf_cot.train(hops_folder, out=out, max_steps=50, eval_strategy="no", max_eval_samples=8, **flags)


@pytest.fixture(scope="session")
def other_model(half_trained, tmp_path_factory):
    """A wider GPT-2 that is no run, with the same tokenizer, and with positions that matter."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = tmp_path_factory.mktemp("other")
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(half_trained.folder, n_embd=24, initializer_range=0.3)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    half_trained.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def make_trainer(tmp_path):
    """As a run makes it, before its first step."""
    from hf_cot.evaluation.evaluator import Evaluator
    from hf_cot.training import load_training_data, parse_config

    def make(flags):
        config = parse_config(["--output_dir", str(tmp_path / "run"), "--use_cpu", *shlex.split(flags)])
        data = load_training_data(config).chains
        data = replace(data, run_style=config.chains.chain_style or data.style)
        trainer = config.method.trainer(config, data, config.method_settings)
        asked = config.chains.reasoning, data.run_style, 64, 2, config.chains.max_new_tokens
        trainer.evaluator = Evaluator(data, trainer.processing_class, *asked)
        trainer.create_optimizer()
        return trainer

    return make
