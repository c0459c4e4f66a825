"""Faithfulness and importance of the steps inside a model's own block of thinking."""

import re
import shutil
from random import Random

import pytest
import torch
from transformers import AutoModelForCausalLM

import hf_cot
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import save_dataset
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.plugins.registry import TASKS
from tests.evaluation.test_thinking import MODELS
from tests.support import read
from tests.thinking import save_model, tokenizer_of, write

pytestmark = pytest.mark.usefixtures("no_pictures")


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
