"""A result names what gave it, and one whose sources changed is never reused or pooled."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

import hf_cot
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.store.fairness import like_runs
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import open_study
from hf_cot.sweeps import runner
from tests.support import TINY_MODEL, cli, jobs_in_this_process, read, refusal, train, train_words


def register_task(judge):
    class Second(hf_cot.SymbolTask):
        name = "second"

        def build(self, settings, rng):
            rows = [{"question": f"{a} {b}", "steps": [a], "answer": b} for a in "abc" for b in "abc"]
            return {"train": rows[:6], "test": rows[6:]}

        def verdicts(self, output, row, reasoning, style):
            return {"own": judge(output)}

    hf_cot.register_task(Second())


def test_an_edited_judge_gives_a_result_of_its_own_and_never_the_old_one(tmp_path, registry):
    register_task(lambda output: False)
    assert cli("data", "second", "--out", tmp_path / "data").code == 0
    words = train_words(tmp_path / "run", TINY_MODEL, "--dataset_name", tmp_path / "data", "--max_steps", 1)
    assert cli(*words).code == 0
    before = hf_cot.evaluate(tmp_path / "run")
    register_task(lambda output: True)
    assert "its task's code changed" in refusal(*words)
    after = hf_cot.evaluate(tmp_path / "run")
    saved = [read(scores.folder / "eval_results.json")["eval_test_own_accuracy"] for scores in (before, after)]
    codes = [read(scores.folder / "eval_settings.json")["sources"]["task_code"] for scores in (before, after)]
    assert saved == [0, 1]
    assert RunRecord.open(tmp_path / "run").sources["task_code"] == codes[0] != codes[1]


def test_an_adapter_is_refused_on_a_base_model_that_was_replaced(tmp_path, text_model, math_folder):
    base, run = shutil.copytree(text_model, tmp_path / "base"), tmp_path / "run"
    flags = f"--model_name_or_path {base} --dataset_name {math_folder} --max_steps 1 --max_new_tokens 2 --use_peft"
    train(run, flags, "--eval_strategy", "no")
    untuned = {"dataset": math_folder, "max_new_tokens": 2, "max_samples": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        first = hf_cot.evaluate(base, **untuned).folder
        weights = {name: torch.zeros_like(each) for name, each in load_file(base / "model.safetensors").items()}
        save_file(weights, base / "model.safetensors", {"format": "pt"})
        assert hf_cot.evaluate(base, **untuned).folder != first
    assert "its base model's files changed" in refusal(*train_words(run, flags))
    later = train_words(tmp_path / "later", "--max_steps 1 --init_from", run)
    for words in (["evaluate", run], ["merge", run, "--out", tmp_path / "merged"], later):
        assert f"The base model {base} has changed" in refusal(*words)


def test_a_run_that_goes_on_meanwhile_keeps_the_step_that_was_scored(tmp_path, graph_folder, monkeypatch):
    run, flags = tmp_path / "run", f"{TINY_MODEL} --dataset_name {graph_folder} --eval_strategy no --learning_rate 0.1"
    train(run, flags, "--max_steps", 2)
    before, check_fits = read(run / "predictions/test_id.jsonl"), Evaluator.check_fits

    def extend_first(self, model):
        monkeypatch.setattr(Evaluator, "check_fits", check_fits)
        train(run, flags, "--max_steps", 30)

    monkeypatch.setattr(Evaluator, "check_fits", extend_first)
    folder = hf_cot.evaluate(run, max_samples=20).folder
    assert folder.name.startswith("end-2-")
    assert read(folder / "eval_settings.json")["step"] == 2
    assert read(folder / "predictions/test_id.jsonl") == before != read(run / "predictions/test_id.jsonl")


def test_a_sweep_never_pools_an_extended_run_with_one_that_had_its_length(
    tmp_path, graph_folder, monkeypatch, no_pictures
):
    monkeypatch.setattr(runner, "run_jobs", jobs_in_this_process)
    flags = {"dataset_name": str(graph_folder), "n_embd": 16, "n_head": 2, "max_eval_samples": 5, "eval_strategy": "no"}
    for steps, seeds in ((1, [0]), (2, [0, 1, 2])):
        (tmp_path / "sweep.yaml").write_text(repr({"train": flags | {"max_steps": steps}, "seeds": seeds}))
        outcome = cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out")
        assert outcome.code == 0, outcome.err
    assert "1/3, extended from max_steps 1" in outcome.out
    assert "2/3, not extended" in outcome.out
    cells = open_study(tmp_path / "out").cells
    assert {cell.label: len(cell.runs) for cell in cells} == {"extended from max_steps 1": 1, "not extended": 2}
    children, quick = [tmp_path / f"child{seed}" for seed in range(3)], "--max_steps 1 --max_eval_samples 2"
    for seed, child in enumerate(children):
        train(child, quick, "--eval_strategy", "no", "--init_from", tmp_path / f"out/runs/seed={seed}")
    assert list(map(len, like_runs(list(map(RunRecord.open, children))).values())) == [1, 2]
    one, other = cells[1].runs
    assert list(like_runs([one, replace(other, sources={"method_code": "abc"})])) == [
        "method code not recorded",
        "method code abc",
    ]
