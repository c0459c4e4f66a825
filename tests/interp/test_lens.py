import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from hf_cot import HfCotError, logit_lens
from hf_cot.interp import tracer

PROMPTS = ["e1 r1 r2", "e4 r3 r2 e7 r1 e9 r0", "e5 r5 r6"]
TARGETS = [" e2", " e8 e3", " e0"]


def model_logprobs(model, tokenizer, prompt):
    with torch.no_grad():
        return model(torch.tensor([tokenizer.encode(prompt)])).logits[0].float().log_softmax(-1)


def test_last_layer_equals_the_logits_and_every_layer_takes_the_same_head(family, build, brute, tokenizer):
    model = build(family)
    lens = logit_lens(model, tokenizer, PROMPTS, TARGETS)
    for index, (prompt, target) in enumerate(zip(PROMPTS, TARGETS, strict=True)):
        ids, wanted = tokenizer.encode(prompt), tokenizer.encode(target)[0]
        final = model_logprobs(model, tokenizer, prompt)
        assert_allclose(lens.logprob[index, -1, -len(ids) :], final[:, wanted], atol=1e-4)
        assert_array_equal(lens.token_ids[index, -1, -len(ids) :], final.argmax(-1))
        assert_allclose(lens.top_logprob[index, -1, -len(ids) :], final.amax(-1), atol=1e-4)
        for layer in range(3):
            expected = brute.write(model, family, ids, 3, -1, brute.read(model, family, ids, layer)[1])
            assert lens.logprob[index, layer, 1 - len(ids)] == pytest.approx(expected[wanted].item(), abs=1e-4)
            assert lens.rank[index, layer, 1 - len(ids)] == expected.argsort(descending=True).tolist().index(wanted)


def test_ragged_prompts_are_right_aligned_and_read_as_alone(build, tokenizer, monkeypatch):
    model = build()
    lens = logit_lens(model, tokenizer, PROMPTS, TARGETS)
    assert lens.logprob.shape == lens.rank.shape == lens.token_ids.shape == (3, 4, 7)
    assert np.isnan(lens.logprob[0, :, :4]).all()
    assert (lens.rank[0, :, :4] == -1).all()
    assert (lens.token_ids[0, :, :4] == -1).all()
    monkeypatch.setattr(tracer, "LOGITS_AT_ONCE", 64)
    for index, length in enumerate([3, 7, 3]):
        alone = logit_lens(model, tokenizer, PROMPTS[index], TARGETS[index], batch_tokens=1)
        assert_allclose(lens.logprob[index, :, -length:], alone.logprob[0], atol=1e-5)


def test_scaling_a_middle_state_leaves_its_lens(build, tokenizer):
    model = build()
    plain = logit_lens(model, tokenizer, PROMPTS, TARGETS)
    model.transformer.h[0].register_forward_hook(lambda _, __, state: 100 * state)
    scaled = logit_lens(model, tokenizer, PROMPTS, TARGETS)
    assert_allclose(scaled.logprob[:, 1], plain.logprob[:, 1], atol=1e-4)
    assert not np.allclose(scaled.logprob[:, 2, -1], plain.logprob[:, 2, -1], atol=1e-2)


def test_without_targets_the_models_own_next_token_is_scored(build, tokenizer):
    model = build()
    lens = logit_lens(model, tokenizer, PROMPTS, None)
    assert lens.target_ids.tolist() == [model_logprobs(model, tokenizer, p)[-1].argmax() for p in PROMPTS]


def test_tied_logits_have_one_top_token(build, tokenizer):
    model = build("llama")
    model.lm_head.weight.data.zero_()
    lens = logit_lens(model, tokenizer, "e1 r1", " e2")
    assert (lens.token_ids == 0).all()
    assert (lens.rank == tokenizer.convert_tokens_to_ids("e2")).all()


def test_nan_is_never_rank_zero(build, tokenizer):
    model = build()
    model.transformer.wpe.weight.data[6] = torch.nan
    with pytest.raises(HfCotError, match="NaN"):
        logit_lens(model, tokenizer, PROMPTS, TARGETS)


def test_record_is_plain_json_without_padding(build, tokenizer):
    lens = logit_lens(build(), tokenizer, PROMPTS, TARGETS)
    first = json.loads(json.dumps(lens.to_record(tokenizer), allow_nan=False))["prompts"][0]
    assert (first["tokens"], first["target"]) == (["e1", "r1", "r2"], "e2")
    assert first["logprob"] == lens.logprob[0, :, -3:].tolist()
    assert first["baseline_logprob"] == first["logprob"][-1][-1]
    assert first["top_tokens"][2] == tokenizer.convert_ids_to_tokens(lens.token_ids[0, 2, -3:].tolist())


@pytest.mark.parametrize(
    ("name", "norm"), [("openai-community/gpt2", "transformer.ln_f"), ("HuggingFaceTB/SmolLM2-135M", "model.norm")]
)
def test_pretrained_lens_equals_hidden_states_through_norm_and_head(pretrained, name, norm):
    model, tokenizer = pretrained(name)
    prompt = "The capital of France is"
    lens = logit_lens(model, tokenizer, [prompt], [" Paris"])
    with torch.no_grad():
        output = model(**tokenizer(prompt, return_tensors="pt"), output_hidden_states=True)
        middle = model.lm_head(model.get_submodule(norm)(torch.cat(output.hidden_states[:-1])))
    expected = torch.cat([middle, output.logits]).log_softmax(-1)[..., tokenizer.encode(" Paris")[0]]
    assert_allclose(lens.logprob[0], expected, atol=1e-3)
