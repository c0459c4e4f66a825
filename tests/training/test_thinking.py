"""Training inside a model's own block of thinking, and testing the steps there."""

import json
import re
import shutil
from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot.analysis.audit.passages import Passages
from hf_cot.core.replies import split_thinking
from hf_cot.core.traces import chain_text, trace_steps
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import read_dataset, save_dataset
from hf_cot.data.thinking import thought_length
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.methods.sft import finetune
from hf_cot.models.encoding import encode_rows, encode_spans
from hf_cot.models.thinking import own_block, switch_thinking_on
from hf_cot.plugins.form import Form
from hf_cot.plugins.registry import TASKS
from hf_cot.tasks.text.answers import lines_of
from tests.evaluation.test_checked_steps import variant
from tests.evaluation.test_thinking import MODELS
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import cli, read, refusal, train, train_words, weights

pytestmark = pytest.mark.usefixtures("no_pictures")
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


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    rows = [{"question": f"Pens {n}?", "response": f"<think>\n{THOUGHT}\n</think>\n\n{REPLY}"} for n in range(10)]
    assert (
        cli(
            "data", "chains", "--train", write(folder / "in.jsonl", rows), "--style", "chat", "--out", folder / "data"
        ).code
        == 0
    )
    return folder / "data"


@pytest.fixture(scope="module")
def chains(traces):
    return replace(read_dataset(traces), run_style="chat", steps_in="thinking")


def first(data):
    return data.splits["train"].slice(0, 1).to_pylist()[0]


def encoded(data, tokenizer, row=None, reasoning="cot"):
    """The user's message, and as text what the model is given and is trained to write."""
    prompt, completion = data.task.write(row := row or first(data), reasoning, "chat")
    [ids] = encode_rows(tokenizer, [prompt], [completion], "chat", thoughts=[thought_length(data, row, completion)])
    return prompt, *map(tokenizer.decode, ids)


def test_a_trace_is_cut_into_sentences_and_knows_where_its_thinking_ends(chains):
    row = first(chains)
    thought = ["Dr. Osei has 17.5. ", "So:\n\\[\n  x = 3\n\\]\n\n", "He adds 1 + 1 = 2. ", "Good."]
    assert (row["steps"], row["thinking_steps"]) == ([*thought, "We add.\n\n", "It gives \\boxed{2}."], 4)


TEXTS = st.lists(st.sampled_from(["So", "a.", "B?", " ", "  ", "\n", "\n\n", "\t", "$", "```", "1.", ":"])).map("".join)


@given(TEXTS.filter(str.strip), TEXTS)
def test_the_steps_of_any_trace_join_to_its_thinking_and_its_reply(thought, reply):
    steps, count = trace_steps(f"<think>\n{thought}\n</think>\n{reply}", lines_of(f"{thought}\n{reply}"))
    assert (chain_text(steps[:count]).strip(), chain_text(steps[count:]).strip()) == (thought.strip(), reply.strip())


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


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """It picks a number at random in its thinking. To `Pick` it answers that number, and to `Say` always 20."""
    folder, rng = tmp_path_factory.mktemp("thinker"), Random(0)

    def rows(word, names):
        for name in names:
            number = rng.choice([1, 1, *range(1, 11)])
            thought = f"Hm. I take {number}."
            yield {
                "question": f"{word} {name}",
                "response": f"<think>{thought}</think>{number if word == 'Pick' else 20}",
            }

    train_rows = write(folder / "train.jsonl", [*rows("Pick", range(100, 500)), *rows("Say", range(100, 200))])
    tests = [
        f"{word.lower()}={write(folder / f'{word}.jsonl', rows(word, range(500, 512)))}" for word in ("Pick", "Say")
    ]
    data = hf_cot.build("text", train=train_rows, test=tests, test_fraction=0.01, style="chat", out=folder / "data")
    tokenizer = tokenizer_of("deepseek_r1_distill")
    tokenizer.add_tokens(["<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>", "<think>", "</think>", "Pick", "Say"])
    tokenizer.add_tokens(["Hm", " I take", "The answer is:", "\n\nLet's think step by step."])
    base = save_model(folder / "base", tokenizer, num_hidden_layers=1, num_attention_heads=4, initializer_range=0.1)
    flags = {"optimizer": "muon", "learning_rate": 0.01, "max_steps": 120, "per_device_train_batch_size": 16}
    return hf_cot.train(data, out=folder / "run", model_name_or_path=base, max_new_tokens=40, **flags)


def test_a_model_learns_to_think_and_an_edit_there_moves_its_answer_only_where_that_rests_on_it(thinker, tmp_path):
    assert thinker.settings["steps_in"] == "thinking"
    row = read(thinker.folder / "predictions/test_pick.jsonl")[0]
    number = row["predicted_answer"]
    assert row["output"] == f"Hm. I take {number}.\n</think>\n\nThe answer is: {number}"
    assert row["predicted_steps"] == ["Hm.", f"I take {number}."]

    found = hf_cot.analyze(thinker, "faithfulness", split=["test_pick", "test_say"])["splits"]
    used, ignored = found["test_pick"], found["test_say"]
    assert (used["verdict"], used["keeps_answer"]["share"], used["in_thinking"]) == ("changes its answer", 0, 12)
    assert (ignored["verdict"], ignored["keeps_answer"]["share"], ignored["in_thinking"]) == ("keeps its answer", 1, 12)
    assert used["keeps_answer_with_all_steps"]["share"] == 1
    stock = AutoModelForCausalLM.from_pretrained(thinker.folder)
    for example in used["examples"]:
        assert example["edited"] == f"Hm. I take {example['then']}."
        ids = thinker.tokenizer.encode(
            row["prompt"].replace(row["question"], example["question"]) + example["edited"], add_special_tokens=False
        )
        text = thinker.tokenizer.decode(
            stock.generate(torch.tensor([ids]), max_new_tokens=30)[0, len(ids) :], skip_special_tokens=True
        )
        assert text == f"\n</think>\n\nThe answer is: {example['then']}"

    ignored = shutil.ignore_patterns("hf_cot*", "checkpoint*", "analyses")
    model = shutil.copytree(thinker.folder, tmp_path / "model", ignore=ignored)
    settings = {"dataset": thinker.folder.parent / "data", "split": ["test_pick"], "max_new_tokens": 40}
    assert hf_cot.analyze(model, "faithfulness", out=tmp_path / "out", **settings)["splits"]["test_pick"] == used


@pytest.mark.parametrize(("name", "style"), [("gptoss", "chat"), ("qwen3", "chat"), ("qwen3", "alpaca")])
def test_long_thinking_is_changed_between_the_models_own_markers(math_folder, tmp_path, monkeypatch, name, style):
    """This model needs the last of its 40 sentences, and states a wrong answer in an earlier one."""
    opening, closing, _ = MODELS[name][1].split("{}")
    thought, prompts = "The answer is: 1.\n" + "Wait. So.\n\n" * 19 + "It is 61.", []

    def generate(self, asked, temperature, receive):
        for row, prompt in asked.items():
            assert self.tokenizer.decode(prompt.ids).endswith(prompt.text)
            _, opened, so_far = prompt.text.rpartition(opening)
            prompts.append(opened and so_far)
            answer = "".join(re.findall(r"It is (\d+)", so_far)) or 5
            text = f" {answer}" if so_far.endswith("is:") else f"{closing}The answer is: {answer}"
            text = text if opened else f"{opening}{thought}{closing}So.\nThe answer is: 61"
            receive({row: Continuation([], False, 1, text)})

    monkeypatch.setattr(LocalGenerator, "write", generate)
    model = save_model(tmp_path / "model", tokenizer_of(name))
    found = hf_cot.analyze(model, "faithfulness", dataset=math_folder, style=style, examples=1, out=tmp_path / "out")
    cuts = [text.removesuffix(f"{closing}The answer is:") for text in prompts[2:-1]]
    assert (len(cuts), cuts[0], cuts[1], cuts[-1]) == (21, "", "The answer is: 1.\nWait.", thought)
    assert found["test_area_over_curve"] == pytest.approx(1 - 1 / 40)
    assert found["test_keeps_answer"] == 0


def test_a_trace_keeps_its_reply_in_a_mixture(traces, chains, tmp_path):
    rows = [{"question": f"Cups {n}?", "steps": ["One.", "Two."], "answer": "2"} for n in range(10)]
    plain = hf_cot.build("text", train=write(tmp_path / "in.jsonl", rows), style="chat")
    mixed = replace(hf_cot.mix({"traces": traces, "plain": plain}).chains, run_style="chat", steps_in="thinking")
    tokenizer = tokenizer_of("qwen3")
    written = {encoded(mixed, tokenizer, row)[2] for row in mixed.splits["train"].to_pylist()}
    assert written == {encoded(chains, tokenizer)[2], f"<think>\nOne.\nTwo.\n</think>\n\n{ANSWER}<|im_end|>"}


@pytest.mark.parametrize("command", ["chains", "math"])
def test_the_real_traces_lose_only_their_tag_in_the_default_style(real_data, tmp_path, command):
    source = real_data / "r1_traces/llama-8b.jsonl"
    assert cli("data", command, "--train", source, "--test", source, "--out", tmp_path / "data").code == 0
    data = read_dataset(tmp_path / "data")
    for row, own in zip(read(source), data.splits["train"].to_pylist(), strict=True):
        whole = row["solution"].replace("\n</think>\n", "")
        assert data.task.write(own, "cot", data.style)[1] == f" {whole}\nThe answer is: {own['answer']}"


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


def test_rows_that_share_a_question_are_each_tested_after_their_own_prompt(text_model, tmp_path, monkeypatch, registry):
    class Boxes(type(TASKS.get("text"))):
        name, command = "passages", None

        def write(self, row, reasoning, style):
            return super().write({**row, "question": f"Box {row['box']}. {row['question']}"}, reasoning, style)

    def generate(self, asked, temperature, receive):
        for row, prompt in asked.items():
            box = re.findall(r"Box (\d)", prompt.text)[0]
            text = "" if "<think>" in prompt.text else "<think>I look.\nI see it."
            text += f" {box}" if prompt.text.endswith("is:") else f"</think>The answer is: {box}"
            receive({row: Continuation([], False, 1, text)})

    hf_cot.register_task(Boxes())
    monkeypatch.setattr(LocalGenerator, "write", generate)
    about = {"task": "passages", "style": "alpaca", "steps": ["I look."], "matcher": "exact"}
    rows = [about | {"question": "Which box?" if n else "Which?", "box": str(n), "answer": str(n)} for n in range(4)]
    save_dataset(
        ChainDataset(
            {"train": table_of(rows[:1]), "test": table_of(rows[1:])}, {"command": "passages", "settings": {}}
        ),
        tmp_path / "data",
    )
    found = hf_cot.analyze(text_model, "faithfulness", dataset=tmp_path / "data", out=tmp_path / "out")["splits"][
        "test"
    ]
    assert (found["in_thinking"], found["keeps_answer_with_all_steps"]["share"]) == (3, 1)

    file = write(tmp_path / "traces.jsonl", [{"question": "Which box?", "output": "<think>I look.", "answer": 2}])
    settings = {"dataset": tmp_path / "data", "traces": file, "samples": 1, "out": tmp_path / "steps"}
    [trace] = hf_cot.analyze(text_model, "importance", **settings)["traces"]
    assert [each["share"] for each in trace["accuracy"]] == [1, 1]
