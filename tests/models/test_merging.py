import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from tests.support import cli, read, refusal, save_text_model, train, weights

IDS = torch.arange(3, 40)[None]


@pytest.fixture(scope="module")
def lora_run(math_folder, text_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora") / "run"
    flags = f"--use_cpu --use_peft --model_name_or_path {text_model} --dataset_name {math_folder} --reasoning direct"
    train(folder, f"{flags} --max_steps 4 --save_steps 2 --learning_rate 1e-2 --max_new_tokens 6")
    return folder


@pytest.mark.parametrize("part", ["", "checkpoint-2"])
def test_the_merged_model_equals_the_adapter_and_differs_from_the_base(lora_run, text_model, tmp_path, part):
    assert cli("merge", lora_run / part, "--out", tmp_path).code == 0
    assert not list(tmp_path.glob("adapter*"))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path)(IDS).logits
    torch.testing.assert_close(merged, AutoPeftModelForCausalLM.from_pretrained(lora_run / part)(IDS).logits)
    assert not torch.allclose(merged, AutoModelForCausalLM.from_pretrained(text_model)(IDS).logits, atol=1e-2)


def test_a_merged_run_is_evaluated_as_it_was_trained(lora_run, tmp_path):
    cli("merge", lora_run, "--out", tmp_path / "a/merged")
    outcome = cli("evaluate", tmp_path / "a/merged", "--out", tmp_path / "scores", "--json")
    assert json.loads(outcome.out) == read(lora_run / "eval_results.json")
    assert read(tmp_path / "scores/predictions/test.jsonl") == read(lora_run / "predictions/test.jsonl")
    assert "trained with direct" in refusal("evaluate", tmp_path / "a/merged", "--reasoning", "cot")


@pytest.mark.usefixtures("no_pictures")
def test_a_report_leaves_out_a_merged_model_beside_its_run(lora_run):
    merged = lora_run.parent / "merged"
    cli("merge", lora_run, "--out", merged)
    assert cli("report", lora_run.parent).code == 0
    assert "merged is a merged model" in (lora_run.parent / "report/report.html").read_text()
    assert "the run of its adapter" in refusal("report", merged)


def save_adapter(base, folder, modules):
    config = LoraConfig(task_type="CAUSAL_LM", target_modules=modules, init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return folder


def test_any_adapter_merges_with_its_bases_tokenizer_in_the_dtype_asked_for(text_model, tmp_path):
    adapter = save_adapter(text_model, tmp_path / "adapter", ["q_proj"])
    assert cli("merge", adapter, "--out", tmp_path / "merged", "--dtype", "bfloat16").code == 0
    assert {tensor.dtype for tensor in weights(tmp_path / "merged").values()} == {torch.bfloat16}
    assert (tmp_path / "merged/tokenizer.json").is_file()


def test_what_cannot_be_merged_is_refused(lora_run, text_model, tmp_path):
    assert "holds no adapter" in refusal("merge", text_model, "--out", tmp_path / "merged")
    assert "other work" in refusal("merge", lora_run, "--out", text_model)
    tied = save_text_model(tmp_path / "tied", tie_word_embeddings=True)
    adapter = save_adapter(tied, tmp_path / "adapter", ["embed_tokens"])
    assert "changes its logits" in refusal("merge", adapter, "--out", tmp_path / "merged")
