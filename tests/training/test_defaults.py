"""Defaults that follow from the machine, the dataset or the release."""

import json
import signal
from unittest import mock

import pytest
import torch

import hf_cot
from hf_cot.training.config import recorded_settings, resolve
from hf_cot.training.flags import given_settings
from hf_cot.training.folder import earlier_start, is_done
from hf_cot.training.plan import dataset_for, planned_run
from tests.support import history, read, refusal, save_text_model, sum_row, train, train_words, weights
from tests.training.children import Child, signal_after


def planned(flags, folder):
    settings = recorded_settings(resolve(given_settings(flags.split())), world_size=1)
    return planned_run(settings, folder, dataset_for(settings, folder))


def finish_on_a_gpu(flags, folder):
    """Writes the record alone."""
    with (
        mock.patch.multiple(torch.cuda, is_available=lambda: True, is_bf16_supported=lambda **_: True),
        mock.patch.multiple("hf_cot.training.config", _can_compile=lambda: True),
        mock.patch("hf_cot.training.config.default_device", return_value=torch.device("cuda")),
    ):
        run = planned(flags, folder)
    assert run.settings["bf16"]
    run.finished = True
    run.save()


def as_the_second_release_recorded(folder):
    record = read(folder / "hf_cot_run.json")
    del record["settings"]["left_to_default"]
    record["format_version"], record["dataset"]["row_version"] = 1, 2
    (folder / "hf_cot_run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("tuned", [False, True])
def test_a_gpu_run_is_known_again_without_a_gpu(tuned, is_older, graph_folder, math_folder, text_model, tmp_path):
    lora = f"--dataset_name {math_folder} --model_name_or_path {text_model} --use_peft"
    flags = lora if tuned else f"--dataset_name {graph_folder}"
    finish_on_a_gpu(flags, tmp_path)
    if is_older:
        as_the_second_release_recorded(tmp_path)
    again = planned(flags, tmp_path)
    assert is_done(earlier_start(again, overwrite=False), again)
    with pytest.raises(hf_cot.HfCotError, match="--bf16 was True and is now False"):
        earlier_start(planned(f"{flags} --bf16 false", tmp_path), overwrite=False)


@pytest.mark.parametrize("flag", ["--bf16", "--max_length 512", "--optim sgd"])
def test_a_flag_that_was_given_is_still_compared(flag, math_folder, text_model, tmp_path):
    flags = f"--dataset_name {math_folder} --model_name_or_path {text_model}"
    finish_on_a_gpu(f"{flags} {flag}", tmp_path)
    with pytest.raises(hf_cot.HfCotError, match=f"{flag.split()[0]} was"):
        earlier_start(planned(flags, tmp_path), overwrite=False)


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    """Six short rows, one of about 700 tokens with its chain, and one of about 1,400."""
    folder, rows = tmp_path_factory.mktemp("long"), [sum_row(n) for n in range(9)]
    for row, count in zip(rows, (600, 1300), strict=False):
        row["answer"] = f"She has{' pens' * count}.\n{row['answer']}"
    for name, part in (("train", rows[:8]), ("test", rows[8:])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    hf_cot.build("math", out=folder / "data", train=folder / "train.jsonl", test=folder / "test.jsonl")
    model = save_text_model(folder / "model", max_position_embeddings=1024)
    return f"--dataset_name {folder / 'data'} --model_name_or_path {model} --max_new_tokens 1"


@pytest.mark.parametrize("arm", ["", "--reasoning direct", "--packing", "--method internalize"])
def test_every_arm_keeps_the_rows_that_the_model_has_room_for(arm, long_rows, tmp_path):
    said = train(tmp_path, f"{long_rows} {arm} --max_steps 2").err
    assert "1 of 8 training rows are longer than 1,024 tokens (the model's positions)" in said
    assert read(tmp_path / "train_results.json")["train_rows"] == 7


def test_a_run_that_began_under_the_former_limit_keeps_its_rows(long_rows, tmp_path):
    flags, run = f"{long_rows} --max_steps 4 --save_steps 2 --logging_steps 1", tmp_path / "run"
    fault = signal_after, "hf_cot.training.resumable.mark_complete", 1
    assert Child(train_words(run, flags, "--max_length", 512), tmp_path / "log", fault).wait().code == -signal.SIGKILL
    as_the_second_release_recorded(run)
    assert "Resuming from" in train(run, flags).err
    train(tmp_path / "whole", flags, "--max_length", 512)
    torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert history(run) == history(tmp_path / "whole")
    assert "finished already" in train(run, flags).err
    assert "--max_length was 512 and is now 900" in refusal(*train_words(run, flags, "--max_length", 900))
