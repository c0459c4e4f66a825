"""Variants that learn from an earlier variant's run."""

from pathlib import Path

import pytest
import yaml

import hf_cot
from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.runner import run_sweep
from tests.labelling.conftest import STUDENT
from tests.support import jobs_in_this_process, snapshot


def sweep_file(folder, variants, **sections):
    (folder / "sweep.yaml").write_text(yaml.safe_dump({"variants": variants} | sections, sort_keys=False))
    return folder / "sweep.yaml"


def test_each_student_has_the_teacher_of_its_seed_and_the_seeds_are_one_arm(
    teacher, graph_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    monkeypatch.chdir(tmp_path)
    variants = {
        "big": {"init_from": str(teacher.folder), "n_embd": 32},
        "labels": {"label": {"teacher": "big", "keep": "all"}},
        "distilled": {"method": "distill", "teacher": "big"},
    }
    train = STUDENT | {"dataset_name": str(graph_folder), "noise_ratio": 0.2}
    sweep = read_sweep(sweep_file(tmp_path, variants, train=train, seeds=[0, 1]))
    assert not run_sweep(sweep, Path("out"))["failed"]

    def run(variant, seed):
        return hf_cot.load_run(tmp_path / f"out/runs/variant={variant},seed={seed}").record

    for seed in (0, 1):
        [record] = run("labels", seed).dataset["build"]["teachers"]
        assert record["run"]["id"] == run("big", seed).id
        assert run("labels", seed).dataset["noise"]["rows"] == record["results"]["kept_wrong"]
        assert run("distilled", seed).settings["teacher"] == str(run("big", seed).folder)
    assert run("labels", 0).dataset["fingerprint"] != run("labels", 1).dataset["fingerprint"]
    shares = hf_cot.load_results("out").query("variant == 'labels'").groupby("seed").noise_ratio.first()
    assert shares.tolist() == [run("labels", seed).dataset["noise"]["ratio"] for seed in (0, 1)]
    compared = hf_cot.compare("out/runs/variant=labels,*", "out/runs/variant=distilled,*")
    assert compared.seeds_are_paired

    before = snapshot(tmp_path / "out/runs") | snapshot(tmp_path / "out/data")
    assert not run_sweep(sweep, tmp_path / "out")["failed"]
    assert snapshot(tmp_path / "out/runs") | snapshot(tmp_path / "out/data") == before


def test_a_grid_varies_the_labelling_and_a_teacher_may_be_any_model(tmp_path):
    variants = {"a": {}, "b": {"label": "a", "grid": {"label.keep": ["all", "right"]}}, "c": {"label": "ada/model"}}
    runs = read_sweep(sweep_file(tmp_path, variants, grid={"noise_ratio": [0.1]})).runs
    assert [(run.depth, run.label, "noise_ratio" in run.train) for run in runs] == [
        (0, None, True),
        (1, ("a", {"keep": "all"}), False),
        (1, ("a", {"keep": "right"}), False),
        (0, ("ada/model", {}), True),
    ]


@pytest.mark.parametrize(
    ("student", "cause"),
    [
        ({"label": "later"}, "must name an earlier variant"),
        ({"method": "distill", "teacher": "later"}, "must name an earlier variant"),
        ({"label": {"keep": "all"}}, "needs a `teacher`"),
        ({"label": {"teacher": "first", "sample": 2}}, "Did you mean samples"),
        ({"label": {"teacher": "first", "server": "http://127.0.0.1:1"}}, "A server holds one model"),
        ({"label": "first", "evaluate_only": True}, "`label` would change nothing"),
        ({"label": "first", "noise_ratio": 0.5}, "has the noise of its own run"),
    ],
)
def test_a_file_that_makes_no_sense_is_refused_as_it_is_read(tmp_path, student, cause):
    with pytest.raises(hf_cot.HfCotError, match=cause):
        read_sweep(sweep_file(tmp_path, {"first": {}, "student": student, "later": {}}))
