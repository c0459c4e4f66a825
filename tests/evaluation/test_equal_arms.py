"""A perfect model scores 1 with and without CoT at the default limits, and a direct arm answers directly."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, LlamaConfig

import hf_cot
from hf_cot.data.building import Build
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import read_dataset
from hf_cot.data.shortcuts import COMMONEST, OWN_COMMONEST, shortcut_scores
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.evaluation.run import Scores
from hf_cot.evaluation.scores import score_notes, score_table
from hf_cot.generation.generator import Continuation, Generator
from hf_cot.generation.local import decoded
from hf_cot.plugins.task import CHAT
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import TINY_MODEL, cli, read, refusal, text_tokenizer, train_words

MODEL = SimpleNamespace(config=LlamaConfig(max_position_embeddings=1 << 16), generation_config=GenerationConfig())


class Script(Generator):
    """It writes the text that it is given for a prompt, as far as the limit lets it."""

    def __init__(self, tokenizer, style, texts):
        super().__init__(MODEL, tokenizer, style, 1)
        self.texts, self.source = texts, {}

    def write(self, prompts, temperature, receive):
        for row, prompt in prompts.items():
            ids = self.tokenizer.encode(self.texts[row], add_special_tokens=False)[: prompt.limit]
            cut_off = len(ids) == prompt.limit
            receive({row: Continuation(ids, cut_off, None if cut_off else 1, decoded(self.tokenizer, ids))})


class Scripted(Evaluator):
    """Its model writes what `script` says for a question, as far as the limit lets it."""

    def scores(self, script):
        texts = [script(question) for questions in self.splits.values() for question in questions]
        return Scores(self.run(Script(self.tokenizer, self.style, texts)).scores)


def perfect(data, reasoning, tokenizer):
    evaluator = Scripted(data, tokenizer, reasoning, data.style, 8)
    return evaluator.scores(lambda question: data.task.write(question.row, reasoning, data.style)[1])


@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_math500s_own_solutions_are_all_right(real_data, math_folder, reasoning):
    sources = {"train": str(math_folder.parent / "train.jsonl"), "test": str(real_data / "math500/math500_test.json")}
    scores = perfect(Build.of("math", sources).chains(), reasoning, text_tokenizer())
    assert (scores["eval_test_n"], scores["eval_test_accuracy"], scores["eval_test_cut_off"]) == (500, 1, 0)
    assert "eval_test_reasoned" not in scores


def test_a_test_without_chains_gets_the_room_of_the_training_chains():
    def rows(questions, steps):
        about = {"task": "text", "style": "alpaca", "answer": "x", "steps": steps}
        return table_of(about | {"question": question} for question in questions)

    long = ["So it goes on."] * 200
    data = ChainDataset({"train": rows("ab", long), "test": rows("c", ["So."])})
    cot, direct = (Scripted(data, text_tokenizer(), arm, "alpaca", 1) for arm in ("cot", "direct"))
    assert cot.splits["test"][0].limit == direct.splits["test"][0].limit
    assert cot.scores(lambda question: "\n".join([*long, "The answer is: x"]))["eval_test_accuracy"] == 1


def test_a_thinking_model_that_is_no_run_may_think_at_length(math_folder):
    data, limits = read_dataset(math_folder), {}
    for name in ("qwen3", "llama3_2"):
        tokenizer = chat_tokenizer((TEMPLATES / f"{name}.jinja").read_text())
        limits[name] = Evaluator(data, tokenizer, "cot", CHAT, 1, is_run=False).splits["test"][0].limit
        rewarded = Evaluator(data, tokenizer, "cot", CHAT, 1, may_think=True)
        assert rewarded.splits["test"][0].limit == limits[name]
    assert limits == {"qwen3": 32_768, "llama3_2": 512}


def test_an_untuned_direct_arm_goes_on_from_the_answers_marker_as_in_stock_generate(math_folder, text_model, tmp_path):
    hf_cot.evaluate(text_model, dataset=math_folder, reasoning="direct", max_new_tokens=5, out=tmp_path)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    for row in read(tmp_path / "predictions/test.jsonl"):
        assert row["prompt"].endswith("### Response: The answer is:")
        assert row["reply"] == " The answer is:" + row["output"]
        ids = torch.tensor([tokenizer.encode(row["prompt"])])
        assert row["output"] == tokenizer.decode(model.generate(ids, max_new_tokens=5)[0, ids.shape[1] :])


@pytest.mark.parametrize("template", ["qwen3", "deepseekv3", "llama3_2"])
def test_the_marker_stands_outside_a_models_thinking(math_folder, template):
    tokenizer = chat_tokenizer((TEMPLATES / f"{template}.jinja").read_text())
    tokenizer.add_special_tokens({"unk_token": "<unk>"})  # as Llama 2's and a symbol tokenizer both have
    evaluator = Scripted(read_dataset(math_folder), tokenizer, "direct", CHAT, 8, is_run=False)
    prompt = evaluator.splits["test"][0].prompt
    assert prompt.endswith("The answer is:")
    assert prompt.count("<think>") == prompt.count("</think>")
    assert evaluator.scores(lambda question: f" {question.row['answer']}")["eval_test_strict_accuracy"] == 1


@pytest.mark.parametrize(
    ("output", "reasoned"),
    [(" The answer is: 7", 0), (" 7", 0), ("3+4=7\nThe answer is: 7", 5), ("Well, " * 30 + "it is 7", 5)],
)
def test_a_direct_arm_that_reasons_is_reported_as_such(math_folder, output, reasoned):
    scores = Scripted(read_dataset(math_folder), text_tokenizer(), "direct", "alpaca", 8).scores(lambda _: output)
    assert scores.get("eval_test_reasoned", 0) == reasoned
    assert any("more than an answer" in note for note in score_notes(scores.sheet)) == bool(reasoned)


def test_no_constant_answer_beats_the_best_shortcut():
    def rows(answers):
        about = {"task": "text", "style": "alpaca", "steps": ["so"]}
        return table_of(about | {"question": f"{answers} {at}", "answer": answer} for at, answer in enumerate(answers))

    scores = shortcut_scores(ChainDataset({"train": rows("1112"), "test": rows("00012")}))["test"]
    assert scores == {COMMONEST: 0.2, OWN_COMMONEST: 0.6}


def judged_by(tmp_path, **methods):
    def build(self, settings, rng):
        rows = [{"question": f"{a} {b}", "steps": [a], "answer": b} for a in "abc" for b in "abc"]
        return {"train": rows[:6], "test": rows[6:]}

    hf_cot.register_task(type("Second", (hf_cot.SymbolTask,), {"name": "second", "build": build, **methods})())
    assert cli("data", "second", "--out", tmp_path / "data").code == 0
    return train_words(tmp_path / "run", TINY_MODEL, "--dataset_name", tmp_path / "data", "--max_steps", 1)


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        (lambda output: {"ends": True if "<answer>" in output else None}, "`ends` of the second task is None"),
        (lambda output: {"ends": output and True}, "`ends` of the second task is ''"),
        (lambda output: {"chain": 0.5}, "`chain` of the second task is 0.5"),
        (lambda output: {"ends": True} if output else {}, "gives the verdict `ends` only at times"),
    ],
)
def test_a_verdict_that_is_no_measure_is_named_before_training(tmp_path, registry, verdicts, message):
    assert message in refusal(*judged_by(tmp_path, verdicts=lambda self, output, *_: verdicts(output)))
    assert not list(tmp_path.glob("run/*.json"))


def test_a_verdict_that_is_a_number_is_a_mean_without_an_interval(tmp_path, registry):
    assert cli(*judged_by(tmp_path, verdicts=lambda self, output, *_: {"words": len(output.split())})).code == 0
    scores, outputs = read(tmp_path / "run/eval_results.json"), read(tmp_path / "run/predictions/test.jsonl")
    assert scores["eval_test_words_mean"] == pytest.approx(sum(len(row["output"].split()) for row in outputs) / 3)
    sheet = hf_cot.load_run(tmp_path / "run").scores.sheet
    assert (sheet.get("test", "words_mean").n, sheet.get("test", "words_mean").low) == (3, None)
    assert "words_mean" in score_table(sheet)[0]
