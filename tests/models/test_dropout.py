import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hf_cot.models.dropout import switch_off_dropout
from hf_cot.training.config import CHECKPOINTING
from tests.support import is_pinned

SHAPE = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
EXPERTS = {"intermediate_size": 16, "num_key_value_heads": 2, "num_local_experts": 4, "router_jitter_noise": 0.5}
FAMILIES = {
    "llama": {"intermediate_size": 16, "attention_dropout": 0.5},
    "gpt2": {},
    "opt": {"ffn_dim": 16, "layerdrop": 0.5},
    "falcon": {"hidden_dropout": 0.5, "attention_dropout": 0.5},
    "bloom": {"hidden_dropout": 0.5},
    "mixtral": EXPERTS,
    "phimoe": EXPERTS,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_training_has_the_gradients_of_evaluation_and_still_recomputes_activations(family):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE | FAMILIES[family]))
    ids, passes = torch.randint(2, 20, (4, 6)), []

    def gradient():
        model.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        return model.get_input_embeddings().weight.grad

    model.eval()
    expected = gradient()
    model.train()
    assert not torch.allclose(gradient(), expected)
    getattr(model, f"{CHECKPOINTING}_enable")()
    config = model.config.to_dict()
    switch_off_dropout(model)
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    next(blocks[0].children()).register_forward_pre_hook(lambda *_: passes.append(1))
    torch.testing.assert_close(gradient(), expected)
    is_falcon = family == "falcon" and is_pinned("transformers")  # its blocks read their rates from the config
    assert len(passes) == (1 if is_falcon else 2)
    assert all(module.training for module in model.modules())
    assert model.config.to_dict() == config
