"""Folders that commit fdb63a0 wrote: they open whole, score the same, and resume on their own rows."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import pytest

import hf_cot
from tests.support import cli, history, jobs_in_this_process, read, snapshot, train

RELEASED = Path(__file__).parent / "fdb63a0"
EXPECTED = read(RELEASED / "expected.json")
FINISHED = {f"study/{name}": flags for name, flags in EXPECTED["finished"].items()}
FINISHED |= {f"methods/{name}": flags for name, flags in EXPECTED["methods"].items()}

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """A copy, as if it had been written in its new place. A checkpoint holds hashes of files that name that place."""
    folder = shutil.copytree(RELEASED, tmp_path / "released").resolve()
    shutil.copytree(RELEASED.with_name("4e20aa2") / "model", folder / "model")
    for path in (*folder.rglob("*.json"), *folder.rglob("*.md")):
        path.write_bytes(path.read_bytes().replace(b"HERE", bytes(folder)))
    for path in folder.rglob("hf_cot_checkpoint.json"):
        record = read(path)
        hashes = {name: hashlib.sha256(path.with_name(name).read_bytes()).hexdigest() for name in record["files"]}
        path.write_text(json.dumps(record | {"files": hashes}))
    monkeypatch.chdir(folder)


def as_released(files):
    """Those that scoring a run again and checking a dataset must leave as they are."""
    rewritten = ("hf_cot_run.json", "hf_cot_dataset.json", "eval_results.json")
    return {item for item in files.items() if item[0].name not in rewritten and item[0].parent.name != "predictions"}


def assert_ends_as(run, expected):
    for ours, theirs in zip(history(run), expected["history"], strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-4)
    assert read(run / "train_results.json")["train_rows"] == expected["train_rows"]
    assert [row["prompt"] for row in read(min(run.glob("predictions/test*.jsonl")))] == expected["prompts"]


@pytest.mark.parametrize("name", EXPECTED["unfinished"])
def test_an_unfinished_run_resumes_on_the_rows_that_it_began_with(name):
    run, expected = Path("unfinished", name), EXPECTED["unfinished"][name]
    assert "Resuming from" in train(run, expected["flags"]).err
    assert_ends_as(run, expected)
    assert read(run / "hf_cot_run.json")["settings"]["steps_in"] == "reply"
    if "--model_name_or_path" not in expected["flags"]:
        assert read(run / "eval_results.json").items() >= expected["scores"].items()
    else:  # one row was too long for that release's default limit
        assert expected["train_rows"] == read("text/hf_cot_dataset.json")["splits"]["train"] - 1
    assert "finished already" in train(run, expected["flags"]).err


@pytest.mark.parametrize(("name", "flags"), FINISHED.items())
def test_a_finished_run_is_not_trained_again_and_scores_the_same(name, flags):
    run = Path(name)
    before, released = snapshot(run), read(run / "eval_results.json")
    is_text = bool(read(run / "hf_cot_run.json")["settings"]["model_name_or_path"])
    assert "finished already" in train(run, flags).err
    if is_text:  # it is scored again, once, and keeps its earlier scores
        assert read(run / "evaluations/final-scoring_1/eval_results.json") == released
        assert as_released(snapshot(run)) >= as_released(before)
        before = snapshot(run)
        assert "saved results" in train(run, flags).err
    assert snapshot(run) == before
    scores = hf_cot.evaluate(run, max_samples=hf_cot.load_run(run).settings["max_eval_samples"], out="scores")
    assert scores.items() >= released.items()
    for saved in run.glob("predictions/*.jsonl"):
        again = read(Path("scores/predictions", saved.name))
        assert [row["output"] for row in again] == [row["output"] for row in read(saved)]


@pytest.mark.parametrize(
    ("name", "keywords"), [("scores", {}), ("evaluations", {"evaluations": True}), ("mask", {"analysis": "mask"})]
)
def test_every_saved_number_is_loaded(name, keywords):
    released = list(csv.DictReader(EXPECTED["tidy"][name]))
    frame = hf_cot.load_results("study", **keywords)[list(released[0])]
    loaded = list(csv.DictReader(frame.to_csv(index=False).splitlines()))
    assert [row for row in released if row not in loaded] == []


def test_an_evaluation_with_samples_is_loaded_and_samples_the_same():
    released = list(csv.DictReader(EXPECTED["sampled"]["tidy"]))
    frame = hf_cot.load_results("methods", evaluations=True)[list(released[0])]
    loaded = list(csv.DictReader(frame.to_csv(index=False).splitlines()))
    assert [row for row in released if row not in loaded] == []
    assert cli("report", "methods").code == 0
    assert "pass@" in Path("methods/report/report.html").read_text(encoding="utf-8")
    scores = hf_cot.evaluate("methods/plain", **EXPECTED["sampled"]["settings"], out="scores")
    # That release gave a tied vote to the first sample, and not by lot.
    assert scores.items() >= {item for item in EXPECTED["sampled"]["scores"].items() if "majority" not in item[0]}


def test_a_report_has_every_run_evaluation_and_analysis():
    assert cli("report", "study").code == 0
    page = Path("study/report/report.html").read_text(encoding="utf-8")
    for text in (*EXPECTED["finished"], "Further evaluations", "The mask test", "Theorems 1 to 3"):
        assert text in page


def test_an_analysis_gives_what_it_gave():
    for name, key in (("mask", "splits"), ("bounds", "train_size")):
        saved = read(f"study/first/analyses/final/{name}.json")
        assert hf_cot.analyze("study/first", name)[key] == saved[key]
    assert set(hf_cot.analyze("study/second", "mask")["splits"]) == {"test_id", "test_ood"}


def test_an_untuned_model_scores_the_same_on_an_imported_dataset():
    [saved] = Path("outputs/evaluations").iterdir()
    scores = hf_cot.evaluate("model", "maths", max_new_tokens=4)
    assert scores.items() >= read(RELEASED / saved / "eval_results.json").items()


def test_an_unfinished_sweep_goes_on_with_the_rows_that_it_began_with(monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    assert cli("report", "sweep").code == 0
    page = Path("sweep/report/report.html").read_text(encoding="utf-8")
    assert "1 of 2 runs have finished" in page
    assert "untuned" in page
    before = snapshot(Path("sweep/runs/seed=0")) | snapshot(Path("sweep/data"))
    outcome = cli("sweep", "sweep.yaml", "--out", "sweep", "--json")
    assert outcome.code == 0, outcome.err
    assert as_released(snapshot(Path("sweep"))) >= as_released(before)
    assert "Resuming from" in Path("sweep/logs/seed=1.log").read_text()
    assert_ends_as(Path("sweep/runs/seed=1"), EXPECTED["sweep"])
    summary = json.loads(outcome.out)
    assert [cell["runs"] for cell in summary["cells"]] == [["seed=0", "seed=1"]]
    assert len(summary["untuned"]) == 1
