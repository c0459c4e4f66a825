"""`sweep --executor`, through submitit's local executor."""

import json
import os
import signal
import sys
import time
from unittest import mock

import psutil
import pytest
import torch

import hf_cot
from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.slurm import SlurmSettings
from hf_cot.training.config import recorded_settings, resolve
from tests.support import cli, jobs_in_this_process, read, refusal, weights
from tests.training.children import Child

SWEEP = """
data: {entities: 30, relations: 6, out_degree: 5, ood_fraction: 0.2, ratio: 2}
train: {n_embd: 16, max_steps: 150, save_steps: 20, per_device_train_batch_size: 32, eval_strategy: no}
slurm: {partition: short, gpus: 0, cpus: 1, time: "0:30:00"}
"""


def wait_for(found):
    deadline = time.monotonic() + 200
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def test_a_preempted_job_resumes_and_a_second_command_submits_nothing_twice(tmp_path, monkeypatch, no_pictures):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    words = ["sweep", str(tmp_path / "sweep.yaml"), "--out", str(tmp_path / "out"), "--executor", "submitit-local"]
    first = Child(words, tmp_path / "log")
    [record] = wait_for(lambda: list(tmp_path.glob("out/logs/.*.job.json")))
    first.process.kill()
    wait_for(lambda: list(tmp_path.glob("out/runs/*/checkpoint-*")))
    for process in psutil.Process(int(read(record)["id"])).children(recursive=True):
        process.send_signal(signal.SIGUSR2)  # to every process of the job, as Slurm does
    second = cli(*words)
    assert second.code == 0, second.err
    assert "in the queue already" in second.err
    assert "Submitted" not in second.err + cli(*words).err
    log = (tmp_path / "out/logs/seed=0.log").read_text()
    assert log.index("Stopped by SIGTERM") < log.index("Resuming from")

    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    assert cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "unbroken").code == 0
    torch.testing.assert_close(*(weights(tmp_path / name / "runs/seed=0") for name in ("out", "unbroken")))


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands, which run nothing. Gives the file to which sbatch adds each script."""
    scripts, programs = tmp_path / "scripts", tmp_path / "bin"
    programs.mkdir()
    for name, text in {
        "sbatch": f'cat "$1" >> {scripts}; echo Submitted batch job 7',
        "srun": "",
        "squeue": "",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setattr("hf_cot.sweeps.cluster._POLL_SECONDS", {"slurm": 0})
    return scripts


def slurm_sweep(tmp_path, section):
    text = SWEEP.partition("slurm:")[0].replace("max_steps: 150", "max_steps: 2")
    (tmp_path / "sweep.yaml").write_text(f"{text}slurm: {{{section}}}")
    return cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out", "--executor", "slurm", "--json")


@pytest.mark.parametrize(
    ("section", "options", "gpus"),
    [
        ("", ["--gpus-per-node=1"], 1),
        ("gres: 'gpu:a100:2', wckey: lab", ["--gres=gpu:a100:2", "--wckey=lab"], 2),
        ("gpus-per-node: 'h100:4', gpus: 4, mail_type: END", ["--gpus-per-node=h100:4", "--mail-type=END"], 4),
        ("gpus: 0, exclusive: true, hold: false, comment: a b", ["--exclusive", "--comment='a b'"], 0),
        ("gpus: 2, gres: 'scratch:10'", ["--gpus-per-node=2", "--gres=scratch:10"], 2),
    ],
)
def test_any_option_reaches_sbatch(tmp_path, submitted, section, options, gpus):
    assert "The cluster ended it" in slurm_sweep(tmp_path, section).err
    lines = [line.removeprefix("#SBATCH ") for line in submitted.read_text().splitlines() if "#SBATCH" in line]
    own = ("--job-name", "--nodes", "--open-mode", "--output", "--signal")
    usual = ["--cpus-per-task=4", "--requeue", "--time=60"]
    assert sorted(line for line in lines if not line.startswith(own)) == sorted(usual + options)
    assert read_sweep(tmp_path / "sweep.yaml").slurm.gpus == gpus


def test_a_sweep_that_ran_on_gpus_is_finished_on_a_login_machine(tmp_path, submitted, no_pictures):
    slurm_sweep(tmp_path, "")
    [(_, flags)] = read(tmp_path / "out/logs/.seed=0.job.json")["calls"]
    hf_cot.train(**flags)
    with (
        mock.patch.multiple(torch.cuda, is_available=lambda: True, is_bf16_supported=lambda **_: True),
        mock.patch.multiple("hf_cot.training.config", _can_compile=lambda: True),
        mock.patch("hf_cot.training.config.default_device", return_value=torch.device("cuda")),
    ):
        on_a_gpu = recorded_settings(resolve(flags), world_size=1) | {"chain_style": "symbols"}
    assert (on_a_gpu["bf16"], on_a_gpu["torch_compile"], on_a_gpu["use_cpu"]) == (True, True, False)
    record = tmp_path / "out/runs/seed=0/hf_cot_run.json"
    record.write_text(json.dumps(read(record) | {"settings": on_a_gpu}))
    submitted.unlink()
    again = slurm_sweep(tmp_path, "")
    assert again.code == 0, again.err
    assert json.loads(again.out)["cells"][0]["runs"] == ["seed=0"]
    assert not submitted.exists()


@pytest.mark.parametrize(("text", "minutes"), [("90", 90), ("4:00:00", 240), ("2-01:30:01", 2971)])
def test_times_are_slurms(text, minutes):
    assert SlurmSettings(time=text).minutes == minutes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slurm: {time: 4:00}", "H:MM:SS"),
        ("slurm: {time: 2}", "needs 5 minutes"),
        ("slurm: {gpu: 1}", "Did you mean gpus?"),
        ("slurm: {nodes: 2}", "one task on one machine"),
        ("slurm: {requeue: false}", "past its time limit"),
        ("slurm: {gpus: 1, gres: 'gpu:a100:2'}", "asks for 2 GPUs"),
        ("slurm: {exclude: [a, b]}", "one line of text"),
        ('slurm: {comment: "a\\nb"}', "one line of text"),
        ('slurm: {partition: "a\\nb"}', "one word"),
        ("evaluate: {server: http://127.0.0.1:1}", "one model"),
        ("seeds: [0]", "sbatch and srun and squeue cannot be found"),
    ],
)
def test_what_cannot_be_submitted_is_refused_before_any_work(tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "sweep.yaml").write_text(text)
    assert cause in refusal("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out", "--executor", "slurm")
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    assert "pip install submitit" in refusal("sweep", tmp_path / "sweep.yaml", "--executor", "slurm")
