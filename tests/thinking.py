"""Models that think in a block of their own, and a dataset of traces for them."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hf_cot.data.thinking import thought_length
from hf_cot.models.encoding import encode_rows
from tests.evaluation.test_thinking import MODELS
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import cli

THOUGHT = "Dr. Osei has 17.5. So:\n\\[\n  x = 3\n\\]\n\nHe adds 1 + 1 = 2. Good."
REPLY = "We add.\n\nIt gives \\boxed{2}."
ANSWER = "The answer is: 2"
ENDS = {name: end for name, (end, _) in MODELS.items()} | {"deepseek_r1_distill_v2": MODELS["deepseek_r1_distill"][0]}


def tokenizer_of(name):
    return chat_tokenizer((TEMPLATES / f"{name}.jinja").read_text(), ENDS.get(name, "<|im_end|>"))


def save_model(folder, tokenizer, **shape):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2} | shape
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **shape)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def traces_in(folder):
    rows = [{"question": f"Pens {n}?", "response": f"<think>\n{THOUGHT}\n</think>\n\n{REPLY}"} for n in range(10)]
    source = write(folder / "in.jsonl", rows)
    assert cli("data", "chains", "--train", source, "--style", "chat", "--out", folder / "data").code == 0
    return folder / "data"


def first(data):
    return data.splits["train"].slice(0, 1).to_pylist()[0]


def encoded(data, tokenizer, row=None, reasoning="cot"):
    """The user's message, and as text what the model is given and is trained to write."""
    prompt, completion = data.task.write(row := row or first(data), reasoning, "chat")
    [ids] = encode_rows(tokenizer, [prompt], [completion], "chat", thoughts=[thought_length(data, row, completion)])
    return prompt, *map(tokenizer.decode, ids)
