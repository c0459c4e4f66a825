"""Datasets that the functions of `datasets` have changed."""

import json
import shutil
from pathlib import Path

import datasets
import pytest

import hf_cot
from hf_cot import HfCotError
from hf_cot.data.folder import MANIFEST
from hf_cot.hub.public_sources import has_public_sources
from hf_cot.hub.run_files import main_files
from tests.support import cli, read, snapshot

GRAPH = {"entities": 30, "relations": 6, "out_degree": 5, "ood_fraction": 0.2, "ratio": 2}
SUMS = {"digits": 3, "train_rows": 90, "test_rows": 5, "test_digits": [4]}
TINY = {"n_embd": 8, "n_head": 2, "per_device_train_batch_size": 8, "max_steps": 2, "eval_strategy": "no"}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


def test_a_run_on_edited_rows_keeps_its_task_resumes_reports_and_can_be_pushed(no_pictures):
    data = hf_cot.build("arithmetic", style="coupled", out="sums", **SUMS)
    before = snapshot(Path("sums"))

    def edit():
        short = data.filter(lambda row: len(row["a"]) != 3).shuffle(seed=1)
        short["train"] = short["train"].select(range(40))
        return short

    run = hf_cot.train(edit(), out="run", **TINY)
    record = run.record.dataset
    assert run.dataset["train"]["question"] == edit()["train"]["question"]
    assert set(run.dataset["train_sample"]["question"]) == set(edit()["train"]["question"])
    assert record["size"]["trained"] == [1, 2]
    assert "no carries" in record["shortcuts"]["test_id_2digit"]
    assert "eval_test_id_3digit_n" not in run.scores
    assert run.model.config.hf_cot_positions["task"] == "arithmetic"
    assert hf_cot.train(edit(), out="run", **TINY | {"max_steps": 3}).record.id == run.record.id
    with pytest.raises(HfCotError, match="the dataset has other rows"):
        hf_cot.train(data, out="run", **TINY | {"max_steps": 3})
    assert snapshot(Path("sums")) == before

    run = hf_cot.load_run("run")
    assert cli("report", "run").code == 0
    assert "data: edited" in Path("run/report/report.html").read_text()
    card = main_files(run.record, "me/model")["README.md"].decode()
    assert "edited in Python" in card
    assert "This builds them" not in card
    assert not has_public_sources(run.record)
    shutil.rmtree("data")
    with pytest.raises(HfCotError, match="moved or changed"):  # and it is never taken for what the settings build
        hf_cot.evaluate("run")


def test_rows_that_are_as_they_were_built_stay_that_dataset(graph_folder):
    built = read(graph_folder / MANIFEST)
    chains = hf_cot.build(hf_cot.build("composition", **GRAPH).map(lambda row: row)).chains
    assert (chains.fingerprint, chains.build) == (built["fingerprint"], built["build"])
    loaded = datasets.load_dataset(str(graph_folder))
    assert hf_cot.build(loaded).chains.fingerprint == built["fingerprint"]
    loaded["train"] = loaded["train"].select(range(200))
    assert list(hf_cot.build(loaded)["train_sample"]["question"]) == loaded["train"]["question"][150:]
    assert "given in Python" in Path(hf_cot.build(loaded), "README.md").read_text()


def test_nothing_stale_survives_a_change_to_one_split():
    data = hf_cot.build("composition", out="graph", noise_ratio=0.5, **GRAPH)
    original, before = data.chains, snapshot(Path("graph"))
    data["train"] = data["train"].filter(lambda row: row["clean_answer"] or row["entities"][0] != "e1")
    rows = data["train"].to_list()
    noisy = [row for row in rows if row["clean_answer"]]
    manifest = read(Path(data) / MANIFEST)
    assert manifest["noise"]["rows"] == manifest["noise"]["steps_changed"] == len(noisy)
    assert manifest["noise"]["ratio"] == pytest.approx(len(noisy) / sum(bool(row["steps"]) for row in rows), abs=1e-6)
    assert manifest["graph_fingerprint"] != original.graph_fingerprint
    assert data.chains.splits["train_sample"].to_pylist() == [row for row in rows if row["steps"]]
    assert "## Rebuild" not in (data.folder / "README.md").read_text()
    assert snapshot(Path("graph")) == before
    with pytest.raises(HfCotError, match="holds another dataset"):
        hf_cot.build(data, out="graph")
    assert hf_cot.build(data.filter(lambda row: not row["clean_answer"])).chains.noise is None


def test_an_edit_keeps_its_sources_and_leaves_trained_questions_unscored(math_folder, capsys):
    data = hf_cot.build("math", train=math_folder.parent, test=math_folder.parent)
    data["test"] = datasets.concatenate_datasets([data["test"], data["train"].select(range(3))])
    data["train"] = data["train"].map(lambda row: {"length": len(row["question"])})
    saved = hf_cot.build(hf_cot.build(data).filter(lambda row: "Ann has 23" not in row["question"]), out="twice")
    assert "3 questions of test occur in training" in capsys.readouterr().err
    assert saved.chains.sifted["test"].not_scored == {"trained": 3}
    assert [origin["fingerprint"] for origin in saved.chains.build["edited_from"]] == [
        read(math_folder / MANIFEST)["fingerprint"]
    ]
    assert f"Built from `{math_folder.parent.name}`" in Path("twice/README.md").read_text()
    assert set(datasets.load_dataset("twice")["test"]["length"]) == {None}
    assert (
        "chains/test.parquet"
        in json.loads(cli("push", "twice", "me/rows", "--dry-run", "--json").out)["revisions"]["main"]
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.filter(lambda row: False), "no rows in `train`"),
        (lambda data: {"train": data["train"]}, "no test rows"),
        (lambda data: {"train": data["train"], "test": data["train_sample"]}, "Every test question"),
        (lambda data: data.remove_columns("steps"), "no column `steps`"),
        (lambda data: data.remove_columns("relations"), "index 0 of train will not do: its task raises KeyError"),
        (lambda data: data.map(hf_cot.format_cot), "the task writes those itself"),
        (lambda data: data.map(lambda row: {"answer": " "}), "is empty"),
        (lambda data: data.class_encode_column("answer"), "`answer` of train holds int64"),
        (lambda data: data.with_transform(dict), "has a transform"),
        (lambda data: {**data, "test_id": data["test_id"].map(lambda row: {"style": "words"})}, "hf_cot.mix"),
        (lambda data: {**data, "test-2": data["test_id"]}, "cannot name a split"),
        (lambda data: data["train"], "not a Dataset"),
    ],
)
def test_rows_that_will_not_do_are_refused_and_nothing_is_written(edit, message):
    with pytest.raises(HfCotError, match=message):
        hf_cot.train(edit(hf_cot.build("composition", **GRAPH)))
    assert not Path("data").exists()


def test_a_test_is_never_made_of_noisy_labels():
    data = hf_cot.build("composition", noise_ratio=0.5, **GRAPH)
    with pytest.raises(HfCotError, match="scored against wrong labels"):
        hf_cot.build(data["train"].train_test_split(0.2, seed=0))
