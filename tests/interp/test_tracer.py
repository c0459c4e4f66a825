import pytest
import torch
from torch.testing import assert_close

from hf_cot.interp import tracer as tracer_module
from hf_cot.interp.patching import patch_ids
from hf_cot.interp.tokens import EncodedPrompts
from hf_cot.interp.tracer import Patch, Tracer

IDS = torch.tensor([[4, 24, 25, 7], [5, 26, 23, 9]])
DONORS = torch.tensor([[6, 27, 28, 8], [10, 24, 29, 11]])
ROWS = torch.arange(2)


def test_patching_a_whole_layer_gives_the_donors_logits(family, build):
    model = build(family)
    tracer = Tracer(model)
    trace, donor = tracer.trace(IDS, reusable=True), tracer.trace(DONORS)
    for layer in range(4):
        patch = Patch(layer, torch.ones_like(IDS, dtype=torch.bool), donor.states["residual", layer])
        assert_close(tracer.logits(tracer.rerun(trace, ROWS, [patch])), model(DONORS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_several_patches_read_at_any_layer(build, brute, layer):
    model = build()
    tracer = Tracer(model)
    values = torch.randn(3, 16)
    sites = [(0, 2, "residual"), (1, 1, "mlp"), (2, 0, "residual")]
    patches = [
        Patch(at, (torch.arange(4) == position)[None], value[None, None], component)
        for (at, position, component), value in zip(sites, values, strict=True)
    ]
    found = tracer.rerun(tracer.trace(IDS, reusable=True), torch.tensor([1]), patches, layer=layer)

    def put(x, position, value):
        x[:, position] = value

    blocks = model.transformer.h
    blocks[0].register_forward_pre_hook(lambda _, args: put(args[0], 2, values[0]))
    blocks[0].mlp.register_forward_hook(lambda _, __, out: put(out, 1, values[1]))
    blocks[2].register_forward_pre_hook(lambda _, args: put(args[0], 0, values[2]))
    assert_close(found[0], brute.read(model, "gpt2", IDS[1].tolist(), layer), atol=1e-4, rtol=0)


def test_blocks_that_share_more_than_the_state_are_not_skipped(build, brute):
    model = build()
    shared = []
    model.transformer.h[0].register_forward_hook(lambda _, __, out: shared.append(out))
    model.transformer.h[1].register_forward_hook(lambda _, __, out: out + shared[-1])
    model.transformer.register_forward_pre_hook(lambda *_: shared.clear())
    grid = patch_ids(Tracer(model), EncodedPrompts(IDS, [3, 3], donors=DONORS))
    value = brute.read(model, "gpt2", DONORS[0].tolist(), 1)[2]
    expected = brute.write(model, "gpt2", IDS[0].tolist(), 1, 2, value)
    assert grid.logprob[0, 1, 2] == pytest.approx(expected[3].item(), abs=1e-4)


def test_a_patch_runs_only_the_tokens_and_blocks_that_it_can_change(build):
    model, seen = build(), []
    for index, block in enumerate(model.transformer.h):
        block.mlp.c_fc.forward = lambda x, i=index, run=block.mlp.c_fc.forward: seen.append((i, x.shape[1])) or run(x)
    tracer = Tracer(model)
    trace = tracer.trace(IDS[:1], reusable=True)
    seen.clear()
    tracer.rerun(trace, ROWS[:1], [Patch(1, (torch.arange(4) == 1)[None], torch.ones(1, 1, 16))], last_only=True)
    assert seen == [(1, 3), (2, 1)]


def test_logits_held_at_once_do_not_grow_with_the_prompts(build, monkeypatch):
    model, sizes = build(), []
    tracer = Tracer(model)
    monkeypatch.setattr(tracer_module, "LOGITS_AT_ONCE", 320)
    model.lm_head.register_forward_hook(lambda _, __, out: sizes.append(out.numel()))
    patch_ids(tracer, EncodedPrompts(IDS.repeat(20, 1), [3] * 40, donors=DONORS.repeat(20, 1)))
    assert max(sizes) == 320
