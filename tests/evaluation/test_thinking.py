"""Models that think before they reply, in the templates that TRL ships."""

import json
from itertools import chain

import pytest
import torch

from hf_cot.data.folder import read_dataset
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.models.encoding import encode_rows
from hf_cot.models.loading import load_model
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import cli

THOUGHT = "The answer is: 1000\nNo, wait.\n\nQuestion: is it 2000?\n"
OWN_TAGS = (
    "{% for m in messages %}{{ m.content.split('</ponder>')[-1] }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<ponder>{% endif %}"
)
# The template, its end token, and how its model writes a thought and a reply.
MODELS = {
    "deepseek_r1_distill": ("<\uff5cend▁of▁sentence\uff5c>", "{}</think>\n\n{}"),
    "qwen3_thinking_2507": ("<|im_end|>", "{}</think>\n\n{}"),
    "olmo3_think": ("<|im_end|>", "{}</think>{}"),
    "qwen3": ("<|im_end|>", "<think>\n{}</think>\n\n{}"),
    "glm4_7": ("<|user|>", "{}</think>{}"),
    "gptoss": (
        "<|return|>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    ),
    "gemma4": ("<turn|>", "<|channel>thought\n{}<channel|>{}"),
    "mistral_large_4": ("</s>", "[THINK]{}[/THINK]{}"),
    "muse_glimmer": ("<|eot|>", " to=self<|message|>{}<|eom|><|start|>assistant to=user<|message|>{}"),
    "inkling": (
        "<|content_model_end_sampling|>",
        "<|content_thinking|>{}<|end_message|><|message_model|><|content_text|>{}",
    ),
    "own tags": ("<|im_end|>", "{}</ponder>{}"),
}


@pytest.fixture(params=MODELS)
def family(request):
    end, form = MODELS[request.param]
    template = OWN_TAGS if request.param == "own tags" else (TEMPLATES / f"{request.param}.jinja").read_text()
    return chat_tokenizer(template, end), form


def evaluated(text_model, math_folder, tokenizer, output_for, **options):
    """The first test row, on a real model whose head is made to write the given tokens."""
    evaluator = Evaluator(read_dataset(math_folder), tokenizer, "cot", "chat", 1, max_samples=1, **options)
    model, script = load_model(str(text_model)), iter(output_for(evaluator))
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    script = chain([0], script)  # the first pass reads the prompt's opening, and writes nothing
    model.lm_head.register_forward_hook(
        lambda head, inputs, logits: logits.index_fill(-1, torch.tensor(next(script)), 1e4)
    )
    evaluation = evaluator.run(model)
    return evaluation.scores.keyed(), evaluation.predictions["test"][0]


def test_generation_goes_past_the_thinking_and_stops_at_the_reply(family, text_model, math_folder, tmp_path):
    tokenizer, form = family
    output = form.format(THOUGHT, "She has 49.\nThe answer is: 49\n")
    ids = tokenizer(output + "And so on.", add_special_tokens=False)["input_ids"]
    metrics, row = evaluated(text_model, math_folder, tokenizer, lambda _: ids)
    assert (row["output"], row["predicted_answer"]) == (output, "49")
    assert row["predicted_steps"] == ["The answer is: 1000", "No, wait.", "Question: is it 2000?"]
    assert metrics["eval_test_strict_accuracy"] == 1
    assert "eval_test_no_end_token" not in metrics  # hf_cot stopped it
    (tmp_path / "saved.jsonl").write_text(json.dumps(row))
    assert json.loads(cli("score", tmp_path / "saved.jsonl", "--json").out)["strict"] == 1


def test_an_answer_in_thinking_that_is_cut_off_is_none(family, text_model, math_folder):
    tokenizer, form = family
    ids = tokenizer(form.partition("{}")[0] + "The answer is: 49\nNo, wait", add_special_tokens=False)["input_ids"]
    metrics, _ = evaluated(text_model, math_folder, tokenizer, lambda _: ids, max_new_tokens=len(ids))
    assert (metrics["eval_test_accuracy"], metrics["eval_test_cut_off"]) == (0, 1)


def test_a_model_that_writes_its_training_target_is_right(family, text_model, math_folder):
    tokenizer, form = family
    [(_, target)] = encode_rows(tokenizer, ["Pens?"], ["She has 49.\nThe answer is: 49"], "chat")
    metrics, row = evaluated(text_model, math_folder, tokenizer, lambda _: target)
    assert (metrics["eval_test_accuracy"], row["predicted_steps"]) == (1, ["She has 49."])
    assert "eval_test_no_end_token" not in metrics
    if form.startswith("{}"):
        assert row["output"].split()[0].startswith(form.split("{}")[1].strip())


def test_only_an_output_that_ends_with_another_token_lacks_its_end_of_turn(text_model, math_folder):
    tokenizer = chat_tokenizer((TEMPLATES / "qwen3.jinja").read_text(), "<|im_end|>")
    ids = tokenizer("The answer is: 49", add_special_tokens=False)["input_ids"]
    ended, _ = evaluated(text_model, math_folder, tokenizer, lambda _: [*ids, tokenizer.eos_token_id])
    cut, _ = evaluated(text_model, math_folder, tokenizer, lambda _: ids, max_new_tokens=2)
    assert (ended["eval_test_no_end_token"], cut.get("eval_test_no_end_token")) == (1, None)


def test_saved_outputs_are_thinking_until_they_close_what_their_prompt_opens(tmp_path):
    outputs = ["The answer is: 7\nNo, wait.</think>\nThe answer is: 6", "The answer is: 6\nNo, wait."]
    rows = [{"prompt": f"Pens {n}?<think>\n", "output": output, "answer": 6} for n, output in enumerate(outputs)]
    (tmp_path / "saved.json").write_text(json.dumps(rows))
    scores = json.loads(cli("score", tmp_path / "saved.json", "--json").out)
    assert (scores["flexible"], scores["flexible_unparsed"]) == (0.5, 1)
