from random import Random
from unittest import mock

import pytest
import torch

from hf_cot import HfCotError
from hf_cot.models.loading import load_model, load_tokenizer
from tests.support import generated, save_text_model

PROMPTS = ["Ann", "Ann has 3 pens and a cat. She gets 4 more.", "How many pens has", "She has 1+2=", "a cat and a"]
LIMITS = [12, 3, 7, 12, 9]
FAMILIES = {
    "gpt2": {},
    "llama": {"num_key_value_heads": 2},
    "gemma2": {"head_dim": 12, "num_key_value_heads": 2, "sliding_window": 4},
    "gpt_neox": {},
    "bloom": {},
    "opt": {"word_embed_proj_dim": 48, "init_std": 0.3},
    "phi3": {"pad_token_id": 1},
    "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
}


def loaded(folder):
    return load_model(str(folder)), load_tokenizer(str(folder))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_ragged_batch_gives_what_stock_generate_gives_for_each_prompt_alone(family, tmp_path):
    model, tokenizer = loaded(save_text_model(tmp_path, family, initializer_range=0.3, **FAMILIES[family]))
    prompts = tokenizer(PROMPTS)["input_ids"]
    outputs = generated(model, tokenizer, prompts, LIMITS, 4)
    for ids, limit, output in zip(prompts, LIMITS, outputs, strict=True):
        row = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
        alone = model.generate(**row, max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()
        assert (output.text, output.cut_off) == (
            tokenizer.decode([token for token in alone if token != 1]),
            alone[-1] != 1,
        )


def test_real_gpt2_stops_at_the_line_that_answers():
    model, tokenizer = loaded("openai-community/gpt2")
    prompts = tokenizer(["1\n2\n3\n4\n", "Monday\nTuesday\nWednesday\nThursday\nFriday\nSaturday\n"])["input_ids"]
    outputs = generated(model, tokenizer, prompts, [8, 8], 2, lambda text: "6" in text)
    assert (outputs[0].text, outputs[0].cut_off) == ("5\n6\n", False)
    assert outputs[1].text.startswith("Sunday\n")
    assert outputs[1].cut_off


def test_the_last_position_cuts_an_output_off(tmp_path):
    model, tokenizer = loaded(save_text_model(tmp_path, "gpt2", max_position_embeddings=8))
    outputs = generated(model.train(), tokenizer, [[0] * 8, [0, 5]], [100, 100], 2)
    assert [output.cut_off for output in outputs] == [True, True]
    assert model.training


@pytest.mark.parametrize("family", ["gpt_neo", "mpt"])
def test_padding_takes_no_position_from_a_shorter_row(family, tmp_path):
    neo = {"attention_types": [[["global", "local"], 1]], "window_size": 4, "max_position_embeddings": 12}
    settings = neo if family == "gpt_neo" else {"max_seq_len": 12}
    model, tokenizer = loaded(save_text_model(tmp_path, family, initializer_range=0.3, **settings))
    prompts = [list(range(2, 12)), [5, 6], [7, 8, 9, 10]]
    for ids, output in zip(prompts, generated(model, tokenizer, prompts, [100] * 3, 3), strict=True):
        assert len(ids + output.tokens) == 13
        assert (
            output.tokens
            == model(torch.tensor([ids + output.tokens[:-1]])).logits[0, len(ids) - 1 :].argmax(-1).tolist()
        )


@pytest.mark.parametrize("temperature", [0, 1.0])
def test_a_model_with_nan_weights_gets_no_score(text_model, temperature):
    model, tokenizer = loaded(text_model)
    torch.nn.init.constant_(model.model.norm.weight, torch.nan)
    with pytest.raises(HfCotError, match="NaN"):
        generated(model, tokenizer, [[0, 5]], [3], 1, temperature=temperature)


@pytest.mark.parametrize("family", ["gpt2", "llama", "opt"])
def test_rows_that_share_an_opening_repeat_leave_and_join_give_what_each_gives_alone(family, tmp_path):
    model, tokenizer = loaded(save_text_model(tmp_path, family, initializer_range=0.3, **FAMILIES[family]))
    random = Random(0)
    opening = random.choices(range(2, 200), k=7)
    prompts = [opening + random.choices(range(2, 200), k=random.choice([0, 1, 2, 20, 21, 22])) for _ in range(10)] * 2
    limits, read = [random.choice([1, 2, 5, 40]) for _ in prompts], []
    counting = model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.extend(ids[0].flatten()))
    with counting, mock.patch("hf_cot.generation.batch.tokens_per_pass", return_value=50):
        outputs = generated(model, tokenizer, prompts, limits, 8)
    assert len(read) < sum(map(len, prompts)) / 2 + sum(limits)
    for ids, limit, output in zip(prompts, limits, outputs, strict=True):
        row = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
        assert output.tokens == model.generate(**row, max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()


@pytest.mark.parametrize(
    ("family", "is_read_once"), [("gpt2", True), ("llama", True), ("opt", True), ("gemma2", False)]
)
def test_the_starts_of_one_text_read_it_once_and_give_what_each_gives_alone(family, is_read_once, tmp_path):
    model, tokenizer = loaded(save_text_model(tmp_path, family, initializer_range=0.3, **FAMILIES[family]))
    text, read = Random(0).choices(range(2, 200), k=40), []
    prompts = [text[:length] for length in (3, 4, 11, 12, 38, 40) for _ in range(3)] + [[*text[:20], 1]]
    counting = model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    in_parts = mock.patch("hf_cot.generation.local._CACHED_LOGITS", 2 * model.config.vocab_size)
    with counting, in_parts, mock.patch("hf_cot.generation.batch._STRETCH", 9):
        outputs = generated(model, tokenizer, prompts, [1 + at % 4 for at in range(19)], 5, temperature=1.0)
    # The last prompt parts from the text, and shares only its first two tokens with all. No last token is read.
    assert (sum(read) == 40 + 19 + sum(len(output.tokens) - 1 for output in outputs)) == is_read_once
    for at, (ids, output) in enumerate(zip(prompts, outputs, strict=True)):
        stream = Random(str(at))
        for count, token in enumerate(output.tokens):
            passed = model(torch.tensor([ids + output.tokens[:count]])).logits[0, -1].softmax(-1).cumsum(-1)
            assert token == (passed < 1 - stream.random()).sum()


@pytest.mark.parametrize("temperature", [0, 1.0])
def test_longrope_turns_each_row_by_its_own_length(tmp_path, temperature):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 6, "long_factor": [8.0] * 6, "rope_theta": 100.0}
    settings = {"rope_parameters": rope, "original_max_position_embeddings": 10, "max_position_embeddings": 80}
    model, tokenizer = loaded(save_text_model(tmp_path, "phi3", initializer_range=0.3, pad_token_id=1, **settings))
    prompts = [Random(length).choices(range(2, 200), k=length) for length in (2, 5, 9, 10, 11, 20)]

    def written(size):
        outputs = generated(model, tokenizer, prompts, [7] * 6, size, temperature=temperature)
        return [output.tokens for output in outputs]

    assert written(6) == written(1)
    for ids, tokens in zip(prompts, [] if temperature else written(6), strict=False):
        whole_rows = (model(torch.tensor([ids + tokens[:at]])).logits[0, -1] for at in range(len(tokens)))
        assert tokens == [logits.argmax() for logits in whole_rows]


def test_a_model_in_training_is_put_back_through_train_and_keeps_each_modules_mode(text_model):
    model, tokenizer = loaded(text_model)
    model.train().model.norm.eval()
    with mock.patch.object(model, "train", wraps=model.train) as train:
        generated(model, tokenizer, [[0, 5]], [1], 1)
    assert train.call_args == mock.call(True)
    assert [module for module in model.modules() if not module.training] == [model.model.norm]
