import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from peft import LoraConfig, get_peft_model

from hf_cot import HfCotError, logit_lens, patch_grid
from hf_cot.interp.patching import back_patch

PROMPTS = ["e1 r1 r2", "e4 r3 r2 e7 r1 e9 r0", "e5 r5 r6"]
DONORS = ["e3 r4 r2", "e4 r3 r8 e7 r2 e9 r1", "e5 r5 r7"]
TARGETS = [" e2", " e8", " e0"]


def assert_equals_brute_force(grid, brute, model, family, tokenizer, prompts, donors, component="residual"):
    for index, (prompt, donor) in enumerate(zip(prompts, donors, strict=True)):
        ids, target = tokenizer.encode(prompt), tokenizer.encode(TARGETS[index])[0]
        for layer in range(component != "residual", grid.logprob.shape[1]):
            values = brute.read(model, family, tokenizer.encode(donor), layer, component)
            for position in range(-len(ids), 0):
                expected = brute.write(model, family, ids, layer, position, values[position], component)
                assert grid.logprob[index, layer, position] == pytest.approx(expected[target].item(), abs=1e-4)
                assert grid.rank[index, layer, position] == (expected > expected[target]).sum()
                assert grid.token_ids[index, layer, position] == expected.argmax()


@pytest.mark.parametrize("component", ["residual", "attention", "mlp"])
def test_grid_equals_a_brute_force_hook(family, component, build, brute, tokenizer):
    model = build(family)
    prompts, donors = ["e1 r1 r2 e5", "e4 r3 r2 e7"], ["e3 r4 r2 e6", "e4 r5 r8 e7"]
    if family == "mamba" and component != "residual":
        with pytest.raises(HfCotError, match=f"block 1 has no single {component}"):
            patch_grid(model, tokenizer, prompts, donors, TARGETS[:2], component=component)
        return
    grid = patch_grid(model, tokenizer, prompts, donors, TARGETS[:2], component=component)
    assert_equals_brute_force(grid, brute, model, family, tokenizer, prompts, donors, component)
    assert np.isnan(grid.logprob[:, 0]).all() == (component != "residual")
    assert np.ptp(grid.logprob[0, 1:]) > 1e-3


@pytest.mark.parametrize("batch_tokens", [1, 7, 1024])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_ragged_prompts_are_patched_as_alone(build, brute, tokenizer, batch_tokens, attention):
    model = build()
    model.set_attn_implementation(attention)
    grid = patch_grid(model, tokenizer, PROMPTS, DONORS, TARGETS, batch_tokens=batch_tokens)
    assert grid.logprob.shape == grid.rank.shape == (3, 4, 7)
    assert np.isnan(grid.logprob[0, :, :4]).all()
    assert (grid.rank[0, :, :4] == -1).all()
    assert_equals_brute_force(grid, brute, model, "gpt2", tokenizer, PROMPTS, DONORS)


def test_the_other_direction_runs_the_donor(build, brute, tokenizer):
    model = build()
    grid = patch_grid(model, tokenizer, PROMPTS, DONORS, TARGETS, direction="prompt_to_donor")
    assert_equals_brute_force(grid, brute, model, "gpt2", tokenizer, DONORS, PROMPTS)


def test_patching_from_itself_changes_nothing(build, tokenizer):
    model, ids = build(), torch.tensor([tokenizer.encode(PROMPTS[0])])
    grid = patch_grid(model, tokenizer, PROMPTS[0], PROMPTS[0], TARGETS[0])
    assert (grid.logprob == grid.baseline_logprob[0]).all()
    expected = model(ids).logits[0, -1].log_softmax(-1)[tokenizer.convert_tokens_to_ids("e2")]
    assert grid.baseline_logprob[0] == pytest.approx(expected.item(), abs=1e-5)


def test_back_patching_equals_a_brute_force_hook(build, brute, tokenizer):
    model, positions = build("llama"), [1, -3, -1]
    found = back_patch(model, tokenizer, PROMPTS, TARGETS, position=positions)
    assert found.logprob.shape == (3, 4, 4)
    for index, source, destination in np.ndindex(3, 4, 4):
        if destination > source:
            assert np.isnan(found.logprob[index, source, destination])
            continue
        ids, at = tokenizer.encode(PROMPTS[index]), positions[index]
        expected = brute.write(model, "llama", ids, destination, at, brute.read(model, "llama", ids, source)[at])
        target = tokenizer.encode(TARGETS[index])[0]
        assert found.logprob[index, source, destination] == pytest.approx(expected[target].item(), abs=1e-4)


@pytest.mark.parametrize("dora", [False, True])
def test_lora_equals_the_merged_model_and_not_the_base(build, tokenizer, dora):
    def measure(model):
        lens = logit_lens(model, tokenizer, PROMPTS, TARGETS)
        grids = [patch_grid(model, tokenizer, PROMPTS, DONORS, TARGETS, component=c) for c in ("residual", "mlp")]
        return np.stack([found.logprob for found in (lens, *grids)])

    base = measure(build("llama"))
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, use_dora=dora, task_type="CAUSAL_LM")
    model = get_peft_model(build("llama"), config)
    adapted = measure(model)
    assert (np.nanmax(np.abs(adapted - base), axis=(1, 2, 3)) > 0.05).all()
    assert_allclose(adapted, measure(model.merge_and_unload()), atol=1e-4)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.bfloat16, 0.15), (torch.float16, 0.02), (torch.float64, 1e-4)])
def test_other_dtypes_stay_near_float32(build, tokenizer, dtype, atol):
    expected = patch_grid(build("llama"), tokenizer, PROMPTS, DONORS, TARGETS)
    found = patch_grid(build("llama").to(dtype), tokenizer, PROMPTS, DONORS, TARGETS)
    assert_allclose(found.logprob, expected.logprob, atol=atol)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_equals_the_cpu(build, tokenizer):
    for analyse, texts in [(logit_lens, ()), (patch_grid, (DONORS,)), (back_patch, ())]:
        found, expected = (analyse(build().to(d), tokenizer, PROMPTS, *texts, TARGETS) for d in ("cuda", "cpu"))
        assert_allclose(found.logprob, expected.logprob, atol=1e-3)


@pytest.mark.parametrize("site", ["1", "1.mlp.act", "1.attn.c_attn", "2.mlp", "1.ln_1"])
def test_a_users_hook_that_moves_things_between_positions_takes_part(build, brute, tokenizer, site):
    model = build()
    model.transformer.h.get_submodule(site).register_forward_hook(lambda _, __, out: out.cumsum(1))
    grid = patch_grid(model, tokenizer, PROMPTS, DONORS, TARGETS)
    assert_equals_brute_force(grid, brute, model, "gpt2", tokenizer, PROMPTS, DONORS)


@pytest.mark.parametrize(
    ("name", "family"), [("openai-community/gpt2", "gpt2"), ("HuggingFaceTB/SmolLM2-135M", "llama")]
)
def test_pretrained_grid_equals_a_brute_force_hook(pretrained, brute, name, family):
    model, tokenizer = pretrained(name)
    prompt, donor = "Paris is in", "London is in"
    grid = patch_grid(model, tokenizer, [prompt], [donor], [" France"])
    target, top = tokenizer.encode(" France")[0], model.config.num_hidden_layers
    for layer, position in [(0, 0), (4, 1), (top - 1, 0), (top, 2)]:
        value = brute.read(model, family, tokenizer.encode(donor), layer)[position]
        expected = brute.write(model, family, tokenizer.encode(prompt), layer, position, value)
        assert grid.logprob[0, layer, position] == pytest.approx(expected[target].item(), abs=1e-3)
    assert grid.logprob[0, 0, 0] < grid.baseline_logprob[0] - 1
    assert_array_equal(grid.logprob[0, 0, 1:], grid.baseline_logprob[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"donors": "e1 r1"}, "Donor 0 has 2 tokens and its prompt has 3"),
        ({"donors": "e1 r1", "direction": "prompt_to_donor"}, "Donor 0 has 2 tokens and its prompt has 3"),
        ({"donors": "e1 r1 r99"}, "'r99' in donor 0"),
        ({"donors": DONORS}, "3 donors for 1 prompts"),
        ({"component": "head"}, "Choose from residual, attention, mlp"),
        ({"direction": "up"}, "Choose from donor_to_prompt, prompt_to_donor"),
        ({"batch_tokens": 0}, "at least 1"),
    ],
)
def test_refusals_name_the_cause(build, tokenizer, changes, message):
    with pytest.raises(HfCotError, match=message):
        patch_grid(build(), tokenizer, **{"prompts": PROMPTS[0], "donors": DONORS[0], "targets": " e2"} | changes)


def test_back_patching_refuses_a_position_outside_a_prompt(build, tokenizer):
    with pytest.raises(HfCotError, match="Prompt 0 has no position 5"):
        back_patch(build(), tokenizer, PROMPTS, TARGETS, position=5)
