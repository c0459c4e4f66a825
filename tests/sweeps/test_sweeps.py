import csv
import json
import shutil
import time
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

from hf_cot import HfCotError
from hf_cot.plugins.arguments import SCRATCH_DEFAULTS
from hf_cot.sweeps.datasets import Datasets, typed_data
from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.places import run_jobs
from hf_cot.sweeps.processes import Job, slots
from hf_cot.sweeps.runner import _failure
from hf_cot.tasks.composition import DEMO_SETTINGS
from tests.support import cli, jobs_in_this_process, read, refusal, snapshot, weights, write_sums
from tests.training.children import Child, draw_nothing, fork_pythons

pytestmark = pytest.mark.usefixtures("no_pictures")

SWEEP = """
data: {entities: 30, relations: 6, out_degree: 5, ood_fraction: 0.2}
train: {n_embd: 16, max_steps: 40, save_steps: 20, per_device_train_batch_size: 32, warmup_steps: 0}
variants:
  sound: {ratio: 2}
  impossible: {ratio: 500}
seeds: [0, 1]
"""


def written(tmp_path, text):
    (tmp_path / "sweep.yaml").write_text(text)
    return tmp_path / "sweep.yaml"


def test_a_sweep_shares_data_goes_past_failures_skips_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    out = tmp_path / "out"
    first = cli("sweep", written(tmp_path, SWEEP), "--out", out, "--json")
    assert first.code == 1
    summary = json.loads(first.out)
    assert ["Lower --ratio" in failure["error"] for failure in summary["failed"]] == [True, True]
    assert len(list((out / "data").iterdir())) == 1
    sound, impossible = summary["cells"]
    folders = [out / "runs" / name for name in sound["runs"]]
    values = [read(folder / "eval_results.json")["eval_atomic_id_accuracy"] for folder in folders]
    assert values[0] != values[1]
    assert sound["mean"]["eval_atomic_id_accuracy"] == pytest.approx(np.mean(values))
    assert sound["std"]["eval_atomic_id_accuracy"] == pytest.approx(np.std(values, ddof=1))
    assert impossible["mean"] == {}

    untouched = snapshot(folders[0])
    record = folders[1] / "hf_cot_run.json"
    record.write_text(json.dumps(read(record) | {"finished": False}))
    shutil.rmtree(folders[1] / "checkpoint-40")
    diverging = "  diverging: {ratio: 2, learning_rate: 1e30}\n"
    text = SWEEP.replace("  impossible: {ratio: 500}\n", diverging)
    second = cli("sweep", written(tmp_path, text), "--out", out)
    assert "seed=0 had finished already" in second.err
    assert "variant=diverging,seed=1: The loss became NaN" in second.err
    assert "Resuming from" in (out / "logs" / f"{folders[1].name}.log").read_text()
    assert snapshot(folders[0]) == untouched
    assert f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}" in second.out

    record, changed = read(out / "hf_cot_sweep.json"), SWEEP.replace("n_embd: 16", "n_embd: 32")
    third = cli("sweep", written(tmp_path, changed.replace("[0, 1]", "[0, 1, 2]")), "--out", out, "--json")
    assert "--n_embd was 16 and is now 32" in third.err
    assert json.loads(third.out)["cells"][0]["runs"] == []
    assert read(out / "hf_cot_sweep.json") == record
    assert not (out / "runs/variant=sound,seed=2").exists()


def test_no_finished_run_leaves_the_record_while_others_wait_or_its_analysis_fails(tmp_path, monkeypatch):
    text = SWEEP.partition("variants")[0].replace("max_steps: 40", "max_steps: 2, eval_strategy: no")
    text += "grid: {ratio: [2]}\nvariants: {first: {}, second: {init_from: first}}\nanalyses: [{probe: {split: none}}]"
    listed = []

    def watched(jobs, places):
        listed.append([len(cell["runs"]) for cell in read(tmp_path / "out/hf_cot_sweep.json")["cells"]])
        return jobs_in_this_process(jobs, places)

    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", watched)
    for _ in range(2):
        summary = json.loads(cli("sweep", written(tmp_path, text), "--out", tmp_path / "out", "--json").out)
        assert ["no split 'none'" in failure["error"] for failure in summary["failed"]] == [True, True]
        assert [len(cell["runs"]) for cell in summary["cells"]] == [1, 1]
    assert listed == [[0, 0], [1, 0], [1, 1], [1, 1]]


MEDDLER = """
import dataclasses, json, os, hf_cot

class Meddler(hf_cot.SymbolTask):
    name = "meddler"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        signal: int = 0

    def build(self, settings, rng):
        os.kill(os.getpid(), settings.signal)
        if hasattr(json, "meddled"):
            raise hf_cot.HfCotError("An earlier run was here.")
        json.meddled = True
        return {name: [{"question": name, "steps": ["1"], "answer": "2"}] for name in ("train", "test")}

hf_cot.register_task(Meddler())
"""


@pytest.mark.parametrize("place", [{}, {"CUDA_VISIBLE_DEVICES": ""}], ids=["forked", "started anew"])
def test_no_run_disturbs_the_next_and_each_failure_has_its_cause(tmp_path, place):
    (tmp_path / "meddler.py").write_text(MEDDLER)

    def job(name, signal=0, times=1):
        keywords = {"name": "meddler", "folder": None, "overwrite": False, "settings": {"signal": signal}}
        return Job(name, [("build_chains", keywords)] * times, tmp_path / name)

    jobs = [job("first"), job("killed", signal=9), job("twice", times=2), job("last")]
    places = [place | {"HF_COT_PLUGINS": str(tmp_path / "meddler.py")}]
    ends = {job.name: status and _failure(job, status) for job, status in run_jobs(jobs, places)}
    assert ends.pop("killed").startswith("It was killed by signal 9")
    assert ends == {"first": 0, "twice": "An earlier run was here.", "last": 0}


def test_each_run_fails_by_name_if_the_process_that_forks_them_cannot_start(tmp_path):
    jobs = [Job(name, [], tmp_path / f"{name}.log") for name in "ab"]
    places = [{"PYTHONIOENCODING": "no such encoding"}] * 2
    ends = {job.name: status and _failure(job, status) for job, status in run_jobs(jobs, places)}
    assert ends.keys() == {"a", "b"}
    assert all(ends.values())


def test_forked_runs_side_by_side_have_the_weights_of_runs_alone(tmp_path, graph_folder):
    flags = f"dataset_name: {graph_folder}, n_embd: 16, max_steps: 3, dropout: 0.1, eval_strategy: no"
    file = written(tmp_path, f"train: {{{flags}, max_eval_samples: 2, warmup_steps: 0}}\nseeds: [0, 1, 2]")
    words = ["sweep", str(file), "--out", str(tmp_path / "out"), "--jobs", "2"]
    assert Child(words, tmp_path / "log", (fork_pythons,), (draw_nothing,)).wait().code == 0
    alone = [f"--{name}={value}" for name, value in read_sweep(file).runs[-1].train.items()]
    assert Child(["train", *alone, "--output_dir", str(tmp_path / "alone")], tmp_path / "log").wait().code == 0
    torch.testing.assert_close(weights(tmp_path / "out/runs/seed=2"), weights(tmp_path / "alone"), rtol=0, atol=0)


def test_the_grid_is_every_combination(tmp_path):
    text = "data: {entities: 50}\ngrid:\n  data.hops: [2, [2, 3]]\n  reasoning: [cot, direct]\nseeds: [3, 4]"
    runs = read_sweep(written(tmp_path, text)).runs
    assert len({run.name for run in runs}) == 8
    assert {(run.data["hops"], run.train["reasoning"], run.train["seed"]) for run in runs} == {
        (hops, reasoning, seed) for hops in ((2,), (2, 3)) for reasoning in ("cot", "direct") for seed in "34"
    }


def test_noise_settings_stay_together_whichever_section_names_them(tmp_path):
    runs = read_sweep(written(tmp_path, "data: {noise_ratio: 0.4}\ngrid: {noise_target: [steps, both]}")).runs
    assert [(run.train["noise_ratio"], run.train["noise_target"]) for run in runs] == [
        ("0.4", "steps"),
        ("0.4", "both"),
    ]


def test_a_value_cannot_lead_a_run_out_of_the_folder(tmp_path):
    runs = read_sweep(written(tmp_path, "grid: {model_config: [../a, .._a]}")).runs
    assert len({run.name for run in runs}) == 2
    assert not any("/" in run.name for run in runs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grids: {}", "Unknown section"),
        ("data: {entitys: 5}", "Did you mean entities?"),
        ("data: {entities: 2.5}", "must be a whole number"),
        ("grid: {learning_rte: [1]}", "Did you mean learning_rate?"),
        ("grid: {n_layer: 2}", "must be a list"),
        ("grid: {n_layer: [2, 2]}", "twice"),
        ("grid: {n_layer: [2], train.n_layer: [3]}", "two places"),
        ("train: {seed: 1}", "`seeds`"),
        ("grid: {n_layer: [2]}\nvariants: {a: {grid: {n_layer: [3]}}}", "two places"),
        ("analyses: [circuits]", "Did you mean circuit?"),
        ("analyses: [{circuit: {example: 5}}]", "Did you mean examples?"),
        ("analyses: [{circuit: {threshold: 5}}]", "--threshold is 5"),
        ("grid: {entitys: [5]}", "Did you mean entities?"),
        ("hops_at_once: [0]", "distinct numbers"),
        ("untuned: perhaps", "true or false"),
        ("title: [a]", "one line"),
        ("data: {command: maths}", "Did you mean math?"),
        ("data: {command: math, train: a}\ntrain: {model_name_or_path: m}", "needs `test`"),
        ("data: {command: math, train: a, test: b}", "Name a model"),
        ("data: {limit: 5}", "no setting of composition"),
        ("seeds: [1, 1]", "distinct"),
        ("data: {entities: 5}\ntrain: {dataset_name: d}", "Keep one"),
    ],
)
def test_a_bad_sweep_file_is_refused_before_anything_runs(tmp_path, text, cause):
    assert cause in refusal("sweep", written(tmp_path, text), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_users_limit_on_threads_holds(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(16), raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    for limit, runs, threads in (("1", 1, ["1"]), ("1", 9, ["1"]), ("4", 2, ["2", "2"]), ("", 2, ["8", "8"])):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert [place["OMP_NUM_THREADS"] for place in slots(None, runs)] == threads


def test_a_killed_sweeps_run_saves_and_stops_and_the_next_sweep_finishes_it(tmp_path):
    text = SWEEP.partition("variants")[0].replace("40", "100, eval_strategy: no, max_eval_samples: 2")
    words = ["sweep", str(written(tmp_path, text + "grid: {ratio: [2]}")), "--out", str(tmp_path / "out")]
    first = Child(words, tmp_path / "log", (fork_pythons,))
    while not list(tmp_path.glob("out/runs/*/checkpoint-*")):
        assert first.process.is_alive()
        time.sleep(0.05)
    orphan = psutil.Process(first.process.pid).children(recursive=True)[-1]
    orphan.suspend()  # so that it is still there when the next sweep starts
    first.process.kill()
    second = Child(words, tmp_path / "log", (fork_pythons,), (draw_nothing,))
    while not psutil.Process(second.process.pid).children():
        time.sleep(0.05)
    orphan.resume()
    assert second.wait().code == 0
    [log] = tmp_path.glob("out/logs/*.log")
    assert log.read_text().index("Stopped by SIGTERM") < log.read_text().index("Resuming from")


def test_a_variant_has_a_grid_of_its_own(tmp_path):
    text = "grid: {n_layer: [2, 4]}\nvariants:\n  clean: {}\n  noisy: {grid: {noise_ratio: [0.1, 0.2]}}"
    sweep = read_sweep(written(tmp_path, text))
    assert sweep.axes == ["variant", "n_layer", "noise_ratio"]
    assert {(run.train["n_layer"], run.train.get("noise_ratio")) for run in sweep.runs} == {
        (layers, ratio) for layers in "24" for ratio in (None, "0.1", "0.2")
    }
    assert len({run.name for run in sweep.runs}) == 6


def test_analyses_that_are_added_later_run_alone_and_once(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    text = SWEEP.partition("variants")[0] + "grid: {ratio: [2]}\n"
    assert cli("sweep", written(tmp_path, text), "--out", tmp_path / "out").code == 0
    [run] = tmp_path.glob("out/runs/*")
    trained = snapshot(run)
    more = written(tmp_path, text + "analyses: [mask, blame]\nhops_at_once: [1]")
    assert cli("sweep", more, "--out", tmp_path / "out").code == 0
    assert snapshot(run).items() > trained.items()
    assert [path.name for path in run.glob("analyses/final/*")] == ["mask.json"]
    assert len(list(run.glob("evaluations/*-1hops-at-once"))) == 1
    assert "had finished already" in cli("sweep", more, "--out", tmp_path / "out").err


def test_an_analysis_with_other_options_is_not_the_sweeps_and_is_shown_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    text = SWEEP.partition("variants")[0].replace("40", "2, eval_strategy: no") + "grid: {ratio: [2]}\nseeds: [0, 1]\n"
    assert cli("sweep", written(tmp_path, text), "--out", tmp_path / "out").code == 0
    run = min(tmp_path.glob("out/runs/*"))
    assert cli("circuit", run, "--examples", 5).code == 0
    assert cli("sweep", written(tmp_path, text + "analyses: [circuit]"), "--out", tmp_path / "out").code == 0
    saved = snapshot(run / "analyses")
    assert sorted(read(path)["settings"]["examples"] for path in saved) == [5, 300]
    assert cli("circuit", run, "--examples", 5).code == 0
    assert snapshot(run / "analyses") == saved
    with (tmp_path / "out/report/tables/stages.csv").open(encoding="utf-8-sig") as file:
        seeds = {row["setting"]: row["seeds"] for row in csv.DictReader(file) if row["stage"] == "1"}
    assert seeds == {"ratio 2 (examples 300)": "0 / 1", "ratio 2 (examples 5)": "0"}


def test_a_sweep_refuses_a_source_that_has_changed(tmp_path, math_folder):
    data = {"command": "math", "train": str(shutil.copy(math_folder.parent / "test.jsonl", tmp_path))}
    data["test"] = data["train"]
    Datasets(tmp_path).folder(data)
    write_sums(tmp_path / "test.jsonl", [1])
    with pytest.raises(HfCotError, match="another dataset"):
        Datasets(tmp_path).folder(data)


def test_a_direct_run_takes_single_hops_where_cot_takes_longer_parts_too(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    text = SWEEP.partition("variants")[0].replace("0.2}", "0.2, ratio: 2}").replace("max_steps: 40", "max_steps: 2")
    text += "grid: {reasoning: [cot, direct]}\nhops_at_once: [1, 2]"
    assert cli("sweep", written(tmp_path, text), "--out", tmp_path / "out").code == 0
    for reasoning, parts in {"cot": ["1hops", "2hops"], "direct": ["1hops"]}.items():
        saved = tmp_path.glob(f"out/runs/reasoning={reasoning}*/evaluations/*-at-once")
        assert sorted(folder.name.split("-")[-3] for folder in saved) == parts


def test_each_revision_of_a_model_is_probed_for_two_hop_data_of_its_own(tmp_path, monkeypatch):
    probed = {}
    monkeypatch.setattr("hf_cot.api.build", lambda task, out, model, **rest: probed.update({model: out}))
    datasets, data = Datasets(tmp_path), {"command": "twohop", "queries": "two_hop.csv"}
    folders = [
        datasets.folder(typed_data(data, {"model_name_or_path": "ada/model"} | revision))
        for revision in ({}, {"model_revision": "main"}, {"model_revision": "step1000"})
    ]
    assert folders[0] == folders[1] != folders[2]
    assert probed == {"ada/model": folders[0], "ada/model@step1000": folders[2]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {reasoning: direct}\nhops_at_once: [2]", "writes no bridge"),
        ("untuned: true", "for pretrained models"),
        ("evaluate: {shots: 1}", "Take `shots` out"),
    ],
)
def test_what_could_not_follow_a_run_is_found_before_it_trains(tmp_path, text, cause):
    outcome = cli("sweep", written(tmp_path, text), "--out", tmp_path / "out")
    assert (outcome.code, cause in outcome.err) == (1, True)
    assert not (tmp_path / "out/runs").exists()


def only_the_runs_of_a_small_demo(cores):
    DEMO_SETTINGS["entities"] = 40
    SCRATCH_DEFAULTS.update(n_embd=8, per_device_train_batch_size=16, max_eval_samples=8, warmup_steps=0)
    draw_nothing()
    mock.patch("hf_cot.sweeps.processes.usable_cores", return_value=cores).start()
    mock.patch.multiple("hf_cot.cli.demo_page", panel=lambda *given: None, comparison_page=lambda *given: "").start()


def test_the_demo_trains_side_by_side_what_it_would_train_in_turn(tmp_path):
    for cores in (1, 2):
        words = ["demo", "--out", str(tmp_path / str(cores)), "--max-steps", "2"]
        outcome = Child(words, tmp_path / "log", (fork_pythons,), (only_the_runs_of_a_small_demo, cores)).wait()
        assert (outcome.code, outcome.err.count("parameters on")) == (0, 3 - cores), outcome.err
    assert read(tmp_path / "1/direct/eval_results.json") == read(tmp_path / "2/direct/eval_results.json")
    torch.testing.assert_close(weights(tmp_path / "1/direct"), weights(tmp_path / "2/direct"))
