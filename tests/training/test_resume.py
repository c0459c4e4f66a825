import random
import shutil
import signal
import time

import psutil
import pytest
import torch

from hf_cot.store.checkpoints import remove_checkpoint
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, history, read, refusal, snapshot, train, train_words, weights
from tests.training.children import Child, limit_file_size, signal_after

STEP = "transformers.Trainer.training_step"
# Logs, evaluations, saves and epochs all fall on different steps, and dropout uses the random state.
SCHEDULE = "--use_cpu --max_steps 30 --logging_steps 4 --eval_steps 7 --save_steps 5"


@pytest.fixture(scope="module")
def modes(graph_folder, math_folder, text_model):
    tuned = f"--model_name_or_path {text_model} --dataset_name {math_folder} --max_new_tokens 3 --learning_rate 1e-3"
    lora = "--use_peft --lora_dropout 0.1"
    return {
        "scratch": f"{SCHEDULE} {TINY_MODEL} --dataset_name {graph_folder} --dropout 0.1 --max_eval_samples 6",
        "lora": f"{SCHEDULE} {tuned} {lora} --gradient_accumulation_steps 2 --eval_strategy epoch",
        "full": f"{SCHEDULE} {tuned}",
        "looped": f"{SCHEDULE} {TINY_MODEL} --dataset_name {graph_folder} --n_loops 2 --gradient_norm_steps 3",
    }


@pytest.fixture(scope="module")
def unbroken(modes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    for mode, flags in modes.items():
        assert Child(train_words(folder / mode, flags), folder / "log").wait().code == 0
    return folder


@pytest.fixture(scope="module")
def killed_at_17(modes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    Child(train_words(folder / "run", modes["scratch"]), folder / "log", (signal_after, STEP, 17)).wait()
    return folder / "run"


@pytest.fixture
def killed(killed_at_17, tmp_path):
    return shutil.copytree(killed_at_17, tmp_path / "run")


@pytest.fixture
def attempt(modes, tmp_path):
    return lambda mode, *faults: Child(train_words(tmp_path / "run", modes[mode]), tmp_path / "log", *faults).wait()


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken / "scratch", tmp_path / "run")


def assert_same_run(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), atol=0, rtol=0)
    assert history(folder) == history(reference)
    assert read(folder / "eval_results.json") == read(reference / "eval_results.json")
    assert read(folder / "train_results.json")["train_loss"] == read(reference / "train_results.json")["train_loss"]
    assert list(map(read, folder.glob("gradient_norms.json"))) == list(map(read, reference.glob("gradient_norms.json")))
    assert sorted(path.name for path in folder.glob("checkpoint-*")) == ["checkpoint-25", "checkpoint-30"]


@pytest.mark.parametrize(
    ("mode", "target", "call", "notice"),
    [
        ("scratch", STEP, 3, ""),
        ("scratch", STEP, 27, "checkpoint-25."),
        ("scratch", "transformers.Trainer._save", 3, "checkpoint-15, which is damaged: its save did not finish"),
        ("scratch", "transformers.Trainer._save_checkpoint", 6, "checkpoint-25."),
        ("scratch", "hf_cot.training.resumable.mark_complete", 6, "checkpoint-30."),
        ("scratch", "hf_cot.training.job.save_evaluation", 1, "checkpoint-30."),
        ("lora", STEP, 23, "checkpoint-10."),
        ("lora", STEP, 33, "checkpoint-15."),
        ("full", STEP, 12, "checkpoint-10."),
        ("looped", STEP, 19, "checkpoint-15."),
    ],
)
def test_a_killed_run_ends_bit_for_bit_like_an_unbroken_one(attempt, unbroken, tmp_path, mode, target, call, notice):
    assert attempt(mode, (signal_after, target, call)).code == -signal.SIGKILL
    assert "has not finished" in refusal("evaluate", tmp_path / "run")
    resumed = attempt(mode)
    assert resumed.code == 0, resumed.err
    assert notice in resumed.err
    assert_same_run(tmp_path / "run", unbroken / mode)


def test_a_removed_checkpoint_goes_once_nothing_else_is_in_it(finished):
    folder = finished / "checkpoint-25"
    (folder / "notes.txt").write_text("Mine.")
    remove_checkpoint(folder)
    assert (folder / "notes.txt").exists()
    (folder / "notes.txt").unlink()
    remove_checkpoint(folder)
    assert not folder.exists()


def test_kills_from_outside_at_random_moments(modes, attempt, unbroken, tmp_path):
    rng = random.Random(0)
    for step in (5, 10, 20, 25):
        child = Child(train_words(tmp_path / "run", modes["scratch"]), tmp_path / "log")
        while child.process.is_alive() and not (tmp_path / f"run/checkpoint-{step}").exists():
            time.sleep(0.001)
        time.sleep(rng.random() * 0.05)
        child.process.kill()
        child.wait()
    assert attempt("scratch").code == 0
    assert_same_run(tmp_path / "run", unbroken / "scratch")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_at_the_end_of_the_step(attempt, unbroken, tmp_path, number):
    stopped = attempt("scratch", (signal_after, STEP, 13, number))
    assert stopped.code == 128 + number
    assert "after step 13" in stopped.err
    assert "Traceback" not in stopped.err
    assert not read(tmp_path / "run/hf_cot_run.json")["finished"]
    assert "checkpoint-13." in attempt("scratch").err
    assert_same_run(tmp_path / "run", unbroken / "scratch")


def test_a_signal_does_not_wait_for_an_evaluation_which_the_resumed_run_makes(attempt, unbroken, tmp_path):
    assert "after step 14" in attempt("scratch", (signal_after, STEP, 14, signal.SIGTERM)).err
    assert max(entry["step"] for entry in history(tmp_path / "run")) == 12
    assert "checkpoint-14." in attempt("scratch").err
    assert_same_run(tmp_path / "run", unbroken / "scratch")


def test_a_run_that_is_killed_after_its_last_epoch_keeps_its_cost(attempt, unbroken, tmp_path):
    attempt("full", (signal_after, "hf_cot.training.resumable.mark_complete", 8))  # two are early weights
    assert "checkpoint-30." in attempt("full").err
    results = [read(folder / "train_results.json") for folder in (tmp_path / "run", unbroken / "full")]
    assert results[0]["epoch"] == 5
    assert results[0]["train_tokens"] == results[1]["train_tokens"]


@pytest.mark.parametrize("name", ["optimizer.pt", "model.safetensors", "rng_state.pth", "hf_cot_checkpoint.json"])
def test_a_damaged_checkpoint_is_named_and_passed_over(attempt, unbroken, killed, name):
    path = killed / "checkpoint-15" / name
    content = path.read_bytes()
    path.unlink()
    if name != "optimizer.pt":
        path.write_bytes(content[:-9] + b"\0" * 9)
    resumed = attempt("scratch")
    assert f"checkpoint-15, which is damaged: {name}" in resumed.err
    assert_same_run(killed, unbroken / "scratch")


@pytest.mark.parametrize("size", [20_000, 45_000])
def test_a_full_disk_leaves_the_last_good_checkpoint(attempt, unbroken, killed, size):
    stopped = attempt("scratch", (limit_file_size, size))
    assert stopped.code == 1
    assert "Could not write checkpoint-20" in stopped.err
    assert "Traceback" not in stopped.err
    assert "checkpoint-15." in attempt("scratch").err
    assert_same_run(killed, unbroken / "scratch")


def test_a_nan_stops_the_run_and_is_never_saved(graph_folder, tmp_path):
    flags = f"{TINY_MODEL} --dataset_name {graph_folder} --learning_rate 30 --weight_decay 30 --save_steps 2"
    assert "NaN or infinite" in refusal(*train_words(tmp_path, flags))
    checkpoints = list(tmp_path.glob("checkpoint-*"))
    assert checkpoints
    assert all(weight.isfinite().all() for folder in checkpoints for weight in weights(folder).values())
    assert not read(tmp_path / "hf_cot_run.json")["finished"]


def test_two_runs_cannot_write_one_folder(modes, attempt, unbroken, tmp_path):
    first = Child(
        train_words(tmp_path / "run", modes["scratch"]), tmp_path / "a", (signal_after, STEP, 6, signal.SIGSTOP)
    )
    process = psutil.Process(first.process.pid)
    while process.status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)
    try:
        assert "Another process" in refusal(*train_words(tmp_path / "run", modes["scratch"], "--overwrite"))
    finally:
        process.resume()
    assert first.wait().code == 0
    assert_same_run(tmp_path / "run", unbroken / "scratch")


def test_a_finished_run_is_not_retrained_and_other_settings_are_named(modes, finished, tmp_path):
    before, flags = snapshot(finished), modes["scratch"]
    assert "finished already" in train(finished, flags, "--logging_steps", 1).err
    message = refusal(*train_words(finished, flags, "--learning_rate", 0.5, "--seed", 3))
    assert "--learning_rate was 0.004 and is now 0.5" in message
    assert "--seed was 0 and is now 3" in message
    assert "--max_steps 30 and is now --max_steps 20" in refusal(*train_words(finished, flags, "--max_steps", 20))
    cli("data", "composition", "--out", tmp_path / "other", *SMALL_GRAPH, "--seed", 1)
    assert "seed was 0 and is now 1" in refusal(*train_words(finished, flags, "--dataset_name", tmp_path / "other"))
    assert snapshot(finished) == before


def test_more_steps_at_a_constant_rate_equal_one_longer_run(modes, tmp_path):
    flags = f"{modes['scratch']} --lr_scheduler_type constant_with_warmup"
    train(tmp_path / "longer", flags)
    train(tmp_path / "extended", flags, "--max_steps", 28)
    assert "checkpoint-28" in train(tmp_path / "extended", flags).err
    torch.testing.assert_close(weights(tmp_path / "extended"), weights(tmp_path / "longer"), atol=0, rtol=0)
    assert history(tmp_path / "extended") == history(tmp_path / "longer")


def test_more_steps_follow_the_longer_schedule_from_the_first_new_step(modes, finished):
    before = read(finished / "eval_results.json")
    assert "began as a shorter one" in train(finished, modes["scratch"], "--max_steps", 60, "--logging_steps", 1).err
    assert read(finished / "hf_cot_run.json")["extended_from"] == [{"max_steps": 30}]
    assert read(finished / "evaluations/end-30/eval_results.json") == before
    assert next(entry for entry in history(finished) if entry["step"] == 31)["learning_rate"] == 0.004


def test_a_stopped_command_with_overwrite_resumes(modes, finished, unbroken, tmp_path):
    words = train_words(finished, modes["scratch"], "--overwrite")
    assert Child(words, tmp_path / "log", (signal_after, STEP, 13, signal.SIGTERM)).wait().code == 143
    assert "checkpoint-13." in Child(words, tmp_path / "log").wait().err
    assert_same_run(finished, unbroken / "scratch")


def test_overwrite_discards_the_run_and_nothing_else(modes, finished, tmp_path):
    (finished / "notes.txt").write_text("mine")
    train(finished, modes["scratch"], "--max_steps", 3, "--seed", 5, "--overwrite")
    assert [path.name for path in finished.glob("checkpoint-*")] == ["checkpoint-3"]
    assert (finished / "notes.txt").read_text() == "mine"
    assert "other work" in refusal(*train_words(tmp_path, modes["scratch"], "--overwrite"))
