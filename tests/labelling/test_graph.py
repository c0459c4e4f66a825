"""A run labels a graph's questions, and its student is a run like any other."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset, concatenate_datasets
from transformers import AutoModelForCausalLM

import hf_cot
from hf_cot.data.folder import read_dataset
from hf_cot.hub.dataset_push import DatasetPush
from hf_cot.hub.run_files import main_files
from hf_cot.training.early_weights import passes_an_epoch
from tests.generation.servers import Vllm
from tests.generation.test_kept import kept, stopped, written  # noqa: F401
from tests.labelling.conftest import STUDENT
from tests.support import SMALL_GRAPH, cli, refusal, snapshot


def rows_of(data, hops=2, split="train"):
    return [row for row in data.splits[split].to_pylist() if len(row["relations"]) == hops]


def results_of(data):
    return data.build["teachers"][-1]["results"]


def test_the_rows_are_what_stock_transformers_generates_with_the_truth_beside_the_wrong(teacher, taught, graph_folder):
    source, tokenizer = read_dataset(graph_folder), teacher.tokenizer
    asked = tokenizer([row["question"] for row in rows_of(source)], return_tensors="pt")
    with torch.no_grad():
        outputs = AutoModelForCausalLM.from_pretrained(teacher.folder).generate(**asked, max_new_tokens=6)
    expected, right, whole = [], 0, 0
    for true, text in zip(
        rows_of(source), tokenizer.batch_decode(outputs[:, 3:], skip_special_tokens=True), strict=True
    ):
        bridge, answer = text.split()
        is_true = [bridge, answer] == true["entities"][1:]
        truth = {} if is_true else {"clean_steps": true["steps"], "clean_answer": true["answer"]}
        expected.append(true | {"steps": [bridge], "answer": answer} | truth)
        right, whole = right + (answer == true["answer"]), whole + is_true
    data, n = taught.chains, len(expected)
    assert rows_of(data) == expected
    assert 0 < whole < right < n
    results = results_of(data)
    assert (results["accuracy"]["share"], results["chain_accuracy"]["share"]) == (right / n, whole / n)
    assert results["kept_wrong"] == data.noise["rows"] == n - whole
    assert rows_of(data, hops=1) == rows_of(source, hops=1)
    assert all(data.splits[name].equals(source.splits[name]) for name in source.splits if "train" not in name)

    only_right = hf_cot.label(teacher, out=taught.folder.parent / "right").chains
    assert rows_of(only_right) == [row for row in expected if row["answer"] == row["entities"][-1]]
    assert results_of(only_right)["accuracy"] == results["accuracy"]
    assert results_of(only_right)["dropped"]["wrong"] == n - right


def test_a_student_is_blamed_audited_traced_and_published_with_its_teacher(teacher, taught, tmp_path, no_pictures):
    student = hf_cot.train(taught, out=tmp_path / "student", **STUDENT)
    wrong, [record] = taught.chains.noise["rows"], taught.chains.build["teachers"]
    assert json.loads(cli("blame", student.folder, "--split", "test_id", "--json").out)["noise"]["rows"] == wrong
    audit = json.loads(cli("audit", student.folder, "--cleaned", tmp_path / "cleaned", "--cut", 100, "--json").out)
    assert audit["against_record"]["recall"]["n"] == audit["against_record"]["step_accuracy"]["n"] == wrong
    assert len(hf_cot.analyze(student, "circuit", split="test_id", examples=2).to_frame())

    edited = hf_cot.build(taught.filter(lambda row: row["clean_answer"] is None), out=tmp_path / "edited")
    assert edited.chains.build["teachers"] == [record]
    assert record["run"]["id"] == teacher.record.id
    for files in (main_files(student.record, "ada/student"), DatasetPush(taught.folder, None).files("ada/taught")):
        texts = {name: text.decode() for name, text in files.items() if name.endswith((".md", "run.json", "set.json"))}
        assert not any(str(tmp_path.parent) in text for text in texts.values())
        assert record["weights"]["files"] in texts["README.md"]
        assert f"{record['results']['accuracy']['share']:.1%}" in texts["README.md"]
    assert "chains of held-out facts only" in (taught.folder / "README.md").read_text()


def test_samples_resume_and_a_finished_folder_is_given_back(teacher, tmp_path, written, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    settings = {"samples": 2, "keep": "all", "temperature": 0.3, "batch_size": 64}
    whole = hf_cot.label(teacher, **settings)
    results, total = results_of(whole.chains), len(written)
    assert whole.folder.parent == tmp_path / "data"
    assert results["outputs"] == total == results["kept"] + sum(results["dropped"].values())
    assert results["questions"] < results["distinct"] < results["kept"] == len(rows_of(whole.chains))

    stopped(monkeypatch, 3, lambda: hf_cot.label(teacher, out="out", **settings))
    done = len(kept("out"))
    written.clear()
    assert hf_cot.label(teacher, out="out", **settings).chains.fingerprint == whole.chains.fingerprint
    assert 0 < len(written) == total - done < total
    assert not kept("out")

    before = snapshot(tmp_path / "out")
    written.clear()
    assert hf_cot.label(teacher, out="out", **settings | {"batch_size": 8}).chains.build == whole.chains.build
    with pytest.raises(hf_cot.HfCotError, match="holds another dataset"):
        hf_cot.label(teacher, out="out", seed=1, **settings)
    assert (written, snapshot(tmp_path / "out")) == ([], before)


def test_a_teachers_samples_count_as_passes_and_its_wrong_steps_do_not_bar_direct_training(teacher, tmp_path):
    data = hf_cot.label(teacher, out=tmp_path / "data", samples=3)
    questions = [row["question"] for row in rows_of(data.chains)]
    assert passes_an_epoch(data.chains, 0) == len(questions) / len(set(questions)) > 1
    assert data.chains.noise["target"] == "steps"
    assert hf_cot.train(data, out=tmp_path / "direct", reasoning="direct", **STUDENT).record.finished


def test_noise_and_repeats_in_the_source_change_nothing(teacher, taught, tmp_path):
    assert cli("data", "composition", "--out", tmp_path / "noisy", *SMALL_GRAPH, "--noise-ratio", 0.5).code == 0
    data = hf_cot.label(teacher, tmp_path / "noisy", out=tmp_path / "once", keep="all")
    data["train"] = data["train"].select([*range(len(data["train"]))] * 2)
    again = hf_cot.label(teacher, hf_cot.build(data, out=tmp_path / "twice"), out=tmp_path / "again", keep="all")
    assert again.chains.fingerprint == taught.chains.fingerprint
    assert len(again.chains.build["teachers"]) == 2


def test_test_questions_that_the_teacher_was_trained_on_are_left_out(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = hf_cot.build(teacher.dataset)
    facts = data["train"].filter(lambda row: not row["steps"])
    chains = data["train"].filter(lambda row: row["steps"]).with_format("arrow")[:]
    train = pa.concat_tables([facts.with_format("arrow")[:], chains[5:]])
    own_test = data["test_id"].with_format("arrow")[:]

    def with_test(rows):
        return {"train": type(facts)(train), "atomic_id": data["atomic_id"], "test_id": type(facts)(rows)}

    labelled = hf_cot.label(teacher, with_test(pa.concat_tables([chains[:5], own_test])), keep="all").chains
    assert labelled.splits["test_id"].equals(own_test)
    assert labelled.sifted["test_id"].not_scored == {"trained": 5}
    with pytest.raises(hf_cot.HfCotError, match="trained on every test question"):
        hf_cot.label(teacher, with_test(chains[:5]))


def test_a_student_is_scored_in_no_dataset_on_what_its_teacher_was_trained_on(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = hf_cot.build(teacher.dataset)
    few = data.filter(lambda row, at: not row["steps"] or at % 2, with_indices=True)
    labelled = hf_cot.label(teacher, few, keep="all")
    edited = hf_cot.build(labelled.filter(lambda row, at: not row["steps"] or at % 5, with_indices=True), out="edited")
    student = hf_cot.train(edited, out="student", **STUDENT)
    own = set(edited["train"]["question"])
    only_teachers = data["train"].filter(lambda row: row["steps"] and row["question"] not in own)
    tests = {"train": edited["train"], "test_id": concatenate_datasets([only_teachers, data["test_id"]])}
    scores = hf_cot.evaluate(student, {name: Dataset(rows.with_format("arrow")[:]) for name, rows in tests.items()})
    [counts] = ((part["trained"].value, part["n"].value) for part in scores.sheet.parts.values())
    assert counts == (len(only_teachers), len(data["test_id"]))

    seen = set(teacher.chains.trained_questions)
    assert set(hf_cot.mix({"a": edited, "b": few}).chains.teacher_questions) == seen
    assert set(np.load(DatasetPush(edited.folder, None).files("ada/edited")["teacher_questions.npy"])) == seen
    (edited.folder / "teacher_questions.npy").unlink()
    assert "missing or damaged" in refusal("data", "show", edited.folder)


def test_outputs_that_are_no_chain_of_the_graph_are_dropped(teacher, graph_folder, serve):
    class Scripted(Vllm):
        def writes(self, ids, script=None):
            return [*self.tokenizer.encode(scripted.get(self.tokenizer.decode(ids), "e1 e1")), 1]

    outputs = ["e1 e2 e3", "<unk> e2", "e1", "", "e1 " * 9]
    scripted = {row["question"]: text for row, text in zip(rows_of(read_dataset(graph_folder)), outputs, strict=False)}
    data = hf_cot.label(teacher, out="out", keep="all", server=serve(teacher.folder, Scripted).url).chains
    assert results_of(data)["dropped"] == {"cut_off": 1, "no_answer": 1, "no_steps": 1, "malformed": 2, "wrong": 0}
    assert {(*row["steps"], row["answer"]) for row in rows_of(data)} == {("e1", "e1")}
    assert scripted.keys().isdisjoint(data.splits["train"]["question"].to_pylist())


def test_what_makes_no_sense_is_refused_and_leaves_nothing(teacher, graph_folder, math_folder, text_model, tmp_path):
    skipping = hf_cot.train(graph_folder, out=tmp_path / "direct", reasoning="direct", **STUDENT)
    for cause, words in {
        "does not write whole chains": [skipping.folder],
        "all samples are the same": [teacher.folder, "--samples", 2, "--temperature", 0],
        "--seed is for sampling": [teacher.folder, "--seed", 1],
        "give a --dataset": [text_model],
        "reads only its own symbols": [teacher.folder, "--dataset", math_folder],
        "Leave out --style": [teacher.folder, "--style", "words"],
    }.items():
        assert cause in refusal("data", "label", *words, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    same = ["--dataset", graph_folder, "--out", graph_folder, "--overwrite"]
    assert "holds the dataset to label" in refusal("data", "label", teacher.folder, *same)
