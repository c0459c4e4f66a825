from copy import deepcopy

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import hf_cot
from hf_cot import back_patch
from tests.interp.conftest import FAMILIES

PROMPTS, DONORS = ["e1 r1 r2 e4", "e7 r3", "e2 r2 r1 e9"], ["e1 r5 r2 e4", "e8 r3", "e3 r0 r4 e5"]
TARGETS, RIVALS = [" e3", " e5", " e0"], [" e6", " e2", " e1"]
JOINING = ("o_proj", "out_proj", "c_proj", "dense")


def joining_layers(model, family):
    (blocks, _, attention, _), _ = FAMILIES[family]
    attentions = (block.get_submodule(attention.partition(".")[0]) for block in model.get_submodule(blocks))
    return [next(part for name, part in each.named_modules() if name.endswith(JOINING)) for each in attentions]


@torch.no_grad()
def brute_force(model, family, ids, others):
    """(layers, heads, vocabulary): the last logits when each head in turn gives its mean on `others`."""
    found = []
    for joining in joining_layers(model, family):
        seen = []
        with joining.register_forward_pre_hook(lambda _, args, seen=seen: seen.append(args[0].clone())):
            model(torch.tensor(others), use_cache=False)
        for head in range(4):

            def swap(_, args, head=head, seen=seen):
                changed = args[0].clone()
                changed[..., 4 * head : 4 * head + 4] = seen[0].mean(0)[..., 4 * head : 4 * head + 4]
                return changed

            with joining.register_forward_pre_hook(swap):
                found.append(model(torch.tensor([ids]), use_cache=False).logits[0, -1])
    return torch.stack(found).view(-1, 4, found[0].shape[0])


def assert_grid(grid, index, logits, target, rival):
    assert grid.logprob[index] == pytest.approx(logits.log_softmax(-1)[..., target].numpy(), abs=1e-4)
    assert grid.logit_diff[index] == pytest.approx((logits[..., target] - logits[..., rival]).numpy(), abs=1e-4)
    assert (grid.rank[index] == (logits > logits[..., target, None]).sum(-1).numpy()).all()


def test_patching_and_ablating_a_head_equal_a_brute_force_hook(build, family, tokenizer):
    model, (rows, donors, targets, rivals) = (
        build(family),
        (tokenizer(x)["input_ids"] for x in (PROMPTS, DONORS, TARGETS, RIVALS)),
    )
    if family == "mamba":
        with pytest.raises(hf_cot.HfCotError, match="MambaForCausalLM: it has no attention heads"):
            hf_cot.patch_heads(model, tokenizer, PROMPTS, DONORS, TARGETS)
        return
    patched = hf_cot.patch_heads(model, tokenizer, PROMPTS, DONORS, TARGETS, against=RIVALS, batch_tokens=20)
    ablated = hf_cot.ablate_heads(model, tokenizer, PROMPTS, TARGETS, reference=DONORS, against=RIVALS, batch_tokens=4)
    assert patched.logprob.shape == (3, 3, 4)
    for index, (row, [target], [rival]) in enumerate(zip(rows, targets, rivals, strict=True)):
        assert_grid(patched, index, brute_force(model, family, row, [donors[index]]), target, rival)
        alike = [donor for donor in donors if len(donor) == len(row)]
        assert_grid(ablated, index, brute_force(model, family, row, alike), target, rival)
    assert np.abs(patched.logprob - patched.baseline_logprob[:, None, None]).max() > 1e-3


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_adapter_gives_what_its_merged_model_does(build, family, tokenizer):
    model = get_peft_model(build(family), LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)).eval()
    merged = deepcopy(model).merge_and_unload()
    own, same, base = (
        hf_cot.patch_heads(x, tokenizer, PROMPTS, DONORS, TARGETS) for x in (model, merged, build(family))
    )
    assert own.logprob == pytest.approx(same.logprob, abs=1e-4)
    assert own.logprob != pytest.approx(base.logprob, abs=1e-2)
    scores = [hf_cot.attribute_edges(each, tokenizer, PROMPTS, DONORS, TARGETS).scores for each in (model, merged)]
    torch.testing.assert_close(*scores, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "mamba"])
def test_attention_patterns_are_those_of_stock_transformers(build, family, tokenizer):
    model = build(family)
    kernel = model.config._attn_implementation
    found = hf_cot.attention_patterns(model, tokenizer, PROMPTS)
    assert model.config._attn_implementation == kernel
    eager = build(family, attn_implementation="eager")
    for index, ids in enumerate(tokenizer(PROMPTS)["input_ids"]):
        expected = torch.cat(eager(torch.tensor([ids]), output_attentions=True, use_cache=False).attentions).detach()
        assert found.weights[index, :, :, -len(ids) :, -len(ids) :] == pytest.approx(expected.numpy(), abs=1e-5)
    assert np.isnan(found.weights[1, :, :, :2]).all()


def test_a_logit_difference_is_the_gap_between_two_targets_wherever_one_is_taken(build, tokenizer):
    model = build("gemma2")
    for function, inputs in (
        (hf_cot.logit_lens, [PROMPTS]),
        (hf_cot.patch_grid, [PROMPTS, DONORS]),
        (back_patch, [PROMPTS]),
    ):
        own, rival = (function(model, tokenizer, *inputs, texts) for texts in (TARGETS, RIVALS))
        both = function(model, tokenizer, *inputs, TARGETS, against=RIVALS)
        np.testing.assert_allclose(both.logit_diff, own.logprob - rival.logprob, atol=1e-5)
        np.testing.assert_allclose(both.baseline_logit_diff, own.baseline_logprob - rival.baseline_logprob, atol=1e-5)
        assert np.isnan(own.logit_diff).all()
        assert "logit_diff" in both.to_frame()
        assert "logit difference" in both.plot().axes[1].get_ylabel()
    with pytest.raises(hf_cot.HfCotError, match="always 0"):
        hf_cot.logit_lens(model, tokenizer, PROMPTS, TARGETS, against=TARGETS)


def test_a_mean_over_one_prompt_is_refused(build, tokenizer):
    with pytest.raises(hf_cot.HfCotError, match="Only one prompt has 2 tokens"):
        hf_cot.ablate_heads(build(), tokenizer, PROMPTS, TARGETS)


def test_gpt2_has_the_published_heads_for_indirect_objects(pretrained):
    """Wang et al.: 9.9 moves the name, 10.7 and 11.10 work against it, and 8.6 and 8.10 inhibit the subject."""
    text = "When {} and {} went to the store, {} gave a drink to"
    names = [("Mary", "John"), ("Tom", "Anna")]
    prompts, donors = ([text.format(a, b, (b, a)[swapped]) for a, b in names] for swapped in (0, 1))
    targets, rivals = ([f" {pair[at]}" for pair in names] for at in (0, 1))
    grid = hf_cot.patch_heads(*pretrained("openai-community/gpt2"), prompts, donors, targets, against=rivals)
    change = (grid.logit_diff - grid.baseline_logit_diff[:, None, None]).mean(0)
    ranked = [divmod(int(index), 12) for index in change.argsort(axis=None)]
    assert {(9, 9), (8, 6), (8, 10)} <= set(ranked[:6])
    assert set(ranked[-2:]) == {(10, 7), (11, 10)}
