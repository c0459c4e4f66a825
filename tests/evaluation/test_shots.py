"""Few-shot prompts, and how a model that has not learnt a dataset's form is asked and judged."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot import HfCotError
from hf_cot.api import build_chains, mix_chains
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.folder import read_dataset
from hf_cot.data.noise import add_noise
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.evaluation.shots import Shots
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.models.loading import load_model, load_tokenizer
from tests.generation.conftest import serve  # noqa: F401
from tests.generation.servers import Vllm
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.report.studies import RELEASED
from tests.support import read, refusal, save_text_model

SUMS = {"style": "words", "digits": 3, "min_digits": 3, "test_digits": [4], "train_rows": 12, "test_rows": 3}


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    build_chains("arithmetic", folder := tmp_path_factory.mktemp("sums"), False, SUMS)
    return folder


def prompts(data, tokenizer, reasoning="cot", style="words", **options):
    evaluator = Evaluator(data, tokenizer, reasoning, style, 1, is_run=False, **options)
    return {split: [question.prompt for question in questions] for split, questions in evaluator.splits.items()}


def asked_in(prompt):
    return re.findall(r"Question: (.*)", prompt)


def test_the_seed_chooses_one_set_of_training_rows_for_every_question_and_mode(sums, text_model):
    data, tokenizer = read_dataset(sums), load_tokenizer(str(text_model))
    trained = {row["question"]: row for row in data.splits["train"].to_pylist()}
    found = prompts(data, tokenizer, shots=3)
    [shown] = {tuple(asked_in(prompt)[:-1]) for split in ("test_id", "test_ood") for prompt in found[split]}
    assert len(set(shown) & trained.keys()) == 3
    assert asked_in(prompts(data, tokenizer, shots=2)["test_id"][0])[:-1] == list(shown[:2])
    assert asked_in(prompts(data, tokenizer, shots=3, seed=1)["test_id"][0])[:-1] != list(shown)
    assert found["test_id"][0].count("Step 1:") == 3

    question = data.splits["test_id"]["question"][0]
    solved = [f"Question: {each}\nAnswer: The answer is: {sum(map(int, each.split('+')))}\n\n" for each in shown]
    direct = prompts(data, tokenizer, "direct", shots=3)["test_id"][0]
    assert direct == f"{''.join(solved)}Question: {question}\nAnswer: The answer is:"


@given(st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=12), st.integers(1, 4), st.integers(0, 99))
def test_no_example_is_the_question_however_it_is_spelt_and_none_comes_twice(letters, count, seed):
    spellings = ("Who is {}?", "who is {}", "Who  is {} ?")
    rows = [
        {"task": "text", "style": "alpaca", "question": spellings[at % 3].format(x), "steps": ["s"], "answer": x}
        for at, x in enumerate(letters)
    ]
    shots = Shots(ChainDataset({"train": table_of(rows)}), count, seed)
    if len(set(letters)) <= count:
        with pytest.raises(HfCotError, match="Lower it"):
            shots.before(rows)
        return
    for row, examples in zip(rows, shots.before(rows), strict=True):
        assert len({example["answer"] for example in examples} - {row["answer"]}) == len(examples) == count


def test_a_chain_is_shown_no_held_out_fact_and_no_longer_path_that_holds_it():
    graph = {"entities": 12, "relations": 4, "out_degree": 3, "ood_fraction": 0.3, "ratio": 1, "hops": [2, 3]}
    data = build_chains("composition", None, False, graph | {"style": "words"})

    def facts(row):
        return list(zip(row["entities"], row["relations"], strict=False))

    held_out = {fact for row in data.splits["atomic_ood"].to_pylist() for fact in facts(row)}
    rows = data.splits["train"].to_pylist()
    for row, examples in zip(rows, Shots(data, 20, 0).before(rows), strict=True):
        size = len(row["relations"])
        assert {len(example["relations"]) == 1 for example in examples} == {size == 1}
        for path in map(facts, examples):
            assert all(path[at : at + size] != facts(row) for at in range(len(path)))
            assert size == 1 or held_out.isdisjoint(path)


def test_each_part_of_a_mixture_gets_its_own_examples_and_marker(sums, math_folder, text_model):
    data = mix_chains({"sums": sums, "pens": math_folder}, {"sums": 3, "pens": 1}, None, False)
    found = prompts(data, load_tokenizer(str(text_model)), "direct", data.style, shots=2)
    of_sums, of_pens = found["test_id_sums"][0], found["test_pens"][0]
    assert (len(set(asked_in(of_sums))), of_sums.count("Ann has")) == (3, 0)
    assert (asked_in(of_pens), of_pens.count("Ann has")) == ([], 3)
    assert of_sums.endswith("Answer: The answer is:")
    assert of_pens.endswith("Response: The answer is:")


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3", "llama3"])
def test_in_a_chat_the_examples_are_earlier_turns(family, math_folder):
    tokenizer = chat_tokenizer((TEMPLATES / f"{family}.jinja").read_text(), "<|im_end|>")
    data = read_dataset(math_folder)
    evaluator = Evaluator(data, tokenizer, "cot", "chat", 1, max_samples=1, is_run=False, shots=2)
    [question] = evaluator.splits["test"]
    chat = []
    for n in map(int, re.findall(r"Ann has (\d+)", question.prompt)):
        [row] = [
            row
            for split in ("train", "test")
            for row in data.splits[split].to_pylist()
            if f"has {n} " in row["question"]
        ]
        chat.append({"role": "user", "content": f"{row['question']}\n\nLet's think step by step."})
        chat.append({"role": "assistant", "content": f"{row['steps'][0]}\nThe answer is: {2 * n + 1}"})
    assert len(chat) == 6
    assert question.ids == tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)["input_ids"]


def test_a_template_that_drops_earlier_turns_is_refused(math_folder):
    tokenizer = chat_tokenizer("{% for m in messages[-2:] %}{{ m.content }}<|im_end|>{% endfor %}", "<|im_end|>")
    with pytest.raises(HfCotError, match="does not keep earlier replies"):
        Evaluator(read_dataset(math_folder), tokenizer, "cot", "chat", 1, is_run=False, shots=2)


def judged(data, text_model, monkeypatch, outputs, reasoning="cot", **options):
    """The prediction for the first test, of a model that writes these outputs in turn, and the prompts it got."""
    script, got = iter(outputs), []

    def write(self, asked, temperature, receive):
        [(at, prompt)] = asked.items()
        got.append(prompt.text)
        text = next(script)
        ends = (end + 1 for end, letter in enumerate(text) if letter == "\n" and prompt.has_answered(text[: end + 1]))
        end = next(ends, None)
        receive({at: Continuation([], end is None, None, text[:end])})

    monkeypatch.setattr(LocalGenerator, "write", write)
    tokenizer = load_tokenizer(str(text_model))
    evaluator = Evaluator(data, tokenizer, reasoning, data.style, 1, is_run=False, **options)
    [attempt] = evaluator.attempt(load_model(str(text_model)), evaluator.splits["test_id"][:1], False)
    return attempt.prediction, got


@pytest.mark.parametrize(
    ("outputs", "is_right"),
    [
        ([" The answer is: {sum}.\n"], True),
        ([" The answer is: {question} = {sum:,}\n"], True),
        ([" The answer is: {question}\n"], False),
        ([" The answer is: {sum} or 7\n"], False),
        ([" The answer is: -{sum}\n"], False),
        ([" The answer is: {sum}"], False),
        ([" It is {sum}.\n\nQuestion: 1 + 1\nAnswer: The answer is: 2\n", " {sum}\n"], True),
        ([" It is 2.\n\nQuestion 2: {question}\nAnswer: The answer is: {sum}\n", " 2\n"], False),
        ([" It is {sum}.\nIt is {sum}.\nIt i", " {sum}.\n"], True),
    ],
)
def test_a_zero_shot_chain_is_judged_on_its_own_answer_in_any_form(outputs, is_right, sums, text_model, monkeypatch):
    data = read_dataset(sums)
    [row] = data.splits["test_id"].slice(0, 1).to_pylist()
    outputs = [text.format(question=row["question"], sum=int(row["answer"])) for text in outputs]
    prediction, got = judged(data, text_model, monkeypatch, outputs)
    assert prediction["correct"] == is_right
    assert got[0] == f"Question: {row['question']}\nAnswer: Let's think step by step."
    assert ("asked_again" in prediction) == (len(got) == 2) == (len(outputs) == 2)
    for again in got[1:]:
        assert (len(asked_in(again)), again.endswith(".\nThe answer is:")) == (1, True)


def test_an_invented_example_is_cut_off_though_the_task_knows_no_end(text_model, monkeypatch, registry):
    class Doubling(hf_cot.Task):
        name, styles = "doubling", ("bare",)

        def write(self, row, reasoning, style):
            return f"{row['question']} doubled is", f" {row['answer']}"

        def read(self, output, style):
            return hf_cot.Reading([], output.split()[-1] if output.strip() else None)

    hf_cot.register_task(Doubling())
    rows = [
        {"task": "doubling", "style": "bare", "question": str(n), "steps": [], "answer": str(2 * n)} for n in range(5)
    ]
    data = ChainDataset({"train": table_of(rows[:4]), "test_id": table_of(rows[4:])})
    prediction, _ = judged(data, text_model, monkeypatch, [" 8\n\n9 doubled is 18\n\n1 doubled"], "direct", shots=2)
    assert (prediction["output"], prediction["correct"], prediction["cut_off"]) == (" 8", True, False)
    thought = " <think>Well.\n\nTwice 4.</think> 8"
    assert judged(data, text_model, monkeypatch, [f"{thought}\n\n9 d"], "direct", shots=2)[0]["output"] == thought
    with pytest.raises(HfCotError, match="would show no chain"):
        judged(data, text_model, monkeypatch, [], shots=2)


def test_examples_keep_their_noise_and_that_is_counted(sums, text_model, monkeypatch):
    data = add_noise(read_dataset(sums), 1, "answer", 0, False)
    labels = {row["question"]: row["answer"] for row in data.splits["train"].to_pylist()}
    prediction, [prompt] = judged(data, text_model, monkeypatch, [" 1\n"], "direct", shots=1)
    [shown], example = re.findall(r"is: (\d+)", prompt), asked_in(prompt)[0]
    assert shown == labels[example] != str(sum(map(int, example.split("+"))))
    assert prediction["noisy_shots"]
    of_steps = add_noise(read_dataset(sums), 1, "steps", 0, False)
    assert "noisy_shots" not in judged(of_steps, text_model, monkeypatch, [" 1\n"], "direct", shots=1)[0]


def test_it_writes_what_stock_generate_does_and_each_choice_has_its_folder(
    text_model, math_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    choices = [{}, {"shots": 2}, {"shots": 2, "seed": 1}]
    found = [hf_cot.evaluate(text_model, math_folder, max_new_tokens=3, max_samples=2, **each) for each in choices]
    assert len({scores.folder for scores in found}) == 3
    assert read(found[2].folder / "eval_settings.json").items() >= choices[2].items()
    model, tokenizer = AutoModelForCausalLM.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    for row in read(found[1].folder / "predictions/test.jsonl"):
        batch = tokenizer(row["prompt"], return_tensors="pt")
        new = model.generate(**batch, max_new_tokens=3, do_sample=False)[0, batch.input_ids.shape[1] :]
        assert (row["prompt"].count("Ann has"), tokenizer.decode(new)) == (3, row["output"])
    assert set(hf_cot.compare(found[0], found[1:]).to_frame().seeds) == {2}
    with pytest.raises(HfCotError, match="several arms"):
        hf_cot.compare(found[0], found)
    other = shutil.copytree(text_model, tmp_path / "other")  # as the second seed of a model that was tuned elsewhere
    seeds = [found[0], hf_cot.evaluate(other, math_folder, max_new_tokens=3, max_samples=2)]
    assert set(hf_cot.compare(found[0], seeds).to_frame().seeds) == {2}


def test_the_shot_seeds_of_one_run_are_an_arm(text_model, math_folder, tmp_path):
    few = {"max_new_tokens": 1, "max_steps": 1, "use_cpu": True}
    run = hf_cot.train(math_folder, out=tmp_path / "run", model_name_or_path=text_model, **few)
    seeds = [hf_cot.evaluate(run, shots=1, seed=seed, max_samples=2) for seed in (0, 1)]
    assert set(hf_cot.compare(seeds, seeds).to_frame().seeds) == {2}
    with pytest.raises(HfCotError, match="the same run"):
        hf_cot.compare(run, [*seeds, seeds[0]])


def test_a_server_gets_the_examples_and_is_asked_again(serve, text_model, sums):  # noqa: F811
    class Adder(Vllm):
        def writes(self, ids, script=None):
            prompt = self.tokenizer.decode(ids)
            total = sum(map(int, asked_in(prompt)[-1].split("+")))
            text = f" {total}.\n" if prompt.endswith("is:") else " Easy.\n\nQuestion: 1 + 1\nAnswer: The answer is: 2\n"
            return [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]

    server = serve(text_model, Adder)
    scores = hf_cot.evaluate(text_model, sums, shots=2, server=server.url)
    assert (scores["eval_test_ood_accuracy"], scores["eval_test_ood_asked_again"]) == (1, 3)
    assert {len(asked_in(server.tokenizer.decode(asked["prompt"]))) for asked in server.log} == {3}


def test_what_cannot_take_shots_is_refused_before_any_output(text_model, sums, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalGenerator, "write", None)
    short = save_text_model(tmp_path / "short", max_position_embeddings=200)
    assert "Lower --shots" in refusal("evaluate", short, "--dataset", sums, "--shots", 2)
    assert "only 12 other examples" in refusal("evaluate", text_model, "--dataset", sums, "--shots", 13)
    run = RELEASED / "fdb63a0/study/first"
    assert "from scratch" in refusal("evaluate", run, "--shots", 1, "--out", "out")
    assert "Choose one" in refusal("evaluate", run, "--shots", 1, "--hops-at-once", 1)
