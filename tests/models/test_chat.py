import json
from pathlib import Path

import pytest
import trl
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot.models.encoding import encode_prompts, encode_rows
from tests.support import cli, read, refusal, save_text_model, text_tokenizer, train, train_words

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
TURNS = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def chat_tokenizer(template, *specials):
    """It adds a BOS of its own, and its EOS is not the end of a turn."""
    tokenizer = text_tokenizer()
    tokenizer.add_tokens(list(specials), special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


@pytest.mark.parametrize(
    ("name", "end", "bos"),
    [
        ("llama3_1", "<|eot_id|>", 1),
        ("gemma3", "<end_of_turn>", 1),
        ("qwen2_5", "<|im_end|>", 0),
        ("qwen3", "<|im_end|>", 0),
        ("phi3", "<|end|>", 0),
    ],
)
def test_rows_are_the_templates_own_tokens_up_to_the_end_of_the_turn(name, end, bos):
    tokenizer = chat_tokenizer((TEMPLATES / f"{name}.jinja").read_text(), end)
    chat = [{"role": "user", "content": "How many pens?"}, {"role": "assistant", "content": "The answer is: 3"}]
    [(given, written)] = encode_rows(tokenizer, [chat[0]["content"]], [chat[1]["content"]], "chat")
    assert given == tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
    assert [given] == encode_prompts(tokenizer, [chat[0]["content"]], "chat")
    assert tokenizer.apply_chat_template(chat, tokenize=False).startswith(tokenizer.decode(given + written))
    assert tokenizer.decode(written).endswith(f"The answer is: 3{end}")
    assert (given + written).count(tokenizer.bos_token_id) == bos


def test_a_template_that_prints_the_date_gives_the_same_prompt_every_day():
    tokenizer = chat_tokenizer((TEMPLATES / "llama3_2.jinja").read_text())
    assert "Today Date: 26 Jul 2024" in tokenizer.decode(encode_prompts(tokenizer, ["Pens?"], "chat")[0])


def test_a_template_without_an_end_token_trains_the_eos():
    tokenizer = chat_tokenizer(TURNS)
    assert tokenizer.decode(encode_rows(tokenizer, ["Pens?"], ["3"], "chat")[0][1]) == "3</s>"


def test_a_model_without_a_template_is_refused(text_model, math_folder, tmp_path):
    flags = f"--model_name_or_path {text_model} --dataset_name {math_folder} --chain_style chat"
    assert "no chat template" in refusal(*train_words(tmp_path / "run", flags))
    assert "no chat template" in refusal("evaluate", text_model, "--dataset", math_folder, "--style", "chat")


def test_a_chat_run_learns_to_end_its_turn_and_stock_generate_agrees(math_folder, tmp_path):
    tokenizer, base = chat_tokenizer(TURNS, "<|turn|>", "<|end|>"), save_text_model(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(base)
    tokenizer.save_pretrained(base)
    flags = f"--use_cpu --model_name_or_path {base} --dataset_name {math_folder} --chain_style chat --reasoning direct"
    train(tmp_path / "run", f"{flags} --max_steps 60 --learning_rate 1e-2 --max_new_tokens 12")

    model, tokenizer = (kind.from_pretrained(tmp_path / "run") for kind in (AutoModelForCausalLM, AutoTokenizer))
    for row in read(tmp_path / "run/predictions/test.jsonl"):
        chat = [{"role": "user", "content": row["question"]}]
        batch = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        whole = model.generate(**batch, max_new_tokens=12, do_sample=False)[0]
        assert tokenizer.decode(whole) == f"{row['prompt']}{row['output']}<|end|>"
        assert row["output"].startswith("The answer is:")
        assert not row["cut_off"]
    shown = json.loads(cli("data", "show", math_folder, "--style", "chat", "--tokenizer", base, "--json").out)[0]
    assert (shown["given"][:2], shown["trained"][-1]) == (["<s>", "<|turn|>"], "<|end|>")
