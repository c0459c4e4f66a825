"""Folders that commit 4e20aa2 wrote: they score the same, resume on their own rows, and lose nobody's files."""

import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import typer.main

import hf_cot
from hf_cot.cli.app import make_app
from hf_cot.sweeps.datasets import Datasets, typed_data
from hf_cot.training.flags import FLAGS
from tests.released.write_4e20aa2 import MATHS, commands
from tests.support import cli, history, jobs_in_this_process, read, refusal, snapshot, train, train_words, write_sums

RELEASED = Path(__file__).parent / "4e20aa2"
EXPECTED, SURFACE = read(RELEASED / "expected.json"), read(RELEASED / "surface.json")

# The changelog gives these steps.
MOVED = {
    "hf_cot.analysis.patching:back_patch": "hf_cot:back_patch",
    "hf_cot.report.lens:heat_map": "hf_cot:heat_map",
    "hf_cot:Task.corrupter": "hf_cot.plugins.task_protocols:Noisy.corrupter",
    "hf_cot:Task.can_corrupt": "hf_cot.plugins.task_protocols:PartlyNoisy.can_corrupt",
}


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED, tmp_path / "released").resolve()
    for record in folder.glob("unfinished/*/hf_cot_run.json"):
        record.write_text(record.read_text().replace("HERE", str(folder)))
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_unfinished_run_resumes_on_the_rows_that_it_began_with(name):
    run, expected = Path("unfinished", name), EXPECTED[name]
    assert "Resuming from" in train(run, expected["flags"]).err
    for ours, theirs in zip(history(run), expected["history"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert read(run / "eval_results.json").items() >= expected["scores"].items()
    assert "finished already" in train(run, expected["flags"]).err
    if expected["predictions"]:
        assert cli("evaluate", run, "--out", "scores").code == 0
        prompts = [row["prompt"] for row in read("scores/predictions/test.jsonl")]
        assert prompts == [row["prompt"] for row in expected["predictions"]]


@pytest.mark.parametrize("name", ["cot", "direct"])
def test_flags_give_a_new_run_the_ways_of_that_release(name):
    train("new", EXPECTED[name]["flags"], "--same_prompt", "--close_thinking", "false", "--same_rows", "false")
    for ours, theirs in zip(history(Path("new")), EXPECTED[name]["history"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert "--same_prompt was True" in refusal(
        *train_words(f"unfinished/{name}", EXPECTED[name]["flags"], "--same_prompt", "false")
    )


def test_a_run_keeps_the_positions_that_its_model_has():
    err = train("unfinished/scratch", EXPECTED["scratch"]["flags"]).err
    assert "goes on as it began, with --n_positions 64." in err


def test_a_run_whose_task_calls_other_rows_facts_opens_and_says_why_it_cannot_go_on(monkeypatch):
    monkeypatch.setattr("hf_cot.tasks.composition.Composition.is_fact", lambda self, row: row["relations"][0] == "r0")
    before = snapshot(Path("unfinished/scratch"))
    assert "`is_fact(self, row)`" in refusal(*train_words("unfinished/scratch", EXPECTED["scratch"]["flags"]))
    assert snapshot(Path("unfinished/scratch")) == before
    assert hf_cot.load_run("unfinished/scratch/checkpoint-2").step == 2


def test_a_new_run_beside_an_old_one_is_said_to_differ():
    train("unfinished/direct", EXPECTED["direct"]["flags"])
    train("unfinished/new", EXPECTED["direct"]["flags"])
    warnings = cli("report", "unfinished").err
    assert "trained on different rows" in warnings
    assert "wrote their prompts or targets in different ways" in warnings


def test_a_finished_run_scores_the_same_and_keeps_its_analysis():
    assert json.loads(cli("evaluate", "finished", "--max-samples", 4, "--json").out) == EXPECTED["scratch"]["scores"]
    before = snapshot(Path("finished/analyses"))
    assert cli("circuit", "finished", "--examples", 3, "--split", "test_id").code == 0
    assert snapshot(Path("finished/analyses")).items() > before.items()
    assert cli("report", "finished").code == 0
    stages = Path("finished/report/tables/stages.csv").read_text()
    assert "cot (examples 4)" in stages
    assert "cot (examples 3)" in stages


def test_overwriting_deletes_what_that_release_wrote_and_nothing_else():
    [evaluation] = Path("finished/evaluations").iterdir()
    places = ["finished/analyses/final", "finished/predictions", "finished/checkpoint-4", evaluation, "graph/cot"]
    mine = [Path(place, name) for place in places for name in ("circuit-mine.png", "mine.jsonl", "mine.parquet")]
    for path in mine:
        path.write_text("mine")
    graph = ["--entities", 12, "--relations", 4, "--out-degree", 4, "--ood-fraction", 0.3, "--ratio", 1]
    assert cli("data", "composition", "--out", "graph", *graph, "--split-by", "pair", "--overwrite").code == 0
    train("finished", EXPECTED["scratch"]["flags"], "--overwrite", "--max_steps", 1)
    assert all(path.read_text() == "mine" for path in mine)
    left = [path for place in (places[0], places[2], evaluation) for path in Path(place).rglob("[!.]*")]
    assert set(left) < set(mine)
    assert not [*Path("graph").glob("*/atomic_ood.parquet"), *Path("graph").glob("README.earlier*")]
    assert not Path("finished/predictions/atomic_ood.jsonl").exists()


def test_every_command_and_flag_is_there_with_its_default():
    today = json.loads(json.dumps(commands(typer.main.get_command(make_app())), default=str))
    for name, released in SURFACE["commands"].items():
        assert today[name]["arguments"] == released["arguments"], name
        for flag, default in released["flags"].items():
            assert default in (None, today[name]["flags"][flag]), (name, flag)
    assert {name: FLAGS[name].default for name in SURFACE["recipe"]} == SURFACE["recipe"]


def test_every_python_name_is_there_with_its_parameters():
    for name, parameters in SURFACE["python"].items():
        found = pkgutil.resolve_name(MOVED.get(name, name))
        assert not parameters or list(inspect.signature(found).parameters)[: len(parameters)] == parameters, name


def test_a_sweep_is_not_run_again(monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    before = snapshot(Path("sweep/runs"))
    assert cli("sweep", "sweep.yaml", "--out", "sweep").err.count("had finished already") == 2
    assert snapshot(Path("sweep/runs")) == before
    assert set(hf_cot.load_results("sweep", "mask").seed) == {0, 1}

    write_sums(Path("sums.jsonl"), range(3))
    assert (
        Datasets(Path("maths")).folder(typed_data(MATHS, {"model_name_or_path": "m"})).name == SURFACE["maths_folder"]
    )
