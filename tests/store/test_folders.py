"""hf_cot deletes and replaces only what it wrote."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hf_cot.analysis.shared.results import Computed
from hf_cot.analysis.shared.saving import save_in_usual_place
from hf_cot.plugins.analysis import Analysis
from hf_cot.store.folders import remove_files
from hf_cot.tasks.composition import builder
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, read, refusal, snapshot, train
from tests.training.children import Child


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return lambda: [name for name in names if not (folder / name).is_file() or (folder / name).read_text() != "mine"]


@pytest.fixture
def flags(graph_folder):
    return f"{TINY_MODEL} --dataset_name {graph_folder} --eval_strategy no --max_eval_samples 2"


@pytest.mark.parametrize("more", [[], ["--overwrite", "--seed", 1]])
def test_building_a_dataset_again_leaves_what_is_inside_it(graph_folder, tmp_path, more):
    folder = shutil.copytree(graph_folder, tmp_path / "data")
    lost = plant(folder, "cot/run1/model.safetensors", "chains/mine.parquet", "direct/notes.txt")
    assert cli("data", "composition", "--out", folder, *SMALL_GRAPH, *more).code == 0
    assert not lost()
    assert [path.name for path in folder.glob("README*")] == ["README.md"]


def test_an_edited_card_is_kept_and_a_file_in_the_way_stops_the_build(tmp_path):
    build = ["data", "composition", "--out", tmp_path, *SMALL_GRAPH, "--overwrite"]
    assert cli(*build, "--split-by", "pair").code == 0
    plant(tmp_path, "README.md", "cot/atomic_ood.parquet")
    before = snapshot(tmp_path)
    assert "did not write" in refusal(*build)
    assert snapshot(tmp_path).items() >= before.items()
    (tmp_path / "cot/atomic_ood.parquet").unlink()
    assert cli(*build).code == 0
    assert (tmp_path / "README.earlier-1.md").read_text() == "mine" != (tmp_path / "README.md").read_text()


def test_a_second_build_into_one_new_folder_is_refused(tmp_path, monkeypatch):
    build, second = builder.build_composition, []

    def while_building(settings):
        second.append(refusal("data", "composition", "--out", tmp_path / "new", *SMALL_GRAPH, "--seed", 1))
        return build(settings)

    monkeypatch.setattr(builder, "build_composition", while_building)
    assert cli("data", "composition", "--out", tmp_path / "new", *SMALL_GRAPH).code == 0
    assert "Another process" in second[0]
    assert read(tmp_path / "new/hf_cot_dataset.json")["build"]["settings"]["seed"] == 0


def test_a_run_that_is_extended_pruned_and_discarded_leaves_other_files_where_they_are(flags, tmp_path):
    train(tmp_path, flags, "--max_steps", 1)
    assert cli("mask", tmp_path).code == cli("evaluate", tmp_path, "--max-samples", 1).code == 0
    lost = plant(
        tmp_path,
        *(
            "analyses/notes.ipynb",
            "analyses/final_notes.txt",
            "analyses/final/plot.png",
            "analyses/final-old/mask.json",
        ),
        *("predictions/read.jsonl", "evaluations/other/eval_results.json", "adapter_model.safetensors"),
        *("checkpoint-1/merged/config.json", "checkpoint-1/adapter_model.safetensors"),
    )
    train(tmp_path, flags, "--max_steps", 3, "--save_steps", 1, "--save_total_limit", 1)
    assert not lost()
    assert (tmp_path / "analyses/end-1/mask.json").exists()
    assert not (tmp_path / "checkpoint-1/model.safetensors").exists()
    assert "damaged" not in train(tmp_path, flags, "--max_steps", 4, "--save_total_limit", 1).err

    train(tmp_path, flags, "--max_steps", 1, "--seed", 1, "--overwrite")
    assert not lost()
    assert not [*tmp_path.glob("*/end-*"), *tmp_path.glob("checkpoint-[2-9]")]
    assert not [name for name in read(tmp_path / "checkpoint-1/hf_cot_checkpoint.json")["files"] if "merged" in name]


def test_a_report_and_a_lens_replace_only_their_own_files(flags, tmp_path):
    train(tmp_path / "run", flags, "--max_steps", 1)
    assert cli("report", tmp_path / "run").code == 0
    manifest = tmp_path / "run/report/.hf_cot_report.json"
    manifest.write_text(json.dumps([name for name in read(manifest) if name != "tables/runs.csv"]))
    lost = plant(tmp_path, "run/report/tables/runs.csv", "a/lens.png", "b/lens.json")
    assert "did not write" in refusal("report", tmp_path / "run")
    assert "other work" in refusal("lens", tmp_path / "run", "e1 r1", "--out", tmp_path / "a")
    assert "other work" in refusal("evaluate", tmp_path / "run", "--out", tmp_path / "a")
    assert "lens.json" in refusal("lens", tmp_path / "run", "e1 r1", "--out", tmp_path / "b")
    assert not lost()


def test_a_record_cannot_name_a_file_outside_its_folder(tmp_path):
    lost = plant(tmp_path, "outside", "folder/inner/file")
    remove_files(tmp_path / "folder", ["../outside", str(tmp_path / "outside"), "inner", "inner/../../outside"])
    assert not lost()


@pytest.mark.parametrize("name", ["history.jsonl", "predictions/test_id.jsonl", "eval_scores.json"])
def test_a_result_that_is_cut_mid_line_is_named(flags, tmp_path, name):
    train(tmp_path, flags, "--max_steps", 1)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    assert name in refusal("report", tmp_path)


def files_of(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def kill_at_first(pattern):
    """The process kills itself once it has put a file that matches the pattern in its place."""
    replace = Path.replace

    def replace_and_die(source, target):
        replace(source, target)
        if Path(target).match(pattern):
            os.kill(os.getpid(), signal.SIGKILL)

    Path.replace = replace_and_die


@pytest.fixture(scope="module")
def small_run(graph_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "run"
    flags = f"{TINY_MODEL} --dataset_name {graph_folder} --eval_strategy no"
    train(folder, flags, "--max_steps", 2, "--save_steps", 1, "--save_total_limit", 0)
    return folder


@pytest.mark.parametrize(
    ("words", "last_file"),
    [
        ("evaluate run --max-samples 1 --out out", ".partial-*/predictions/*"),
        ("evaluate run --max-samples 1 --out out", "out/predictions/*"),
        ("evaluate run --max-samples 1 --out out", "out/eval_results.json"),
        ("mask run", ".partial-*/mask.json"),
        ("mask run --all-checkpoints --out out", "out/checkpoint-1/mask.json"),
        (f"data composition --out out {' '.join(SMALL_GRAPH)}", "out/README.md"),
        ("report run --out out", "out/tables/*"),
    ],
)
def test_a_command_that_is_killed_while_it_saves_runs_again(small_run, tmp_path, monkeypatch, words, last_file):
    for place in ("unbroken", "killed"):
        monkeypatch.chdir(shutil.copytree(small_run, tmp_path / place / "run").parent)
        if place == "killed":
            assert Child(words.split(), tmp_path / "log", (kill_at_first, last_file)).wait().code == -signal.SIGKILL
            assert list(Path().rglob(".partial-*"))
        outcome = cli(*words.split())
        assert outcome.code == 0, outcome.err
    assert files_of(tmp_path / "killed") == files_of(tmp_path / "unbroken")


def test_a_kill_leaves_no_earlier_record_beside_later_files(tmp_path):
    words = ["data", "composition", "--out", str(tmp_path / "out"), *SMALL_GRAPH]
    assert cli(*words).code == 0
    plant(tmp_path / "out", "notes.txt")
    words += ["--seed", "1", "--overwrite"]
    assert Child(words, tmp_path / "log", (kill_at_first, "out/chains/*")).wait().code == -signal.SIGKILL
    assert not (tmp_path / "out/hf_cot_dataset.json").exists()
    assert cli(*words).code == 0
    assert read(tmp_path / "out/hf_cot_dataset.json")["build"]["settings"]["seed"] == 1
    assert (tmp_path / "out/notes.txt").exists()


def test_analyses_that_save_at_once_each_keep_their_result(tmp_path):
    class Slow(Analysis):
        name = "slow"

        def compute(self, run, settings):
            raise NotImplementedError

        def figures(self, result):
            time.sleep(0.05)  # so that the others arrive meanwhile
            return {}

    records = [
        {"format_version": 1, "step": 1, "analysis": {"name": "slow", "settings": {"seed": n % 3}}} for n in range(6)
    ]
    with ThreadPoolExecutor(len(records)) as pool:
        computed = (Computed(record, None) for record in records)
        files = list(pool.map(lambda record: save_in_usual_place(Slow(), record, tmp_path / "final"), computed))
    assert [read(path)["analysis"]["settings"]["seed"] for [path] in files] == [0, 1, 2, 0, 1, 2]
    assert len(files_of(tmp_path)) == 6
