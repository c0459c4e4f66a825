from contextlib import suppress
from itertools import count

import pytest
import torch
from accelerate import cpu_offload
from numpy.testing import assert_allclose, assert_array_equal

from hf_cot import logit_lens, patch_grid

TEXTS = (["e1 r1 r2"], ["e3 r4 r5"], [" e2"])


def snapshot(model):
    return [
        (name, module, module.training, vars(module).get("forward"), *module._forward_hooks, *module._forward_pre_hooks)
        for name, module in model.named_modules()
    ]


@pytest.mark.parametrize("site", ["transformer.h.2.attn", "lm_head"])
def test_an_interruption_at_any_point_leaves_the_model_as_it_was(build, tokenizer, site):
    model = build().train()
    model.transformer.h[1].eval()
    calls = []

    def users_hook(*_):
        calls.append(1)
        if len(calls) == fail_at:
            raise KeyboardInterrupt

    model.get_submodule(site).register_forward_hook(users_hook)
    before = snapshot(model)
    for fail_at in count(1):
        calls.clear()
        with suppress(KeyboardInterrupt):
            patch_grid(model, tokenizer, *TEXTS)
        assert snapshot(model) == before
        if len(calls) < fail_at:
            break
    assert fail_at > 3
    calls.clear()
    model(torch.tensor([[3, 4]]))
    assert calls == [1]


def test_a_model_in_training_is_read_without_dropout_or_random_draws(build, tokenizer):
    expected = patch_grid(build(), tokenizer, *TEXTS)
    model = build().train()
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    random_state = torch.get_rng_state()
    assert_array_equal(patch_grid(model, tokenizer, *TEXTS).logprob, expected.logprob)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("wrap", [lambda m: cpu_offload(m, "cpu"), lambda m: torch.compile(m, backend="eager")])
def test_offloaded_and_compiled_models_read_the_same(build, tokenizer, wrap):
    model = wrap(build("llama"))
    before = snapshot(model)
    for analyse, texts in [(patch_grid, TEXTS), (logit_lens, TEXTS[::2])]:
        expected = analyse(build("llama"), tokenizer, *texts)
        assert_allclose(analyse(model, tokenizer, *texts).logprob, expected.logprob, atol=1e-5)
    assert snapshot(model) == before


def test_inference_mode_changes_nothing(build, tokenizer):
    model = build()
    with torch.inference_mode():
        found = patch_grid(model, tokenizer, *TEXTS)
    assert_allclose(found.logprob, patch_grid(model, tokenizer, *TEXTS).logprob, atol=1e-5)
