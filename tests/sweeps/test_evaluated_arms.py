"""Arms of a sweep that train nothing."""

import json
import shutil
from collections import Counter
from random import Random
from statistics import stdev

import pytest

import hf_cot
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.store.study import open_study
from hf_cot.sweeps.grid import read_sweep
from tests.report.studies import table
from tests.support import REPOSITORY, cli, jobs_in_this_process, read, refusal

pytestmark = pytest.mark.usefixtures("no_pictures")

BASELINES = """
data: {command: arithmetic, style: words, digits: 1, test_digits: [2], train_rows: 12, test_rows: 4}
train: {model_name_or_path: MODEL, use_cpu: true, max_steps: 1, warmup_steps: 0, eval_strategy: "no", max_new_tokens: 2}
variants:
  direct: {evaluate_only: true, reasoning: direct}
  prompted: {evaluate_only: true, grid: {shots: [0, 2]}}
  tuned: {}
  tuned, noisy shots: {evaluate_only: true, init_from: tuned, shots: 1, noise_ratio: 1}
baseline: direct
untuned: true
seeds: [0, 1]
"""


def written(folder, text):
    (folder / "sweep.yaml").write_text(text)
    return folder / "sweep.yaml"


@pytest.fixture
def calls(monkeypatch):
    """Those that sweeps make, in this process."""
    made = []

    def run_jobs(jobs, places):
        made.extend(call for job in jobs for call in job.calls)
        return jobs_in_this_process(jobs, places)

    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", run_jobs)
    return made


def test_one_file_gives_prompted_and_tuned_arms(text_model, tmp_path, calls, monkeypatch):
    # The tiny model is never right, so an output counts as right by a lot that its question and its examples draw.
    monkeypatch.setattr("hf_cot.evaluation.evaluator.Evaluator._predict", by_lot())
    file, out = written(tmp_path, BASELINES.replace("MODEL", str(text_model))), tmp_path / "out"
    outcome = cli("sweep", file, "--out", out, "--json")
    assert outcome.code == 0, outcome.err
    summary = json.loads(outcome.out)
    direct, zero, few, tuned, later = summary["cells"]
    assert [name for name, _ in calls].count("evaluate") == 1 + 1 + 2 + 2
    assert summary["untuned"][0]["folder"] == zero["evaluations"][0]["folder"]
    assert [[each["seed"] for each in cell["evaluations"]] for cell in (direct, zero, few)] == [[None], [None], [0, 1]]

    key = "eval_test_ood_accuracy"
    values = [read(out / each["folder"] / "eval_results.json")[key] for each in few["evaluations"]]
    assert (few["mean"][key], few["std"][key], zero["std"][key]) == (sum(values) / 2, stdev(values), None)
    for name, each in zip(tuned["runs"], later["evaluations"], strict=True):
        assert (
            read(out / each["folder"] / "eval_settings.json")["run_id"]
            == read(out / "runs" / name / "hf_cot_run.json")["id"]
        )
    assert later["mean"]["eval_test_ood_noisy_shots"] == 4

    rows = {row["setting"]: row for row in table(out / "report", "accuracy")}
    arms = ["direct", "prompted, shots 0", "prompted, shots 2", "tuned", "tuned, noisy shots"]
    assert list(rows)[1:] == arms
    assert [(rows[arm]["seeds"], bool(rows[arm]["test_ood std"])) for arm in arms[:3]] == [("1", 0), ("1", 0), ("2", 1)]
    assert "prompted, shots 2" in (out / "report/tables/accuracy.tex").read_text()
    assert "prompted, shots 2, seed 1" in (out / "report/browser.html").read_text()
    by_shots = [row for row in table(out / "report", "accuracy-by-shots") if row["setting"] == "prompted"]
    assert [(row["shots"], row["seeds"]) for row in by_shots] == [("0", "1"), ("2", "2")]
    assert set(arms[:-1]) <= table(out / "report", "by-size-test_id-and-test_ood")[0].keys()
    differences = {row["setting"]: row for row in table(out / "report", "differences") if row["split"] == "test_ood"}
    for arm, cell in zip(arms[1:], summary["cells"][1:], strict=True):
        assert float(differences[arm]["difference"]) == pytest.approx(cell["mean"][key] - direct["mean"][key])
    for path in (out / "report/report.html", *out.glob("report/tables/*")):
        assert str(tmp_path.parent) not in path.read_text("utf-8")

    final = hf_cot.load_results(out).query("final and split == 'test_ood' and measure == 'accuracy'")
    assert final.groupby("variant", sort=False).size().to_dict() == {
        "tuned": 2,
        "direct": 1,
        "prompted": 3,
        arms[-1]: 2,
    }
    assert final.query("shots == 2").sort_values("seed").value.tolist() == values

    calls.clear()
    shutil.rmtree(out / few["evaluations"][1]["folder"])
    assert any("1 of 2" in warning for warning in open_study(out).warnings)
    monkeypatch.setattr("hf_cot.report.study_page._sections", lambda study, draft: [])
    again = cli("sweep", file, "--out", out)
    assert [(keywords["shots"], keywords["seed"]) for _, keywords in calls] == [(2, 1)]
    assert read(out / "hf_cot_sweep.json") == summary
    assert again.out.count("1/1") == 2


def by_lot():
    predict = Evaluator._predict

    def drawn(self, question, *rest):
        return predict(self, question, *rest) | {"correct": Random(question.prompt).random() < 0.5}

    return drawn


def test_an_earlier_run_on_other_tests_is_a_baseline_for_samples_too(tmp_path, calls):
    text = """
    data: {command: arithmetic, digits: 2, test_digits: [3], train_rows: 20, test_rows: 4}
    train: {n_embd: 8, max_steps: 1, warmup_steps: 1, eval_strategy: "no", max_eval_samples: 4}
    variants:
      taught: {digits: 1, test_digits: [4]}
      before: {evaluate_only: true, init_from: taught}
      unchanged: {init_from: taught}
    evaluate: {samples: 2}
    baseline: before
    """
    outcome = cli("sweep", written(tmp_path, text), "--out", tmp_path / "out", "--json")
    assert outcome.code == 0, outcome.err
    [before] = json.loads(outcome.out)["cells"][1]["evaluations"]
    # The first step of a warm-up has the rate 0, so `unchanged` has the weights of `taught`.
    ours, trained = (tmp_path / "out" / name for name in (before["folder"], "runs/variant=unchanged,seed=0"))
    assert read(ours / "predictions/test_ood.jsonl") == read(trained / "predictions/test_ood.jsonl")
    sampled = table(tmp_path / "out/report", "differences-sampled")
    assert {float(row["difference"]) for row in sampled if row["setting"].startswith("unchanged")} == {0}
    assert "before" in set(
        hf_cot.load_results(tmp_path / "out", evaluations=True).query("measure == 'pass_at_2'").variant
    )


def test_an_arm_is_only_on_the_axes_that_can_change_it(tmp_path):
    text = """
    train: {model_name_or_path: m, dataset_name: d}
    grid: {learning_rate: [1, 2], reasoning: [cot, direct]}
    variants: {base: {evaluate_only: true}, tuned: {}, again: {evaluate_only: true, init_from: tuned}}
    baseline: base
    seeds: [3, 4]
    """
    runs = read_sweep(written(tmp_path, text)).runs
    assert [run.name for run in runs[:2]] == [f"reasoning={mode},variant=base" for mode in ("cot", "direct")]
    assert [run.after["init_from"] for run in runs[10:]] == runs[2:10]


def test_a_teacher_of_the_other_variants_gives_an_arm_no_seeds(tmp_path):
    text = """
    train: {model_name_or_path: m, dataset_name: d, teacher: large}
    variants: {large: {teacher: null}, base: {evaluate_only: true}, small: {method: distill}}
    seeds: [0, 1]
    """
    assert [run.depth for run in read_sweep(written(tmp_path, text)).runs] == [0, 0, 0, 1, 1]


def test_the_recipe_trains_one_arm_and_scores_each_zero_shot_one_once():
    runs = read_sweep(REPOSITORY / "recipes/studies/baselines.yaml").runs
    counts = Counter((run.cell["variant"], run.evaluation is None) for run in runs)
    assert list(counts.values()) == [1, 1, 3, 3, 3]
    assert [variant for variant, trains in counts if trains] == ["tuned"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("variants: {a: {shots: 2}}", "`evaluate_only: true`"),
        ("grid: {evaluate_only: [true]}", "key of a variant"),
        ("variants: {a: {evaluate_only: true}}", "no model to evaluate"),
        ("variants: {a: {evaluate_only: true, chain_form: skip}}", "`chain_form` would change nothing"),
        ("variants: {a: {evaluate_only: true, evaluate.sample: 2}}", "Did you mean samples?"),
        ("variants: {a: {evaluate_only: true, evaluate.seed: 2}}", "`seeds`"),
        ("variants: {a: {evaluate_only: true, shots: -1}}", "0 or more"),
        ("variants: {a: {evaluate_only: true}, b: {init_from: a}}", "trains nothing"),
    ],
)
def test_a_bad_arm_is_refused_before_anything_runs(tmp_path, text, cause):
    assert cause in refusal("sweep", written(tmp_path, text), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("several", ["init_from: tuned", "grid: {model_name_or_path: [m, n]}"])
def test_one_served_model_does_not_stand_for_several(tmp_path, several):
    text = """
    train: {model_name_or_path: m, dataset_name: d}
    variants:
      tuned: {}
      served: {evaluate_only: true, evaluate.server: "http://localhost:1", evaluate.server_model: it, shots: 1, MORE}
    seeds: [0, 1]
    """
    assert len(read_sweep(written(tmp_path, text.replace(", MORE", ""))).runs) == 4
    with pytest.raises(hf_cot.HfCotError, match="take it for several"):
        read_sweep(written(tmp_path, text.replace("MORE", several)))
