import pytest
import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

import hf_cot
from hf_cot import HfCotError, logit_lens
from hf_cot.interp.tokens import encode, with_targets


def first_tokens(tokenizer, prompts, targets):
    return with_targets(None, tokenizer, prompts, targets).targets


@pytest.fixture(scope="module")
def gpt2():
    return AutoTokenizer.from_pretrained("openai-community/gpt2")


def test_the_target_is_the_token_that_really_follows(gpt2):
    found = first_tokens(gpt2, ["It is in", "It is in\n"], [" Paris, France", "Paris"])
    assert gpt2.convert_ids_to_tokens(found) == ["ĠParis", "Paris"]


def test_two_targets_with_one_first_token_are_flagged(gpt2):
    with pytest.warns(UserWarning, match="'New York', 'New Zealand'.*share their first token, ' New'"):
        first_tokens(gpt2, ["He is in", "She is in"], [" New York", " New Zealand"])


@pytest.mark.filterwarnings("ignore:A blank token")
def test_the_token_after_a_targets_blank_is_scored(build):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    model, written = build("llama", vocab_size=len(tokenizer)), tokenizer("2 + 3 = 5")["input_ids"]
    expected = model(torch.tensor([written[:-1]])).logits[0, -1].log_softmax(-1)[written[-1]].item()
    with pytest.warns(UserWarning, match="blank token"):
        assert logit_lens(model, tokenizer, "2 + 3 =", " 5").baseline_logprob[0] == pytest.approx(expected, abs=1e-4)
    for function, other in ((hf_cot.patch_grid, "donors"), (hf_cot.ablate_heads, "reference")):
        spaced = function(model, tokenizer, "2 + 3 =", targets=" 5", against=" 7", **{other: "4 + 3 ="})
        moved = function(model, tokenizer, "2 + 3 = ", targets="5", against="7", **{other: "4 + 3 = "})
        assert spaced.logit_diff.tolist() == moved.logit_diff.tolist()
    with pytest.raises(HfCotError, match="not written at one position"):
        logit_lens(model, tokenizer, "2 + 3 =", " 5", against=" cat")


def test_a_target_that_merges_with_its_prompt_is_refused(gpt2):
    with pytest.raises(HfCotError, match="merges with the end of its prompt"):
        first_tokens(gpt2, ["It is in "], ["Paris"])


def test_an_end_token_that_doubles_as_unknown_is_accepted(gpt2):
    assert encode(gpt2, ["<|endoftext|>Hi"])[0][0] == gpt2.eos_token_id


def test_one_bos_and_no_closing_eos(tokenizer):
    special = [("<s>", 1), ("</s>", 2)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A </s>", special_tokens=special)
    expected = tokenizer.convert_tokens_to_ids(["<s>", "e1", "r1", "e2"])
    assert encode(tokenizer, ["e1 r1", "<s> e1 r1"]) == [expected[:3]] * 2
    assert first_tokens(tokenizer, ["e1 r1"], [" e2"]) == expected[3:]


@pytest.mark.parametrize(
    ("prompts", "targets", "message"),
    [
        (["e1 r1", "e1 r77 r2"], [" e2", " e2"], "does not know the symbol 'r77' in prompt 1"),
        (["e1 r1"], [" e99"], "does not know the symbol 'e99' in target 0"),
        (["e1 r1"], ["e2"], "start the target with the space"),
        (["e1 r1"], [""], "Target 0 .* has no tokens"),
        ([""], [" e2"], "Prompt 0 has no tokens"),
        ([], [], "no prompts"),
        ([[3, 4]], [" e2"], "must be a string"),
        (["e1 r1", "e2 r1"], " e2", "1 targets for 2 prompts"),
        (["e1" + " r1" * 16], [" e2"], "Prompt 0 has 17 tokens, and the model reads at most 16"),
    ],
)
def test_refusals_name_the_cause(build, tokenizer, prompts, targets, message):
    with pytest.raises(HfCotError, match=message):
        logit_lens(build(), tokenizer, prompts, targets)


def test_a_prompt_may_fill_the_context(build, tokenizer):
    assert logit_lens(build(), tokenizer, "e1" + " r1" * 15, " e2").rank.shape == (1, 4, 16)


def test_another_models_tokenizer_is_refused(build, gpt2):
    with pytest.raises(HfCotError, match="own tokenizer"):
        logit_lens(build(), gpt2, "Paris is in", " France")
