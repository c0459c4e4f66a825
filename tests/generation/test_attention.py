from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from hf_cot.generation.attention import one_token_attention
from hf_cot.models.loading import load_model, load_tokenizer
from tests.support import generated, save_text_model


@pytest.fixture(autouse=True)
def bags(monkeypatch):
    monkeypatch.setattr("hf_cot.generation.attention._FEWEST_VALUES", 0)
    with mock.patch.object(F, "embedding_bag", wraps=F.embedding_bag) as spy:
        yield spy


@pytest.mark.parametrize(
    ("case", "is_ours"),
    [("plain", True), ("padded", True), ("added mask", False), ("bias", False), ("transposed", False)],
)
def test_it_gives_what_the_stock_function_does(case, is_ours, bags):
    torch.manual_seed(0)
    query, key, value = (
        torch.randn(3, 6, 1, 8),
        torch.randn(3, 2, 7, 8),
        torch.full((5, 2, 11, 4), torch.nan)[:3, :, :7],
    )
    value = torch.randn(2, 3, 7, 4).transpose(0, 1) if case == "transposed" else value.normal_()
    padded = torch.arange(7) >= torch.tensor([0, 3, 6]).view(3, 1, 1, 1)
    mask = {"padded": padded, "added mask": torch.randn(3, 1, 1, 7)}.get(case)
    options = {"scaling": 0.7} | ({"position_bias": torch.randn(3, 6, 1, 7)} if case == "bias" else {})
    given, stock = (SimpleNamespace(num_key_value_groups=3), query, key, value, mask), ALL_ATTENTION_FUNCTIONS["sdpa"]
    with one_token_attention():
        found = ALL_ATTENTION_FUNCTIONS["sdpa"](*given, **options)[0]
    torch.testing.assert_close(found, stock(*given, **options)[0])
    assert bags.called == is_ours
    assert ALL_ATTENTION_FUNCTIONS["sdpa"] is stock


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama", "mistral"])
def test_outputs_are_stock_generates(family, tmp_path, bags):
    settings = {
        "opt": {"word_embed_proj_dim": 48, "init_std": 0.3},
        "llama": {"num_key_value_heads": 2},
        "mistral": {"num_key_value_heads": 2, "sliding_window": 4},
    }
    folder = str(save_text_model(tmp_path, family, initializer_range=0.3, **settings.get(family, {})))
    model, prompts, limits = load_model(folder), [[5, 6], list(range(2, 12)), [7, 8, 9], [4]], [6, 2, 4, 5]
    outputs = generated(model, load_tokenizer(folder), prompts, limits, 3)
    assert bags.called
    for ids, limit, output in zip(prompts, limits, outputs, strict=True):
        row = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
        assert output.tokens == model.generate(**row, max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()
