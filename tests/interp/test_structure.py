import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from transformers import T5Config, T5ForConditionalGeneration

from hf_cot import HfCotError, logit_lens
from hf_cot.interp.structure import split_qkv


def head_that_reads_the_embedding(build):
    model, seen = build(), []
    model.transformer.wte.register_forward_hook(lambda _, __, out: seen.append(out))
    model.lm_head.register_forward_pre_hook(lambda _, args: args[0] + seen[-1])
    return model


def looped(build):
    model = build()
    model.transformer.h[2] = model.transformer.h[0]
    return model


def encoder_decoder(_):
    return T5ForConditionalGeneration(T5Config(vocab_size=32, d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2))


def prompt_tuned(build):
    return get_peft_model(build(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (head_that_reads_the_embedding, "last layer's lens does not equal its logits"),
        (looped, "do not run once each"),
        (encoder_decoder, "T5ForConditionalGeneration: it is an encoder-decoder"),
        (prompt_tuned, "adds positions of its own"),
        (lambda build: build("bert", intermediate_size=8), "not causal"),
        (lambda build: build().transformer, "no language-model head"),
        (lambda _: "gpt2", "not a loaded transformers model"),
    ],
)
def test_unsupported_models_are_refused_with_the_cause(build, tokenizer, make, message):
    with pytest.raises(HfCotError, match=message):
        logit_lens(make(build), tokenizer, ["e1 r1"], [" e2"])


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("gpt2", "transformer.h.0.attn.c_attn"),
        ("gpt_neox", "gpt_neox.layers.0.attention.query_key_value"),
        ("bloom", "transformer.h.0.self_attention.query_key_value"),
        ("mpt", "transformer.blocks.0.attn.Wqkv"),
        ("phi3", "model.layers.0.self_attn.qkv_proj"),
    ],
)
def test_fused_projections_split_where_the_cache_says(build, name, path):
    model = build(name)
    weight = model.get_submodule(path).weight
    output = model(torch.tensor([[4, 5, 6]]), use_cache=True)
    layer = (output["cache"] if "cache" in output else output["past_key_values"]).layers[0]
    for part, cached in [("k", layer.keys), ("v", layer.values)]:
        (gradient,) = torch.autograd.grad((cached * torch.randn_like(cached)).sum(), weight, retain_graph=True)
        parts = split_qkv(model.get_submodule(path.rpartition(".")[0]), path, gradient)
        assert {key: bool(x.any()) for key, x in parts.items()} == {key: key == part for key in "qkv"}
        assert parts[part].all()
