"""A model that is no run labels problems in words, through a server on loopback that writes from a script."""

import json
import re
import shutil
from pathlib import Path

import pytest

import hf_cot
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import read_dataset
from hf_cot.data.splits import Splits
from hf_cot.evaluation.limits import TokenLimits
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.models.loading import load_tokenizer
from tests.generation.servers import Vllm
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import cli, refusal, snapshot

KEY = "sk-never-written"
SCRIPT = dict.fromkeys(range(24), " No idea.") | {
    0: " Add them.\n0+1=1.\nThe answer is: $1.00\nAnd more.",
    1: " Add them.\nThe answer is: 4",
    2: " The answer is: 5",
    3: " It is" + " and a cat" * 200,
    4: " So the answer is \\boxed{9}.\n\nQuestion: Bob has 3 cats. How many has he?\nThree.",
}


def chains(data):
    columns = ("steps", "answer", "clean_answer")
    return [tuple(row[name] for name in columns) for row in data.splits["train"].to_pylist()]


@pytest.fixture
def server(serve, text_model, monkeypatch):
    monkeypatch.setenv("HF_COT_SERVER_KEY", KEY)
    server = serve(text_model, Vllm)
    server.script = SCRIPT
    return server


def test_a_served_model_labels_and_neither_its_key_nor_its_place_is_stored(server, text_model, math_folder):
    words = ["data", "label", text_model, "--dataset", math_folder, "--server", server.url, "--out", "out"]
    outcome = cli(*words, "--keep", "all", "--samples", 2, "--max-new-tokens", 200)
    assert outcome.code == 0, outcome.err
    data = read_dataset(Path("out"))
    once = [
        (["Add them.", "0+1=1."], "1", None),
        (["Add them."], "4", "3"),
        (["So the answer is \\boxed{9}."], "9", None),
    ]
    assert chains(data) == [row for row in once for _ in range(2)]
    assert data.splits["test"].equals(read_dataset(math_folder).splits["test"])
    [record] = data.build["teachers"]
    assert (record["results"]["accuracy"]["share"], record["results"]["accuracy"]["n"]) == (3 / 24, 24)
    assert record["results"]["dropped"] == {"cut_off": 2, "no_answer": 38, "no_steps": 2, "malformed": 0, "wrong": 0}
    assert "0.125 (" in outcome.out
    assert {asked["temperature"] for asked in server.log} == {1}
    assert server.headers[-1]["Authorization"] == f"Bearer {KEY}"
    for secret in (KEY, server.url.removeprefix("http://"), str(text_model.parent)):
        assert not any(secret.encode() in content for content in snapshot(Path("out")).values())

    audit = json.loads(cli("audit", text_model, "--dataset", "out", "--out", "audit", "--json").out)["against_record"]
    assert (audit["recall"]["n"], audit["step_accuracy"]["n"]) == (2, 0)


def test_outputs_are_kept_when_none_is_right(server, text_model, math_folder):
    server.script = dict.fromkeys(range(24), " Guess.\nThe answer is: 1000")
    words = ["data", "label", text_model, "--dataset", math_folder, "--server", server.url, "--out", "out"]
    assert "24 with a wrong answer" in refusal(*words)
    server.log.clear()
    assert json.loads(cli(*words, "--keep", "all", "--json").out)["noise"]["rows"] == 24
    assert not server.log


def test_the_parts_of_a_mixture_keep_their_shares(server, text_model, math_folder):
    sums = Splits.of(read_dataset(math_folder))
    parts = {
        name: sums.filter(lambda row, on=on: ("cat" in row["question"]) == on) for name, on in (("a", 0), ("b", 1))
    }
    both = hf_cot.mix(parts, weights={"a": 1, "b": 3})
    data = hf_cot.label(text_model, both, server=server.url, keep="all", max_new_tokens=200).chains
    assert data.splits["train"]["mixture_part"].to_pylist() == ["a"] * 2 + ["b"] * 6
    assert data.splits.keys() == both.keys()
    with pytest.raises(hf_cot.HfCotError, match="no row that can be kept for the part b"):
        hf_cot.label(text_model, both, server=server.url, max_new_tokens=200)


def test_a_teachers_thinking_is_its_chain(serve, text_model, math_folder, tmp_path):
    model = shutil.copytree(text_model, tmp_path / "thinker")
    chat_tokenizer((TEMPLATES / "qwen3_thinking_2507.jinja").read_text(), "<|im_end|>").save_pretrained(model)
    server = serve(model, Vllm)
    thought = "Ask Dr. Osei. He adds.\nThe answer is: 1000\nNo, it is 1.\n"
    server.script = dict.fromkeys(range(24), thought) | {0: f"{thought}</think>\n\nShe has 1.\nThe answer is: 1"}
    data = hf_cot.label(model, math_folder, style="chat", server=server.url, max_new_tokens=200).chains
    [row] = data.splits["train"].to_pylist()
    assert [step.strip() for step in row["steps"]] == ["Ask Dr. Osei.", "He adds.", "No, it is 1.", "She has 1."]
    assert (row["answer"], row["thinking_steps"]) == ("1", 3)
    assert data.build["teachers"][0]["results"]["dropped"]["no_answer"] == 23


def test_a_student_has_room_for_its_teachers_chains_where_the_tests_have_none(text_model):
    steps = ["Let me see. "] * 2000 + ["It is 1."]
    row = {"task": "gym", "style": "words", "question": "Which?", "steps": steps, "answer": "1"}
    test = row | {"question": "And now?", "steps": []}
    train = table_of([row])
    data = ChainDataset({"train": train, "test_id": table_of([test], train.schema)})
    completion, tokenizer = data.task.write(row, "cot", "words")[1], load_tokenizer(str(text_model))
    assert completion == f" {''.join(steps)}\n<answer>1</answer>"
    assert TokenLimits(data, tokenizer, "words", None, False).of(test) > len(tokenizer.encode(completion))


def test_a_student_in_words_and_its_heirs_have_room_for_wordy_steps_on_any_dataset(text_model, tmp_path, monkeypatch):
    """Every model here is right, after several times the task's token limit."""

    def write(self, prompts, temperature, receive):
        for at, prompt in prompts.items():
            a, b = re.findall(r"\d+", prompt.text)
            ids = self.tokenizer.encode(" Hm." + "~" * 300 * len(a) + f"\nThe answer is: {int(a) + int(b)}\n")[1:]
            receive({at: Continuation([], len(ids) > prompt.limit, None, self.tokenizer.decode(ids[: prompt.limit]))})

    monkeypatch.setattr(LocalGenerator, "write", write)
    monkeypatch.chdir(tmp_path)
    sizes = {"digits": 2, "min_digits": 2, "test_digits": [3], "train_rows": 4, "test_rows": 2}
    sums, other = (hf_cot.build("arithmetic", style="words", seed=seed, **sizes) for seed in (0, 1))
    assert hf_cot.evaluate(text_model, sums, reasoning="direct")["eval_test_id_accuracy"] == 0
    taught = hf_cot.label(text_model, sums, max_new_tokens=700)
    flags = {"max_steps": 1, "per_device_train_batch_size": 1, "use_cpu": True}
    student = hf_cot.train(taught, out="student", model_name_or_path=text_model, **flags)
    heir = hf_cot.train(other, out="heir", init_from=student, **flags)
    for scores in (student.scores, heir.scores, hf_cot.evaluate(student, other)):
        assert scores["eval_test_id_accuracy"] == 1
