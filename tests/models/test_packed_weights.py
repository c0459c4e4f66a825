import pytest
import torch
from peft import LoraConfig, get_peft_model

from hf_cot.models.fast.packed_weights import packable_layers, packed_weights
from hf_cot.models.loading import load_model, load_tokenizer
from tests.support import generated, save_text_model

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="Only x86 packs its weights.")


@pytest.fixture(autouse=True)
def every_layer_is_packed(monkeypatch):
    monkeypatch.setattr("hf_cot.models.fast.packed_weights.IS_AMD", True)
    monkeypatch.setattr("hf_cot.models.fast.packed_weights._SMALLEST_MATRIX", 0)
    monkeypatch.setattr("hf_cot.generation.local._WORTH_PACKING", 0)


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox", "opt"])
def test_outputs_are_stock_generates_before_and_after_the_weights_change(family, lora, tmp_path):
    folder = str(save_text_model(tmp_path, family, **({"word_embed_proj_dim": 48} if family == "opt" else {})))
    model, tokenizer = load_model(folder), load_tokenizer(folder)
    if lora:
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", fan_in_fan_out=family == "gpt2")).eval()
    prompts = tokenizer(["Ann", "Ann has 3 pens and a cat.", "How many pens has"])["input_ids"]
    for seed in range(2):
        torch.manual_seed(seed)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.3)
        assert packable_layers(model)
        outputs = generated(model, tokenizer, prompts, [6] * 3, 2)
        for ids, output in zip(prompts, outputs, strict=True):
            row = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
            assert output.tokens == model.generate(**row, max_new_tokens=6, do_sample=False)[0, len(ids) :].tolist()


def test_a_layer_reads_strided_input_follows_autocast_and_trains_again_after_an_error():
    layer, x = torch.nn.Linear(24, 40), torch.randn(5, 7, 48)[:, -1:, ::2]
    expected = layer(x)
    with pytest.raises(KeyboardInterrupt), torch.no_grad(), packed_weights(packable_layers(layer)):  # noqa: PT012
        torch.testing.assert_close(layer(x), expected)
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.bfloat16
        raise KeyboardInterrupt
    layer(x).sum().backward()
    torch.testing.assert_close(layer.bias.grad, torch.full((40,), 5.0))


@pytest.mark.parametrize("rows", [1, 200])
def test_a_layer_gives_its_product_on_few_rows_and_on_many(rows):
    layer, x = torch.nn.Linear(24, 40), torch.randn(rows, 1, 24)
    with torch.no_grad(), packed_weights(packable_layers(layer)):
        torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)


def test_a_model_too_large_for_a_second_copy_is_not_packed(monkeypatch):
    monkeypatch.setattr("hf_cot.models.fast.packed_weights._MOST_WEIGHTS", 99)
    assert packable_layers(torch.nn.Linear(9, 11))
    assert not packable_layers(torch.nn.Linear(10, 10))
