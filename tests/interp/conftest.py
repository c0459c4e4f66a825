"""Tiny random models of many families, a symbol tokenizer, and a brute-force patcher that shares no code with ours."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

SYMBOLS = ["<unk>", "<s>", "</s>", *(f"e{i}" for i in range(20)), *(f"r{i}" for i in range(9))]
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 16}
MLP = {"intermediate_size": 24}
GROUPED = {**MLP, "num_key_value_heads": 2, "head_dim": 4}
LLAMA = ("model.layers", "model.norm", "self_attn", "mlp")
GPT2 = ("transformer.h", "transformer.ln_f", "attn", "mlp")

# Paths of the blocks, the final norm, and a block's attention and MLP outputs; then the config.
FAMILIES = {
    "gpt2": (GPT2, {}),
    "gpt_neo": (GPT2, {"attention_types": [[["global", "local", "local"], 1]], "window_size": 2}),
    "gptj": (GPT2, {"rotary_dim": 2}),
    "gpt_bigcode": (GPT2, {}),
    "gpt_neox": (("gpt_neox.layers", "gpt_neox.final_layer_norm", "attention", "mlp"), {**MLP, "rotary_pct": 0.5}),
    "llama": (LLAMA, GROUPED),
    "mistral": (LLAMA, {**GROUPED, "sliding_window": 2}),
    "mixtral": (LLAMA, {**GROUPED, "num_local_experts": 3}),
    "qwen2": (LLAMA, GROUPED),
    "qwen3": (LLAMA, GROUPED),
    "gemma2": (LLAMA, {**GROUPED, "sliding_window": 2, "final_logit_softcapping": 2.0}),
    "gemma3_text": (LLAMA, {**GROUPED, "sliding_window": 2}),
    "olmo2": (LLAMA, GROUPED),
    "phi": (("model.layers", "model.final_layernorm", "self_attn", "mlp"), MLP),
    "phi3": (LLAMA, GROUPED),
    "cohere": (LLAMA, {**GROUPED, "logit_scale": 0.5}),
    "granite": (LLAMA, {**GROUPED, "logits_scaling": 3.0, "residual_multiplier": 0.5}),
    "falcon": (("transformer.h", "transformer.ln_f", "self_attention", "mlp"), {}),
    "bloom": (("transformer.h", "transformer.ln_f", "self_attention.dense", "mlp.dense_4h_to_h"), {}),
    "mpt": (("transformer.blocks", "transformer.norm_f", "attn", "ffn.down_proj"), {"max_seq_len": 16}),
    "opt": (
        ("model.decoder.layers", "model.decoder.final_layer_norm", "self_attn", "fc2"),
        {"ffn_dim": 24, "word_embed_proj_dim": 8},
    ),
    "mamba": (("backbone.layers", "backbone.norm_f", None, None), {"state_size": 4}),
}


def build_model(family="gpt2", **changes):
    special = {"vocab_size": len(SYMBOLS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = FAMILIES[family][1] if family in FAMILIES else {}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | special | settings | changes))
    with torch.no_grad():  # unit gains and zero biases would hide a missed or doubled norm
        for parameter in model.parameters():
            parameter.add_(0.25 * torch.randn_like(parameter))
    return model.eval()


def run_with_hook(model, family, ids, component, layer, edit):
    """The last position's log-probabilities of one row, with `edit` changing one site's (positions, width) tensor."""
    blocks, norm, attention, mlp = FAMILIES[family][0]
    blocks = model.get_submodule(blocks)

    def edited(x):
        x = x.clone()
        edit(x.view(len(ids), -1))
        return x

    if component == "residual":
        module = blocks[layer] if layer < len(blocks) else model.get_submodule(norm)
        handle = module.register_forward_pre_hook(lambda _, args: (edited(args[0]), *args[1:]))
    else:
        module = blocks[layer - 1].get_submodule(attention if component == "attention" else mlp)
        handle = module.register_forward_hook(
            lambda _, __, out: (edited(out[0]), *out[1:]) if isinstance(out, tuple) else edited(out)
        )
    with handle, torch.no_grad():
        return model(torch.tensor([ids]), use_cache=False).logits[0, -1].float().log_softmax(-1)


def read_state(model, family, ids, layer, component="residual"):
    found = []
    run_with_hook(model, family, ids, component, layer, lambda x: found.append(x.clone()))
    return found[0]


def write_state(model, family, ids, layer, position, value, component="residual"):
    return run_with_hook(model, family, ids, component, layer, lambda x: x[position].copy_(value))


@pytest.fixture
def build():
    return build_model


@pytest.fixture
def brute():
    return SimpleNamespace(read=read_state, write=write_state)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def tokenizer():
    backend = Tokenizer(models.WordLevel({symbol: i for i, symbol in enumerate(SYMBOLS)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="session")
def pretrained():
    @cache
    def load(name):
        return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)

    return load
