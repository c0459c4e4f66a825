"""A finished sweep is answered from its stamp only while nothing has changed."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.sources import sources_of
from hf_cot.sweeps.stamp import STAMP, Stamp
from tests.support import REPOSITORY, cli, jobs_in_this_process, read, snapshot

UNCHANGED = "Nothing has changed"
SWEEP = """
data: {command: echo}
train: {n_embd: 8, n_head: 1, n_layer: 1, max_steps: 1, eval_strategy: no, warmup_steps: 0}
evaluate: {max_samples: 1}
out: out
"""
# It reads a file that none of its settings names.
PLUGIN = """
import pathlib, hf_cot

class Echo(hf_cot.SymbolTask):
    name = "echo"

    def build(self, settings, rng):
        words = pathlib.Path("words.txt").read_text().split()
        rows = [{"question": f"{a} {b}", "steps": [a], "answer": b} for a in words for b in words]
        return {"train": rows[2:], "test": rows[:2]}

    def size(self, row):
        return 1

hf_cot.register_task(Echo())
"""


@pytest.fixture
def here(tmp_path, monkeypatch, registry, no_pictures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    for name, text in {"sweep.yaml": SWEEP, "echo.py": PLUGIN, "words.txt": "a b c"}.items():
        Path(name).write_text(text)
    runpy.run_path("echo.py", run_name="echo")


def sweep(*words):
    return cli("sweep", "sweep.yaml", *words)


def test_a_finished_sweep_says_the_same_until_something_changes(here):
    first, files = sweep(), snapshot(Path("out"))
    again = sweep()
    assert (first.code, UNCHANGED in first.err) == (0, False)
    assert (again.code, again.out, UNCHANGED in again.err) == (0, first.out, True)
    assert json.loads(sweep("--json").out) == read("out/hf_cot_sweep.json")
    assert snapshot(Path("out")) == files

    Path("sweep.yaml").write_text(SWEEP.replace("n_embd: 8", "n_embd: 4"))
    assert "--n_embd was 8 and is now 4" in sweep().err
    Path("sweep.yaml").write_text(SWEEP + "title: Echoes")
    assert UNCHANGED not in sweep().err
    assert "Echoes" in Path("out/report/report.html").read_text()

    for lost in (next(Path("out").glob("runs/*/evaluations/*/eval_results.json")), Path("out/report/tables/runs.csv")):
        assert UNCHANGED in sweep().err
        lost.unlink()
        assert (sweep().code, lost.exists()) == (0, True)

    assert UNCHANGED in sweep().err
    Path("words.txt").write_text("a b d")
    assert "now gives another dataset" in sweep().err
    Path("words.txt").write_text("a b c")
    Path("out", STAMP).write_text("[")
    assert sweep().code == 0

    assert UNCHANGED in sweep().err
    Path("echo.py").write_text(PLUGIN.replace("return 1", "return 2"))
    runpy.run_path("echo.py", run_name="echo")
    assert "its task's code changed" in sweep().err


def test_a_result_that_is_deleted_while_the_sweep_runs_is_made_by_the_next(here, monkeypatch):
    def then_deleted(jobs, places):
        yield from jobs_in_this_process(jobs, places)
        shutil.rmtree("out/runs/seed=0/evaluations")

    with monkeypatch.context() as patch:
        patch.setattr("hf_cot.sweeps.runner.run_jobs", then_deleted)
        assert sweep().code == 0
    assert UNCHANGED not in sweep().err
    assert Path("out/runs/seed=0/evaluations").is_dir()


def stamped(folder, text, meanwhile=lambda: None):
    """Gives a function that says whether the stamp of a sweep that has just finished still holds."""
    (folder / "out").mkdir()
    (folder / "sweep.yaml").write_text(text)
    stamp = Stamp({}, folder / "out", "local")
    stamp.note_inputs(sources_of(read_sweep(folder / "sweep.yaml")))
    meanwhile()
    stamp.note_finished(["seed=0"], {})
    stamp.save()
    return lambda executor="local": Stamp({}, folder / "out", executor).finished_runs() == ["seed=0"]


def rewrite(path):
    """With the same size and the same time of last change."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text(path.read_text().replace("1", "2"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "text",
    [
        "data: {triples: source/config.json}",
        "data: {command: text, train: sweep.yaml, test: [more=source]}\ntrain: {model_name_or_path: model}",
        "train: {dataset_name: source}",
        "datasets: {one: {}, two: source}",
        "grid: {model_config: [model, source/config.json]}",
        "train: {model_name_or_path: source}",
        "train: {model_name_or_path: adapter}",
        "analyses: [{importance: {traces: source/config.json}}]",
    ],
)
def test_each_kind_of_source_is_watched(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    adapter = {"adapter/adapter_config.json": {"base_model_name_or_path": "source"}}
    for name, content in ({"source/config.json": {"question": "1"}, "model/config.json": {}} | adapter).items():
        Path(name).parent.mkdir()
        Path(name).write_text(json.dumps(content))
    holds = stamped(tmp_path, text)
    assert holds()
    rewrite(Path("source/config.json"))
    assert not holds()


def test_a_source_that_changes_while_the_sweep_runs_counts_as_changed(tmp_path):
    (source := tmp_path / "facts.tsv").write_text("1")
    assert not stamped(tmp_path, f"data: {{triples: {source}}}", lambda: rewrite(source))()


def test_another_executor_or_a_new_package_has_every_run_checked(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    holds = stamped(tmp_path, "seeds: [0]")
    assert (holds(), holds("slurm")) == (True, False)
    (tmp_path / "trl-99.dist-info").mkdir()
    assert not holds()


@pytest.mark.parametrize(
    "text",
    [
        "train: {dataset_name: ada/rows}",
        "data: {command: math, train: ada/rows, test: ada/rows}\ntrain: {model_name_or_path: m}",
        "train: {init_from: .}",
        f"train: {{model_name_or_path: {REPOSITORY}/tests/released/fdb63a0/study/first}}",
        "train: {method: distill, teacher: .}",
        "variants: {taught: {label: .}}",
    ],
)
def test_what_a_stamp_could_not_watch_is_checked_each_time(tmp_path, text):
    assert not stamped(tmp_path, text)()


def test_reading_a_stamp_and_printing_a_sweep_need_no_torch():
    modules = "sweeps.stamp sweeps.summary sweeps.forks data.building models.identity"
    code = f"import sys, {', '.join(f'hf_cot.{name}' for name in modules.split())}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=False).returncode == 0
