"""With several latents each token is read once, and all is as with a whole pass for each latent."""

import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig

from hf_cot.methods.latent.runner import LATENT, LatentRunner
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.runner import without_runner
from hf_cot.models.symbols import symbol_tokenizer, untrained_model
from hf_cot.models.target_loss import LossRunner
from tests.methods import plain
from tests.support import checkpoint_activations, generated

TOKENIZER = symbol_tokenizer([*"abcdef", LATENT])
Z = len(TOKENIZER) - 1
SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = {
    "gpt2": dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0),
    "llama": {"num_key_value_heads": 1},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 3},
    "lfm2": {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},  # it has to take whole passes
}
# Prompts and completions of unlike lengths, with six latents, two, and none.
ROWS = [([3, 4, 5, *[Z] * 6], [6, 1]), ([4, Z, Z], [7, 8, 3, 4, 5, 6, 7, 8, 1]), ([5, 6], [7, 1])]


def model_of(family, kind, lora=False, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, initializer_range=0.2, **SHAPE, **FAMILIES[family] | settings)
    model = untrained_model(config, TOKENIZER)
    LossRunner(model, False)
    if lora:
        own = {"target_modules": "all-linear", "init_lora_weights": False, "fan_in_fan_out": family == "gpt2"}
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=2, **own))
    LatentRunner(model, TOKENIZER, {"input": kind})
    return model.train()


def batch():
    ids = [torch.tensor(prompt + written[:-1]) for prompt, written in ROWS]
    targets = [torch.tensor([IGNORED] * (len(prompt) - 1) + written) for prompt, written in ROWS]
    return {"input_ids": pad_sequence(ids, True), "targets": pad_sequence(targets, True, IGNORED)}


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


@pytest.mark.parametrize(
    ("family", "kind", "lora", "reentrant"),
    [
        ("gpt2", "hidden", False, None),
        ("gpt2", "soft", True, False),
        ("llama", "soft", False, None),
        ("llama", "hidden", True, False),
        ("llama", "hidden", False, True),
        ("mistral", "hidden", False, False),
        ("lfm2", "hidden", False, None),
    ],
)
def test_the_losses_and_gradients_are_those_of_a_pass_for_each_latent(family, kind, lora, reentrant):
    model, rows = model_of(family, kind, lora), batch()
    with without_runner(model):
        logits = [plain.latent_logits(model, prompt + written[:-1], Z, kind) for prompt, written in ROWS]
    expected = F.cross_entropy(pad_sequence(logits, True).mT, rows["targets"], reduction="none")
    gradients = torch.autograd.grad(expected.sum(), trained(model))
    if reentrant is not None:
        checkpoint_activations(model, use_reentrant=reentrant)
    found = model(**rows, per_token=True)
    found.sum().backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close([weight.grad for weight in trained(model)], gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_checkpointing_keeps_less_and_repeats_the_dropout():
    def step(model):
        kept = []
        torch.manual_seed(1)
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(1) or each, lambda each: each):
            loss = model(**batch())
        return len(kept), torch.autograd.grad(loss, trained(model))

    model = model_of("gpt2", "hidden", attn_pdrop=0.3, resid_pdrop=0.3)
    all_kept, expected = step(model)
    checkpoint_activations(model)
    kept, found = step(model)
    assert kept < all_kept / 2
    torch.testing.assert_close(found, expected)


def test_a_target_before_the_last_latent_has_its_loss_too():
    model, ids = model_of("gpt2", "hidden"), torch.tensor([ROWS[0][0]])
    with without_runner(model):
        expected = F.cross_entropy(plain.latent_logits(model, ROWS[0][0], Z, "hidden"), ids[0], reduction="sum")
    torch.testing.assert_close(model(ids, targets=ids), expected)


@pytest.mark.parametrize(("family", "kind"), [("gpt2", "hidden"), ("llama", "soft"), ("mistral", "hidden")])
def test_training_and_generation_read_each_token_once(family, kind, monkeypatch):
    # As in a large batch, a piece of one column takes the attention for one token, also where a row has padding.
    monkeypatch.setattr("hf_cot.generation.attention._FEWEST_VALUES", 0)
    model, read = model_of(family, kind), []
    prompts = [prompt for prompt, _ in ROWS]
    with without_runner(model), torch.no_grad():
        expected = [plain.latent_logits(model, prompt, Z, kind)[-1].argmax().item() for prompt in prompts]
    mlp = next(module for name, module in model.named_modules() if name.endswith(".0.mlp"))
    mlp.register_forward_pre_hook(lambda _, states: read.append(states[0].shape[1]))
    outputs = generated(model, TOKENIZER, prompts, [1] * 3, 3)
    assert [each.tokens[0] for each in outputs] == expected
    model(**{name: values[:1] for name, values in batch().items()})
    assert (read[:7], read[7:]) == ([3, 1, 1, 1, 1, 1, 1], [3, 1, 1, 1, 1, 1, 2])
