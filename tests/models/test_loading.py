"""A model that did not load whole is an error."""

import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from hf_cot import HfCotError, format_cot, logit_lens
from hf_cot.data.folder import read_dataset
from hf_cot.models.loading import load_model, load_tokenizer
from hf_cot.models.token_text import token_text
from tests.support import cli, read, refusal, save_text_model, train, weights


@pytest.fixture
def base(text_model, tmp_path):
    return shutil.copytree(text_model, tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    config = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / "adapter")
    AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter"


def rewrite(folder, rename):
    saved = {rename(name): weight.clone() for name, weight in weights(folder).items() if rename(name)}
    save_file(saved, next(folder.glob("*model.safetensors")), {"format": "pt"})


def edit(path, **changes):
    path.write_text(json.dumps(read(path) | changes))


@pytest.mark.parametrize(
    "fault",
    [
        lambda adapter, base: rewrite(adapter, lambda name: name.replace(".layers", "._orig_mod.layers")),
        lambda adapter, base: rewrite(adapter, lambda name: "layers.1" not in name and name),
        lambda adapter, base: edit(adapter / "adapter_config.json", layers_to_transform=[0]),
        lambda adapter, base: rewrite(base, lambda name: "1.mlp" not in name and name),
        lambda adapter, base: edit(base / "config.json", num_hidden_layers=1),
    ],
    ids=["renamed", "lacking", "unused", "base lacking", "base unused"],
)
def test_weights_that_do_not_load_are_an_error(adapter, base, math_folder, tmp_path, fault):
    fault(adapter, base)
    assert "layers." in refusal("merge", adapter, "--out", tmp_path / "out")
    assert "layers." in refusal("evaluate", adapter, "--dataset", math_folder, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_adapter_with_added_tokens_loads_as_in_peft(base, tmp_path):
    model, tokenizer = (kind.from_pretrained(base) for kind in (AutoModelForCausalLM, AutoTokenizer))
    tokenizer.add_tokens(["<new>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(model, config).save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    ids = torch.tensor([[0, 5, len(tokenizer) - 1]])
    stock = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    torch.testing.assert_close(load_model(str(tmp_path / "adapter"))(ids).logits, stock(ids).logits)


def test_a_model_without_its_tokenizers_files_is_refused(tmp_path):
    for path in save_text_model(tmp_path, "gpt2").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(HfCotError, match="no vocabulary"):
        load_tokenizer(str(tmp_path))


def test_a_model_with_sampling_flags_that_it_ignores_is_tuned_and_saved(base, math_folder, tmp_path):
    edit(base / "generation_config.json", temperature=0.6, top_p=0.9, length_penalty=2.0, repetition_penalty=1.1)
    flags = f"--use_cpu --model_name_or_path {base} --dataset_name {math_folder} --max_steps 1 --max_new_tokens 1"
    train(tmp_path / "run", flags)
    assert read(tmp_path / "run/generation_config.json")["repetition_penalty"] == 1.1


def test_mpt_has_one_limit_on_positions_in_generation_and_in_the_lens(math_folder, text_model, tmp_path):
    rows = read_dataset(math_folder).splits["test"].to_pylist()
    positions = max(map(len, load_tokenizer(str(text_model))([format_cot(row)["prompt"] for row in rows]).input_ids))
    model = save_text_model(tmp_path / "mpt", "mpt", max_seq_len=positions)
    outcome = cli("evaluate", model, "--dataset", math_folder, "--out", tmp_path / "out", "--json")
    assert outcome.code == 0, outcome.err
    assert json.loads(outcome.out)["eval_test_no_room"] > 0
    assert f"the model has {positions}" in outcome.err
    with pytest.raises(HfCotError, match=f"at most {positions}"):
        logit_lens(load_model(str(model)), load_tokenizer(str(model)), [" cat" * 200], [" cat"])


def test_evaluation_takes_the_attention_kernel_that_is_asked_for(text_model, math_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", None)
    assert (
        cli("evaluate", text_model, "--dataset", math_folder, "--max-new-tokens=2", "--attn-implementation=eager").code
        == 0
    )
    [settings] = tmp_path.glob("outputs/evaluations/*attention_eager/eval_settings.json")
    assert read(settings)["attn_implementation"] == "eager"


def test_no_two_sentencepiece_tokens_are_shown_alike():
    names = ["<unk>", "dog", "▁dog", "▁", "<0xE2>", "<0xE3>"]
    backend = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    assert tokenizer.decode([1]) == tokenizer.decode([2])
    assert [token_text(tokenizer, token) for token in range(1, 6)] == ["dog", " dog", " ", "<0xE2>", "<0xE3>"]
