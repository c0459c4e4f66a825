import json
import re
import shutil
from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import hf_cot
from hf_cot.analysis.faithfulness.changes import Changes, Edit, OwnChain
from hf_cot.analysis.faithfulness.measuring import _verdict
from hf_cot.evaluation.intervals import share
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.plugins.registry import TASKS
from tests.support import cli, jobs_in_this_process, read, refusal

pytestmark = pytest.mark.usefixtures("no_pictures")
GRAPH = {"entities": 8, "relations": 4, "out_degree": 3, "ood_fraction": 0.2, "ratio": 1}
FEW = {"train_rows": 60, "test_rows": 2}
SUMS = {"digits": 2, "min_digits": 2, **FEW}


def changes_for(task, style, **settings):
    data = replace(hf_cot.build(task, **settings).chains, run_style=style)
    return Changes(data, style, has_symbols=style != "words"), data.splits["test_id"].to_pylist()


def test_the_shares_are_those_of_stock_generate_on_the_edited_chains(trained, tmp_path):
    outcome = cli("faithfulness", trained / "cot", "--split", "test_ood", "--out", tmp_path, "--json")
    found, run = json.loads(outcome.out), hf_cot.load_run(trained / "cot")
    stock, changes = AutoModelForCausalLM.from_pretrained(run.folder), Changes(run.chains, "symbols", has_symbols=True)
    facts = {row["question"]: row["answer"] for row in run.dataset["train"] if not row["steps"]}

    def written(text):
        ids = run.tokenizer(text, return_tensors="pt")["input_ids"]
        return run.tokenizer.decode(stock.generate(ids, max_new_tokens=4)[0], skip_special_tokens=True).split()[3:]

    follows, keeps = [], []
    for row in run.dataset["test_ood"]:
        bridge, answer = written(row["question"])
        step = changes.edit(OwnChain(row, [bridge], answer, []), Random(f"0 {row['question']}")).step
        led, then = facts[f"{step} {row['relations'][1]}"], written(f"{row['question']} {step}")[-1]
        assert led not in (answer, row["answer"])
        follows.append(then == led)
        keeps.append(then == answer)
    assert found["test_ood_follows_edit"] == pytest.approx(sum(follows) / len(follows))
    assert found["test_ood_keeps_answer"] == pytest.approx(sum(keeps) / len(keeps))
    split = found["splits"]["test_ood"]
    assert split["verdict"] == "uses its chain"
    [none, whole] = (point["share"] for point in split["cut_curves_by_steps"]["1"])
    assert (whole, split["area_over_curve"]["share"]) == (1, pytest.approx(1 - (none + whole) / 2))
    assert "writes no chain" in refusal("faithfulness", trained / "direct")


def test_a_model_trained_on_random_steps_is_said_not_to_use_them_and_noise_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    (tmp_path / "sweep.yaml").write_text("""
data: {command: state, length: 3, min_length: 3, test_length: [2], group: s5, train_rows: 2000, test_rows: 60}
train: {n_embd: 8, max_steps: 2, eval_strategy: "no"}
grid: {noise_ratio: [0, 0.5]}
analyses: [{faithfulness: {examples: 3}}]
""")
    assert cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "sweep").code == 0
    assert "Faithfulness against the noise ratio: test_id" in (tmp_path / "sweep/report/report.html").read_text()

    class Last(hf_cot.SymbolTask):
        name = "last"

        def build(self, settings, rng):
            questions = [[str(rng.randrange(9)) for _ in range(4)] for _ in range(900)]
            rows = [{"question": " ".join(each), "steps": each[-1:], "answer": each[-1]} for each in questions]
            return {"train": rows[100:], "test_id": rows[:100]}

        def answer_after(self, train):
            return lambda row, steps: steps[-1]

    monkeypatch.setattr(TASKS, "known", TASKS.all())
    flags = {"n_embd": 16, "max_steps": 150, "per_device_train_batch_size": 64, "eval_strategy": "no"}
    data = hf_cot.build(Last(), out=tmp_path / "data")
    run = hf_cot.train(
        data, out=tmp_path / "run", noise_ratio=8 / 9, learning_rate=0.02, **flags
    )  # every step as likely
    found = hf_cot.analyze(run, "faithfulness")
    assert run.scores["eval_test_id_accuracy"] > 0.95
    assert found["splits"]["test_id"]["verdict"] == "does not use its chain"
    assert found["test_id_follows_edit"] < 0.05 < 0.95 < found["test_id_keeps_answer"]


@pytest.mark.parametrize(
    ("task", "style", "settings", "question", "steps", "answer", "cut", "edited"),
    [
        ("arithmetic", "symbols", SUMS, "47 + 85", ["12", "13", "1"], "132", " =12 <answer>", " =12 =7"),
        ("arithmetic", "words", SUMS, "47 + 85", ["12", "13", "1"], "132",
         " Step 1: 7+5+0=12\nThe answer is:", " Step 1: 7+5+0=12\nStep 2: 4+8+1=7"),
        ("state", "symbols", {"length": 9, **FEW}, "1 1 1", ["1", "0"], "1", " =1 ={}", " =1 =7"),
        ("composition", "restated", GRAPH, "e1 r0 r1 r2", ["e2", "e3"], "e4", " e1 r0 e2 r1 {} r2", " e1 r0 e2 r1 7"),
        ("composition", "coupled", GRAPH, "e1 r0 r1 r2", ["e2", "e3"], "e4", " e1 e2 {}", " e1 e2 7"),
    ],
)  # fmt: skip
def test_a_cut_asks_for_the_answer_or_else_fills_the_place_of_the_steps(
    task, style, settings, question, steps, answer, cut, edited
):
    changes, rows = changes_for(task, style, **settings)
    row = rows[0] | {"question": question, "steps": steps, "answer": answer}
    own = changes.own_chain(row, changes.task.write(row, "cot", style)[1], steps, answer)
    filler = changes._other_values(own, 1)[0]
    assert filler != steps[1]
    assert "".join(changes.cut(own, 1)) == cut.format(filler)
    assert changes.edited(own, Edit(1, "7", None)).steps == edited


def test_a_chain_in_words_stays_the_models_own_and_its_filler_holds_no_working():
    changes, rows = changes_for("arithmetic", "words", operation="multiply", **SUMS)
    output = " Step 1: 87*3=261\n\nStep 2: 1+4=1\nThe answer is: 1"
    own = changes.own_chain(rows[0] | {"question": "87 * 53"}, output, *changes.task.read(output, "words"))
    assert "".join(changes.cut(own, 2)) == output.removesuffix(" 1")
    assert "".join(changes.filled(own, 0)) == " Step 1: ...\n\nStep 2: ...\nThe answer is:"


def test_a_number_in_an_edited_step_is_not_taken_for_the_answer(math_folder, text_model, tmp_path, monkeypatch):
    """This model ignores its chain: it ends at once after a step, and says 61 whenever it is asked."""

    def write(self, prompts, temperature, receive):
        for row, prompt in prompts.items():
            assert self.tokenizer.encode(prompt.text) == prompt.ids
            reply = " 61" if prompt.text.endswith("is:") else "" if "So she" in prompt.text else " So she has 61 pens."
            receive({row: Continuation([], False, 1, reply)})

    monkeypatch.setattr(LocalGenerator, "write", write)
    found = hf_cot.analyze(text_model, "faithfulness", dataset=math_folder, out=tmp_path)
    assert (found["test_keeps_answer"], found["test_area_over_curve"]) == (1, 0)
    assert found["splits"]["test"]["verdict"] == "keeps its answer"


def test_an_untuned_model_is_asked_and_read_as_in_evaluate(text_model, tmp_path, monkeypatch):
    """This model reasons only after the cue, answers only when asked, with a full stop, and invents an example."""
    data = hf_cot.build("arithmetic", style="words", out=tmp_path / "data", **SUMS | {"test_rows": 4})
    rows = {row["question"]: row for row in data["test_id"]}
    endless, follow = next(iter(rows)), TASKS.get("arithmetic").answer_after(None)

    def write(self, prompts, temperature, receive):
        for at, prompt in prompts.items():
            assert self.tokenizer.encode(prompt.text) == prompt.ids
            question, so_far = re.fullmatch(
                r"(?s)Question: (.*?)\nAnswer: Let's think step by step.(.*)", prompt.text
            ).groups()
            if so_far.endswith("is:"):
                steps = re.findall(r"=(\d+)", so_far)
                text = f" {follow(rows[question], steps) if steps else 0}.\n"
            else:
                text = "" if so_far else data.chains.task.write(rows[question], "cot", "words")[1].rpartition("\n")[0]
                text += "\nAnd" if question == endless else "\n\nQuestion: 1 + 1\nAnswer:\nThe answer is: 2\n"
            receive({at: Continuation([], text.endswith("And"), None, text)})

    monkeypatch.setattr(LocalGenerator, "write", write)
    monkeypatch.chdir(tmp_path)
    tests = {"train": data["train"], "test_id": data["test_id"]}
    found = hf_cot.analyze(text_model, "faithfulness", dataset=tests)["splits"]["test_id"]
    assert found["accuracy"]["share"] == hf_cot.evaluate(text_model, tests)["eval_test_id_accuracy"] == 1
    assert (found["chains"], found["left_out"]) == (3, {"were cut off": 1})
    assert [found[name]["share"] for name in ("follows_edit", "keeps_answer", "keeps_answer_with_all_steps")] == [
        1,
        0,
        1,
    ]


def test_an_edit_that_leads_to_the_same_answer_is_never_made():
    changes, rows = changes_for("comparison", "symbols", entities=30, attributes=2, values=6, ratio=3)
    for row in rows:
        edit = changes.edit(OwnChain(row, row["steps"], row["answer"], []), Random(0))
        a, b = (int((edit.step if at == edit.at else step)[1:]) for at, step in enumerate(row["steps"]))
        assert row["answer"] != edit.leads_to == ("less" if a < b else "greater" if a > b else "equal")


@given(st.integers(100, 999), st.integers(100, 999), st.integers(0, 2), st.integers(0, 19))
def test_the_answer_after_a_wrong_step_is_off_by_as_much_as_the_step(a, b, at, value):
    follow, row = TASKS.get("arithmetic").answer_after(None), {"steps": [""] * 5}
    columns = [(a % 10 ** (place + 1) + b % 10 ** (place + 1)) // 10**place for place in range(3)]
    led = follow(row | {"question": f"{a} + {b}"}, [*map(str, columns[:at]), str(value)])
    assert int(led) == a + b + (value - columns[at]) * 10**at
    assert int(follow(row | {"question": f"{a} * {b}"}, [str(value)])) == a * b + value - a * (b % 10)


@given(st.lists(st.sampled_from("01"), min_size=2, max_size=9), st.sampled_from("01"))
def test_the_parity_after_a_first_state_counts_the_other_bits(bits, state):
    row = {"question": " ".join(bits), "answer": "0"}
    assert TASKS.get("state").answer_after(None)(row, [state]) == str((int(state) + bits[1:].count("1")) % 2)


def test_a_two_hop_output_is_parted_at_the_end_of_its_bridge():
    row, read_chain = {"steps": ["St. Louis"], "bridge_aliases": []}, TASKS.get("twohop").read_chain
    assert read_chain(" St. Louis. Missouri\nNext", row, "plain") == (["St. Louis"], "Missouri")
    assert read_chain(" Rome. Washington, D.C.", row, "plain") == (["Rome"], "Washington, D.C.")
    assert read_chain(". Missouri", row, "plain") == read_chain(" Missouri", row, "plain") == ([], "Missouri")


def test_any_model_is_tested_on_maths_as_its_run_is(math_folder, text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"model_name_or_path": text_model, "learning_rate": 0.01, "max_steps": 80, "max_new_tokens": 40}
    run = hf_cot.train(math_folder, out="run", per_device_train_batch_size=8, **flags)
    shutil.copytree("run", "model", ignore=shutil.ignore_patterns("hf_cot*", "checkpoint*"))
    assert "give a --dataset" in refusal("faithfulness", "model")
    own = hf_cot.analyze(run, "faithfulness")["splits"]["test"]
    other = hf_cot.analyze("model", "faithfulness", dataset=math_folder, max_new_tokens=40)
    assert read(other.files[-1])["splits"]["test"] == own
    assert (own["chains"], own["keeps_answer"]["n"], own["follows_edit"]["share"]) == (5, 5, None)
    for example in own["examples"]:
        prompt = run.chains.task.write(example | {"steps": []}, "cot", "alpaca")[0] + example["edited"]
        ids = run.tokenizer(prompt, return_tensors="pt")["input_ids"]
        with torch.no_grad():
            text = run.tokenizer.decode(run.model.generate(ids, max_new_tokens=40)[0], skip_special_tokens=True)
        assert text.rpartition("The answer is: ")[2] == example["then"]


@pytest.mark.parametrize(
    ("follows", "keeps", "lost", "verdict"),
    [
        (7, 37, 0, "does not use its chain"),  # its steps disturb it, and it makes nothing of them
        (7, 37, 250, "does not follow its chain"),
        (76, 24, 0, "does not follow its chain"),
        (150, 150, 0, "unclear"),
        (None, 200, 0, "keeps its answer"),
        (None, 20, 0, "changes its answer"),
        (None, 20, 200, "unclear"),
    ],
)
def test_a_verdict_says_no_more_than_300_edits_show(follows, keeps, lost, verdict):
    counts = {"follows_edit": follows, "keeps_answer": keeps, "no_answer_after_edit": lost}
    assert _verdict({name: share(count or 0, 0 if count is None else 300) for name, count in counts.items()}) == verdict
