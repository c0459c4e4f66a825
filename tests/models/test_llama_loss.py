import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig

from hf_cot.models.fast.llama import scored_logits
from hf_cot.models.fast.plans import IGNORED, sparse_plan
from hf_cot.models.symbols import symbol_tokenizer, untrained_model
from hf_cot.models.target_loss import LossRunner
from tests.models.test_gpt2_loss import ROWS, batch_of

SHAPE = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
# YaRN also scales the cosines and sines.
YARN = {"rope_type": "yarn", "rope_theta": 10.0, "factor": 4.0, "original_max_position_embeddings": 512}
VARIANTS = {
    "plain": {"tie_word_embeddings": True},
    "grouped": {"num_key_value_heads": 2, "head_dim": 6, "attention_bias": True, "mlp_bias": True},
    "odd": {"num_hidden_layers": 1, "hidden_act": "gelu", "rms_norm_eps": 0.1, "rope_parameters": YARN},
}


def model_of(**settings):
    torch.manual_seed(0)
    model = untrained_model(LlamaConfig(**SHAPE | settings), symbol_tokenizer(["a", "b", "c"])).train()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model


def losses(model):
    """The stock loss of some rows, a function that gives their loss as training does, and the runner behind it."""
    ids, labels = batch_of([([3, 4], [5, 3, 4]), ([3], [4, 4]), ([5, 5, 4], [3])])
    inputs, targets = ids[:, :-1].contiguous(), labels[:, 1:].contiguous()
    stock = model(ids, labels=labels).loss
    runner = LossRunner(model, False, {"input_ids": inputs, "targets": targets})
    return stock, lambda: model(inputs, targets=targets) / (targets != IGNORED).sum(), runner


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_loss_and_every_gradient_are_the_stock_models(variant):
    model = model_of(**VARIANTS[variant])
    weights = list(model.parameters())

    @given(rows=ROWS, share=st.booleans(), moved=st.booleans())
    def check(rows, share, moved):
        ids, labels = batch_of(rows)
        positions = torch.randint(9, ids.shape, generator=torch.Generator().manual_seed(0)) if moved else None
        placed = positions[:, :-1].contiguous() if moved else None
        stock = model(ids, attention_mask=ids != 0, labels=labels, position_ids=positions).loss
        inputs = ids[:, :-1].contiguous()
        plan = sparse_plan(inputs, labels[:, 1:].contiguous(), share, placed)
        ours = torch.nn.functional.cross_entropy(scored_logits(model, inputs, plan, placed), plan.targets)
        torch.testing.assert_close(ours, stock)
        torch.testing.assert_close(torch.autograd.grad(ours, weights), torch.autograd.grad(stock, weights))

    check()


def test_in_bf16_the_loss_and_gradients_are_near_those_in_float32():
    model = model_of()
    (stock, loss, runner), weights = losses(model), list(model.parameters())
    assert runner.is_llama
    with torch.autocast("cpu", torch.bfloat16):
        ours = loss()
    torch.testing.assert_close(ours, stock, rtol=0.02, atol=0)
    for found, expected in zip(torch.autograd.grad(ours, weights), torch.autograd.grad(stock, weights), strict=True):
        assert (found - expected).norm() < 0.1 * expected.norm()


def test_attention_dropout_acts_in_training_only():
    model = model_of(attention_dropout=0.5).eval()
    stock, loss, _ = losses(model)
    torch.testing.assert_close(loss(), stock)
    model.train()
    assert loss() != loss()


def test_a_module_that_a_method_put_in_is_not_passed_by():
    model = model_of()
    model.model.layers[0].input_layernorm = torch.nn.LayerNorm(16)
    stock, loss, _ = losses(model)
    torch.testing.assert_close(loss(), stock)
