"""Scores are rows wherever they are stored, and their keys are made from those."""

import shutil

import pytest
from scipy.stats import binomtest

import hf_cot
from hf_cot.data.sameness import question_id
from hf_cot.plugins.registry import TASKS
from hf_cot.store.migrations import migrated_settings, scores_from_keys
from hf_cot.store.runs import RunRecord, saved_scores
from hf_cot.store.scores import ScoreSheet
from hf_cot.store.study import open_study
from tests.support import REPOSITORY, TINY_MODEL, cli, read, refusal, train, train_words

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    graph = {"entities": 30, "relations": 6, "out_degree": 5, "ood_fraction": 0.3, "ratio": 2, "test_hops": (2, 3)}
    hf_cot.build("composition", out=folder / "data", **graph)
    train(folder / "run", f"{TINY_MODEL} --max_steps 4 --eval_steps 2", "--dataset_name", folder / "data")
    return folder / "run"


def test_a_run_stores_rows_that_its_predictions_bear_out(run):
    rows = {(row["split"], row["group"], row["measure"]): row for row in read(run / "eval_scores.json")["scores"]}
    long = [row for row in read(run / "predictions/test_id.jsonl") if len(row["steps"]) == 2]
    right, found = sum(row["correct"] for row in long), rows["test_id", "3hop", "accuracy"]
    interval = binomtest(right, len(long)).proportion_ci(method="wilson")
    assert (found["value"], found["n"], found["size"]) == (right / len(long), len(long), 3)
    assert (found["low"], found["high"]) == pytest.approx(tuple(interval))
    assert rows["test_id", "", "hop3_accuracy"]["n"] == len(long) < rows["test_id", "", "hop2_accuracy"]["n"]
    assert hf_cot.load_run(run).scores == read(run / "eval_results.json")
    assert read(run / "eval_settings.json").items() >= {"step": 4, "max_samples": 20, "of_checkpoint": False}.items()


def test_a_history_stores_the_rows_of_the_keys_that_were_logged(run):
    evaluations = [entry for entry in read(run / "history.jsonl") if "scores" in entry]
    assert [entry["step"] for entry in evaluations] == [0, 2, 4]
    for entry in evaluations:
        keys = {key: value for key, value in entry.items() if key.startswith("eval_")}
        assert ScoreSheet.from_records(entry["scores"]).keyed() == keys


def test_keys_of_format_1_give_the_rows_that_were_measured(run):
    hf_cot.evaluate(run, samples=2, out=run.parent / "sampled")
    sheet = saved_scores(run.parent / "sampled")
    assert scores_from_keys(sheet.keyed(), sheet.scored_splits).rows == sheet.rows


@pytest.mark.parametrize("path", sorted((REPOSITORY / "tests/released").rglob("eval_results.json")), ids=str)
def test_released_scores_keep_every_key(path):
    assert list(saved_scores(path.parent).keyed().items()) == list(read(path).items())


def test_the_settings_of_format_1_are_read_from_the_folders_name(tmp_path):
    def earlier_settings(name, *of_run):
        return migrated_settings(tmp_path / name / "eval_settings.json", *of_run)

    name = "checkpoint-12345678-0123abcd-a89a5708-20rows-8samples-temperature_0.5-seed_3-attention_flash_attention_2"
    expected = {"step": 12345678, "of_checkpoint": True, "dataset_fingerprint": "a89a5708", "max_samples": 20}
    expected |= {"samples": 8, "temperature": 0.5, "seed": 3, "attn_implementation": "flash_attention_2"}
    assert earlier_settings(name, "f" * 16, 4) == expected | {"sources": {}, "scoring": 1}
    assert earlier_settings("final-a89a5708-1hops-at-once", "f" * 16, 4)["hops_at_once"] == 1
    assert earlier_settings("end-2", "f" * 16, 4)["dataset_fingerprint"] == "f" * 16


def test_a_report_goes_by_an_evaluations_settings_and_not_by_its_name(run, tmp_path):
    copy = shutil.copytree(run.parent, tmp_path / "copy") / "run"
    folder = hf_cot.evaluate(copy, max_samples=3).folder
    shutil.copytree(folder, folder.with_name("end-2-ffffffff-99rows"))
    assert [(each.settings["max_samples"], each.is_final) for each in RunRecord.open(copy).later_evaluations()] == [
        (3, True)
    ] * 2
    assert cli("report", copy).code == 0
    _, row = (copy / "report/tables/evaluations.csv").read_text().splitlines()
    assert row.startswith('"cot, 3rows",1,')


def test_an_analysis_says_itself_which_weights_it_is_of(run, tmp_path):
    copy = shutil.copytree(run.parent, tmp_path / "copy") / "run"
    for weights in (copy, copy / "checkpoint-4"):
        hf_cot.analyze(weights, "bounds", examples=2)
    (copy / "analyses/final").rename(copy / "analyses/end-1")
    (copy / "analyses/checkpoint-4").rename(copy / "analyses/final")
    found = {saved.folder.name: saved.about for saved in open_study(copy).analyses["bounds"]}
    assert found == {"end-1": {}, "final": {"step": 4}}


def test_a_question_has_one_id_however_it_is_asked(run, tmp_path):
    def ids(folder):
        return {row["question"]: row["question_id"] for row in read(folder / "predictions/test_id.jsonl")}

    assert ids(hf_cot.evaluate(run, max_samples=20, hops_at_once=1, out=tmp_path / "parts").folder) == ids(run)
    assert len(set(ids(run).values())) == len(ids(run))

    def text_id(question, answer="3"):
        return question_id(TASKS.get("text"), {"question": question, "steps": [], "answer": answer})

    assert text_id("What\u2019s  1 + 2 ?") == text_id("What's 1+2?") != text_id("What's 12?")
    assert text_id("reverse aB", "Ba") != text_id("reverse Ab", "bA")


def flags_with_tests(folder, *splits):
    """Of a task that has the verdict `strict`."""

    def build(self, settings, rng):
        rows = [{"question": f"{a} {b}", "steps": [a], "answer": b} for a in "abcde" for b in "abcde"]
        return {"train": rows[:12]} | {split: rows[12 + 2 * at : 14 + 2 * at] for at, split in enumerate(splits)}

    members = {"name": "second", "build": build, "verdicts": lambda self, output, *_: {"strict": bool(output)}}
    hf_cot.register_task(type("Second", (hf_cot.SymbolTask,), members)())
    hf_cot.build("second", out=folder / "data")
    return f"{TINY_MODEL} --dataset_name {folder / 'data'} --max_steps 1"


def test_a_split_may_be_named_like_a_measure(tmp_path, registry):
    splits, run = ("test_high", "test_strict", "test_accuracy_low", "test_n", "test_2hop"), tmp_path / "run"
    train(run, flags_with_tests(tmp_path, *splits))
    found = hf_cot.load_results(run).query("final and measure == 'accuracy'")
    assert dict(zip(found.split, found.n, strict=True)).items() >= dict.fromkeys(splits, 2).items()
    assert cli("report", run).code == 0
    assert set(splits) < set((run / "report/tables/accuracy.csv").read_text().splitlines()[0].split(","))


def test_two_scores_with_one_key_are_refused_before_training(tmp_path, registry):
    flags = flags_with_tests(tmp_path, "test", "test_strict")
    assert "eval_test_strict_accuracy would stand for two" in refusal(*train_words(tmp_path / "run", flags))
    assert not list(tmp_path.glob("run/*.json"))
