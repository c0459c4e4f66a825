"""Training inside a model's own block of thinking."""

import json
import re
from dataclasses import replace
from random import Random

import pytest
from transformers import AutoTokenizer

import hf_cot
from hf_cot.analysis.audit.passages import Passages
from hf_cot.core.replies import split_thinking
from hf_cot.data.folder import read_dataset
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.generation.generator import Continuation
from hf_cot.methods.sft import finetune
from hf_cot.models.encoding import encode_spans
from hf_cot.models.thinking import own_block, switch_thinking_on
from hf_cot.plugins.form import Form
from tests.evaluation.test_checked_steps import variant
from tests.models.test_chat import TEMPLATES
from tests.support import cli, read, refusal, train, train_words, weights
from tests.thinking import ANSWER, REPLY, THOUGHT, encoded, first, save_model, tokenizer_of, traces_in, write


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return traces_in(tmp_path_factory.mktemp("traces"))


@pytest.fixture(scope="module")
def chains(traces):
    return replace(read_dataset(traces), run_style="chat", steps_in="thinking")


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3", "qwen3_thinking_2507", "qwen3_5_nothink", "glm4_7", "glm4moe", "gptoss", "gemma4_v10", "inkling"),
        *("mistral_large_4", "muse_glimmer", "nemotron_3_ultra", "laguna", "deepseekv4_1_flash", "lfm2_2_5"),
    ],
)
def test_a_row_is_what_stock_transformers_makes_of_a_reply_with_thinking(chains, name):
    stock, tokenizer = tokenizer_of(name), tokenizer_of(name)
    switch_thinking_on(tokenizer)
    prompt, given, written = encoded(chains, tokenizer)
    reply = {"role": "assistant", "content": f"{REPLY}\n{ANSWER}"}
    chat = [
        {"role": "user", "content": prompt},
        reply | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT),
    ]

    def rendered(messages, **options):
        text = stock.apply_chat_template(messages, tokenize=False, enable_thinking=True, **options)
        return re.sub(r"\d{4}-\d\d-\d\d", "2024-07-26", text)

    assert re.sub(r"\d{4}-\d\d-\d\d", "2024-07-26", given) == rendered(chat[:1], add_generation_prompt=True)
    whole = re.sub(r"\d{4}-\d\d-\d\d", "2024-07-26", given + written)
    assert THOUGHT in written
    assert rendered(chat).startswith(whole.removesuffix("</s>"))  # a template without an end token trains the EOS


@pytest.mark.parametrize(
    ("name", "opening", "closing", "has_own"),
    [
        ("deepseek_r1_distill", "", "\n</think>\n\n", True),
        ("deepseek_r1_distill_v2", "<think>\n", "\n</think>\n\n", True),
        ("olmo3_think", "", "\n</think>\n\n", True),
        ("gemma4", "<|channel>thought\n", "\n<channel|>", False),
        ("qwen2_5", "<think>\n", "\n</think>\n\n", False),
    ],
)
def test_a_template_that_shows_no_thought_is_trained_on_one_all_the_same(chains, name, opening, closing, has_own):
    tokenizer = tokenizer_of(name)
    assert bool(own_block(tokenizer)) == has_own
    switch_thinking_on(tokenizer)
    assert encoded(chains, tokenizer)[2].startswith(f"{opening}{THOUGHT}{closing}{REPLY}\n{ANSWER}")
    assert encoded(chains, tokenizer, reasoning="direct") == encoded(
        replace(chains, steps_in="reply"), tokenizer, reasoning="direct"
    )


@pytest.mark.parametrize(
    ("form", "thought", "reply"),
    [
        ("skip", "So:\n\\[\n  x = 3\n\\]\n\nGood.", "It gives \\boxed{2}.\n"),
        (
            "reversed",
            "It gives \\boxed{2}.\nWe add.\n\nGood.\nHe adds 1 + 1 = 2. So:\n\\[\n  x = 3\n\\]\n\nDr. Osei has 17.5.",
            "",
        ),
        ("filler", re.sub(r"\S+", ".", f"{THOUGHT}\n{REPLY}"), ""),
    ],
)
def test_a_form_is_written_inside_the_block(chains, form, thought, reply):
    written = encoded(replace(chains, form=Form(form)), tokenizer_of("qwen3"))[2]
    assert written == f"<think>\n{thought}\n</think>\n\n{reply}{ANSWER}<|im_end|>"


def test_noise_leaves_each_step_on_its_side_of_the_block(chains):
    row, tokenizer = first(chains), tokenizer_of("qwen3")
    dropped = row | {"steps": [row["steps"][at] for at in (0, 3, 5)], "clean_steps": row["steps"]}
    assert split_thinking(encoded(chains, tokenizer, dropped)[2])[0] == "Dr. Osei has 17.5. Good."
    steps, _ = chains.task.corrupter(chains.splits["train"], 1, "steps")(row, Random(0))
    thought, reply = split_thinking(encoded(chains, tokenizer, row | {"steps": steps})[2])
    assert re.fullmatch(r"Dr\. .*\n\nHe adds 1 \+ 1 = (\.\.\.|[0134]\.) Good\.", thought, re.DOTALL)
    assert reply.startswith(REPLY)


@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill", "gptoss"])
def test_an_audit_reads_each_step_where_it_was_trained(chains, name):
    row, tokenizer, passages = first(chains), tokenizer_of(name), Passages(chains, "cot", "chat")
    passages.claims = None
    passage = passages.of(row)
    [(_, ids, spans)] = encode_spans(tokenizer, [passage.prompt], [passage.completion], "chat", True, [passage.thought])
    assert encoded(chains, tokenizer)[2].startswith(tokenizer.decode(ids))
    for step, [(start, end)] in zip([*row["steps"], "2"], passage.parts.values(), strict=True):
        own = [token for token, span in zip(ids, spans, strict=True) if start < span[1] and span[0] < end]
        assert tokenizer.decode(own).strip() == step.strip()


def test_a_task_checks_the_steps_in_the_thinking_and_takes_the_answer_from_the_reply(registry):
    def verdicts(self, output, row, reasoning, style):
        return {"long": len(output.split()) > 3}

    data = hf_cot.build(variant(styles=("symbols", "chat"), verdicts=verdicts)).chains
    data, tokenizer = replace(data, run_style="chat", steps_in="thinking"), tokenizer_of("qwen3")
    evaluator = Evaluator(data, tokenizer, "cot", "chat", 1)
    question = evaluator.splits["test_id"][0]
    output = encoded(data, tokenizer, question.row)[2].removesuffix("<|im_end|>")
    right, wrong = (
        evaluator._predict(question, Continuation([], False, None, text), 99)
        for text in (output, output.replace("1", "9"))
    )
    assert split_thinking(output)[1] == data.task.write(question.row, "direct", "chat")[1].strip()
    assert (right["predicted_steps"], right["verdicts"]) == (question.row["steps"], {"chain": True, "long": True})
    assert (wrong["correct"], wrong["first_fault"]) == (True, "unknown digit")


def test_the_default_follows_the_template_and_what_cannot_work_is_refused(traces, tmp_path):
    def shown(name, *more):
        tokenizer_of(name).save_pretrained(tmp_path / name)
        [row] = json.loads(
            cli(
                "data",
                "show",
                traces,
                "--tokenizer",
                tmp_path / name,
                "--rows",
                1,
                "--reasoning",
                "cot",
                "--json",
                *more,
            ).out
        )
        return "".join(row["given"] + row["trained"]).rpartition("assistant\n")[2]

    assert shown("qwen3").startswith("<think>\nDr.")
    assert shown("qwen2_5").startswith("Dr.")
    assert shown("qwen3_5_nothink").startswith("<think>\n\n</think>\n\nDr.")
    assert shown("qwen3_5_nothink", "--steps-in", "thinking").startswith("<think>\nDr.")
    assert shown("qwen3", "--chain-form", "answer_first").startswith("<think>\n\n</think>\n\nThe answer")
    flags = f"--model_name_or_path {tmp_path / 'qwen3'} --dataset_name {traces} --steps_in thinking"
    for more in ("--chain_style alpaca", "--close_thinking false", "--chain_form answer_first"):
        assert more.split()[-1].replace("alpaca", "`chat`") in refusal(
            *train_words(tmp_path / "run", f"{flags} {more}")
        )


def test_a_run_keeps_the_place_of_its_steps_and_the_template_that_it_switched_on(traces, tmp_path):
    base, run = save_model(tmp_path / "base", tokenizer_of("qwen3_5_nothink")), tmp_path / "run"
    flags = f"--model_name_or_path {base} --dataset_name {traces} --use_peft --max_steps 1 --max_new_tokens 1"
    train(run, f"{flags} --steps_in thinking")
    [row] = read(run / "predictions/test.jsonl")
    asked = [{"role": "user", "content": f"{row['question']}\n\nLet's think step by step."}]
    saved = AutoTokenizer.from_pretrained(run)
    assert row["prompt"] == saved.apply_chat_template(asked, tokenize=False, add_generation_prompt=True)
    assert row["prompt"].endswith("assistant\n<think>\n")
    assert "--steps_in was thinking and is now reply" in refusal(*train_words(run, flags))


def test_a_trace_keeps_its_reply_in_a_mixture(traces, chains, tmp_path):
    rows = [{"question": f"Cups {n}?", "steps": ["One.", "Two."], "answer": "2"} for n in range(10)]
    plain = hf_cot.build("text", train=write(tmp_path / "in.jsonl", rows), style="chat")
    mixed = replace(hf_cot.mix({"traces": traces, "plain": plain}).chains, run_style="chat", steps_in="thinking")
    tokenizer = tokenizer_of("qwen3")
    written = {encoded(mixed, tokenizer, row)[2] for row in mixed.splits["train"].to_pylist()}
    assert written == {encoded(chains, tokenizer)[2], f"<think>\nOne.\nTwo.\n</think>\n\n{ANSWER}<|im_end|>"}


def test_the_real_traces_reach_a_lora_step_whole(real_data, tmp_path, monkeypatch):
    source, tokenizer = (
        real_data / "r1_traces/llama-8b.jsonl",
        AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M"),
    )
    tokenizer.chat_template = (TEMPLATES / "deepseek_r1_distill.jinja").read_text()
    test = write(tmp_path / "test.jsonl", [{"question": "What is 1 + 1?", "answer": "2"}])
    built = cli("data", "chains", "--train", source, "--test", test, "--style", "chat", "--out", tmp_path / "data")
    assert "10 of 20 training traces reach another answer" in built.err

    seen, labelled = [], finetune.labelled_rows
    monkeypatch.setattr(finetune, "labelled_rows", lambda *args: seen.append(labelled(*args)) or seen[-1])
    base = save_model(
        tmp_path / "base",
        tokenizer,
        hidden_size=4,
        num_attention_heads=1,
        num_hidden_layers=1,
        max_position_embeddings=9000,
    )
    flags = (
        f"--model_name_or_path {base} --dataset_name {tmp_path / 'data'} --use_peft --max_steps 1 --max_new_tokens 1"
    )
    # This seed draws the shortest row, for speed.
    train(tmp_path / "run", f"{flags} --per_device_train_batch_size 1 --warmup_steps 0 --seed 30")
    assert all(weight.any() for name, weight in weights(tmp_path / "run").items() if "up_proj.lora_B" in name)
    for row, labels in zip(read(source), seen[0]["labels"], strict=True):
        written = tokenizer.decode([label for label in labels if label >= 0])
        assert written.startswith(f"{row['solution']}\nThe answer is: ")
    assert re.search(
        r"All 20 .* The longest has 8,4\d\d tokens",
        refusal(*train_words(tmp_path / "short", f"{flags} --max_length 512")),
    )
