"""Sweeps over several datasets, and their matrix."""

import csv

import pytest

import hf_cot
from hf_cot import HfCotError
from hf_cot.sweeps.grid import read_sweep
from tests.support import REPOSITORY, blocks, cli, jobs_in_this_process, read

SWEEP = """
data: {train_rows: 30, test_rows: 4}
datasets:
  sums: {command: arithmetic, digits: 2, test_digits: 3}
  parity: {command: state, length: 6, test_length: 8}
  both: {mix: {sums: 2, parity: 1}}
train: {n_embd: 8, n_head: 2, per_device_train_batch_size: 8, max_steps: 2, eval_strategy: "no"}
variants:
  first: {dataset: parity}
  then: {dataset: sums, init_from: first}
  together: {dataset: both}
baseline: together
analyses: [{faithfulness: {examples: 2}}]
"""


def sweep_of(text, folder):
    (folder / "sweep.yaml").write_text(text)
    return read_sweep(folder / "sweep.yaml")


def test_a_sweep_tests_every_run_on_every_dataset_that_it_can_read(tmp_path, monkeypatch, no_pictures):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    monkeypatch.chdir(tmp_path)
    sweep_of(SWEEP, tmp_path)
    outcome = cli("sweep", "sweep.yaml", "--out", "out")
    assert outcome.code == 0, outcome.err
    assert "variant=first,seed=0 is not tested on sums" in outcome.err

    def table(name):
        return list(csv.DictReader((tmp_path / f"out/report/tables/{name}.csv").open(encoding="utf-8-sig")))

    matrix = {row["trained on"]: row for row in table("transfer-test_id")}
    assert [name for name, row in matrix.items() if not row["sums"]] == ["first"]
    assert [row["n of sums"] for row in matrix.values()] == ["", "8", "8"]
    own = read("out/runs/variant=together,seed=0/eval_results.json")
    tidy = {(row["variant"], row["tested_on"], row["split"], row["measure"]): row for row in table("transfer-results")}
    for name in ("sums", "parity"):
        assert float(matrix["together"][name]) == own[f"eval_test_id_{name}_accuracy"]
        for measure in ("cut_off", "unparsed"):
            assert float(tidy["together", name, "test_ood", measure]["value"]) == own[f"eval_test_ood_{name}_{measure}"]
    compared = [row["setting"].partition(",")[0] for row in table("differences") if row["split"] == "test_id"]
    assert sorted(compared) == ["first", "then", "then"]
    assert "then, tested on parity" in {row["setting"] for row in table("differences")}
    assert set(hf_cot.load_results("out", evaluations=True)["tested_on"]) == {"sums", "parity"}
    assert {"part:sums", "part:parity"} <= set(hf_cot.load_results("out", "faithfulness").values.ravel())
    assert ">Transfer</h2>" in (tmp_path / "out/report/report.html").read_text()
    assert len(list(tmp_path.glob("out/runs/variant=together,seed=0/analyses/*/faithfulness.json"))) == 2

    record = read("out/hf_cot_sweep.json")
    assert cli("sweep", "sweep.yaml", "--out", tmp_path / "out").err.count("had finished already") == 3
    assert read("out/hf_cot_sweep.json") == record


def test_by_default_it_trains_on_each_and_tests_on_all_but_the_mixtures(tmp_path):
    text = "datasets: {a: {hops: 3}, b: my/folder, c: {mix: [a, b]}}\ngrid: {data.seed: [1, 2]}"
    sweep = sweep_of(text, tmp_path)
    assert [run.dataset for run in sweep.runs] == list("aabbcc")
    assert [run.datasets["a"] for run in sweep.runs[:2]] == [{"seed": seed, "hops": (3,)} for seed in (1, 2)]
    assert sweep.test_on == ["a", "b"]


def test_the_recipe_and_the_guide_are_sweeps(tmp_path):
    assert read_sweep(REPOSITORY / "recipes/studies/transfer.yaml").test_on == ["two", "three"]
    assert len(sweep_of(blocks("docs/how-to/mixtures.md", "yaml")[0], tmp_path).runs) == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datasets: {a: {}, b: {mix: [a, c]}}", "`datasets.b` names 'c'"),
        ("datasets: {a: {}, b: {}, c: {mix: {a: 1, b: much}}}", "`datasets.c`: `weight` must be a number"),
        ("datasets: {a: {}, b: {mix: [a, a]}}", "names a part twice"),
        ("datasets: {a: {}, b: {mix: [a, b]}}", "mixes the mixture b"),
        ("datasets: {a: {entitis: 3}}", "`datasets.a`: .* Did you mean entities"),
        ("datasets: {a: {}}\ntest_on: [b]", "`test_on` names 'b'"),
        ("datasets: {a: {}}\ngrid: {dataset: [b]}", "`dataset` names 'b'"),
        ("datasets: {a: {}}\ntrain: {dataset_name: b}", "Keep one"),
        ("grid: {dataset: [b]}", "`dataset` is no setting"),
    ],
)
def test_a_mistake_in_the_datasets_stops_the_sweep_at_once(text, message, tmp_path):
    with pytest.raises(HfCotError, match=message):
        sweep_of(text, tmp_path)
