import csv
import os
import random
import shutil
import signal
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from accelerate.state import PartialState
from matplotlib.figure import Figure

import hf_cot
from hf_cot import HfCotError
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.training import load_training_data, parse_config
from tests.support import REPOSITORY, TINY_MODEL, cli, read, train, train_words, weights

GRAPH = {"entities": 30, "relations": 6, "out_degree": 5, "ood_fraction": 0.2, "ratio": 2}
TINY = {"n_embd": 16, "n_head": 2, "per_device_train_batch_size": 16, "warmup_steps": 2, "max_eval_samples": 20}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(trained, tmp_path):
    return hf_cot.load_run(shutil.copytree(trained, tmp_path / "runs") / "cot")


def test_the_functions_give_what_the_commands_give(graph_folder):
    data = hf_cot.build("composition", **GRAPH)
    assert not os.listdir()
    assert isinstance(data["test_ood"], datasets.Dataset)
    assert list(data["train"]) == list(datasets.load_dataset(str(graph_folder), split="train", cache_dir="cache"))
    run = hf_cot.train(data, out="ours", max_steps=4, lr_scheduler_kwargs={"num_decay_steps": 2}, **TINY)
    train(
        "theirs",
        TINY_MODEL,
        "--max_steps=4",
        "--dataset_name",
        graph_folder,
        '--lr_scheduler_kwargs={"num_decay_steps":2}',
    )
    torch.testing.assert_close(weights("ours"), weights("theirs"), atol=0, rtol=0)
    assert run.scores == read("theirs/eval_results.json") == hf_cot.evaluate(run, max_samples=20)
    assert list(run.dataset["test_id"]) == list(data["test_id"])


def test_a_run_answers_as_it_did_when_it_was_scored(run):
    saved = run.predictions("test_ood")
    assert saved.correct.mean() == run.scores["eval_test_ood_accuracy"]
    for row in saved[:5].itertuples():
        reply = run.ask(row.question)
        assert (reply.steps, reply.answer) == (row.predicted_steps, row.predicted_answer)
    assert list(run.history.step) == sorted({entry["step"] for entry in read(run.folder / "history.jsonl")})
    assert type(run.model) is transformers.GPT2LMHeadModel
    with pytest.raises(HfCotError, match="'r99'"):
        run.ask("e1 r99")


def test_every_result_gives_a_table_and_draws_on_the_callers_axes(run):
    model, tokenizer = run.model, run.tokenizer
    lens = hf_cot.logit_lens(model, tokenizer, ["e1 r1 r2", "e1 r1"], [" e2", " e3"])
    assert list(lens.to_frame().query("prompt == 1").logprob) == list(lens.logprob[1, :, 1:].ravel())
    grid = hf_cot.patch_grid(model, tokenizer, "e1 r1 r2", "e2 r1 r2", " e2")
    circuit = hf_cot.analyze(run, "circuit", examples=20, split="test_id")
    flips = circuit.to_frame().query("measure == 'flips' and stage == 1").set_index("piece").value
    assert flips["e1"] == circuit["splits"]["test_id"][0]["inputs"]["e1"]["share"]
    for result in (run, run.scores, lens, grid, circuit, hf_cot.analyze(run, "mask")):
        ax = (figure := Figure()).subplots(1, 2)[1]
        assert result.plot(ax=ax) is figure
        assert (figure.axes[0].has_data(), ax.has_data()) == (False, True)
        assert len(result.to_frame())
        assert "<table" in result._repr_html_()


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda run: hf_cot.build("composition", entitys=5), "entities"),
        (lambda run: hf_cot.build("composition", overwite=True), "overwrite"),
        (lambda run: hf_cot.build("compositon"), "composition"),
        (lambda run: hf_cot.train(max_step=5), "max_steps"),
        (lambda run: hf_cot.train(outt="here"), "out"),
        (lambda run: hf_cot.evaluate(run, max_sample=5), "max_samples"),
        (lambda run: hf_cot.analyze(run, "circuit", example=5), "examples"),
        (lambda run: hf_cot.analyze(run, "circuits"), "circuit"),
        (lambda run: hf_cot.load_run(run, trust_remote=True), "trust_remote_code"),
        (lambda run: hf_cot.load_run(run).predictions("test_od"), "test_ood"),
        (lambda run: hf_cot.patch_grid(None, None, "a", "b", "c", componet="mlp"), "component"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(trained, call, nearest):
    with pytest.raises(HfCotError, match=rf"Did you mean {nearest}\?"):
        call(trained / "cot")
    assert not os.listdir()


def state_of_the_process():
    streams = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    settings = (
        torch.are_deterministic_algorithms_enabled(),
        transformers.logging.get_verbosity(),
        csv.field_size_limit(),
    )
    return streams, settings, dict(os.environ), dict(PartialState._shared_state), signal.getsignal(signal.SIGTERM)


def test_two_studies_disturb_neither_each_other_nor_the_caller(graph_folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["notebook", "--max_steps", "nonsense"])
    alone = hf_cot.train(graph_folder, out="alone", max_steps=3, dropout=0.1, **TINY)
    before = state_of_the_process()
    other = hf_cot.train(
        graph_folder, out="other", max_steps=2, bf16=True, full_determinism=True, log_level="error", **TINY
    )
    hf_cot.evaluate(other, max_samples=2), hf_cot.analyze(other, "mask"), other.model
    assert state_of_the_process() == before
    after = hf_cot.train(graph_folder, out="after", max_steps=3, dropout=0.1, **TINY)
    assert after.settings == alone.settings
    torch.testing.assert_close(weights("after"), weights("alone"), atol=0, rtol=0)

    hf_cot.train(graph_folder, out="alone", max_steps=1, overwrite=True, **TINY)
    with pytest.raises(HfCotError, match=r"was (replaced|extended)"):
        alone.ask("e1 r1")


def test_results_are_tidy_and_the_report_has_the_same(graph_folder, no_pictures):
    for seed, rate in ((0, 0.01), (1, 0.01), (0, 0.02)):
        hf_cot.train(
            graph_folder, out=f"runs/{seed}-{rate}", seed=seed, learning_rate=rate, max_steps=4, eval_steps=2, **TINY
        )
    found = hf_cot.load_results("runs")
    assert {"run", "seed", "learning_rate", "step", "split", "measure", "value", "low", "high"} < set(found)
    assert "n_embd" not in found
    assert not found.duplicated(["seed", "learning_rate", "step", "split", "measure"]).any()
    rows = found.query("seed == 0 and learning_rate == 0.02 and split == 'atomic_id' and measure == 'accuracy'")
    scores = read("runs/0-0.02/eval_results.json")
    assert (list(rows.step), list(rows.final)) == ([0, 2, 4], [False, False, True])
    assert list(rows.iloc[-1][["value", "high"]]) == [scores[f"eval_atomic_id_accuracy{end}"] for end in ("", "_high")]
    assert set(hf_cot.load_results(["runs/0-0.01", "runs/0-0.02"]).learning_rate) == {0.01, 0.02}

    assert cli("report", "runs").code == 0
    pd.testing.assert_frame_equal(pd.read_csv("runs/report/tables/results.csv"), found)


def test_results_of_other_settings_weights_or_data_replace_none_and_are_all_reported(run, no_pictures):
    longer = hf_cot.build("composition", entities=60, relations=10, out_degree=8, ood_fraction=0.15, ratio=0.1)
    for weights_of, more in (
        (run, {}),
        (run, {"examples": 3}),
        (run, {"dataset": longer}),
        (run.folder / "checkpoint-250", {}),
    ):
        hf_cot.analyze(weights_of, "circuit", **{"examples": 2, "split": "test_id"} | more)
    found = hf_cot.load_results(run, "circuit").fillna({"dataset": ""})
    assert len(set(zip(found.examples, found.dataset, found.step, strict=True))) == 4
    hf_cot.evaluate(run, max_samples=3)
    assert set(hf_cot.load_results(run, evaluations=True).n) == {3}
    assert cli("report", run.folder).code == 0
    assert pd.read_csv(run.folder / "report/tables/stages.csv").setting.nunique() == 4
    assert list(pd.read_csv(run.folder / "report/tables/evaluations.csv").setting) == ["cot, 3rows"]


def test_a_trainer_evaluates_the_rows_that_it_is_given(graph_folder):
    config = parse_config(train_words("run", TINY_MODEL, "--dataset_name", graph_folder)[1:])
    data = load_training_data(config).chains
    trainer = config.method.trainer(config, data, None)
    trainer.evaluator = Evaluator(data, trainer.processing_class, "cot", "symbols", 64, max_samples=2)
    rows = datasets.Dataset(data.splits["test_id"][:7])
    assert trainer.evaluate(rows)["eval_n"] == 7
    assert trainer.evaluate({"mine": rows}, metric_key_prefix="test")["test_mine_n"] == 7
    assert trainer.evaluate("test_ood")["eval_n"] == data.sizes["test_ood"]
    assert trainer.evaluate()["eval_test_id_n"] == 2


def test_the_names_that_editors_see_are_those_that_load():
    typed = (REPOSITORY / "hf_cot/__init__.py").read_text().partition("else:")[0]
    for name in hf_cot.__all__:
        assert any(getattr(hf_cot, name).__module__ in line and name in line for line in typed.splitlines()), name
    check = "import hf_cot, sys; hf_cot.SymbolTask, hf_cot.train; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=REPOSITORY).returncode == 0
