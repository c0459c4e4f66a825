"""Long rows give what stock transformers gives. Here a row is long from 13 tokens on."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoConfig, DynamicCache

from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.long.attention import causal_attention, long_attention
from hf_cot.models.symbols import symbol_tokenizer, untrained_model
from hf_cot.models.target_loss import LossRunner
from tests.support import checkpoint_activations

SHAPE = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "head_dim": 4}
FAMILIES = {
    "gpt2": dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0),
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 7},
    "gemma2": GROUPED | {"sliding_window": 7, "final_logit_softcapping": 1.0},  # with eager attention
    "phi": {},  # its head has a bias
    "bloom": {},  # it has its own attention, which works on the mask
}
WIDTH = 19
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch):
    monkeypatch.setattr("hf_cot.models.long.stretches.LONGEST_WHOLE", 12)
    monkeypatch.setattr("hf_cot.models.long.stretches.STRETCH", 8)


def model_of(family):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, initializer_range=0.3, **SHAPE, **FAMILIES[family])
    return untrained_model(config, symbol_tokenizer(list("abcde"))).train()


def assert_same(found, expected, weights):
    """With the gradients of a sum in which each value has a weight of its own."""
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
    shares = torch.rand_like(found)
    with long_attention():
        ours = torch.autograd.grad(found, weights, shares)
    torch.testing.assert_close(ours, torch.autograd.grad(expected, weights, shares), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_losses_margins_and_gradients(family, kernels, monkeypatch):
    monkeypatch.setattr("hf_cot.models.fast.matmul._ONEDNN_IS_FASTER", kernels)
    model, ids, targets = model_of(family), *torch.randint(3, 8, (2, 3, WIDTH))
    targets[0, :5] = targets[1, 9:] = IGNORED
    logits = model(ids).logits
    expected = F.cross_entropy(logits.mT, targets, reduction="none")
    runner = LossRunner(model, not kernels, {"input_ids": ids, "targets": targets} if kernels else None)
    assert (runner.is_gpt2 or runner.is_packed) == (kernels and family not in ("gemma2", "bloom"))
    if not kernels:
        checkpoint_activations(model)
    with long_attention():
        losses, margins = model(ids, targets=targets, per_token=True, with_margins=True)
        torch.testing.assert_close(model(ids, targets=targets), expected.sum())
    below_top = logits.amax(-1) - logits.gather(2, targets.clamp(min=0)[..., None])[..., 0]
    torch.testing.assert_close(margins, below_top * (targets != IGNORED), atol=2e-5, rtol=1e-4)
    assert_same(losses, expected, list(model.parameters()))


@pytest.mark.parametrize("layout", ["left", "right", "packed", "cached"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_rows_that_need_a_mask(family, layout):
    model, ids = model_of(family), torch.randint(3, 8, (2, WIDTH))
    column, cache = torch.arange(WIDTH), DynamicCache(config=model.config)
    mask = column >= torch.tensor([[9], [11]]) if layout == "left" else column < torch.tensor([[WIDTH], [10]])
    inputs = {"attention_mask": mask.long()}
    if layout == "packed":
        inputs = {"position_ids": torch.stack([column % 11, column % 5])}
    if layout == "cached":
        with torch.no_grad():
            model(ids[:, :9], past_key_values=cache)
        inputs = {"past_key_values": cache}
    expected = model(ids, use_cache=False, **deepcopy(inputs)).logits[mask]
    with long_attention():
        found = model(ids, use_cache=False, **inputs).logits[mask]
    assert_same(found, expected, list(model.parameters()))


def test_attention_that_is_asked_for_its_weights_gives_them():
    model, ids = model_of("gemma2"), torch.randint(3, 8, (1, WIDTH))
    expected = model(ids, output_attentions=True).attentions
    with long_attention():
        torch.testing.assert_close(model(ids, output_attentions=True).attentions, expected)


def test_dropout_drops_the_same_weights_in_both_passes():
    torch.manual_seed(0)
    query, key = torch.randn(2, 8, 2, WIDTH, WIDTH, requires_grad=True)
    value = torch.eye(WIDTH).expand_as(key).clone().requires_grad_()  # so that attention gives its weights
    found = causal_attention(query, key, value, 0.2, dropout=0.25)
    is_earlier = torch.ones(WIDTH, WIDTH).tril().bool()
    assert (found[..., is_earlier] == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    weights = (0.2 * query @ key.mT).masked_fill(~is_earlier, -torch.inf).softmax(-1)
    assert_same(found, (weights * (found != 0) / 0.75) @ value, [query, key, value])
