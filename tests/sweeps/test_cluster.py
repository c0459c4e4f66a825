"""`sweep --executor`, through submitit's local executor."""

import signal
import sys
import time

import psutil
import pytest
import torch

from hf_cot.sweeps.cluster import SlurmSettings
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


@pytest.mark.parametrize(("text", "minutes"), [("90", 90), ("4:00:00", 240), ("2-01:30:01", 2971)])
def test_times_are_slurms(text, minutes):
    assert SlurmSettings(time=text).minutes == minutes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slurm: {time: 4:00}", "H:MM:SS"),
        ("slurm: {time: 2}", "needs 5 minutes"),
        ("slurm: {gpu: 1}", "Did you mean gpus?"),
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
