"""Reports and tidy results of evaluations that belong to no run."""

import shutil
from pathlib import Path

import pytest

import hf_cot
from hf_cot.core.files import write_json
from hf_cot.report.sections.sizes import by_size
from hf_cot.store.study import open_study
from tests.generation.conftest import serve  # noqa: F401
from tests.report.studies import RELEASED, figures, legend, sheet, table, tables, write_run
from tests.support import cli, read, refusal


def write_evaluation(folder, accuracies, **settings):
    folder.mkdir(parents=True)
    stored = {"model": "org/model", "step": 0, "dataset_fingerprint": "a" * 16, "sources": {}, "scoring": 2}
    write_json(folder / "eval_settings.json", stored | settings)
    write_json(folder / "eval_scores.json", {"format_version": 2, "scores": sheet(accuracies).records()})
    write_json(folder / "eval_results.json", sheet(accuracies).keyed())


def test_local_and_served_models_get_a_report_and_tidy_results(serve, text_model, math_folder):  # noqa: F811
    server = serve(text_model)
    served = hf_cot.evaluate(text_model, math_folder, server=server.url)
    sampled = hf_cot.evaluate(text_model, math_folder, reasoning="direct", samples=2, max_new_tokens=2, max_samples=2)
    assert served["eval_test_accuracy"] == 3 / 5

    outcome = cli("report", "outputs/evaluations")
    assert "different numbers of questions" in outcome.err
    report = Path("outputs/evaluations/report")
    rows = {row["reasoning"]: row for row in table(report, "accuracy")}
    assert [float(rows[name]["test"]) for name in ("cot", "direct")] == [0.6, sampled["eval_test_accuracy"]]
    assert rows["cot"]["setting"].startswith(f"local:{text_model.name}, cot, ")
    assert float(table(report, "pass-at-k-test")[0]["pass@2"]) == sampled["eval_test_pass_at_2"]
    assert rows["direct"]["setting"] in (report / "browser.html").read_text("utf-8")
    for path in (*report.glob("*.html"), *report.glob("tables/*")):
        assert not any(private in path.read_text("utf-8") for private in (str(text_model.parent), server.url))

    for keywords in ({}, {"evaluations": True}):
        found = hf_cot.load_results("outputs", **keywords).query("measure == 'accuracy' and reasoning == 'cot'")
        assert found[["evaluation", "value", "n"]].values.tolist() == [[served.folder.name, 0.6, 5]]
    assert cli("report", served.folder).code == 0
    assert [row["setting"] for row in table(served.folder / "report", "accuracy")] == [f"local:{text_model.name}"]
    with pytest.raises(hf_cot.HfCotError, match="named twice"):
        hf_cot.load_results(["outputs", served.folder])


@pytest.mark.parametrize(
    "name", ["fdb63a0/outputs", "fdb63a0/study/first/evaluations", "4e20aa2/finished/evaluations/final-a89a5708-1rows"]
)
def test_released_evaluations_are_read(name, tmp_path, no_pictures):
    [saved] = (RELEASED / name).rglob("eval_results.json")
    found = hf_cot.load_results(RELEASED / name).query("measure == 'accuracy'")
    assert {f"eval_{row.split}_accuracy": row.value for row in found.itertuples()}.items() <= read(saved).items()
    assert len(found) == len(list(saved.parent.glob("predictions/*")))
    assert "by earlier rules" in cli("report", RELEASED / name, "--out", tmp_path).err


def test_labels_tell_evaluations_apart_and_other_datasets_are_named(tmp_path):
    write_run(tmp_path / "tuned", [{"test": 0.9}])
    write_evaluation(tmp_path / "a", {"test": 0.1}, sources={"model_commit": "1"})
    write_evaluation(tmp_path / "b", {"test": 0.2}, sources={"model_commit": "2"})
    shutil.copytree(RELEASED / "fdb63a0/study/first/evaluations/final-a89a5708-1rows", tmp_path / "of-a-run")
    study = open_study(tmp_path)
    assert [(each.label, each.folder.name) for each in study.evaluations] == [
        ("org/model (a)", "a"),
        ("org/model (b)", "b"),
    ]
    assert "different datasets" in study.unfair[0]
    assert list(hf_cot.load_results(tmp_path).query("final").value) == [0.9]


def test_an_evaluation_by_size_claims_no_trained_range_and_no_shortcut(tmp_path):
    write_evaluation(tmp_path / "a", {"test": 0.5, ("test", "1digit", 1): 0.75, ("test", "2digit", 2): 0.25})
    found = list(by_size(open_study(tmp_path)))
    assert legend(figures(found)["by-size-test"]) == ["org/model"]
    assert tables(found)["by-size-test"] == [["digits", "n", "org/model"], ["1", "100", "0.750"], ["2", "100", "0.250"]]


def test_another_programs_results_are_no_evaluation(tmp_path):
    write_json(tmp_path / "eval_results.json", {"eval_loss": 1})
    assert "no run, sweep or evaluation" in refusal("report", tmp_path)
